"""Making a call that cannot be undone, at most once. docs/architecture.md gives the argument."""

import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import datetime

from temporalio import workflow

from fleetmend.activities.guard.leases import LEASE_LOST
from fleetmend.activities.providers.activities import ProviderActivities
from fleetmend.contracts.acts import Act, Intent, Observation, Send, Trace
from fleetmend.contracts.machines import Action, Machine, Operation
from fleetmend.contracts.results import Phase
from fleetmend.diagnosis.actions import request_id
from fleetmend.diagnosis.gce import google_errors
from fleetmend.workflows.engine.calls import PollRate, call, poll
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallFailed, CallInDoubt, CallRefused, End, NeedsHuman, Overdue
from fleetmend.workflows.maintenance.lease import lease
from fleetmend.workflows.maintenance.marks import NOT_OURS, stopped_by

# A bare RATE_LIMIT_EXCEEDED that is still there after two minutes is not the per-minute quota.
_MOST_TRIES = {google_errors.ALLOWANCE.reason: 3, "api_quota": 10, "no_worker": 3}
_MOST_TRIES_OTHERWISE = 5
_MOST_DOUBTS = 3
_EXPLAINED_BY: dict[str, tuple[Trace, ...]] = {
    google_errors.SECOND_REPORT.reason: (Trace.FOUND,),
    google_errors.NOT_RUNNING.reason: (Trace.FOUND,),
    "not_found": (Trace.CHANGED,),
}

Prepare = Callable[[Act], Awaitable[tuple[Act, datetime]]]
"""Runs before every send. Returns the act as it then stands, and when its checks were made."""


def act_on(vm: Machine, action: Action, since: datetime) -> Act:
    """`since` is how far back anyone's call of the same kind counts as this one."""
    policy = current_run().policy
    return Act(
        pool=policy.pool,
        action=action,
        vm=vm,
        evidence_at=since,
        run_started_at=workflow.info().workflow_start_time,
        longest_blindness=policy.waits.longest_blindness,
    )


async def act_once(act: Act, summary: str, prepare: Prepare) -> Observation:
    """Returns SENT, FOUND or CHANGED, or ends the run."""
    run = current_run()
    setbacks: Counter[str] = Counter()
    while setbacks["doubt"] < _MOST_DOUBTS:
        sighting = await _try_once(act, summary, prepare, setbacks)
        if sighting.trace is Trace.LOST:
            break
        if sighting.trace is not Trace.NONE:
            run.committed |= sighting.trace is not Trace.CHANGED
            note_operation(act.action, sighting.operation)
            return sighting
    raise _outcome_unknown(act)


async def _try_once(act: Act, summary: str, prepare: Prepare, setbacks: Counter[str]) -> Observation:
    run = current_run()
    act = act.model_copy(update={"in_doubt": bool(setbacks["doubt"])})
    try:
        act, checked_at = await prepare(act)
    except End as end:
        return await _despite(act, end)
    run.board.show(Phase.ACTING, f"{summary}.")
    intent = _note_intent(act)
    send = Send(
        act=act,
        # A machine whose repair is being followed has been disrupted already, and takes no new turn.
        lease=lease(turn=not run.committed),
        not_after=min(checked_at, intent.at) + run.policy.waits.send_window,
        watch_until=intent.watch_until,
    )
    try:
        sighting = await call(ProviderActivities.send_act, send, summary)
    except CallInDoubt as doubt:
        setbacks["doubt"] += 1
        run.board.details["last_doubt"] = doubt.summary
        sighting = await _watch(act.model_copy(update={"in_doubt": True}), intent.watch_until)
        # A label has no request id by which a second one could be told from the first.
        return Observation(trace=Trace.LOST) if act.gke and sighting.trace is Trace.NONE else sighting
    except CallFailed as refusal:
        _forget(intent)
        return await _after_refusal(act, refusal, setbacks)
    if sighting.trace is not Trace.SENT:
        _forget(intent)
    if sighting.watch_until is None:
        return sighting
    setbacks["doubt"] += 1
    return await _watch(act, sighting.watch_until)


