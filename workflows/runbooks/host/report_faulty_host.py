"""The runbook `report-faulty-host`. The procedure itself is in steps/host_repair.py, for others to share."""

from typing import Any

from temporalio import workflow

from fleetmend.contracts.requests import FaultReason, FaultReport
from fleetmend.contracts.results import Outcome, Result
from fleetmend.workflows.engine.base import Runbook
from fleetmend.workflows.maintenance.inspection import inspect_vm
from fleetmend.workflows.runbooks.host.plan import RepairPlan, plan_host_repair
from fleetmend.workflows.runbooks.host.repair import repair_host


@workflow.defn(name=FaultReport.runbook)
class ReportFaultyHost(Runbook[FaultReport, RepairPlan]):
    request_model = FaultReport

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: FaultReport) -> RepairPlan:
        seen = await inspect_vm(request.target)
        by_hand = request.evidence_at is None and not request.again
        return await plan_host_repair(seen, request.reasons, report_anyway=request.report_anyway, by_hand=by_hand)

    async def carry_out(self, plan: RepairPlan) -> Result:
        async with plan.out_of_service() as service:
            verdict = await repair_host(plan, service, self._joined_reasons)
        return self.result(Outcome.REPAIRED, verdict.reason, verdict.summary)

    def _joined_reasons(self) -> list[FaultReason]:
        return [reason for request in self.joined for reason in request.reasons]
