"""The runbook `inspect-node`: probe one machine or a pool, and say what is wrong. It only reads."""

import asyncio
from typing import Any

from temporalio import workflow

from fleetmend.activities.providers.activities import ProviderActivities
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.probes import Probe
from fleetmend.contracts.routine_requests import InspectRequest
from fleetmend.contracts.text import counted, some
from fleetmend.diagnosis.gpus.display import pool_details, probe_details
from fleetmend.diagnosis.gpus.findings import Reading, expected_of, judge_probe, listed, nothing_read
from fleetmend.workflows.engine import commands
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import CallFailed, Outcome, Phase, Plan, Refused, Result, Runbook, call, inspect_vm
from fleetmend.workflows.maintenance.inspection import settle_on_one_pool
from fleetmend.workflows.maintenance.probing import GIVE_ACCESS, NO_ACCESS, probe

_AT_ONCE = 20


@workflow.defn(name=InspectRequest.runbook)
class InspectNode(Runbook[InspectRequest, Plan]):
    request_model = InspectRequest

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: InspectRequest) -> Result:
        return await (self._one(request.target) if request.target else self._pool())

    async def carry_out(self, plan: Plan) -> Result:
        raise NotImplementedError  # `assess` gives no plan

    async def _one(self, target: str) -> Result:
        vm, details = (await inspect_vm(target)).vm, current_run().display.details
        seen, health = await _look(vm)
        details |= probe_details(seen, health)
        if health.findings:
            triage = commands.command("run", "triage-gpu-fault", vm.path, "--dry-run")
            next_step = f"{triage} plans the least that cures it."
            return self.result(Outcome.DIAGNOSED, "faults_found", f"{vm.name}: {listed(health.findings)}.", next_step)
        if seen is None or not seen.gpus:
            summary = f"Nothing is known of the GPUs of {vm.name}. {health.unknown[0].what.rstrip('.')}."
            return self.result(Outcome.DIAGNOSED, "not_probed", summary, "`fleetmend doctor` checks the guest access.")
        summary = f"{vm.name} has {counted(len(seen.gpus), 'GPU')}, and nothing that could be read is wrong."
        return self.result(Outcome.DIAGNOSED, "no_fault_found", summary)

    async def _pool(self) -> Result:
        run = current_run()
        machines = (await call(ProviderActivities.list_machines, settle_on_one_pool(), "List the pool")).machines
        run.display.show(Phase.ASSESSING, f"Probing {counted(len(machines), 'machine')}.")
        room = asyncio.Semaphore(_AT_ONCE)

        async def look(vm: Machine) -> tuple[str, Probe | None, Reading]:
            async with room:
                return vm.name, *await _look(vm)

        looks = await asyncio.gather(*map(look, machines))
        run.display.details |= pool_details(looks)
        faulty = [name for name, _, health in looks if health.findings]
        unread = [name for name, seen, health in looks if not (health.findings or (seen and seen.gpus))]
        summary = (
            f"Of {counted(len(looks), 'machine')} in pool {run.policy.pool}, {len(faulty) or 'none'} showed a fault"
        )
        summary += f": {some(faulty)}." if faulty else "."
        summary += f" Nothing is known of the GPUs of {some(unread)}." if unread else ""
        reason = "faults_found" if faulty else "not_probed" if unread or not looks else "no_fault_found"
        more = (f"{commands.command('run', InspectRequest.runbook, name)} shows more." for name in faulty + unread)
        return self.result(Outcome.DIAGNOSED, reason, summary, next(more, ""))


async def _look(vm: Machine) -> tuple[Probe | None, Reading]:
    policy = current_run().policy
    if not policy.reaches_guests:
        raise Refused("no_guest_access", f"Nothing can be probed: {NO_ACCESS}.", GIVE_ACCESS)
    if not vm.running:
        return None, nothing_read(f"It is {vm.status}.")
    try:
        seen = await probe(vm, None)
    except CallFailed as failure:
        return None, nothing_read(failure.summary)
    return seen, judge_probe(seen, expected_of(vm, policy.validation), policy.xids)
