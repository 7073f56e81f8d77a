"""What steps may know of the run that they are in."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine
from datetime import datetime, timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.exceptions import is_cancelled_exception

from fleetmend.contracts import memos
from fleetmend.contracts.acts import Checkpoint, Intent
from fleetmend.contracts.alerts import Fault
from fleetmend.contracts.guard import Reply
from fleetmend.contracts.intake import Alerted, IncidentDecision
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.names import ALERTED_MEMO, CHECKPOINT_MEMO
from fleetmend.contracts.policy import Policy
from fleetmend.contracts.requests import Request
from fleetmend.workflows.engine.display import Display
from fleetmend.workflows.engine.ends import End, Refused, Stopped
from fleetmend.workflows.engine.gates import Gates

T = TypeVar("T")

# Few and far between, since each cancel of a child workflow goes into the history.
_TURNS_TO_UNWIND = 20
_LONGEST_PAUSE = timedelta(hours=1)


class RunContext:
    def __init__(self, board: Display, gatekeeper: Gates) -> None:
        self.board = board
        self.gatekeeper = gatekeeper
        self.candidates: list[Policy] = []
        """The policies of the pools that the target may be in; only one, once it has been found."""
        self.request: Request | None = None
        self.requested_mode: Mode | None = None
        self.evidence_at: datetime = workflow.info().workflow_start_time
        self.trail: Checkpoint | None = None
        self.was_reset = False
        """Known only once an earlier execution's trail has been seen."""
        self.may_write = False
        self.node: str | None = None
        self.guard_reply: Reply | None = None
        self.latest_evidence: datetime | None = None
        """Of the requests that joined this run with an evidence time of their own."""
        self.joined_from_elsewhere: list[dict[str, Any]] = []
        """Requests that joined this run, but were meant for another runbook."""
        self.cancelled = False
        self.keep_out = False
        self.interruption: End | None = None
        """A person's override on the node, or an incident's ruling. It stops what has not begun, as a cancel does."""
        self.alerted: Alerted | None = workflow.memo_value(ALERTED_MEMO, None, type_hint=Alerted)
        """Set if alerts started the run."""
        self.ruling: IncidentDecision | None = None
        self.unreported: list[Alerted] = []
        """What intakes have handed to this run, and not yet heard the end of."""
        self.assessed_faults: list[Fault] = []
        self.may_be_an_echo = False
        self.evidence: list[str] = []
        """A sentence for each alert, for people."""
        self.settled_at: datetime | None = None
        self.committed = False
        """Whether something that cannot be undone has been set going, and must be followed to its end."""

    @property
    def policy(self) -> Policy:
        return self.candidates[0]

    @property
    def mode(self) -> Mode:
        return self.policy.mode.lowered_to(self.requested_mode)

    def settle_on(self, policy: Policy) -> None:
        self.candidates = [policy]
        self.board.set(pool=policy.pool)
        self.board.site_queue = policy.task_queue
        self.board.details["mode"] = self.mode

    def lower_mode(self, mode: Mode | None) -> None:
        self.settle_on(self.policy.model_copy(update={"mode": self.policy.mode.lowered_to(mode)}))

    def leave_trail(self, **fields: Any) -> None:
        """Notes something for later executions, in a memo that outlives this one."""
        known = dict(self.trail) if self.trail else {"run_started_at": workflow.info().workflow_start_time}
        trail = Checkpoint(**known | fields)
        if trail != self.trail:
            self.trail = trail
            memo = trail.model_dump(mode="json", exclude_defaults=True)
            if trail.backup and not memos.fits(memo, memos.RUN_CHECKPOINT):
                memo["backup"]["spec"].pop("exclude", None)  # a restore can do without it
            workflow.upsert_memo({CHECKPOINT_MEMO: memos.abridged(memo, memos.RUN_CHECKPOINT)})

    @property
    def intents(self) -> tuple[Intent, ...]:
        return self.trail.intents if self.trail else ()

    def require_leave_to_write(self, activity: str) -> None:
        """The worker's interceptor asks this before any activity that is not declared `read`."""
        if not self.may_write:
            summary = f"The runbook called {activity}, which is not declared `read`, while it may only look."
            raise Refused("write_while_observing", summary, "Move that call to carry_out, or declare it @read.")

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
        """Runs a step that is safe to abandon, and ends the run if it is cancelled meanwhile."""
        task = await until(step, lambda: self.called_off)
        self.stop_if_cancelled()
        return task.result()

    async def unless_cancelled_in_time(self, step: Coroutine[Any, Any, T]) -> T:
        """As `unless_cancelled` until the run is committed. From then on the step is seen through."""
        return await (step if self.committed else self.unless_cancelled(step))


def current_run() -> RunContext:
    run: RunContext = workflow.instance()
    return run


async def abandon(task: asyncio.Task[Any]) -> None:
    # A wait that ends in the very moment of a cancel swallows it, so one is not always enough.
    for _ in range(_TURNS_TO_UNWIND):
        if task.done():
            return
        task.cancel()
        await asyncio.sleep(0)
    # It waits for Temporal to answer the cancel, and no answer comes until this workflow task has ended.
    pause = timedelta(seconds=1)
    while not task.done():
        with contextlib.suppress(asyncio.TimeoutError):
            await workflow.wait_condition(task.done, timeout=pause, timeout_summary="Wait for a step to stop")
        task.cancel()
        pause = min(2 * pause, _LONGEST_PAUSE)


def may_fail_unheard(task: asyncio.Future[Any]) -> None:
    """Keeps asyncio from logging the error of a task that perhaps nobody awaits."""
    task.add_done_callback(lambda done: done.cancelled() or done.exception())


async def left_running_if_cancelled(call: Coroutine[Any, Any, T]) -> T:
    """For a short call to Temporal. The SDK would swallow the caller's cancellation, or make it the call's failure."""
    task = asyncio.create_task(call)
    may_fail_unheard(task)
    return await asyncio.shield(task)


async def until(step: Coroutine[Any, Any, T], condition: Callable[[], bool]) -> asyncio.Task[T]:
    """Runs `step`, and abandons it if `condition` comes true first. The task is done either way."""
    task = asyncio.create_task(step)
    try:
        await workflow.wait_condition(lambda: task.done() or condition())
    finally:
        task.cancel()
    await abandon(task)
    error = None if task.cancelled() else task.exception()
    if error and not isinstance(error, End) and not is_cancelled_exception(error):
        raise error
    return task
