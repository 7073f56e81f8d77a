"""`fleetmend history`."""

from datetime import timedelta
from pathlib import Path

import click

from fleetmend.cli.looking_back import period_options, print_reading
from fleetmend.client.asynchronous import Client
from fleetmend.contracts.durations import moment
from fleetmend.contracts.history import History, MachineEvent
from fleetmend.contracts.text import one_line
from fleetmend.diagnosis.fleet_report import ago
from fleetmend.diagnosis.history import as_csv, describe_answer, standing


@click.command()
@click.argument("machine", required=False)
@period_options(None)
def history(machine: str | None, since: timedelta | None, config_file: Path | None, **form: bool) -> int:
    """Show what has happened to a machine, or to all, newest first."""

    async def read(client: Client) -> History:
        return await client.history(machine, since=ago(since) if since else None)

    return print_reading(read, _for_people, lambda found: as_csv(found.events), **form)


def _for_people(found: History) -> str:
    heading = (
        [f"{found.machine}: {'last left out of service' if found.node_state == 'held' else 'in service'}"]
        if found.machine
        else []
    )
    return "\n\n".join([*heading, *map(_paragraph, found.events)] if found.events else [*heading, "No runs."])


def _paragraph(event: MachineEvent) -> str:
    rows = [("Fault", fault) for fault in event.faults]
    rows += [("Answer", describe_answer(answer)) for answer in event.answers]
    rows += [("Sent", f"{sent.action} at {moment(sent.at)}") for sent in event.actions]
    rows += [("Host", event.host or ""), ("GPUs", ", ".join(event.gpu_serials)), ("Backup", event.backup or "")]
    rows += [("Then", ", ".join(event.new_gpu_serials) and f"new GPUs {', '.join(event.new_gpu_serials)}")]
    rows += [("Logs", event.case_file or ""), ("Run", event.name)]
    began, reason = (
        moment(event.started_at) if event.started_at else "",
        f" ({event.reason})" if event.reason not in (None, "released") else "",
    )
    title = "  ".join(map(one_line, [began, event.target.rpartition("/")[2], event.runbook, standing(event) + reason]))
    lines = [f"  {label:<7} {one_line(text)}" for label, text in rows if text]
    return "\n".join([click.style(title, bold=True), f"  {one_line(event.summary)}", *lines])
