"""The repair of a NICo host: how it stands, and the calls that mend it."""

from datetime import datetime
from enum import StrEnum

from fleetmend.contracts.base import Record
from fleetmend.contracts.guard import Lease


class RepairCall(StrEnum):
    """Each is sent once for a fault, however many runs that takes. None takes a request id."""

    REBOOT = "reboot"
    VALIDATION = "validation"
    POWER_CYCLE = "power_cycle"
    SECOND_VALIDATION = "second_validation"
    RELEASE = "release"
    INSTANCE_REBOOT = "instance_reboot"
    # NICo shows whether it has these two, so one that is lost is sent again.
    REPAIR_REQUEST = "repair_request"
    ONLINE_REPAIR = "online_repair"


class RepairLook(Record):
    pool: str
    machine: str
    state: str
    as_tenant: bool = False
    """Then `state` is the instance's, and little else is known."""
    gpus: int = 0
    instance: str | None = None
    tenant: str = ""
    releasing: bool = False
    reinstalls: bool = False
    """Whether a boot runs the instance's provisioning script."""
    at_rest: bool = True
    may_validate: bool = False
    held: bool = False
    otherwise_held: bool = False
    """By another of our runbooks, or a person's keep-out."""
    online: bool = False
    requested: bool = False
    reported: bool = False
    """These three are the reports of the site's repair flow."""
    barred: str | None = None
    """Why it may not be rebooted."""
    undeletable: str | None = None
    trouble: str | None = None
    """Why it is not fit for use."""
    blind: str | None = None
    """Why that may be no fault of the host's."""
    validation: str | None = None
    validation_status: str | None = None
    """These two are of its newest."""


class Goal(StrEnum):
    VALIDATING = "validating"
    VALIDATED = "validated"
    RELEASING = "releasing"
    RELEASED = "released"
    HANDED_BACK = "handed_back"
    FIT = "fit"


class RepairWait(Record):
    goal: Goal
    before: RepairLook


class RepairIntent(Record):
    """Noted before a send, in a memo that outlives the run."""

    call: RepairCall
    at: datetime
    validation_before: str | None = None


class RepairSend(Record):
    planned_for: RepairLook
    intent: RepairIntent
    fault: str
    since: datetime
    """How far back another execution's call counts as this one."""
    lease: Lease
    not_after: datetime
    watch_until: datetime


class RepairHold(Record):
    look: RepairLook
    lease: Lease
    message: str
