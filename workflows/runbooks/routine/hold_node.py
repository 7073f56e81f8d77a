"""The runbook `hold-node`."""

from typing import Any

from temporalio import workflow

from fleetmend.contracts.durations import moment, spoken
from fleetmend.contracts.routine_requests import HoldRequest
from fleetmend.diagnosis.readiness import describe_validation
from fleetmend.workflows.engine import commands
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import Outcome, Phase, Place, Result, Runbook, inspect_vm
from fleetmend.workflows.runbooks.routine.steps import RoutinePlan, plan_routine, take_out, why


@workflow.defn(name=HoldRequest.runbook)
class HoldNode(Runbook[HoldRequest, RoutinePlan[HoldRequest]]):
    request_model = HoldRequest

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: HoldRequest) -> RoutinePlan[HoldRequest]:
        def then(place: Place) -> list[str]:
            validation = describe_validation(place.node, place.accelerators, current_run().policy)
            return [_keeping(place.vm.name, request), *[validation] * (request.duration is not None)]

        return await plan_routine(request, "held out of service", then)

    async def carry_out(self, plan: RoutinePlan[HoldRequest]) -> Result:
        run, vm, request = current_run(), plan.place.vm, plan.request
        async with plan.out_of_service() as node:
            await take_out(plan, node, _keeping(vm.name, request))
            if request.duration is None:
                node.stays_out, node.success = True, "held_on_request"
                return self.result(Outcome.DONE, node.success, f"{vm.name} is out of service ({why(request.reason)}).")
            wait = request.duration / run.policy.speedup
            cancel = commands.command("cancel", workflow.info().workflow_id)
            holding = f"{vm.name} is out of service until {moment(workflow.now() + wait)} ({why(request.reason)})."
            run.display.show(Phase.WATCHING, holding, f"{cancel} gives it back sooner, unchecked.")
            await self.unless_cancelled(workflow.sleep(wait, summary="Keep the node out"))
            # It is held so that people can work on it, and they may have restarted it.
            now = (await inspect_vm(vm.path)).vm
            await node.validate(now, rebooted=False, accelerators=plan.place.accelerators)
        summary = f"{vm.name} was out of service for {spoken(request.duration)} ({why(request.reason)})."
        return self.result(Outcome.DONE, "hold_ended", summary)


def _keeping(name: str, request: HoldRequest) -> str:
    until = f"for {spoken(request.duration)}" if request.duration else "until it is released"
    return f"Keep {name} out of service {until} ({why(request.reason)})."
