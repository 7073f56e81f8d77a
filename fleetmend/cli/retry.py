"""`fleetmend retry`."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError

from fleetmend.cli.common import chosen_config_file, current_config, run_to_end, suggesting_runs, temporal
from fleetmend.cli.options import config_option, json_option
from fleetmend.cli.run import runbook_command, what_to_launch
from fleetmend.cli.running import Launch, Retrying, launch
from fleetmend.client.asynchronous import Client
from fleetmend.client.connection import Connection, external_server
from fleetmend.client.executions import Executions, split_name
from fleetmend.client.guard import describe
from fleetmend.client.lines import line_of
from fleetmend.client.retrying import backup_waiver, line_to_take_up
from fleetmend.contracts.errors import NotAccepted
from fleetmend.contracts.mistakes import explain
from fleetmend.contracts.names import GUARD, HOST_MEMO, RETRY_MEMO, TASK_QUEUE
from fleetmend.contracts.records import RunLine
from fleetmend.contracts.results import Hosting, RunStatus
from fleetmend.workers.embedded.presence import worker_is_present
from fleetmend.workers.listing import list_at_start
from fleetmend.workers.records import import_runs
from fleetmend.workers.registry import runbooks


@click.command()
@click.argument("name", metavar="RUN")
@click.option("--no-backup", is_flag=True, help="Give up the data on Local SSD.")
@json_option
@config_option
def retry(name: str, no_backup: bool, as_json: bool, config_file: Path | None) -> int:
    """Take up a run that needs a person or was terminated, where it stopped, and follow it."""
    return run_to_end(_retry(name, no_backup, as_json))


async def _retry(name: str, no_backup: bool, as_json: bool) -> int:
    config = current_config()
    async with temporal(config, create=False) as connection, suggesting_runs(Client(connection), name):
        served = external_server(config) is not None or worker_is_present(config.state_dir)
        with connection.explaining_errors():
            if not served:
                await import_runs(connection.temporal, await list_at_start(connection.temporal, TASK_QUEUE))
            left = await _left_standing(connection, name, served=served)
            line = left or await line_to_take_up(Executions(connection.temporal, GUARD), name)
        wanted = _as_it_was_run(line, no_backup=no_backup, as_json=as_json)

        async def start(client: Client) -> RunStatus:
            if left is None:
                # It reads the record again: while this command's worker started, another run may have had the machine.
                status = await client.retry(line.status.name, no_backup=no_backup)
            else:
                status = await client.status(left.status.run_id)
            return status.model_copy(update={"details": status.details | {"joined_open_run": left is not None}})

        return await launch(replace(wanted, retrying=Retrying(line.status.run_id, HOST_MEMO in line.notes, start)))


async def _left_standing(connection: Connection, name: str, *, served: bool) -> RunLine | None:
    """A retry that only this command can serve: it was interrupted, and is now repeated."""
    latest = await describe(connection.temporal, split_name(name)[0])
    if latest is None or latest.close_time:
        return None
    line = await line_of(connection.temporal, latest)
    return line if RETRY_MEMO in line.notes and (HOST_MEMO in line.notes or not served) else None


def _as_it_was_run(line: RunLine, *, no_backup: bool, as_json: bool) -> Launch:
    """As by the `fleetmend run` command that served it, or else by one with its request."""
    runbook, hosting = line.status.runbook, line.note(HOST_MEMO, Hosting)
    if runbook not in runbooks():
        raise NotAccepted(f"Run {line.status.run_id} is of the runbook {runbook}, which is not installed here.")
    model, config_file = runbooks()[runbook].request_model, chosen_config_file()
    words = shlex.split(hosting.command)[3:] if hosting else []
    # Resilient, since without a command it lacks its target.
    with runbook_command(runbook, model).make_context(runbook, words, resilient_parsing=not hosting) as context:
        given: dict[str, Any] = context.params
        if hosting is None:
            try:
                request = model.model_validate(line.request)
            except ValidationError as error:
                raise NotAccepted(f"The run's request is not valid: {explain(error, model)}.") from None
            given |= dict.fromkeys(given) | dict(request)
            given["target"] = [request.target] if model.several_targets else request.target
        if no_backup:
            backup_waiver(runbook, has_own_worker=True)  # refused before a worker is started for it
            given |= {"no_backup": True, "backup_to": None}
        given |= {"as_json": as_json, "config_file": config_file or given["config_file"]}
        return what_to_launch(model, given)