async def _watch(act: Act, until: datetime) -> Observation:
    """Only looks, for as long as a call that was sent could still arrive or show up."""
    run = current_run()
    run.board.show(Phase.ACTING, f"{act.action} may or may not have reached Google. Looking for it before any resend.")
    try:
        return await poll(
            ProviderActivities.watch_for_act, act, "Look for the call", until - workflow.now(), pace=PollRate.BRISK
        )
    except Overdue:
        # After a long gap, the operation could have come and expired unseen.
        return Observation(trace=Trace.LOST if workflow.now() > until + act.longest_blindness else Trace.NONE)
    except CallFailed as failure:
        raise _outcome_unknown(act, failure.summary) from None


async def _after_refusal(act: Act, refusal: CallFailed, setbacks: Counter[str]) -> Observation:
    run, reason = current_run(), refusal.reason
    setbacks[reason] += 1
    if reason in NOT_OURS:
        raise stopped_by(reason, refusal.summary)
    passing = isinstance(refusal, CallRefused) or reason == LEASE_LOST
    if not passing or setbacks[reason] >= _MOST_TRIES.get(reason, _MOST_TRIES_OTHERWISE):
        return await _found_instead(act, refusal, _EXPLAINED_BY.get(reason, ()))
    if reason not in ("send_late", "no_worker", LEASE_LOST):
        run.board.show(Phase.ACTING, f"{refusal.summary} Trying again shortly.")
        await run.unless_cancelled(workflow.sleep(run.policy.waits.quota_retry, summary="Wait before trying again"))
    return Observation(trace=Trace.NONE)


async def _despite(act: Act, end: End) -> Observation:
    """Raises `end`, unless it came too late: the run may have sent the call before a Reset took it back here."""
    if end.reason == "vm_changed":
        return await _found_instead(act, end, (Trace.FOUND, Trace.CHANGED))
    with contextlib.suppress(CallFailed):
        sighting = await call(ProviderActivities.look_for_act, act, "Make sure that nothing was sent")
        if sighting.before_a_reset and sighting.watch_until is not None:
            if (watched := await _watch(act, sighting.watch_until)).trace is Trace.FOUND:
                return watched
        elif sighting.before_a_reset and sighting.trace is Trace.FOUND:
            return sighting
    raise end


async def _found_instead(act: Act, failure: End, explanations: tuple[Trace, ...]) -> Observation:
    """Raises `failure`, unless another look at the VM explains it."""
    if explanations:
        sighting = await call(ProviderActivities.look_for_act, act, "Look at the VM again")
        if sighting.trace in explanations:
            return sighting
    raise failure


def _outcome_unknown(act: Act, cause: str = "") -> NeedsHuman:
    vm = act.vm
    return NeedsHuman(
        "outcome_unknown",
        f"Cannot tell whether Google received {act.action} for {vm.name}, so it is not sent again. "
        f"{cause or current_run().board.details.get('last_doubt', '')}".strip(),
        f"{vm.where_to_look} If the call is not there, start a new run.",
    )


def _note_intent(act: Act) -> Intent:
    run, now = current_run(), workflow.now()
    intent = Intent(
        action=act.action,
        request_id=request_id(act.action, act.vm, act.last_failure),
        at=now,
        watch_until=now + run.policy.waits.send_settling,
    )
    run.leave_trail(intents=(*run.intents, intent))
    return intent


def _forget(intent: Intent) -> None:
    run = current_run()
    run.leave_trail(intents=tuple(kept for kept in run.intents if kept != intent))


def note_operation(action: Action, operation: Operation | None) -> None:
    """Tells later executions what became of the call, whoever made it. Google may forget within the hour."""
    run, now = current_run(), workflow.now()
    if operation is not None:
        kept = next(
            (i for i in run.intents if i.action is action),
            Intent(action=action, request_id="", at=now, watch_until=now),
        )
        others = [intent for intent in run.intents if intent.action is not action]
        noted = kept.model_copy(update={"operation": operation})
        run.leave_trail(intents=tuple(sorted([*others, noted], key=lambda intent: intent.at)))
