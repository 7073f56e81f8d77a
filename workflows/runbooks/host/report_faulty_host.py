"""The runbook `report-faulty-host`: Google's page "Report a faulty host", and all that it leaves to the reader."""

from collections.abc import Callable, Sequence
from typing import Any

from temporalio import workflow

from fleetmend.contracts.requests import FaultReason, FaultReport
from fleetmend.diagnosis.gce.repair_progress import may_be_wiped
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
from fleetmend.workflows.runbooks.host.reviving import revive_if_hung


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
    plan: RepairPlan,
    node: OutOfServiceNode,
    later_reasons: Callable[[], Sequence[FaultReason]],
    probed: Callable[[], object] = bool,
    requesting: Callable[..., steps.RepairRequest] = steps.RepairRequest,
) -> RepairVerdict:
    """Returns once the machine is repaired and validated. `probed` is called before anyone is asked."""
    # 1. Note the physical host. `assess` has checked Google's requirements.
    before, reasons = plan.vm, steps.with_later(plan, later_reasons)
    steps.mention_pending_maintenance(plan)
    if plan.unreportable:
        await steps.hold_for_a_person(plan, plan.unreportable, node)
    await revive_if_hung(plan, node, probed)

    async with LocalSsd(node, before, reasons) as ssd:
        # 2. Back up Local SSD, and 3. report the host. `disrupt` cordons, probes, asks, drains, backs up, sends.
        if plan.under_way:
            operation = await steps.adopt_repair(plan, plan.under_way, node, ssd)
        else:
            report = requesting(plan, node, reasons, backup=ssd, probed=probed)
            operation = await report.accepted(await disrupt(report))

        # 4. Follow Google's operations, and 5. start the VM if Google leaves it stopped.
        repair, after = await follow_repair(plan, operation, node, ssd)

        # 6. Confirm that the physical host has changed.
        verdict = plan.judge(repair, after)

        # Beyond Google's page: put back what the repair erased, and prove that the node is fit for work.
        with steps.after(verdict.summary):
            if was_wiped := may_be_wiped(repair):
                await ssd.restore(after)
            else:
                await ssd.skip_restore("the VM never stopped, so its Local SSD is as it was")
    if not verdict.worked:
        raise NeedsHuman(verdict.reason, verdict.summary, verdict.next_step)
    with steps.after(verdict.summary):
        await node.validate(after, rebooted=was_wiped and not plan.resumed, accelerators=plan.accelerators)
    return verdict
