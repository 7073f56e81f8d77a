"""What every step of a run has in common: its policy, its display, and whether it has been called off.

A step is given the machine that it works on, and returns what it learned. Only its name is kept here.
"""

import hashlib
from collections.abc import Coroutine
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

from temporalio import workflow

from fleetmend.contracts import memos
from fleetmend.contracts.guard import Reply
from fleetmend.contracts.intake import Alerted
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.names import ALERTED_MEMO, APPROVAL_MEMO, RETRY_MEMO
from fleetmend.contracts.owners import Owner
from fleetmend.contracts.policy import Policy
from fleetmend.contracts.records import machine_key
from fleetmend.contracts.requests import Request
from fleetmend.contracts.results import NodeState, Retry, RollApproval
from fleetmend.diagnosis.runs.alerts import RunAlerts
from fleetmend.diagnosis.runs.gates import Gates
from fleetmend.diagnosis.runs.sent import SentActs
from fleetmend.workflows.engine.display import Display
from fleetmend.workflows.engine.ends import End, Stopped
from fleetmend.workflows.engine.tasks import until

T = TypeVar("T")

_EVENTS_AT_A_PLAIN_START = 3


@dataclass
class Inbox:
    """What signals have brought."""

    guard_reply: Reply | None = None
    latest_evidence: datetime | None = None
    """Of the requests that joined this run with an evidence time of their own."""
    for_other_runbooks: list[dict[str, Any]] = field(default_factory=list)
    """Requests that found this run on their target."""
    joined: list[dict[str, Any]] = field(default_factory=list)
    """All of them, as they came."""


class RunContext:
    def __init__(self) -> None:
        self.display, self.inbox = Display(self._for_a_retry), Inbox()
        handed = workflow.memo_value(APPROVAL_MEMO, None, type_hint=RollApproval) if workflow.info().parent else None
        self.gates = Gates(workflow.info().first_execution_run_id, workflow.now, handed)
        self.retry: Retry | None = workflow.memo_value(RETRY_MEMO, None, type_hint=Retry)
        """Set if this run takes an ended one up."""
        self.sent = SentActs(dict(self.retry.sent) if self.retry else {})
        self.alerts = RunAlerts(workflow.memo_value(ALERTED_MEMO, None, type_hint=Alerted))
        self.candidates: list[Policy] = []
        """The policies of the pools that the target may be in; only one, once it has been found."""
        self.request: Request | None = None
        self.evidence_at: datetime = workflow.info().workflow_start_time
        self.machine: str | None = None
        """Set if the target is only another name for it."""
        self.owner: Owner | None = None
        """Whose channel hears of this run."""
        self.cancelled = False
        self.keep_out = self.retry is not None and self.retry.keep_out
        self.found_in_service = self.retry is not None and self.retry.found_in_service
        """Whether routine work found the machine so, at its first try."""
        self.test_owed = 0
        """The level of a test that its target failed in an earlier run, and has not passed since."""
        self.interruption: End | None = None
        """A person's override, or a decision on its incident. It stops what has not begun, as a cancel does."""
        self.committed = False
        """Whether something that cannot be undone is under way, and must be followed. Only `disrupt.py` sets it."""
        self.found_own_trail = False
        """Whether its machine bears a trace of this very run: the only sign of a Reset in the first release's runs."""
        self.accounted_for: set[str] = set()
        """The machines whose holds it has ended."""
        self._first_seed = workflow.random_seed()
        self._began_late = workflow.info().get_current_history_length() > _EVENTS_AT_A_PLAIN_START

    @property
    def was_reset(self) -> bool:
        """True from the point that a Reset took it back to, where Temporal gives it a new seed."""
        return workflow.random_seed() != self._first_seed

    def must_look_back(self, patch: str) -> bool:
        """Whether to look for what it did before a Reset. Histories from before `patch` have no such look."""
        return self.was_reset and workflow.patched(patch)

    @property
    def may_have_been_reset(self) -> bool:
        """A Reset to its very start shows only in the events before its first task, as an early signal does."""
        return self.was_reset or self._began_late

    @property
    def follows_a_reset(self) -> bool:
        """Also true while what came before the Reset is replayed, so it must never decide which steps are taken."""
        return self.may_have_been_reset and workflow.info().run_id != workflow.info().first_execution_run_id

    @property
    def first_started_at(self) -> datetime:
        """The same after a retry or a Reset."""
        return self.retry.first_started_at if self.retry else workflow.info().workflow_start_time

    @property
    def policy(self) -> Policy:
        return self.candidates[0]

    @property
    def requested_mode(self) -> Mode | None:
        return self.request.mode if self.request else None

    @property
    def mode(self) -> Mode:
        return self.policy.mode.lowered_to(self.requested_mode)

    @property
    def target(self) -> str:
        return self.display.fields.target

    @target.setter
    def target(self, target: str) -> None:
        self.display.set(target=target)

    @property
    def machine_key(self) -> str:
        """Whose record has this run's line."""
        return machine_key(self.machine or self.target, self.display.fields.pool)

    @property
    def node_state(self) -> NodeState:
        return self.display.fields.node_state

    @node_state.setter
    def node_state(self, state: NodeState) -> None:
        self.display.set(node_state=state)

    def _for_a_retry(self) -> dict[str, Any]:
        joined = memos.as_many_as_fit(self.inbox.joined[::-1], list, memos.RUN_JOINED)[::-1]
        flags = {"keep_out": self.keep_out, "found_in_service": self.found_in_service}
        return {"sent": self.sent.acts, "joined": joined, **flags}

    def settle_on(self, policy: Policy) -> None:
        self.candidates = [policy]
        self.display.set(pool=policy.pool)
        self.display.site_queue = policy.task_queue
        self.display.details["mode"] = self.mode

    def lower_mode(self, mode: Mode | None) -> None:
        self.settle_on(self.policy.model_copy(update={"mode": self.policy.mode.lowered_to(mode)}))

    @property
    def called_off(self) -> bool:
        return self.cancelled or self.interruption is not None

    def stop_if_cancelled(self) -> None:
        if self.interruption is not None:
            raise self.interruption
        if self.cancelled:
            why = workflow.cancellation_reason()
            raise Stopped("cancelled", f"The run was cancelled{f' ({why[:300]})' if why else ''}.")

    async def unless_cancelled(self, step: Coroutine[Any, Any, T]) -> T:
        task = await until(step, lambda: self.called_off)
        self.stop_if_cancelled()
        return task.result()

    async def unless_cancelled_in_time(self, step: Coroutine[Any, Any, T]) -> T:
        """As `unless_cancelled` until the run is committed. From then on the step is seen through."""
        return await (step if self.committed else self.unless_cancelled(step))


def current_run() -> RunContext:
    run: RunContext = workflow.instance()._fleetmend
    return run


def run_key(part: str = "") -> str:
    """The same after a Reset, and different for the next run under the same id."""
    info = workflow.info()
    return hashlib.sha256(f"{info.workflow_id} {info.workflow_start_time.isoformat()}{part}".encode()).hexdigest()[:12]
