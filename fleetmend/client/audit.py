"""Who did what: writing it down, and reading it back together with what the runs themselves say."""

import asyncio
import getpass
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from temporalio.client import Client
from temporalio.service import RPCError

from fleetmend.client.journal import DISMISSALS, FLEET, Journal
from fleetmend.client.signatures import Signatures
from fleetmend.contracts.history import AuditEntry, JournalEntry, MachineEvent, gave_node_back
from fleetmend.contracts.requests import ReleaseRequest
from fleetmend.contracts.results import Answer
from fleetmend.contracts.text import shortened

_log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 3
_BEGINNINGS = ("started", "released", "retried")


def local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return f"uid {os.getuid()}"


def actions_of_start(runbook: str, request: Mapping[str, Any]) -> tuple[str, ...]:
    if runbook != ReleaseRequest.runbook:
        return ("started", *["waived"] * bool(request.get("no_backup")))
    return ("released", *["forced"] * bool(request.get("force")), *["waived"] * bool(request.get("no_restore")))


def entries_of_answer(answer: Answer, target: str, run: str) -> list[AuditEntry]:
    actions = ["approved" if answer.approved else "rejected", *["waived"] * answer.no_backup]
    note = "; ".join(filter(None, [answer.note, "keep it out" * answer.keep_out]))
    return [AuditEntry(at=answer.at, by=answer.by, action=each, target=target, run=run, note=note) for each in actions]


@dataclass(frozen=True)
class Auditor:
    temporal: Client
    signatures: Signatures | None
    """To sign the names with, if they were authenticated."""

    async def note(
        self, by: str, *actions: str, target: str = "", run: str = "", note: str | None = "", journal: Journal = FLEET
    ) -> bool:
        facts = {"at": datetime.now(UTC), "by": by, "target": shortened(target, 2000), "run": run, "note": note or ""}
        return await self.write([AuditEntry.model_validate(facts | {"action": each}) for each in actions], journal)

    async def write(self, entries: Sequence[AuditEntry], journal: Journal = FLEET) -> bool:
        """It never raises, since the thing has been done, and an error would say otherwise."""
        if self.signatures is not None:
            entries = [each.model_copy(update={"signature": self.signatures.of(each)}) for each in entries]
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await journal.write(self.temporal, JournalEntry(audit=tuple(entries)))
        except (RPCError, TimeoutError):
            lost = "; ".join(f"{each.by} {each.action} {each.run or each.target}" for each in entries)
            _log.warning("That was done, but may be missing from the audit log: %s.", lost)
            return False
        return True


async def read_audit(temporal: Client, signatures: Signatures, since: datetime | None) -> list[AuditEntry]:
    """Newest first."""
    journal, dismissals = await asyncio.gather(FLEET.read(temporal, since), DISMISSALS.read(temporal, since))
    written = dict.fromkeys([*journal.audit, *dismissals.audit])
    entries = [each.model_copy(update={"verified": signatures.are_good_for(each)}) for each in written]
    events = {event.name: event for event in journal.events}
    begun = {each.run for each in entries if each.action in _BEGINNINGS}
    answered = {(each.at, each.by) for each in entries}
    for name, event in events.items():
        entries += [] if name in begun else _start_of(event)
        # A roll hands one answer to many runs.
        for answer in (each for each in event.answers if (each.at, each.by) not in answered):
            answered.add((answer.at, answer.by))
            entries += entries_of_answer(answer, event.target, name)
    ends = {name: {"outcome": _outcome(event), "machine": event.machine} for name, event in events.items()}
    return [
        each.model_copy(update=ends.get(each.run, {"outcome": "", "machine": ""}))
        for each in sorted(entries, key=lambda each: each.at, reverse=True)
        if since is None or each.at >= since
    ]


def _outcome(event: MachineEvent) -> str:
    return str(event.reason) if gave_node_back(event) else f"{event.outcome} ({event.reason})"


def _start_of(event: MachineEvent) -> Iterator[AuditEntry]:
    """Of a run that no client of ours started."""
    for action in event.asked:
        if event.started_at:
            by = event.started_by or "(unknown)"
            yield AuditEntry(
                at=event.started_at, by=by, action=action, target=event.target, run=event.name, note=event.runbook
            )
