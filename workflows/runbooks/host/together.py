"""How the runs on a sub-block's VMs agree on the moment of its one report.

Each says when its VM is drained and backed up. Once all have, the leader has them check again. A run that answers can
no longer be called off until the report has come, or can no longer come. So none gives back a VM that is about to stop.
"""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from typing import Any

from temporalio import workflow
from temporalio.exceptions import FailureError

from fleetmend.activities.other_runs import await_ending
from fleetmend.activities.providers.activities import ProviderActivities
from fleetmend.contracts.acts import Observation, SharedAct, Trace
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.machines import Operation
from fleetmend.contracts.names import APPROVAL_MEMO, SUMMONS_MEMO
from fleetmend.contracts.results import RollApproval
from fleetmend.contracts.sub_blocks import StandingBy, SubBlockReport, Summons
from fleetmend.contracts.text import some
from fleetmend.diagnosis.gce.sub_blocks import describe_others
from fleetmend.workflows.engine.children import start_child
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.tasks import abandon, left_running_if_cancelled, until
from fleetmend.workflows.kit import End, NeedsHuman, Phase, Question, Stopped, poll
from fleetmend.workflows.runbooks.host.steps import RepairRequest

NOT_READY = "sub_block_not_ready"
_MOST_CALLS = 5
_NO_TIME = timedelta(0)


@dataclass
class RollCall:
    """What signals have brought."""

    standing_by: dict[str, datetime | None] = field(default_factory=dict)
    last_checks: dict[str, datetime] = field(default_factory=dict)
    is_called: bool = False

    def note(self, word: StandingBy) -> None:
        self.standing_by[word.run_id] = word.checked_at
        if word.checked_at:
            self.last_checks[word.run_id] = word.checked_at


def _longest_wait() -> timedelta:
    waits = current_run().policy.waits
    return waits.queue + waits.approval + waits.jobs + waits.drain + waits.backup


async def _signal(run_id: str, name: str, *word: object) -> None:
    # A run that is gone is found out by whoever watches it.
    with contextlib.suppress(FailureError):
        await left_running_if_cancelled(workflow.get_external_workflow_handle(run_id).signal(name, args=word))


class _Watch:
    """Calls this run off as soon as another ends, so that nothing more is evicted for a report that cannot come."""

    def __init__(self, end_for: Callable[[str, str], End]) -> None:
        self._run, self._end_for = current_run(), end_for
        self._tasks: list[asyncio.Task[None]] = []
        self._ends: list[End] = []

    def add(self, run_id: str) -> None:
        self._tasks.append(asyncio.create_task(self._watch(run_id)))

    async def _watch(self, run_id: str) -> None:
        try:
            reason = (await poll(await_ending, run_id, f"Watch run {run_id}", _longest_wait())).reason
        except End as end:
            reason = end.reason
        self._ends.append(self._end_for(run_id, reason))
        self._run.interruption = self._run.interruption or self._ends[-1]

    async def stop(self) -> None:
        await asyncio.gather(*map(abandon, self._tasks))
        if self._run.interruption in self._ends:
            self._run.interruption = None


