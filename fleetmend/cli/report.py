"""`fleetmend report`."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import click

from fleetmend.cli.common import whole_config
from fleetmend.cli.looking_back import period_options, print_reading
from fleetmend.client.asynchronous import Client
from fleetmend.config.policy import pools_for
from fleetmend.contracts.durations import moment, roughly
from fleetmend.contracts.fleet_report import FleetReport, Lemon
from fleetmend.contracts.text import counted, one_line
from fleetmend.diagnosis.fleet_report import BEFORE, ago, fleet_report, report_as_csv

_MOST_FAULTS_SHOWN = 5


@click.command()
@click.option("--pool", help="Only this pool.")
@period_options("30d")
def report(pool: str | None, since: timedelta, config_file: Path | None, **form: bool) -> int:
    """Show a period's faults, what they cost, what cured them, and which machines keep failing."""

    async def read(client: Client) -> FleetReport:
        history = await client.history(since=(began := ago(since)) - BEFORE)
        # One that has left the config still has its history.
        if pool and not any(event.pool == pool for event in history.events) and (config := whole_config()):
            pools_for(config, pool, None)
        return fleet_report(history.events, await client.guard(), began, datetime.now(UTC), pool)

    return print_reading(read, _for_people, report_as_csv, **form)


def _for_people(found: FleetReport) -> str:
    where = f" in pool {one_line(found.pool)}" if found.pool else ""
    times = {"median": found.median_repair_seconds, "90th percentile": found.p90_repair_seconds}
    tables = [
        _table("By outcome", found.by_outcome),
        _table("By cause", found.by_cause),
        _table("By pool", found.by_pool),
        _table("By week", found.by_week),
        _table("Time to repair", _lengths(times)),
        _table("Where it went, on average", _lengths(found.repair_seconds_by_stage)),
        _table("Accelerator-hours lost", {pool: f"{lost:,.1f}" for pool, lost in found.accelerator_hours_lost.items()}),
        _table("What each rung cured", {rung: f"{its.cured} of {its.tried}" for rung, its in found.rungs.items()}),
        _lemons("Machines that keep failing", found.lemon_machines),
        _lemons("Physical hosts that keep failing", found.lemon_hosts),
    ]
    return "\n\n".join([f"{counted(found.faults, 'fault')}{where} since {moment(found.since)}.", *filter(None, tables)])


def _lengths(seconds: Mapping[str, float | None]) -> dict[str, str]:
    return {label: roughly(timedelta(seconds=each)) for label, each in seconds.items() if each is not None}


def _table(title: str, rows: Mapping[Any, object]) -> str:
    width = max((len(str(label)) for label in rows), default=0)
    lines = [f"  {one_line(str(label)):<{width}}  {value}" for label, value in rows.items()]
    return "\n".join([click.style(title, bold=True), *lines]) if rows else ""


def _lemons(title: str, lemons: Sequence[Lemon]) -> str:
    lines = [click.style(title, bold=True)] if lemons else []
    for lemon in lemons:
        lines.append(f"  {one_line(lemon.name)}: {counted(len(lemon.faults), 'fault')}")
        for fault in lemon.faults[:_MOST_FAULTS_SHOWN]:
            lines.append("    " + "  ".join(map(one_line, [moment(fault.at), fault.cause, fault.outcome, fault.run])))
    return "\n".join(lines)
