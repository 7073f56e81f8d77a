"""Where a run stands and how it ended."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Any

from pydantic import Field

from fleetmend.contracts.base import Record

GPU_RESET, RESTARTED, POWER_CYCLED = "gpu_reset", "restarted", "power_cycled"
"""The reasons of runs that repaired a machine without giving its host up."""
BY_A_LATER_FAULT = ("graver_fault", "fault_after_repair", "fault_unanswered")
"""The reasons of runs that cannot be retried, since a retry would drop that fault."""
CUT_SHORT = ("terminated", "timed_out", "forgotten")
"""The reasons of a run that was ended from outside, so that none of its own tidying up was done."""


class Outcome(StrEnum):
    REPAIRED = "repaired"
    DONE = "done"
    """Work that repairs nothing."""
    NOTHING_TO_DO = "nothing_to_do"
    PLANNED = "planned"
    DIAGNOSED = "diagnosed"
    REFUSED = "refused"
    STOPPED = "stopped"
    NEEDS_HUMAN = "needs_human"

    @property
    def exit_code(self) -> int:
        return 1 if self in (Outcome.REFUSED, Outcome.STOPPED, Outcome.NEEDS_HUMAN) else 0


class NodeState(StrEnum):
    UNTOUCHED = "untouched"
    RETURNED = "returned"
    HELD = "held"


class Phase(StrEnum):
    """One vocabulary for all runbooks, so that one filter works on the whole fleet."""

    QUEUED = "queued"
    ASSESSING = "assessing"
    AWAITING_BUDGET = "awaiting_budget"
    CORRELATING = "correlating"
    AWAITING_APPROVAL = "awaiting_approval"
    DRAINING = "draining"
    MEASURING = "measuring"
    BACKING_UP = "backing_up"
    ACTING = "acting"
    REPAIRING = "repairing"
    WATCHING = "watching"
    BLOCKED = "blocked"
    STARTING = "starting"
    RESTORING = "restoring"
    VALIDATING = "validating"
    DONE = "done"


@dataclass(frozen=True)
class Question:
    """What a run would ask a person."""

    action: str
    identity: str
    data_at_risk: str
    always: bool = False
    """Whether it is asked even in mode auto."""
    may_waive_backup: bool = False
    waives_backup: bool = False


class Gate(Record):
    """A question that a run has put to a person."""

    id: str
    action: str
    identity: str
    data_at_risk: str
    expires_at: datetime
    may_waive_backup: bool = False
    """Whether it can be approved with no backup."""
    waives_backup: bool = False
    """Whether any approval of it is one with no backup."""
    doubt: str = ""
    """What speaks against the action. It is why the run asks even in mode auto."""


class Answer(Record):
    gate: str
    action: str
    approved: bool
    by: str
    note: str | None = None
    at: datetime
    verified: bool = False
    """Whether its reader found the gateway's signature good. Temporal passes on whatever name an update gives."""
    signature: str = ""
    no_backup: bool = False
    keep_out: bool = False


class RollApproval(Record):
    """A person's yes to a roll, as it is handed to the run for one of its machines."""

    answer: Answer
    identity: str
    """The machine as it was when they were asked."""


class Hosting(Record):
    """Marks a run that only the `fleetmend run` command which started it can serve."""

    command: str
    flags: dict[str, Any]


class _RunFields(Record):
    run_id: str
    runbook: str
    target: str
    node_state: NodeState = NodeState.UNTOUCHED
    summary: str = ""
    next_step: str = ""
    details: dict[str, Any] = Field(default_factory=dict)


class Result(_RunFields):
    """How a run ended. `reason` is a stable code; `summary` and `next_step` are for people."""

    outcome: Outcome
    reason: str


class RunStatus(_RunFields):
    """A run, open or finished. `outcome` and `reason` are null while it is open."""

    outcome: Outcome | None = None
    reason: str | None = None
    phase: Phase = Phase.QUEUED
    pool: str | None = None
    gate: Gate | None = None
    started_at: datetime | None = None
    phase_seconds: dict[Phase, float] = Field(default_factory=dict)
    """Once it has ended: how long it spent in each phase."""
    execution: str | None = None
    """Temporal's run id, which tells apart the executions that share a `run_id`."""
    node_state_at_end: NodeState | None = None
    """Set if the node has been held or given back since the run ended. `node_state` is its state now."""

    @property
    def name(self) -> str:
        """Of this one execution. Temporal's run ids begin with the time, so it is their ends that differ."""
        return f"{self.run_id}@{self.execution[-8:]}" if self.execution else self.run_id

    def result(self) -> Result:
        return Result.model_validate(self.model_dump() | {"node_state": self.node_state_at_end or self.node_state})


class SentAct(Record):
    """An act of a site's runbook that was begun."""

    action: str
    finished: bool


class Retry(Record):
    """In the memo of a run that takes an ended one up."""

    execution: str
    """Temporal's run id of the one that is taken up."""
    first_started_at: datetime
    """Of the first run in the line, whatever has been retried since."""
    by: str = ""
    sent: dict[int, SentAct] = Field(default_factory=dict)
    """From that run's status memo, as are those below. By their order in the run."""
    joined: tuple[dict[str, Any], ...] = ()
    """The requests that had joined it."""
    keep_out: bool = False
    found_in_service: bool = False