class OtherVms:
    def __init__(self, vms: Sequence[Vm], roll_call: RollCall) -> None:
        self._run, self.vms, self._roll_call = current_run(), vms, roll_call
        self.may_be_reported, self.watch = False, _Watch(self._not_ready)
        self._names: dict[str, str] = {}
        """By run."""
        self._called_at: dict[str, datetime] = {}
        self._calling: list[asyncio.Task[None]] = []

    def _not_ready(self, run_id: str, reason: str) -> End:
        summary = f"The sub-block was not reported, because {self._names[run_id]} could not be made ready ({reason})."
        return Stopped(NOT_READY, summary, f"See to what `fleetmend status {run_id}` says, then run this again.")

    async def summon(self, shared: SharedAct, hold_id: str) -> None:
        run, request = self._run, self._run.request
        assert isinstance(request, SubBlockReport)
        summons = Summons(shared=shared, leader=workflow.info().workflow_id, leaders_hold=hold_id)
        # A waiver of the backup speaks only for the VM whose data was shown.
        answer = run.gates.answers[-1].model_copy(update={"no_backup": False})
        alike = {"pool": run.policy.pool, "evidence_at": None, "again": True, "no_backup": False}
        for vm in self.vms[len(self._names) :]:
            theirs = request.model_copy(update=alike | {"target": vm.path})
            memo = {SUMMONS_MEMO: summons, APPROVAL_MEMO: RollApproval(answer=answer, identity=vm.identity)}
            if await start_child(theirs, memo) is None:
                summary = f"Run {theirs.run_id} is open already, so the sub-block was not reported."
                raise NeedsHuman("sub_block_busy", summary, "Wait for it or cancel it, then run this again.")
            self._names[theirs.run_id] = vm.name
            self.watch.add(theirs.run_id)
            run.display.details.setdefault("runs", []).append({"machine": vm.name, "run_id": theirs.run_id})

    async def prepared(self) -> None:
        def behind() -> list[str]:
            # One that still looks for the last call's report could not answer in time.
            free = {run_id for run_id, checked_at in self._roll_call.standing_by.items() if checked_at is None}
            return [name for run_id, name in self._names.items() if run_id not in free]

        await asyncio.gather(*self._calling)
        if behind():
            self._run.display.show(Phase.DRAINING, f"Waiting for the drain and the backup of {some(behind())}.")
        await workflow.wait_condition(lambda: not behind() or self._run.called_off)
        self._run.stop_if_cancelled()

    async def call(self) -> None:
        """Returns when this run should begin its own check. Those that were slow go first, so that all end together."""
        checks, ours = self._roll_call.last_checks, workflow.info().workflow_id
        took = {run_id: max(checks.get(run_id, at) - at, _NO_TIME) for run_id, at in self._called_at.items()}

        async def in_its_turn(run_id: str) -> None:
            if wait := max(took.values(), default=_NO_TIME) - took.get(run_id, _NO_TIME):
                await workflow.sleep(wait, summary="Let slower checks go first")
            self._called_at[run_id] = workflow.now()
            if run_id != ours:
                await _signal(run_id, "check_again")

        self._roll_call.standing_by.clear()
        self._calling = [asyncio.create_task(in_its_turn(run_id)) for run_id in self._names]
        await in_its_turn(ours)

    @property
    def late(self) -> list[str]:
        return [name for run_id, name in self._names.items() if not self._roll_call.standing_by.get(run_id)]

    async def oldest_check(self, ours: datetime) -> datetime | None:
        """None unless all have checked in time for a send."""
        window = self._run.policy.waits.send_window
        self._roll_call.last_checks[workflow.info().workflow_id] = ours
        with contextlib.suppress(asyncio.TimeoutError):
            left = max(ours + window - workflow.now(), timedelta(milliseconds=1))
            await workflow.wait_condition(lambda: not self.late, timeout=left)
        oldest = min([ours, *filter(None, map(self._roll_call.standing_by.get, self._names))])
        return None if self.late or oldest + window <= workflow.now() else oldest

    async def dismiss(self) -> None:
        await self.watch.stop()
        for run_id in self._names:
            with contextlib.suppress(FailureError):
                await workflow.get_external_workflow_handle(run_id).cancel()
        if self._names:
            self._run.display.notes.append("The runs on the sub-block's other VMs were called off.")


