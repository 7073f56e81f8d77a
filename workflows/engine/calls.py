"""Running activities: `call` for an answer now, `poll` to wait for one. An activity's kind sets its retries."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from datetime import timedelta
from enum import Enum, auto
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, RetryState, TimeoutError, TimeoutType

from fleetmend.activities import lookouts
from fleetmend.activities.errors import Denied, NotYet, Permanent, Transient
from fleetmend.activities.kinds import Kind, is_outwaited, kind_of
from fleetmend.activities.policy import PolicyActivities
from fleetmend.contracts.policy import Policy, PolicyQuery
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallFailed, CallInDoubt, CallRefused, Overdue
from fleetmend.workflows.engine.tasks import left_running_if_cancelled, may_fail_unheard

T = TypeVar("T")
Activity = Callable[..., Awaitable[T]]

_Cancel = workflow.ActivityCancellationType
_HEARTBEAT = timedelta(seconds=10)
_LONGEST_ATTEMPT = timedelta(minutes=5)
_SOON = timedelta(milliseconds=500)
_LAST_CHANCES = 3
_ONE_ATTEMPT = RetryPolicy(maximum_attempts=1)
_NOT_PICKED_UP = (TimeoutType.SCHEDULE_TO_START, TimeoutType.SCHEDULE_TO_CLOSE)


class PollRate(Enum):
    FAST = auto()
    """Its first looks come sooner still, since a drain or a small backup is often over in a second."""
    STEADY = auto()
    SLOWING = auto()
    """Slows down as the wait goes on."""
    IDLE = auto()
    """Slows down too, and is not hurried by `speedup`: hundreds of runs may wait like this at once."""
    PRECISE = auto()
    """Slows down so gently that it is late by about a hundredth of the wait."""


async def load_policies(query: PolicyQuery) -> list[Policy]:
    # Local, since it only reads this worker's config, and comes before every cordon, eviction and send.
    loading = workflow.execute_local_activity_method(
        PolicyActivities.load_policy,
        query,
        summary="Read the policy",
        start_to_close_timeout=_LONGEST_ATTEMPT,
        retry_policy=RetryPolicy(non_retryable_error_types=[Permanent.__name__], maximum_attempts=3),
    )
    try:
        return await left_running_if_cancelled(loading)
    except ActivityError as error:
        raise _failure(error, workflow.info().task_queue) from None
    except ApplicationError as error:  # the SDK does not wrap a local activity's own error
        raise _explained(error, "load_policy", CallFailed, CallFailed) from None


async def call(
    activity: Activity[T], argument: Any, summary: str, *, policy: Policy | None = None, nearby: bool = False
) -> T:
    """The activity's result. Passing faults are retried, unless it is a `once` activity.

    With `nearby`, this worker first tries it itself, which saves two rounds through Temporal. Nothing is stored and no
    signal is heard meanwhile, so that is not for a step that takes a machine out, nor for the last check before one.
    """
    run = current_run()
    policy = policy or run.policy
    if nearby and (found := await _try_nearby(activity, argument, summary, policy)):
        return found[0]
    waits, queue = policy.waits, policy.task_queue
    is_once = kind_of(activity.__name__) is Kind.ONCE
    if not is_once:
        patience = waits.outage if run.committed else waits.api
        retry = RetryPolicy(waits.first_look / 5, 2, waits.longest_look / 4, 0, [*_final_errors(), NotYet.__name__])
        try:
            return await _run(activity, argument, summary, queue, retry, deadline=patience)
        except ActivityError as error:
            if _type_of(error) in (*_final_errors(), NotYet.__name__):
                raise _failure(error, queue) from None
    # An attempt that is sure to have its chance: the worker may have been away for all of the above.
    chances = 1 if is_once else _LAST_CHANCES
    while True:
        try:
            done = await _run(activity, argument, summary, queue, _ONE_ATTEMPT, pick_up=max(waits.request, _HEARTBEAT))
            run.sent.calls_made += is_once
            return done
        except ActivityError as error:
            chances -= 1
            if not chances or not isinstance(error.cause, TimeoutError):
                raise _failure(error, queue, is_once=is_once) from None


async def poll(
    activity: Activity[T],
    argument: Any,
    summary: str,
    deadline: timedelta,
    *,
    pace: PollRate = PollRate.SLOWING,
    by_pool: bool = False,
    nearby: bool = False,
) -> T:
    """Looks until the activity stops raising NotYet, or raises Overdue. The looks add nothing to the history.

    `by_pool` is for one that leaves its waiting to a `Lookout`, and `nearby` is as for `call`.
    """
    if kind_of(activity.__name__) is Kind.ONCE:
        raise TypeError(f"{activity.__name__} is not safe to repeat, so it cannot be polled")
    policy = current_run().policy
    waits, ends_at = policy.waits, workflow.now() + deadline
    if nearby and (done := await _try_nearby(activity, argument, summary, policy)):
        return done[0]
    if deadline > timedelta(0):
        first, growth, longest = {
            PollRate.FAST: (min(waits.first_look, _SOON), 2, waits.first_look),
            PollRate.STEADY: (3 * waits.first_look, 1, 3 * waits.first_look),
            PollRate.SLOWING: (waits.first_look, 1.2, waits.longest_look),
            PollRate.IDLE: (timedelta(seconds=2), 2, timedelta(minutes=2)),
            PollRate.PRECISE: (waits.first_look, 1.01, waits.longest_look),
        }[pace]
        retry = RetryPolicy(first, growth, longest, 0, _final_errors())
        # A dead worker's wait is taken over about as soon as a look would have come.
        silence = max(min(2 * longest, waits.longest_look), _HEARTBEAT) if by_pool else None
        try:
            return await _run(activity, argument, summary, policy.task_queue, retry, deadline=deadline, silence=silence)
        except ActivityError as error:
            if _type_of(error) in _final_errors() or _cannot_be_retried(error):
                raise _failure(error, policy.task_queue) from None
        # Temporal gives up as soon as the next look would fall after the deadline.
        if ends_at > workflow.now():
            await workflow.sleep(ends_at - workflow.now(), summary="Wait for the deadline")
    return await call(activity, argument, f"{summary} (last look)")


async def _try_nearby(activity: Activity[T], argument: Any, summary: str, policy: Policy) -> tuple[T] | None:
    """None if it must go by the task queue after all."""
    if policy.is_served_here:
        try:
            return (await left_running_if_cancelled(run_nearby(activity, argument, summary)),)
        except (ActivityError, ApplicationError) as error:  # the SDK does not wrap a local activity's own error
            cause = error.cause if isinstance(error, ActivityError) else error
            if isinstance(cause, ApplicationError) and cause.type in _final_errors():
                raise _explained(cause, activity.__name__, CallFailed, CallFailed) from None
    return None


async def run_nearby(activity: Activity[T], argument: Any, summary: str) -> T:
    """One attempt, which the worker's interceptor keeps short."""
    return await workflow.execute_local_activity(
        activity, argument, summary=summary[:180], start_to_close_timeout=_HEARTBEAT, retry_policy=_ONE_ATTEMPT
    )


