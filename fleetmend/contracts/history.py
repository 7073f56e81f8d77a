"""What has happened to machines, as their records tell it."""

from datetime import datetime
from typing import Self

from fleetmend.contracts.base import Record
from fleetmend.contracts.records import Outage, SentCall
from fleetmend.contracts.requests import ReleaseRequest
from fleetmend.contracts.results import Answer, NodeState, Outcome, RunStatus


def gave_node_back(run: RunStatus) -> bool:
    """A release has the outcome `repaired`, and repairs nothing."""
    return run.runbook == ReleaseRequest.runbook and run.outcome is Outcome.REPAIRED


class MachineEvent(RunStatus):
    """One execution of a run. `node_state` is as it left the node."""

    machine: str = ""
    """The name of its record."""
    aliases: tuple[str, ...] = ()
    ended_at: datetime | None = None
    first_started_at: datetime | None = None
    """The same for a run and its retries."""
    started_by: str = ""
    """Only if the run itself says. The audit log has more."""
    asked: tuple[str, ...] = ()
    """What its start amounts to, in the audit log's words."""
    is_a_fault: bool = False
    cause: str | None = None
    rungs: tuple[str, ...] = ()
    """Those that it tried, the lowest first."""
    outage: Outage | None = None
    faults: tuple[str, ...] = ()
    actions: tuple[SentCall, ...] = ()
    host: str | None = None
    gpus: tuple[str, ...] = ()
    """Those that its alerts named."""
    gpu_serials: tuple[str, ...] = ()
    """As it found them, on `host`."""
    new_gpu_serials: tuple[str, ...] = ()
    backup: str | None = None
    case_file: str | None = None
    answers: tuple[Answer, ...] = ()

    @property
    def goes_on(self) -> bool:
        """With what an earlier run left undone."""
        return "retried" in self.asked or bool(self.outage and self.outage.took_over)

    def gist(self) -> Self:
        return self.model_copy(update={"details": {}, "next_step": ""})


class History(Record):
    machine: str | None = None
    """None for the whole fleet."""
    node_state: NodeState | None = None
    events: tuple[MachineEvent, ...]
    """Newest first."""


class AuditEntry(Record):
    """One thing that somebody did."""

    at: datetime
    by: str
    verified: bool = False
    """Whether its reader found the gateway's signature good."""
    action: str
    target: str = ""
    run: str = ""
    note: str = ""
    outcome: str = ""
    machine: str = ""
    """These two are the run's, once that has ended."""
    signature: str = ""


class JournalEntry(Record):
    events: tuple[MachineEvent, ...] = ()
    audit: tuple[AuditEntry, ...] = ()
