"""Making a call to a provider that cannot be undone, at most once. See docs/contributing/architecture.md."""

from collections import Counter
from collections.abc import Awaitable, Callable
from datetime import datetime

from temporalio import workflow

from fleetmend.activities.guard.leases import LEASE_LOST
from fleetmend.activities.providers.activities import ProviderActivities
from fleetmend.contracts.acts import Act, Intent, Observation, Send, Trace
from fleetmend.contracts.guard import Lease
from fleetmend.contracts.machines import Action, Boot, Machine, MachineQuery, Operation
from fleetmend.contracts.results import Phase
from fleetmend.diagnosis.actions import id_of
from fleetmend.workflows.engine.calls import PollRate, call, poll
from fleetmend.workflows.engine.context import current_run, run_key
from fleetmend.workflows.engine.ends import CallFailed, CallInDoubt, CallRefused, End, NeedsHuman, Overdue
from fleetmend.workflows.maintenance.checkpoints import Checkpoints
from fleetmend.workflows.maintenance.marks import NOT_OURS, stopped_by

# By the reason of the refusal. An allowance that is still spent after two minutes is not the per-minute quota.
_MOST_TRIES = {"report_allowance_spent": 3, "api_quota": 10, "no_worker": 3}
_MOST_TRIES_OTHERWISE = 5
_MOST_DOUBTS = 3
_EXPLAINED_BY = {"report_collided": (Trace.FOUND,), "not_running": (Trace.FOUND,), "not_found": (Trace.CHANGED,)}


def act_on(vm: Machine, action: Action, since: datetime, **particulars: object) -> Act:
    """`since` is how far back anyone's call of the same kind counts as this one."""
    policy = current_run().policy
    act = Act(
        pool=policy.pool,
        action=action,
        vm=vm,
        evidence_at=since,
        run_started_at=workflow.info().workflow_start_time,
        longest_blindness=policy.waits.longest_blindness,
    )
    return act.model_copy(update=particulars)


