"""The runbook `triage-gpu-fault`: the least action that works, by an Xid's code and history."""

import contextlib
from dataclasses import dataclass
from typing import Any

from temporalio import workflow

from fleetmend.contracts.acts import Inspection
from fleetmend.contracts.machines import Action
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.requests import GpuFault
from fleetmend.contracts.results import RESTARTED
from fleetmend.contracts.xids import Remedy
from fleetmend.diagnosis.gce import eligibility
from fleetmend.diagnosis.gpu_faults import GpuFaults
from fleetmend.diagnosis.xids import FIRST_XIDS, XIDS, XidFinding
from fleetmend.workflows.engine.approval import await_correlation
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import (
    NeedsHuman,
    NothingToDo,
    Outcome,
    OutOfServiceNode,
    Plan,
    Refused,
    Result,
    Runbook,
    disrupt,
    inspect_vm,
)
from fleetmend.workflows.maintenance.disrupt import adopt
from fleetmend.workflows.maintenance.restart import wait_for_restart
from fleetmend.workflows.runbooks.host import steps
from fleetmend.workflows.runbooks.host.plan import RepairPlan, plan_host_repair, plan_restart, repair_to_resume
from fleetmend.workflows.runbooks.host.report_faulty_host import repair_host


@dataclass(frozen=True, kw_only=True)
class CallAPerson(Plan):
    finding: XidFinding


@workflow.defn(name=GpuFault.runbook)
class TriageGpuFault(Runbook[GpuFault, RepairPlan | CallAPerson]):
    request_model = GpuFault

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: GpuFault) -> RepairPlan | CallAPerson:
        seen, evidence_at = await inspect_vm(request.target), current_run().evidence_at
        faults = self._faults = self._known_faults(seen, request)
        finding, by_hand = faults.judge(), request.evidence_at is None and not request.again
        if sent := repair_to_resume(seen):
            if sent.intents[0].action is Action.RESET:
                return await plan_restart(seen, faults.reasons(), resuming=sent)
            return await self._plan_repair(seen, by_hand=by_hand)
        if finding.remedy is Remedy.IGNORE:
            next_step = f"Look at the job. {faults.if_its_line_says_more(finding)}".strip()
            raise NothingToDo("ignored_xid", f"{finding.summary} calls for nothing on {seen.vm.name}.", next_step)
        if finding.remedy is not Remedy.REPORT and (stale := eligibility.why_restart_is_stale(seen, evidence_at)):
            raise NothingToDo(*stale)
        if finding.remedy is Remedy.PERSON:
            return CallAPerson(summary=f"{finding.summary} needs a person.", steps=("Call a person.",), finding=finding)
        if finding.remedy is Remedy.RESTART and not eligibility.google_will_repair(seen, evidence_at):
            return await plan_restart(seen, faults.reasons(), by_hand=by_hand)
        return await self._plan_repair(seen, by_hand=by_hand)

    async def carry_out(self, plan: RepairPlan | CallAPerson) -> Result:
        if isinstance(plan, CallAPerson):
            await await_correlation()
            raise NeedsHuman(
                *self._faults.for_a_person(plan.finding, "Nothing was done to it, and it is still in service.")
            )
        async with plan.out_of_service() as node:
            if plan.action is Action.RESET:
                with contextlib.suppress(steps.Outgrown):
                    return await self._restart(plan, node)
                plan = await self._escalate(plan.seen)
            verdict = await repair_host(plan, node, self._faults.reasons)
        return self.result(Outcome.REPAIRED, verdict.reason, verdict.summary)

    async def _restart(self, plan: RepairPlan, node: OutOfServiceNode) -> Result:
        vm, faults = plan.vm, self._faults

        def is_outgrown() -> bool:
            return not node.checkpoints.intents and faults.judge().remedy is not Remedy.RESTART

        node.checkpoints.note(vm=vm)
        if plan.under_way:
            await adopt(node)
            node.checkpoints.note_operation(Action.RESET, operation := plan.under_way.operation)
        else:
            reset = steps.RepairRequest(plan, node, lambda: plan.reasons, is_outgrown=is_outgrown)
            operation = await reset.accepted(await disrupt(reset))
        sent_for, ended = faults.xids(), await wait_for_restart(node, vm, operation, repairs=True)
        node.back_at, node.success = ended.ended_at or workflow.now(), RESTARTED
        node.checkpoints.note(restarted_for=sent_for)
        with steps.after(f"{vm.name} was restarted."):
            rebooted = vm.actions[Action.RESET].proved_by_new_boot and not plan.resumed
            await node.validate(vm, rebooted=rebooted, accelerators=plan.accelerators)
        node.checkpoints.note(finished=True)
        if (finding := faults.judge()).remedy is not Remedy.RESTART:
            raise NeedsHuman(
                *faults.for_a_person(
                    finding, "That came too late to stop its restart for a lesser fault.", "graver_fault"
                )
            )
        summary = f"{vm.name} was restarted for {finding.summary}, on the same host."
        return self.result(Outcome.REPAIRED, RESTARTED, summary)

    def _known_faults(self, seen: Inspection, first: GpuFault) -> GpuFaults:
        run, table = current_run(), XIDS if workflow.patched("whole-xid-catalog") else FIRST_XIDS
        later = (lambda: self.joined, lambda: run.inbox.for_other_runbooks)
        return GpuFaults(
            seen, run.policy, run.evidence_at, table, first, *later, lambda it: run.display.details.update(triage=it)
        )

    async def _escalate(self, seen: Inspection) -> RepairPlan:
        if (finding := self._faults.judge()).remedy is Remedy.PERSON:
            raise NeedsHuman(*self._faults.for_a_person(finding, "It was not restarted."))
        try:
            plan = await self._plan_repair(seen, by_hand=False)
            if plan.blockers:
                raise plan.blockers[0]
        except Refused as refusal:
            summary = f"{self._faults.judge().summary} calls for more than a restart. {refusal.summary}"
            raise NeedsHuman(refusal.reason, summary, refusal.next_step) from None
        return plan

    async def _plan_repair(self, seen: Inspection, *, by_hand: bool) -> RepairPlan:
        if self._faults.wants_approval():
            current_run().lower_mode(Mode.APPROVE)
        return await plan_host_repair(seen, self._faults.reasons(), by_hand=by_hand)
