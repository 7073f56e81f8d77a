"""`fleetmend status`."""

import contextlib
from collections import Counter
from pathlib import Path

import click
from pydantic_core import to_json

from fleetmend.cli import rendering
from fleetmend.cli.common import run_to_end, say, suggesting_runs, temporal, temporal_config
from fleetmend.cli.options import config_option, json_option
from fleetmend.client.asynchronous import Client
from fleetmend.client.guard import stranded
from fleetmend.client.intake import Intakes
from fleetmend.config.settings import Config
from fleetmend.contracts.alerts import Disposition
from fleetmend.contracts.errors import RunNotFound, TemporalUnavailable
from fleetmend.contracts.names import TASK_QUEUE
from fleetmend.contracts.results import RunStatus
from fleetmend.contracts.waiting import WaitingFault
from fleetmend.diagnosis.report import report


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("--limit", type=click.IntRange(0), default=50, show_default=True, help="How many finished runs to list.")
@click.option("--alerts", is_flag=True, help="List recent alerts instead, with what became of each.")
@config_option
@json_option
def status(run_id: str | None, limit: int, alerts: bool, config_file: Path | None, as_json: bool) -> int:
    """List runs, the budget and stranded nodes, or show one run. A machine's name shows its latest."""
    if alerts and run_id:
        raise click.UsageError("--alerts takes no RUN.")
    config = temporal_config()
    return run_to_end(_alerts(config, as_json) if alerts else _status(config, run_id, limit, as_json))


async def _alerts(config: Config, as_json: bool) -> int:
    async with temporal(config, create=False) as connection:
        say(f"Reading {connection.description}.")
        intakes, waiting = Intakes(connection.temporal, TASK_QUEUE), list[WaitingFault]()
        with connection.explaining_errors():
            logs, backlogs = await intakes.logs_and_backlogs()
        try:
            waiting += await intakes.all_waiting(backlogs) if as_json else []
        except TemporalUnavailable as error:
            say(str(error))
    records = [record.model_copy(update={"pool": pool}) for pool, log in logs.items() for record in log.recent]
    records.sort(key=lambda record: record.at, reverse=True)
    counts = sum((Counter(log.counts) for log in logs.values()), Counter[Disposition]())
    if as_json:
        shown = {(record.pool, record.name, record.fate, *record.tried.items()) for record in records}
        more = [each for each in waiting if (each.pool, each.name, each.fate, *each.tried.items()) not in shown]
        click.echo(to_json({"alerts": [*records, *more], "counts": counts, "waiting": waiting, "backlogs": backlogs}))
    else:
        click.echo(rendering.alerts(records, counts) if records else "No alerts, or no worker has read them yet.")
        if stopped := rendering.backlogs(backlogs):
            click.echo(stopped)
    return 0


async def _run_or_machine(client: Client, name: str) -> RunStatus:
    """A machine stands for its open run, or else its latest."""
    try:
        return await client.status(name)
    except RunNotFound:
        with contextlib.suppress(RunNotFound):
            events = (await client.history(name)).events
            return await client.status(min(events, key=lambda event: event.outcome is not None).name)
        raise


async def _status(config: Config, run_id: str | None, limit: int, as_json: bool) -> int:
    async with temporal(config, create=False) as connection:
        say(f"Reading {connection.description}.")
        client = Client(connection)
        if run_id is not None:
            async with suggesting_runs(client, run_id):
                run = await _run_or_machine(client, run_id)
            click.echo(run.model_dump_json() if as_json else report(run, connection.link(run.run_id)))
            return 0
        runs = await client.with_errors(await client.list(limit=limit))
        guard, shadow, backlogs = await client.guard(), await client.shadow(), await client.backlogs()
        open_ids = {run.run_id for run in runs if run.outcome is None}
        with connection.explaining_errors():
            left = await stranded(connection.temporal, guard, open_ids) if guard else []
    if as_json:
        click.echo(to_json({"runs": runs, "guard": guard, "stranded": left, "shadow": shadow, "backlogs": backlogs}))
    else:
        click.echo(rendering.table(runs) if runs else "No runs." if limit else "No open runs.")
        if guard is not None:
            click.echo(f"\n{rendering.budget(guard, left)}")
        if stopped := rendering.backlogs(backlogs):
            click.echo(f"\n{stopped}")
        if shadow is not None:
            click.echo(f"\n{rendering.shadow(shadow)}")
    return 0
