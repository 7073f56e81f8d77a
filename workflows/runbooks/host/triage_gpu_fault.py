"""The runbook `triage-gpu-fault`: probe, then GPU reset → restart → host repair, from the lowest rung that can cure."""

import contextlib
from dataclasses import dataclass
from typing import Any

from temporalio import workflow

from fleetmend.contracts.acts import Inspection
from fleetmend.contracts.machines import RESTARTS, Action
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.requests import GpuFault
from fleetmend.contracts.xids import Remedy
from fleetmend.diagnosis.gce import eligibility
from fleetmend.diagnosis.gpus.faults import GpuFaults
from fleetmend.diagnosis.xids import FIRST_XIDS, OWN_HARDWARE_XIDS, XIDS, XidFinding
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
    inspect_vm,
)
from fleetmend.workflows.maintenance.probing import Checkup
from fleetmend.workflows.runbooks.host import own_hardware, steps
from fleetmend.workflows.runbooks.host.plan import (
    RepairPlan,
    plan_cordon,
    plan_host_repair,
    plan_restart,
    repair_to_resume,
)
from fleetmend.workflows.runbooks.host.report_faulty_host import repair_host
from fleetmend.workflows.runbooks.host.rungs import LowerRungs, weigh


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
        by_hand, sent = request.evidence_at is None and not request.again, repair_to_resume(seen)
        self._checkup = None if request.xid or request.symptom else await _find_out(seen, faults, resuming=bool(sent))
        finding = faults.judge()
        if sent:
            if sent.request.action in RESTARTS:
                return await plan_restart(seen, faults.reasons(), resuming=sent)
            return await self._plan_repair(seen, by_hand=by_hand)
        if finding.remedy is Remedy.IGNORE:
            raise NothingToDo(*faults.calls_for_nothing())
        may_report = finding.remedy is Remedy.REPORT and seen.vm.can_be_handed_over
        if not may_report and (stale := eligibility.why_restart_is_stale(seen, evidence_at)):
            raise NothingToDo(*stale)
        if finding.remedy is Remedy.PERSON and finding.kind is None:
            return CallAPerson(summary=f"{finding.summary} needs a person.", steps=("Call a person.",), finding=finding)
        if finding.remedy is Remedy.PERSON:
            return await plan_cordon(seen, faults.reasons(), finding.summary, by_hand=by_hand)
        if finding.remedy is Remedy.RESTART and not eligibility.google_will_repair(seen, evidence_at):
            return await plan_restart(seen, faults.reasons(), by_hand=by_hand)
        if not seen.vm.can_be_handed_over:
            return await own_hardware.plan_beyond_a_restart(faults, by_hand=by_hand)
        return await self._plan_repair(seen, by_hand=by_hand)

    async def carry_out(self, plan: RepairPlan | CallAPerson) -> Result:
        faults = self._faults
        if isinstance(plan, CallAPerson):
            await await_correlation()
            raise NeedsHuman(*faults.for_a_person(plan.finding, "Nothing was done to it, and it is still in service."))
        async with plan.out_of_service() as node:
            node.checkup = self._checkup or node.checkup
            if not plan.place.vm.can_be_handed_over:
                return self.result(Outcome.REPAIRED, *await own_hardware.climb(plan, node, faults))
            if plan.action is Action.RESET:
                rungs = LowerRungs(plan, node, faults)
                with contextlib.suppress(steps.Outgrown):
                    await rungs.look()
                    cure = await rungs.reset_gpus() or await rungs.restart()
                    return self.result(Outcome.REPAIRED, *cure)
                plan = await self._escalate(plan.seen, node)
            verdict = await repair_host(plan, node, faults.reasons, lambda: weigh(faults, node))
        return self.result(Outcome.REPAIRED, verdict.reason, verdict.summary)

    def _known_faults(self, seen: Inspection, first: GpuFault) -> GpuFaults:
        run, table = current_run(), XIDS if workflow.patched("whole-xid-catalog") else FIRST_XIDS
        table = table if seen.vm.can_be_handed_over else OWN_HARDWARE_XIDS
        later = (lambda: self.joined, lambda: run.inbox.for_other_runbooks)
        faults = GpuFaults(
            seen, run.policy, run.evidence_at, table, first, *later, lambda it: run.display.details.update(triage=it)
        )
        faults.is_asked_for = run.alerts.mandate is not None
        return faults

    async def _escalate(self, seen: Inspection, node: OutOfServiceNode) -> RepairPlan:
        if (finding := self._faults.judge()).remedy is Remedy.PERSON:
            done = "It was not restarted." if finding.kind is None else "fleetmend has no cure for that."
            raise NeedsHuman(*self._faults.for_a_person(finding, done))
        try:
            plan = await self._plan_repair(seen, by_hand=False)
            if plan.blockers:
                raise plan.blockers[0]
        except Refused as refusal:
            summary = f"{self._faults.judge().summary} calls for more than a restart. {refusal.summary}"
            raise NeedsHuman(refusal.reason, summary, refusal.next_step) from None
        if node.checkpoints.intents:
            node.note_restart(plan.place.node)
        return plan

    async def _plan_repair(self, seen: Inspection, *, by_hand: bool) -> RepairPlan:
        if self._faults.wants_approval():
            current_run().lower_mode(Mode.APPROVE)
        return await plan_host_repair(seen, self._faults.reasons(), by_hand=by_hand)


async def _find_out(seen: Inspection, faults: GpuFaults, *, resuming: bool) -> Checkup | None:
    """For a run that was told nothing. With no fault known there is no cordon to hurry for."""
    if resuming:
        return None
    run, checkup = current_run(), Checkup(None)
    await checkup.look(seen.vm)
    if checkup.health is None:
        end = Refused if run.alerts.first is None else NeedsHuman
        summary = f"No Xid or symptom was given for {seen.vm.name}, and there is no probe to go by."
        is_silent = checkup.failure is not None and checkup.failure.reason == "guest_unreachable"
        if_hung = " If it has hung, `--symptom no_answer` restarts it." * is_silent
        raise end("nothing_to_go_by", summary, f"Run it with --xid or --symptom.{if_hung}")
    faults.take_probe(checkup.health, answers=True)
    return checkup
