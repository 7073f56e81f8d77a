"""Following a VM through Google's repair."""

from datetime import datetime, timedelta
from enum import StrEnum

from fleetmend.contracts.base import Record
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.machines import Action, Operation

SOON = timedelta(minutes=15)
"""A window that opens within this is that of a repair which follows its report at once."""


class Stage(StrEnum):
    REQUESTED = "requested"
    MARKED = "marked"
    SCHEDULED = "scheduled"
    """Google has the report, and has put the repair off to a later window."""
    REPAIRING = "repairing"
    IN_TRANSITION = "in_transition"
    STOPPED = "stopped"
    STOPPED_BY_PERSON = "stopped_by_person"
    MISSING = "missing"
    SETTLING = "settling"
    BACK = "back"
    FAILED = "failed"


class Repair(Record):
    """All that has been seen of one repair. Google may forget an operation after an hour; this does not."""

    pool: str
    action: Action
    before: Vm
    since: datetime
    sub_block: str | None = None
    """Set if that is what was reported. The operation is then in the project that owns it."""
    gke_node: str | None = None
    after_report: bool = False
    """Whether the repair that was started is one that an earlier report had only scheduled."""
    soon: timedelta = SOON
    stage: Stage | None = None
    vm: Vm | None = None
    operation: Operation | None = None
    """The report, or the start of Google's own repair."""
    operations: tuple[Operation, ...] = ()
    went_down: bool = False
    seen_stopped: bool = False
    seen_repairing: bool = False
    forestalled: bool = False
    """Whether GKE recreated the VM with no sign that it had reported the host."""

    def saw(self, operation_type: str) -> Operation | None:
        return next((op for op in reversed(self.operations) if op.type == operation_type and not op.failed), None)


class Start(Record):
    pool: str
    vm: Vm
    since: datetime
    first_backoff: timedelta
    longest_backoff: timedelta