class LeadersReport(RepairRequest):
    always_asks = True

    def __init__(self, others: OtherVms, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._run, self._others, self._is_ready, self._calls = current_run(), others, False, 0

    async def question(self) -> Question:
        question, others = await super().question(), describe_others(self._others.vms, self._run.policy.backup)
        return replace(question, data_at_risk=f"On {self._vm.name}: {question.data_at_risk} {others}")

    async def take_turn(self) -> bool:
        assert self._plan.shared is not None
        await super().take_turn()
        await self._others.summon(self._plan.shared, self.hold.hold_id)
        if self._is_ready:
            await self._others.prepared()
            await self._others.call()
        return True

    async def act(self, checked_at: datetime) -> Observation | None:
        if not self._is_ready:
            self._is_ready = True
            return None
        if oldest := await self._others.oldest_check(checked_at):
            self._run.stop_if_cancelled()
            return await super().act(oldest)
        self._calls += 1
        if self._calls < _MOST_CALLS:
            return None
        late = f" The last to be late: {some(self._others.late)}." * bool(self._others.late)
        summary = f"The sub-block was not reported, because its VMs were never all ready at once.{late}"
        raise NeedsHuman(NOT_READY, summary, "Look for files that keep changing, then run this again.")

    async def accepted(self, seen: Observation | None) -> Operation | None:
        shared, others = self._plan.shared, self._others
        assert shared is not None
        await others.watch.stop()
        if seen is not None and seen.trace is not Trace.CHANGED:
            is_ours = seen.operation is not None and seen.operation.request_id == shared.request_id
            others.may_be_reported = is_ours or seen.trace is Trace.SENT or self._sender.act.in_doubt
            if others.may_be_reported:
                note = f"Its sub-block, {shared.name}, was reported. `fleetmend status` shows its other VMs' runs."
            else:
                note = "Someone else's report came first, so this run sent none. It followed only this VM."
                await others.dismiss()  # each looks for that report before it gives up
            self._run.display.notes.append(note)
        return await super().accepted(seen)


class MembersWait(RepairRequest):
    only_moves_work = True

    def __init__(self, leader: str, roll_call: RollCall, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._run, self._leader, self._roll_call = current_run(), leader, roll_call
        self._has_checked_again, self._watch = False, _Watch(_without_a_leader)
        self._watch.add(leader)

    async def take_turn(self) -> bool:
        # Only checks that begin after the leader's call answer it.
        self._has_checked_again |= self._roll_call.is_called
        self._roll_call.is_called = False
        return await super().take_turn()

    async def act(self, checked_at: datetime) -> Observation | None:
        if not self._has_checked_again:
            try:
                await self._await_the_call()
            except End as end:
                return await self.despite(end)
            return None
        self._has_checked_again, warning = False, asyncio.create_task(self._warn_if_called_off())
        try:
            doing = f"Ready, and waiting for run {self._leader} to report the sub-block."
            return await self._sender.let_another_send(lambda: self._say(checked_at), doing)
        finally:
            warning.cancel()

    async def accepted(self, seen: Observation | None) -> Operation | None:
        await self._watch.stop()
        return await super().accepted(seen)

    async def _warn_if_called_off(self) -> None:
        await workflow.wait_condition(lambda: self._run.called_off)
        await self._say(None)

    async def _say(self, checked_at: datetime | None) -> None:
        word = StandingBy(run_id=workflow.info().workflow_id, checked_at=checked_at)
        await _signal(self._leader, "standing_by", word)

    async def _await_the_call(self) -> None:
        self._run.display.show(Phase.DRAINING, "Drained and backed up, and waiting for the sub-block's other VMs.")
        await self._say(None)
        watching = poll(ProviderActivities.watch_for_act, self._sender.act, "Watch the VM", _longest_wait())
        watched = await until(watching, lambda: self._roll_call.is_called or self._run.called_off)
        self._run.stop_if_cancelled()
        if not self._roll_call.is_called:
            watched.result()
            await self.is_due()
            raise _without_a_leader(self._leader, "outcome_unknown")


def _without_a_leader(leader: str, reason: str) -> End:
    next_step = f"`fleetmend status {leader}`"
    if reason == "outcome_unknown":
        return NeedsHuman(reason, "Its sub-block may have been reported, so it stays out.", next_step)
    return Stopped("called_off", f"Its sub-block was not reported ({reason}).", next_step)