async def _run(
    activity: Activity[T],
    argument: Any,
    summary: str,
    queue: str,
    retry: RetryPolicy,
    *,
    deadline: timedelta | None = None,
    pick_up: timedelta | None = None,
    silence: timedelta | None = None,
) -> T:
    outwaits = is_outwaited(activity.__name__)
    handle: workflow.ActivityHandle[T] = workflow.start_activity(
        activity,
        argument,
        summary=summary[:180],
        task_queue=queue,
        retry_policy=retry,
        schedule_to_close_timeout=deadline,
        schedule_to_start_timeout=pick_up,
        start_to_close_timeout=lookouts.LONGEST_ATTEMPT if silence else _LONGEST_ATTEMPT,
        heartbeat_timeout=silence or _HEARTBEAT,
        cancellation_type=_Cancel.WAIT_CANCELLATION_COMPLETED if outwaits else _Cancel.TRY_CANCEL,
    )
    try:
        # Shielded, because the SDK would turn a cancel into the activity's result if that is already in.
        return await asyncio.shield(handle)
    except asyncio.CancelledError:
        may_fail_unheard(handle)
        # On the next turn of the loop, when the handle is sure to have started and will pass the cancel on.
        asyncio.get_running_loop().call_soon(handle.cancel)
        if outwaits and workflow.patched("outwait-the-attempt"):
            await _outwait(handle)
        raise


async def _outwait(handle: workflow.ActivityHandle[Any]) -> None:
    # No timer, since `abandon` cancels again and again. After a Reset there may be no attempt left to answer.
    latest = workflow.now() + _LONGEST_ATTEMPT
    while not handle.done() and workflow.now() < latest:
        with contextlib.suppress(asyncio.CancelledError):
            await workflow.wait_condition(handle.done)


def _final_errors() -> list[str]:
    return [Permanent.__name__] if current_run().committed else [Permanent.__name__, Denied.__name__]


def _cannot_be_retried(error: ActivityError) -> bool:
    if error.retry_state is not RetryState.NON_RETRYABLE_FAILURE:
        return False
    # Servers from before 2026 say this too of a deadline that falls during an attempt.
    return not (isinstance(error.cause, TimeoutError) and workflow.patched("deadline-in-an-attempt"))


def _type_of(error: ActivityError) -> str | None:
    return error.cause.type if isinstance(error.cause, ApplicationError) else None


def _failure(error: ActivityError, queue: str, *, is_once: bool = False) -> CallFailed | Overdue:
    cause = error.cause
    harmless, doubtful = (CallRefused, CallInDoubt) if is_once else (CallFailed, CallFailed)
    if isinstance(cause, TimeoutError) and cause.type in _NOT_PICKED_UP:
        fix = f"Start `fleetmend worker` for site {queue.partition('.')[2]}, then run this again."
        return harmless("no_worker", f"No worker serves the task queue {queue}.", fix)
    if not isinstance(cause, ApplicationError):
        return doubtful("worker_lost", f"The worker died or hung in {error.activity_type}.", "Read its log.")
    return _explained(cause, error.activity_type, harmless, doubtful)


def _explained(
    cause: ApplicationError, activity: str, harmless: type[CallFailed], doubtful: type[CallFailed]
) -> CallFailed | Overdue:
    kind = cause.type
    if kind == NotYet.__name__:
        return Overdue("overdue", cause.message, "Look at the run's history in Temporal.")
    said = cause.details[0] if cause.details and isinstance(cause.details[0], dict) else {}
    if "reason" not in said:
        summary = f"{activity} failed with {kind}: {cause.message[:300]}"
        return doubtful("internal_error", summary, "This is a bug; the worker's log has the traceback.")
    is_final = kind in (Permanent.__name__, Denied.__name__)
    failure: type[CallFailed] = CallFailed if is_final else harmless if kind == Transient.__name__ else doubtful
    return failure(said["reason"], cause.message, said.get("fix") or "Mend that, then run this again.")
