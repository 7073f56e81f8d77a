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
from fleetmend.contracts.rolls import Ending
from fleetmend.contracts.sub_blocks import StandingBy, SubBlockReport, Summons
from fleetmend.contracts.text import some
from fleetmend.diagnosis.gce.sub_blocks import describe_others
from fleetmend.workflows.engine.children import start_child
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.tasks import abandon, left_running_if_cancelled
from fleetmend.workflows.kit import End, NeedsHuman, Overdue, Phase, Question, Stopped, poll
from fleetmend.workflows.runbooks.host.steps import RepairRequest

_MOST_CALLS = 5


@dataclass
class RollCall:
    """What signals have brought."""

    standing_by: dict[str, datetime | None] = field(default_factory=dict)
    is_called: bool = False


def _longest_wait() -> timedelta:
    waits = current_run().policy.waits
    return waits.approval + waits.jobs + waits.drain + waits.backup


async def _signal(run_id: str, name: str, *word: object) -> None:
    # A run that is gone is found out by whoever waits for it.
    with contextlib.suppress(FailureError):
        await left_running_if_cancelled(workflow.get_external_workflow_handle(run_id).signal(name, args=word))


async def _first_to_end(tasks: Sequence[asyncio.Task[Any]], unless: Callable[[], bool]) -> asyncio.Task[Any] | None:
    """The rest are abandoned."""
    run = current_run()
    await workflow.wait_condition(lambda: unless() or run.called_off or any(task.done() for task in tasks))
    first = next((task for task in tasks if task.done()), None)
    await asyncio.gather(*(abandon(task) for task in tasks if task is not first))
    return first


class OtherVms:
    def __init__(self, vms: Sequence[Vm], roll_call: RollCall) -> None:
        self._run, self.vms, self._standing_by = current_run(), vms, roll_call.standing_by
        self._names: dict[str, str] = {}
        """By run."""

    async def summon(self, shared: SharedAct, hold_id: str) -> None:
        run, request = self._run, self._run.request
        assert isinstance(request, SubBlockReport)
        summons = Summons(shared=shared, leader=workflow.info().workflow_id, leaders_hold=hold_id)
        # A waiver of the backup speaks only for the VM whose data was shown.
        answer = run.gates.answers[-1].model_copy(update={"no_backup": False})
        for vm in self.vms[len(self._names) :]:
            theirs = request.model_copy(
                update={"target": vm.path, "pool": run.policy.pool, "evidence_at": None, "again": True}
            )
            memo = {SUMMONS_MEMO: summons, APPROVAL_MEMO: RollApproval(answer=answer, identity=vm.identity)}
            if await start_child(theirs, memo) is None:
                summary = f"Run {theirs.run_id} is open already, so the sub-block was not reported."
                raise NeedsHuman("sub_block_busy", summary, "Wait for it or cancel it, then run this again.")
            self._names[theirs.run_id] = vm.name
            run.display.details.setdefault("runs", []).append({"machine": vm.name, "run_id": theirs.run_id})

    async def prepared(self) -> None:
        def behind() -> list[str]:
            # One that still looks for the last call's report could not answer in time.
            free = {run_id for run_id, checked_at in self._standing_by.items() if checked_at is None}
            return [name for run_id, name in self._names.items() if run_id not in free]

        if not behind():
            return
        self._run.display.show(Phase.DRAINING, f"Waiting for the drain and the backup of {some(behind())}.")
        endings = {
            asyncio.create_task(poll(await_ending, run_id, f"Watch the run on {name}", _longest_wait())): run_id
            for run_id, name in self._names.items()
        }
        ended = await _first_to_end([*endings], lambda: not behind())
        self._run.stop_if_cancelled()
        if ended is not None:
            run_id = endings[ended]
            why = f"{some(behind())} took too long"
            with contextlib.suppress(Overdue):
                why = f"the run on {self._names[run_id]} ended first ({ended.result().reason})"
            next_step = f"See to what `fleetmend status {run_id}` says, then run this again."
            raise NeedsHuman("sub_block_not_ready", f"The sub-block was not reported, because {why}.", next_step)

    async def call(self) -> None:
        self._standing_by.clear()
        await asyncio.gather(*(_signal(run_id, "check_again") for run_id in self._names))

    async def oldest_check(self, ours: datetime) -> datetime | None:
        """None unless all have checked in time for a send."""
        left = ours + self._run.policy.waits.send_window - workflow.now()
        with contextlib.suppress(asyncio.TimeoutError):
            await workflow.wait_condition(
                lambda: all(map(self._standing_by.get, self._names)), timeout=max(left, timedelta(milliseconds=1))
            )
        checks = [ours, *filter(None, map(self._standing_by.get, self._names))]
        return min(checks) if len(checks) > len(self._names) else None

    async def dismiss(self) -> None:
        for run_id in self._names:
            with contextlib.suppress(FailureError):
                await workflow.get_external_workflow_handle(run_id).cancel()
        if self._names:
            self._run.display.notes.append("The runs on the sub-block's other VMs were called off.")


