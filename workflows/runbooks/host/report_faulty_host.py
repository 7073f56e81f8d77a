"""The runbook `report-faulty-host`: Google's page "Report a faulty host", and all that it leaves to the reader."""

from collections.abc import Callable, Sequence
from typing import Any

from temporalio import workflow

from fleetmend.contracts.requests import FaultReason, FaultReport
from fleetmend.diagnosis.gce.repair_verdict import RepairVerdict
from fleetmend.workflows.kit import (
    LocalSsd,
    NeedsHuman,
    Outcome,
    OutOfServiceNode,
    Result,
    Runbook,
    disrupt,
    inspect_vm,
)
from fleetmend.workflows.runbooks.host import steps
from fleetmend.workflows.runbooks.host.following import follow_repair
from fleetmend.workflows.runbooks.host.plan import RepairPlan, plan_host_repair


@workflow.defn(name=FaultReport.runbook)
class ReportFaultyHost(Runbook[FaultReport, RepairPlan]):
    request_model = FaultReport

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: FaultReport) -> RepairPlan:
        """Google's limitations: a running VM of a supported type, on a reservation, with no report under way."""
        seen = await inspect_vm(request.target)
        by_hand = request.evidence_at is None and not request.again
        return await plan_host_repair(seen, request.reasons, report_anyway=request.report_anyway, by_hand=by_hand)

    async def carry_out(self, plan: RepairPlan) -> Result:
        async with plan.out_of_service() as node:
            verdict = await repair_host(plan, node, lambda: [r for request in self.joined for r in request.reasons])
        return self.result(Outcome.REPAIRED, verdict.reason, verdict.summary)


async def repair_host(
    plan: RepairPlan, node: OutOfServiceNode, later_reasons: Callable[[], Sequence[FaultReason]]
) -> RepairVerdict:
    """Returns once the machine is repaired and validated."""
    steps.mention_pending_maintenance(plan)
    if plan.unreportable:
        await steps.hold_for_a_person(plan, plan.unreportable, node)
    reasons = steps.with_later(plan, later_reasons)

    async with LocalSsd(node, plan.vm, reasons) as ssd:
        # Report the host, unless someone has. This cordons, asks, drains, backs up Local SSD and sends once.
        if plan.under_way:
            operation = await steps.adopt_repair(plan, plan.under_way, node, ssd)
        else:
            report = steps.RepairRequest(plan, node, reasons, ssd)
            operation = await report.accepted(await disrupt(report))

        # Follow Google's operations until the VM runs again, starting it if need be. Then compare its hosts.
        repaired = await follow_repair(plan, operation, node, ssd)
        verdict = repaired.verdict

        # Put back what the repair erased.
        with steps.after(verdict.summary):
            if repaired.was_wiped:
                await ssd.restore(repaired.vm)
            else:
                await ssd.skip_restore("the VM never stopped, so its Local SSD is as it was")
    node.checkpoints.note(finished=True)
    if not verdict.worked:
        raise NeedsHuman(verdict.reason, verdict.summary, verdict.next_step)

    # Prove that it is fit for work.
    with steps.after(verdict.summary):
        await node.validate(
            repaired.vm, rebooted=repaired.was_wiped and not plan.resumed, accelerators=plan.accelerators
        )
    return verdict
