"""`fleetmend audit`."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path

import click

from fleetmend.cli.looking_back import period_options, print_reading
from fleetmend.client.asynchronous import Client
from fleetmend.contracts.durations import moment
from fleetmend.contracts.history import AuditEntry
from fleetmend.contracts.text import one_line
from fleetmend.diagnosis.fleet_report import ago
from fleetmend.diagnosis.history import audit_as_csv

_Entries = dict[str, Sequence[AuditEntry]]


@click.command()
@period_options(None)
def audit(since: timedelta | None, config_file: Path | None, **form: bool) -> int:
    """Show who started, answered, waived, forced, paused and released what."""

    async def read(client: Client) -> _Entries:
        return {"entries": await client.audit(since=ago(since) if since else None)}

    return print_reading(read, _for_people, lambda found: audit_as_csv(found["entries"]), **form)


def _for_people(found: _Entries) -> str:
    return "\n".join(map(_line, found["entries"])) or "Nothing is on record for that period."


def _line(entry: AuditEntry) -> str:
    # The mark comes first, or a name could imitate it.
    mark = "verified  " if entry.verified else "unverified"
    parts = [entry.by, entry.action.replace("_", " "), entry.run or entry.target, entry.note, entry.outcome]
    return "  ".join([moment(entry.at), mark, *map(one_line, filter(None, parts))])