class LeadersReport(RepairRequest):
    always_asks = True

    def __init__(self, others: OtherVms, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._others, self._is_ready, self._calls = others, False, 0

    async def question(self) -> Question:
        question = await super().question()
        return replace(question, data_at_risk=f"{question.data_at_risk} {describe_others(self._others.vms)}")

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
            current_run().stop_if_cancelled()
            return await super().act(oldest)
        self._calls += 1
        if self._calls < _MOST_CALLS:
            return None
        summary = "The sub-block was not reported, because its VMs were never all ready at once."
        raise NeedsHuman("sub_block_not_ready", summary, "Look for files that keep changing, then run this again.")

    async def accepted(self, seen: Observation | None) -> Operation | None:
        operation, shared = await super().accepted(seen), self._plan.shared
        assert shared is not None
        notes = current_run().display.notes
        if (seen and seen.trace is Trace.SENT) or (operation and operation.request_id == shared.request_id):
            notes += [f"Its sub-block, {shared.name}, was reported. `fleetmend status` shows its other VMs' runs."]
        else:
            notes += ["Someone else's report came first, so this run sent none. It followed only this VM."]
            await self._others.dismiss()  # each looks for that report before it gives up
        return operation


class MembersWait(RepairRequest):
    only_moves_work = True

    def __init__(self, leader: str, roll_call: RollCall, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._run, self._leader, self._roll_call = current_run(), leader, roll_call
        self._has_checked_again = False

    async def take_turn(self) -> bool:
        # Only checks that begin after the leader's call answer it.
        self._has_checked_again, self._roll_call.is_called = self._has_checked_again or self._roll_call.is_called, False
        return await super().take_turn()

    async def act(self, checked_at: datetime) -> Observation | None:
        if not self._has_checked_again:
            try:
                return await self._await_the_call()
            except End as end:
                return await self.despite(end)
        self._has_checked_again, warning = False, asyncio.create_task(self._warn_if_called_off())
        try:
            doing = f"Ready, and waiting for run {self._leader} to report the sub-block."
            return await self._sender.let_another_send(lambda: self._say(checked_at), doing)
        finally:
            warning.cancel()

    async def _warn_if_called_off(self) -> None:
        await workflow.wait_condition(lambda: self._run.called_off)
        await self._say(None)

    async def _say(self, checked_at: datetime | None) -> None:
        await _signal(
            self._leader, "standing_by", StandingBy(run_id=workflow.info().workflow_id, checked_at=checked_at)
        )

    async def _await_the_call(self) -> Observation | None:
        self._run.display.show(Phase.DRAINING, "Drained and backed up, and waiting for the sub-block's other VMs.")
        await self._say(None)
        limit = _longest_wait() + self._run.policy.waits.queue
        leader = asyncio.create_task(poll(await_ending, self._leader, "Watch the run that leads", limit))
        machine = asyncio.create_task(poll(ProviderActivities.watch_for_act, self._sender.act, "Watch the VM", limit))
        ended = await _first_to_end([leader, machine], lambda: self._roll_call.is_called)
        self._run.stop_if_cancelled()
        if ended is None:
            return None
        how, next_step = ended.result(), f"`fleetmend status {self._leader}`"
        if not isinstance(how, Ending):
            await self.is_due()
        if not isinstance(how, Ending) or how.reason == "outcome_unknown":
            raise NeedsHuman("outcome_unknown", "Its sub-block may have been reported, so it stays out.", next_step)
        raise Stopped("called_off", f"Its sub-block was not reported ({how.reason}).", next_step)