class Sender:
    """What it returns is SENT, FOUND or CHANGED."""

    def __init__(self, act: Act, summary: str, checkpoints: Checkpoints) -> None:
        self.act, self._summary, self._checkpoints = act, summary, checkpoints
        self._run, self._setbacks, self._last_doubt = current_run(), Counter[str](), ""

    async def try_once(self, lease: Lease, checked_at: datetime) -> Observation | None:
        """None if it was not sent, and may be tried again."""
        seen = await self._send(lease, checked_at)
        self.act = self.act.model_copy(update={"in_doubt": bool(self._setbacks["doubt"])})
        if seen.trace is Trace.LOST or (seen.trace is Trace.NONE and self._setbacks["doubt"] >= _MOST_DOUBTS):
            raise self._outcome_unknown(self._last_doubt)
        return None if seen.trace is Trace.NONE else self._noted(seen)

    async def let_another_send(self, give_the_word: Callable[[], Awaitable[None]], doing: str) -> Observation | None:
        """For a shared act. From the word on it is as if this run had sent it, and the reply were lost."""
        intent, self.act = self._intend(), self.act.model_copy(update={"in_doubt": True})
        await give_the_word()
        seen = await self._watch(intent.watch_until, doing)
        if seen.trace is Trace.LOST:
            raise self._outcome_unknown("")
        if seen.trace is not Trace.NONE:
            return self._noted(seen)
        self._checkpoints.forget(intent)
        self.act = self.act.model_copy(update={"in_doubt": False})
        return None

    async def despite(self, end: End) -> Observation:
        """Raises `end`, unless it came too late: the run may have sent the call before a Reset took it back here."""
        if end.reason == "vm_changed":
            return self._noted(await self._found_instead(end, (Trace.FOUND, Trace.CHANGED)))
        try:
            seen = await self.look("Make sure that nothing was sent")
        except CallFailed as failure:
            if self._run.must_look_back("in-doubt-after-a-reset"):
                raise self._outcome_unknown(f"The run was reset, and cannot look: {failure.summary}") from None
            raise end from None
        was_ours = seen.before_a_reset
        if was_ours and seen.watch_until is not None:
            seen = await self._watch(seen.watch_until)
        if (was_ours or self.act.shared) and seen.trace is Trace.FOUND:
            return self._noted(seen)
        if was_ours and seen.trace is Trace.LOST and self._run.must_look_back("in-doubt-after-a-reset"):
            raise self._outcome_unknown("")
        raise end

    async def require_safe(self) -> str | None:
        """The sending activity checks again. This spares the drain, where the call could never be made."""
        if self.act.vm.actions[self.act.action].has_request_id:
            return None
        return await call(ProviderActivities.check_act, self.act, "Check that the call would reach this machine")

    async def look(self, summary: str = "Look at the machine again") -> Observation:
        return await call(ProviderActivities.look_for_act, self.act, summary)

    def _noted(self, seen: Observation) -> Observation:
        self._checkpoints.note_operation(self.act.action, seen.operation)
        return seen

    def _intend(self, boot: Boot | None = None) -> Intent:
        now, settling = workflow.now(), self._run.policy.waits.send_settling
        intent = Intent(action=self.act.action, request_id=id_of(self.act), at=now, watch_until=now + settling)
        if boot is not None:
            ours = Operation(name=f"{intent.action}-{run_key()}", type=intent.action, status="PENDING", inserted_at=now)
            intent = intent.model_copy(update={"operation": ours.model_copy(update={"boot_before": boot})})
        self._checkpoints.note(intents=(*self._checkpoints.intents, intent))
        return intent

    async def _send(self, lease: Lease, checked_at: datetime) -> Observation:
        self._run.display.show(Phase.ACTING, f"{self._summary}.")
        act, boot = self.act, None
        if not act.vm.actions[act.action].has_request_id:
            boot = await call(ProviderActivities.read_boot, MachineQuery(pool=act.pool, vm=act.vm), "Note its boot")
            self._run.stop_if_cancelled()
        intent = self._intend(boot)
        not_after = min(checked_at, intent.at) + self._run.policy.waits.send_window
        send = Send(
            act=act, lease=lease, not_after=not_after, watch_until=intent.watch_until, operation=intent.operation
        )
        try:
            seen = await call(ProviderActivities.send_act, send, self._summary)
        except CallInDoubt as doubt:
            self._setbacks["doubt"] += 1
            self._run.display.details["last_doubt"] = self._last_doubt = doubt.summary
            if intent.operation is not None:
                # Nothing could show that it was not sent, so it counts as sent, and a new boot must prove it.
                return Observation(trace=Trace.SENT, vm=act.vm, operation=intent.operation)
            self.act = act.model_copy(update={"in_doubt": True})
            seen = await self._watch(intent.watch_until)
            return Observation(trace=Trace.LOST) if seen.trace is Trace.NONE and not act.may_be_resent else seen
        except CallFailed as refusal:
            self._checkpoints.forget(intent)
            return await self._after_refusal(refusal)
        if seen.trace is not Trace.SENT:
            self._checkpoints.forget(intent)
        if seen.watch_until is None:
            return seen
        self._setbacks["doubt"] += 1
        seen = await self._watch(seen.watch_until)
        return (
            Observation(trace=Trace.LOST)
            if seen.trace is Trace.NONE and not act.vm.actions[act.action].has_request_id
            else seen
        )

    async def _watch(self, until: datetime, doing: str = "") -> Observation:
        """Only looks, for as long as a call that was sent could still arrive or show up."""
        act, left = self.act, until - workflow.now()
        doubt = f"{act.action} may or may not have reached {act.vm.provider_name}."
        self._run.display.show(Phase.ACTING, doing or f"{doubt} Looking for it before any resend.")
        try:
            return await poll(ProviderActivities.watch_for_act, act, "Look for the call", left, pace=PollRate.FAST)
        except Overdue:
            # After a long gap, the operation could have come and expired unseen.
            return Observation(trace=Trace.LOST if workflow.now() > until + act.longest_blindness else Trace.NONE)
        except CallFailed as failure:
            raise self._outcome_unknown(failure.summary) from None

    async def _after_refusal(self, refusal: CallFailed) -> Observation:
        run, reason = self._run, refusal.reason
        self._setbacks[reason] += 1
        if reason in NOT_OURS:
            raise stopped_by(reason, refusal.summary)
        passing = isinstance(refusal, CallRefused) or reason == LEASE_LOST
        if not passing or self._setbacks[reason] >= _MOST_TRIES.get(reason, _MOST_TRIES_OTHERWISE):
            return await self._found_instead(refusal, _EXPLAINED_BY.get(reason, ()))
        if reason not in ("send_late", "no_worker", LEASE_LOST):
            run.display.show(Phase.ACTING, f"{refusal.summary} Trying again shortly.")
            await run.unless_cancelled(workflow.sleep(run.policy.waits.quota_retry, summary="Wait before trying again"))
        return Observation(trace=Trace.NONE)

    async def _found_instead(self, failure: End, explanations: tuple[Trace, ...]) -> Observation:
        """Raises `failure`, unless another look at the machine explains it."""
        if explanations and (seen := await self.look()).trace in explanations:
            return seen
        raise failure

    def _outcome_unknown(self, cause: str) -> NeedsHuman:
        vm = self.act.vm
        summary = (
            f"Cannot tell whether {vm.provider_name} received {self.act.action} for {vm.name}, so it is not sent again."
        )
        next_step = f"{vm.where_to_look} If the call is not there, start a new run."
        return NeedsHuman("outcome_unknown", f"{summary} {cause}".strip(), next_step)
