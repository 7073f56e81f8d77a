"""A run's side of the guard: asking for a hold or a turn, and giving them back."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from temporalio import workflow
from temporalio.exceptions import FailureError

from fleetmend.activities.guard.leases import preview_guard, tell_guard
from fleetmend.activities.intake import IntakeActivities
from fleetmend.activities.other_runs import find_last_repair
from fleetmend.contracts.durations import moment
from fleetmend.contracts.guard import (
    Admission,
    Ask,
    Confirm,
    Event,
    Finish,
    GiveBackTurn,
    GuardMessage,
    Lease,
    MachineRef,
    Owe,
    Owed,
    Purpose,
    Reply,
)
from fleetmend.contracts.guard_status import Holder
from fleetmend.contracts.names import HOLD_MEMO
from fleetmend.contracts.nodes import DrainHow
from fleetmend.contracts.results import Phase, Result
from fleetmend.diagnosis.runs.guard_replies import turned_away
from fleetmend.workflows.engine.approval import await_correlation
from fleetmend.workflows.engine.calls import call
from fleetmend.workflows.engine.context import current_run, run_key
from fleetmend.workflows.engine.ends import CallFailed, End, NeedsHuman, Refused
from fleetmend.workflows.engine.holders import ask_the_guard
from fleetmend.workflows.engine.tasks import left_running_if_cancelled
from fleetmend.workflows.maintenance.next_steps import how_to_settle
from fleetmend.workflows.maintenance.steering import Steering

# In real time whatever `speedup` says. Asks are counted, not timed, since the worker may have been away.
_FIRST_REPEAT = timedelta(seconds=15)
_FIRST_REMINDER = timedelta(minutes=5)
_LONGEST_REPEAT = timedelta(hours=1)
_MOST_UNANSWERED = 6


def inherited_hold() -> str | None:
    """That of the run which started this one. This run's first ask takes it over."""
    inherited: str | None = workflow.memo_value(HOLD_MEMO, None, type_hint=str)
    return inherited


async def counted_with_no_run(machine: str | None = None) -> tuple[str, ...]:
    """What ended runs have left in this pool's budget. It stays there even if people have removed its holds."""
    holders = await holders_in_the_pool(machine, left_behind=True)
    # The first release's histories have the whole status.
    return tuple(holder.machine for holder in holders if holder.is_left_behind)


async def holders_in_the_pool(machine: str | None = None, *, left_behind: bool = False) -> list[Holder]:
    policy, guard = current_run().policy, None
    with contextlib.suppress(CallFailed):
        guard = await ask_the_guard(
            "Ask the guard who is out of service", pool=policy.pool, machine=machine, left_behind=left_behind
        )
    return [holder for holder in (guard.holders if guard else ()) if holder.pool == policy.pool]


