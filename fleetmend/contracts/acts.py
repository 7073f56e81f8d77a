"""A call that cannot be undone, and what is known about whether it has been made."""

from datetime import datetime, timedelta
from enum import StrEnum

from fleetmend.contracts.backups import Backup
from fleetmend.contracts.base import Record
from fleetmend.contracts.guard import Lease
from fleetmend.contracts.machines import Action, AnyMachine, Operation
from fleetmend.contracts.nodes import Claim
from fleetmend.contracts.requests import FaultReason


class SharedAct(Record):
    """One call to a whole failure domain. A run on each of its machines looks for it, and only one sends it."""

    path: str
    id: str
    request_id: str
    component: str
    machines: tuple[str, ...]
    """The ids of those that are made ready for it."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


class Act(Record):
    pool: str
    action: Action
    vm: AnyMachine
    """The VM as it was assessed. The call is made only to a VM that still matches."""
    evidence_at: datetime
    run_started_at: datetime
    longest_blindness: timedelta
    reasons: tuple[FaultReason, ...] = ()
    last_failure: Operation | None = None
    """The last failed operation of this kind when the VM was assessed; for a reset, the last however it ended."""
    gke: Claim | None = None
    """Set where the report goes through GKE's node label instead of the API."""
    gke_node: str | None = None
    """The VM's node, if GKE manages it."""
    after_report: bool = False
    """Whether this starts the repair that a report has only scheduled, so that the report is no sign of it."""
    planned: bool = False
    """Whether it starts maintenance, whatever Google has planned that for."""
    shared: SharedAct | None = None
    in_doubt: bool = False
    """Whether this run may have sent it already."""

    @property
    def may_be_resent(self) -> bool:
        """A label has no request id by which a second one could be told from the first."""
        return self.vm.actions[self.action].has_request_id and self.gke is None


class Send(Record):
    act: Act
    lease: Lease
    not_after: datetime
    watch_until: datetime
    operation: Operation | None = None
    """Ours, for an action with no request id."""


class Intent(Record):
    """Noted before a send, where it outlives the run."""

    action: Action
    request_id: str
    at: datetime
    watch_until: datetime
    operation: Operation | None = None


class Checkpoint(Record):
    """What an execution has done to a VM, for the one that follows it after a Reset or a termination."""

    vm: AnyMachine
    run_started_at: datetime
    """The same before and after a Reset."""
    intents: tuple[Intent, ...] = ()
    backup: Backup | None = None
    wants_restore: bool = True
    restarted_for: tuple[int, ...] = ()
    """The Xids that a restart was meant to clear."""
    finished: bool = False
    """Whether the repair was followed until the VM was back and its files dealt with."""
    gpus_reset_at: datetime | None = None
    cured_lines: tuple[str, ...] = ()
    """The digests of the kernel's lines about the faults that the GPU reset cured."""
    dcgm_owed: int | None = None
    """The level of DCGM's test that it failed, or 0 once it has passed that."""
    tested: AnyMachine | None = None
    """As it was in that test, which may be on another host than `vm`."""
    revived: bool = False
    """Whether its restart was only to get at a hung VM, and so was no rung."""
    set_aside: str | None = None
    """The folder on the node that may hold the only copy of emptyDir volumes. Empty once they are saved."""

    @property
    def request(self) -> Intent:
        """The highest rung that it set out on. A restart that did not cure comes before a report."""
        higher = (Action.REPORT, Action.START_REPAIR, Action.POWER_CYCLE)
        return next((intent for intent in self.intents if intent.action in higher), self.intents[0])


class Inspection(Record):
    vm: AnyMachine
    reservation_mode: str | None = None
    operations: tuple[Operation, ...] = ()
    trails: tuple[Checkpoint, ...] = ()


class Trace(StrEnum):
    NONE = "none"
    """The VM is as it was assessed, and nothing shows that the call was made."""
    SENT = "sent"
    FOUND = "found"
    """It was made before, by us or by anyone."""
    CHANGED = "changed"
    """The VM is gone, or is no longer the one that was assessed."""
    SETTLING = "settling"
    """An earlier execution may just have made it."""
    LOST = "lost"
    """An earlier execution may have made it, too long ago to tell."""


class Observation(Record):
    trace: Trace
    vm: AnyMachine | None = None
    operation: Operation | None = None
    watch_until: datetime | None = None
    before_a_reset: bool = False
    """Whether this same run set out to make it before it was reset."""
