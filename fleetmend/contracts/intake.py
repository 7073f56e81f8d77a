"""What an intake says to the inventory, to its runs and to the shadow ledger, and what they answer."""

from datetime import datetime, timedelta
from typing import Any, Self

from pydantic import Field

from fleetmend.contracts import memos
from fleetmend.contracts.alerts import Disposition, Fault, Naming
from fleetmend.contracts.base import Record
from fleetmend.contracts.guard import Allowance, Limits
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.results import Outcome


class IntakeRules(Record):
    """What an intake reads before each round."""

    pool: str
    mode: Mode
    task_queue: str
    notifies: bool
    window: timedelta
    many: int
    """How many machines of one failure domain make an incident."""
    breaker: Allowance
    cooldown: timedelta
    max_age: timedelta
    patience: timedelta
    """How long the inventory may be out of reach before a person is told."""
    planned_work: str = ""
    """The runbook whose alerts tell of no fault."""
    keeps_stopped: bool = False
    """Whether a stopped alert stays so when it is sent again. False only in older histories."""
    most_machines: int = 550
    """What the guard takes. The default is for older histories."""
    remembers_open_runs: bool = False
    """However many machines have alerted since. False only in older histories."""
    is_served_here: bool = False
    """As in `Policy`."""


class Lookup(Record):
    pool: str
    namings: tuple[Naming, ...]


class Confirmed(Record):
    machine: str
    """Empty for a whole NICo site."""
    in_pool: bool = False
    """Whether another pool can have one of the same name."""
    domain: str | None = None
    host: str | None = None
    last_start: datetime | None = None
    in_sub_block: bool = False
    """Whether Google names its sub-block, which can then be reported."""


class Unconfirmed(Record):
    fate: Disposition
    why: str


class Mandate(Record):
    """Another controller's request that a node be repaired. The run may act only while it stands."""

    pool: str
    name: str
    uid: str


class Alerted(Record):
    """In the memo of a run that alerts started, and in the signal by which later ones join it."""

    intake: str = ""
    incident: str
    machine: str
    faults: tuple[Fault, ...]
    awaits_ruling: bool = False
    """Whether the run may only cordon until it hears an `IncidentRuling`."""
    told_before: tuple[str, ...] = ()
    """The causes that this machine had before, with no sign that these are not the same alerts again."""
    caveat: str = ""
    started_by: str | None = None
    """Who started these faults after they had been stopped."""
    mandate: Mandate | None = None
    """Set in place of `intake`."""

    def for_a_memo(self) -> Self:
        if memos.fits(self, memos.RUN_ALERTS):
            return self
        first = self.faults[0].model_copy(update={"gpus": self.faults[0].gpus[:1]})
        return self.model_copy(update={"faults": (first,), "told_before": self.told_before[:10]})

    def request_for(self, fault: Fault) -> dict[str, Any]:
        return fault.inputs | {"target": self.machine, "mode": fault.mode, "evidence_at": fault.evidence_at.isoformat()}


class IncidentDecision(Record):
    incident: str
    fate: Disposition
    """`started` lets the run go on. Any other ends it."""
    summary: str = ""
    next_step: str = ""


class RunEnded(Record):
    machine: str
    incident: str
    outcome: Outcome
    reason: str
    observed: bool = False
    settled_at: datetime | None = None
    unanswered: tuple[Fault, ...] = ()
    """Faults that joined the run, and that what it did may not have mended."""
    stopped: tuple[Fault, ...] = ()
    """Faults that it never got to, because the guard did not let it."""
    summary: str = ""


class IntakeHandover(Record):
    """What a terminated intake tells its successor."""

    files: dict[str, Any]
    signals: dict[str, int] = Field(default_factory=dict)
    """By name: how many of those that it was sent are in its state."""
    forgetful: bool = False
    """Whether alerts are read again without what was done about them."""


class Assumptions(Record):
    """How long things take that a shadow ledger or a rehearsal does not really do."""

    disruption: timedelta
    repair: timedelta
    breaker: timedelta
    queue: timedelta


class ShadowRules(Record):
    limits: Limits
    assumed: Assumptions


class ShadowStatus(Record):
    """What the budget would have seen, had observe mode acted on alerts."""

    since: datetime
    admitted: int = 0
    queued: int = 0
    stopped_by_breaker: int = 0
    breaker_trips: int = 0
    most_out_of_service: int = 0
    out_of_service: int = 0
    waiting: int = 0
    tripped: bool = False
