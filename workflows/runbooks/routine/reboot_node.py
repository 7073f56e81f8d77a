"""The runbook `reboot-node`."""

from typing import Any

from temporalio import workflow

from fleetmend.contracts.durations import moment
from fleetmend.contracts.routine_requests import RebootRequest
from fleetmend.diagnosis.actions import interrupted_repair
from fleetmend.diagnosis.gce.eligibility import has_booted_since
from fleetmend.diagnosis.readiness import describe_validation
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import NothingToDo, Outcome, Place, Result, Runbook, restart
from fleetmend.workflows.runbooks.routine.steps import RoutinePlan, plan_routine, why


@workflow.defn(name=RebootRequest.runbook)
class RebootNode(Runbook[RebootRequest, RoutinePlan[RebootRequest]]):
    request_model = RebootRequest

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: RebootRequest) -> RoutinePlan[RebootRequest]:
        def then(place: Place) -> list[str]:
            validation = describe_validation(place.node, place.accelerators, current_run().policy)
            return [f"Restart {place.vm.name} with a hard reset, for {why(request.reason)}.", validation]

        run, plan = current_run(), await plan_routine(request, "restarted", then)
        is_taken_up = run.retry or interrupted_repair(plan.seen, workflow.info().workflow_start_time)
        # An alert that is sent again, or a roll that was reset, must not restart it again.
        if request.evidence_at and not is_taken_up and has_booted_since(plan.seen, run.evidence_at):
            summary = f"{plan.place.vm.name} has been restarted since {moment(run.evidence_at)}."
            raise NothingToDo("stale_evidence", summary, "Start a new run if it needs another restart.")
        return plan

    async def carry_out(self, plan: RoutinePlan[RebootRequest]) -> Result:
        vm, reason = plan.place.vm, why(plan.request.reason)
        async with plan.out_of_service() as node:
            rebooted = await restart(node, vm, reason, any_since=plan.request.evidence_at)
            await node.validate(vm, rebooted=rebooted, accelerators=plan.place.accelerators)
        return self.result(Outcome.DONE, "rebooted", f"{vm.name} was restarted ({reason}).")