class GuardHold:
    def __init__(
        self,
        machines: tuple[MachineRef, ...],
        purpose: Purpose,
        *,
        by_hand: bool = False,
        follows_call: bool = False,
        routine: bool = False,
        evidence_at: datetime | None = None,
        hold: str | None = None,
        planned: bool = False,
        led_by: str | None = None,
    ) -> None:
        """`planned` work is what the provider has announced, so many alerts of it are no storm."""
        self._run = current_run()
        self.hold_id = hold or run_key()
        self._evidence_at = evidence_at or self._run.evidence_at
        self._machines, self.purpose, self._by_hand = machines, purpose, by_hand
        self._names = ", ".join(machine.name for machine in machines)
        self._follows_call, self._may_have_turn = follows_call, False
        self._was_granted = False
        self.keeps_turn = False
        """While this is set, only an act, `even_if_kept` or the run's end gives the turn back."""
        self.routine, self.waited = routine or planned, False
        self._planned, self._led_by = planned, led_by
        self.is_in_service = False
        """If not known to be, its hold may take over one that keeps it out, which a run must never do unstored."""
        self.on_a_full_budget: Callable[[], object] = bool
        self._waiting_for: tuple[str, str] | None = None
        self._remark = ""
        self.repeat_offence: str | None = None
        self.steering: Steering | None = None
        self.owed: list[Owed] = []
        """The backups that its machines lack, oldest first."""

    @property
    def machine(self) -> MachineRef:
        return self._machines[0]

    def lease(self, *, turn: bool) -> Lease:
        """For the activity that acts, which must confirm it."""
        return Lease(guard=self._run.policy.guard, hold_id=self.hold_id, turn=turn)

    async def preview(self) -> Reply | None:
        """What the guard would say now; to an alert's run, had those before it acted. It uses none of the budget."""
        message = self._message(self._asking(turn=True))
        with contextlib.suppress(CallFailed):
            if self._run.alerts.first is None:
                return await call(preview_guard, message, "Ask what the guard would say")
            at_home = self._run.policy.model_copy(update={"task_queue": workflow.info().task_queue})
            return await call(IntakeActivities.tell_shadow, message, "Ask the shadow ledger", policy=at_home)
        return None

    async def take(self) -> Reply:
        run, asking = self._run, self._ask(f"Ask the guard to take {self._names} out of service", False)
        wait = run.unless_cancelled_in_time if self.purpose is Purpose.FOLLOW else run.unless_cancelled
        try:
            grant = await wait(asking)
        finally:
            self._waiting_for, self._remark = None, ""
            if self.steering is not None:
                self.steering.stop()
        self.owed, self.repeat_offence, self._was_granted = list(grant.owed), grant.repeat_offence, True
        return grant

    async def owe(self, owed: Owed | None, *, settled: Sequence[str] = (), surely: bool = True) -> None:
        event = Owe(owed=owed, settled=tuple(settled))
        self.owed = event.applied_to(self.owed)
        if owed is not None and surely:
            # Nothing is erased until the guard has this.
            await call(tell_guard, self._message(event), "Tell the guard that a restore is owed")
        else:
            await self._tell(event, "Tell the guard which restores are owed")

    def remark_on_the_wait(self, remark: str) -> None:
        if self._waiting_for is not None:
            (summary, next_step), self._remark = self._waiting_for, remark
            self._run.display.show(Phase.AWAITING_BUDGET, f"{summary} {remark}", next_step)

    async def confirm(self, pool_size: int) -> None:
        await self._tell(Confirm(hold_id=self.hold_id, pool_size=pool_size), "Tell the guard what the probe found")

    async def turn(self) -> None:
        await await_correlation()
        self._may_have_turn = True  # also if the wait is abandoned
        try:
            await self._run.unless_cancelled(self._ask(f"Ask the guard for a turn to disrupt {self._names}", True))
        except Refused as refusal:
            # The fault stands and the node is cordoned, so it is not simply handed back.
            raise NeedsHuman(refusal.reason, refusal.summary, refusal.next_step) from None

    async def give_back_turn(self, *, acted: bool = False, even_if_kept: bool = False) -> None:
        self.keeps_turn &= not even_if_kept
        if acted or (self._may_have_turn and not self.keeps_turn):
            self._may_have_turn = False
            await self._tell(GiveBackTurn(hold_id=self.hold_id, at=workflow.now(), acted=acted), "Give the turn back")

    async def finish(self, reason: str, *, keep: bool | None, settled_at: datetime | None) -> None:
        """If `keep` is None, the machine is left as the hold found it."""
        in_doubt = reason == "outcome_unknown"
        if self._run.follows_a_reset and not self._was_granted:
            keep = True  # it may have had a grant before the Reset; the guard keeps nothing that only waits
        else:
            self._run.accounted_for |= {machine.key for machine in self._machines}
        event = Finish(
            hold_id=self.hold_id, at=workflow.now(), reason=reason, keep=keep, in_doubt=in_doubt, settled_at=settled_at
        )
        await self._tell(event, "Tell the guard that the node stays out" if keep else "Give the hold back")
        if self.steering is not None:
            await self.steering.stopped()

    async def _tell(self, event: Event, summary: str) -> None:
        # If this is lost, the guard finds out when it next checks on the run.
        with contextlib.suppress(CallFailed):
            await call(tell_guard, self._message(event), summary, nearby=isinstance(event, GiveBackTurn))

    async def _ask(self, summary: str, turn: bool) -> Reply:
        run, repeat, unanswered = self._run, _FIRST_REMINDER, 0
        since, run.inbox.guard_reply = workflow.now(), None
        deadline = since + run.policy.waits.queue
        # After a crash the run may decide otherwise. It must not then have a turn, or a place that no cap allowed.
        may_be_unstored = self.is_in_service and self.purpose is Purpose.DISRUPT and not turn
        while unanswered < _MOST_UNANSWERED:
            await call(tell_guard, self._message(self._asking(turn=turn)), summary, nearby=may_be_unstored)
            reply = await self._await_reply(since, _FIRST_REPEAT * 2**unanswered, repeat, deadline, turn)
            if reply is None:
                unanswered += 1
            elif reply.ruling is Admission.GRANTED:
                return reply
            elif reply.ruling is not Admission.WAIT or workflow.now() >= deadline:
                await self._hand_over_evidence(reply)
                raise self._end(reply, await self._previous_result(reply))
            else:
                repeat, unanswered = min(4 * repeat, _LONGEST_REPEAT), 0
        fix = f"Look at the workflow {run.policy.guard} in Temporal, then run this again."
        raise Refused("guard_silent", f"The guard did not answer, so {self._names} was not disrupted.", fix)

    async def _await_reply(
        self, since: datetime, patience: timedelta, repeat: timedelta, deadline: datetime, turn: bool
    ) -> Reply | None:
        """The last reply, once it is final or it is time to ask again. A busy guard may answer an earlier copy."""
        run, last, until = self._run, None, workflow.now() + patience
        with contextlib.suppress(asyncio.TimeoutError):
            while last is None or last.ruling is Admission.WAIT:
                await workflow.wait_condition(
                    lambda: run.inbox.guard_reply is not None and run.inbox.guard_reply.at >= since,
                    timeout=max(until - workflow.now(), timedelta(milliseconds=1)),
                    timeout_summary="Wait for the guard",
                )
                last, run.inbox.guard_reply = run.inbox.guard_reply, None
                if last is not None and last.ruling is Admission.WAIT:
                    self.waited, until = True, min(workflow.now() + repeat, deadline)
                    summary = f"{last.summary} The run waits until {moment(deadline)} at most."
                    self._waiting_for = None if turn else (summary, last.next_step)
                    run.display.show(Phase.AWAITING_BUDGET, f"{summary} {self._remark}".strip(), last.next_step)
                    # A person's pause is the emergency stop, so nothing begins under it.
                    if self.steering is not None and not turn and last.reason != "paused":
                        self.steering.start()
                    if not turn and last.reason == "budget_full":
                        self.on_a_full_budget()
        return last

    async def _hand_over_evidence(self, reply: Reply) -> None:
        """To the run that has the machine: a fault that is newer than its repair must fail its validation."""
        if not self.routine and (first := reply.details.get("first_run_id")):
            with contextlib.suppress(FailureError):
                joining = workflow.get_external_workflow_handle(first).signal("join", self._run.request)
                await left_running_if_cancelled(joining)

    async def _previous_result(self, reply: Reply) -> Result | None:
        if run_id := reply.details.get("previous_run_id"):
            with contextlib.suppress(CallFailed):
                if result := await call(find_last_repair, run_id, "Fetch the result of the last repair"):
                    self._run.display.details["previous"] = result
                    return result
        return None

    def _end(self, reply: Reply, previous: Result | None) -> End:
        self._run.display.details |= reply.details
        to_settle = how_to_settle(reply.owed[-1]) if reply.owed else None
        return End.of(*turned_away(reply, self._names, self._run.policy.waits.queue, previous, to_settle))

    @property
    def _is_unhurried(self) -> bool:
        """Where jobs are left to finish, the cordon must come well before the window."""
        is_one_of_many = self._planned or (self.routine and workflow.info().parent is not None)
        return is_one_of_many and self._run.policy.drain.how is DrainHow.EVICT

    def _asking(self, *, turn: bool) -> Ask:
        return Ask(
            hold_id=self.hold_id,
            run_id=workflow.info().workflow_id,
            machines=self._machines,
            at=workflow.now(),
            evidence_at=self._evidence_at,
            turn=turn,
            purpose=self.purpose,
            by_hand=self._by_hand,
            routine=self.routine,
            inherits=inherited_hold(),
            follows_call=self._follows_call,
            by_alert=self._run.alerts.first is not None,
            vouched_for=self._planned or bool(self._run.alerts.first and self._run.alerts.first.started_by),
            unhurried=self._is_unhurried,
            led_by=self._led_by,
        )

    def _message(self, event: Event) -> GuardMessage:
        return GuardMessage(guard=self._run.policy.guard, event=event)
