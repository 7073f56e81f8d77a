"""The runbook `test-node`."""

from typing import Any

from temporalio import workflow

from fleetmend.contracts.modes import Mode
from fleetmend.contracts.routine_requests import GpuTestRequest
from fleetmend.diagnosis.readiness import describe_validation
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import Outcome, Place, Refused, Result, Runbook
from fleetmend.workflows.maintenance.probing import GIVE_ACCESS, NO_ACCESS, probe
from fleetmend.workflows.runbooks.routine.steps import RoutinePlan, busy, plan_routine, take_out

_USUAL_LEVEL = 2


@workflow.defn(name=GpuTestRequest.runbook)
class RunGpuTests(Runbook[GpuTestRequest, RoutinePlan[GpuTestRequest]]):
    request_model = GpuTestRequest

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: GpuTestRequest) -> RoutinePlan[GpuTestRequest]:
        def then(place: Place) -> list[str]:
            policy = current_run().policy
            if not policy.reaches_guests:
                raise Refused("no_guest_access", f"{place.vm.name} cannot be tested: {NO_ACCESS}.", GIVE_ACCESS)
            if request.if_idle and place.located is None:
                summary = f"The pool has no scheduler, so nothing shows whether {place.vm.name} is idle."
                raise Refused("no_scheduler", summary, "Set the pool's kubernetes or slurm, or leave --if-idle out.")
            if request.if_idle and place.located and place.located.workloads.total:
                raise busy(place.vm.name)
            return [describe_validation(place.node, place.accelerators, policy, dcgm_level=_level(request))]

        plan = await plan_routine(request, "tested", then)
        if current_run().mode is not Mode.OBSERVE and not plan.blockers:
            await _require_dcgmi(plan.place)
        return plan

    async def carry_out(self, plan: RoutinePlan[GpuTestRequest]) -> Result:
        vm, level = plan.place.vm, _level(plan.request)
        async with plan.out_of_service() as node:
            action = f"Take {vm.name} out of service, and test its GPUs at DCGM's level {level}."
            await take_out(plan, node, action, if_idle=plan.request.if_idle)
            await node.validate(vm, rebooted=False, accelerators=plan.place.accelerators, dcgm_level=level)
        return self.result(Outcome.DONE, "tests_passed", f"{vm.name} passed its tests.")


async def _require_dcgmi(place: Place) -> None:
    """Before any job is evicted for a test that cannot run."""
    if (await probe(place.vm, place.machine.node)).has_dcgmi is False:
        next_step = (
            "Install DCGM on the machine. Or test from an image: set validation.command, and use hold-node --for 1m."
        )
        raise Refused("no_dcgm", f"{place.vm.name} has no dcgmi outside its containers.", next_step)


def _level(request: GpuTestRequest) -> int:
    return request.level or current_run().policy.validation.dcgm_level or _USUAL_LEVEL
