"""The runbook `perform-maintenance`: start Google's planned maintenance at a time of our choosing, with a backup."""

import asyncio
from dataclasses import dataclass
from typing import Any

from temporalio import workflow

from fleetmend.activities.other_runs import await_ending
from fleetmend.activities.providers.gce.activities import GceActivities
from fleetmend.contracts.alerts import digest
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.notices import Notice, NoticeKind
from fleetmend.contracts.routine_requests import MaintenanceRequest
from fleetmend.diagnosis.gce import maintenance
from fleetmend.diagnosis.gce.repair_verdict import RepairVerdict
from fleetmend.workflows.engine.children import MOST_NEW_RUNS, announce, start_child
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import NothingToDo, Outcome, Phase, Plan, Result, Runbook, call, inspect_vm, poll
from fleetmend.workflows.maintenance.inspection import settle_on_one_pool
from fleetmend.workflows.maintenance.lease import counted_with_no_run
from fleetmend.workflows.runbooks.host.plan import RepairPlan, plan_maintenance
from fleetmend.workflows.runbooks.host.report_faulty_host import repair_host

_MOST_GIVING_WAY = 5


@dataclass(frozen=True, kw_only=True)
class MaintenanceSweep(Plan):
    startable: tuple[Vm, ...]
    stuck: tuple[Vm, ...]
    """Those for which people must see to it."""


@workflow.defn(name=MaintenanceRequest.runbook)
class PerformMaintenance(Runbook[MaintenanceRequest, RepairPlan | MaintenanceSweep]):
    request_model = MaintenanceRequest

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: MaintenanceRequest) -> RepairPlan | MaintenanceSweep:
        return await plan_maintenance(await inspect_vm(request.target)) if request.target else await _plan_sweep()

    async def carry_out(self, plan: RepairPlan | MaintenanceSweep) -> Result:
        if isinstance(plan, MaintenanceSweep):
            await _sweep(plan)
            return self.result(Outcome.DONE, "swept", plan.summary)
        warning = asyncio.create_task(_warn_in_time(plan.vm))
        try:
            verdict = await _maintain(plan, _MOST_GIVING_WAY if current_run().alerts.first else 0)
        finally:
            warning.cancel()
        return self.result(Outcome.DONE, verdict.reason, verdict.summary)


async def _maintain(plan: RepairPlan, may_give_way: int) -> RepairVerdict:
    try:
        # As for a repair: drain, back up, start it once, follow it, restore and validate.
        async with plan.out_of_service() as node:
            return await repair_host(plan, node, tuple)
    except NothingToDo as end:
        if end.reason != "already_running" or not may_give_way:
            raise
    # A fault has gone first. A sweep comes back to the VM, but an alert is not heard twice.
    run = current_run()
    first = run.display.details.pop("first_run_id")
    run.display.show(Phase.AWAITING_BUDGET, f"Waiting for run {first} to end.")
    await run.unless_cancelled(poll(await_ending, first, "Wait for the run that went first", run.policy.waits.repair))
    plan = await plan_maintenance(await inspect_vm(plan.vm.path))
    if plan.blockers:
        raise plan.blockers[0]
    return await _maintain(plan, may_give_way - 1)


async def _warn_in_time(vm: Vm) -> None:
    run = current_run()
    if (wait := maintenance.time_until_a_warning(vm, workflow.now(), run.policy.speedup)) is not None:
        await workflow.sleep(wait, summary="Wait until Google's own window draws near")
        if not run.committed:
            summary, next_step = maintenance.running_late(vm)
            run.display.notes.append("It waited until Google's own window was near.")
            await _tell(vm, "late", summary, next_step)


async def _plan_sweep() -> MaintenanceSweep:
    pool = settle_on_one_pool()
    pending, held = (
        await call(GceActivities.find_maintenance, pool, "Find pending maintenance"),
        await counted_with_no_run(),
    )
    if not pending:
        raise NothingToDo("no_maintenance", f"Google has no maintenance pending in pool {pool}.")
    stuck = tuple(vm for vm in pending if vm.path in held or not maintenance.can_be_started(vm))
    startable = tuple(vm for vm in pending if vm not in stuck)
    return MaintenanceSweep(
        summary=maintenance.sum_up(pool, startable, stuck),
        steps=maintenance.describe_sweep(startable[:MOST_NEW_RUNS], stuck),
        startable=startable,
        stuck=stuck,
    )


async def _sweep(plan: MaintenanceSweep) -> None:
    run, started = current_run(), 0
    for vm in plan.stuck[:MOST_NEW_RUNS]:
        await _tell(vm, "stuck", *maintenance.left_to_people(vm)[1:])
    runs = run.display.details["runs"] = list[dict[str, object]]()
    for vm in plan.startable:
        if started == MOST_NEW_RUNS:
            break
        run.stop_if_cancelled()
        request = MaintenanceRequest(target=vm.path, pool=run.policy.pool, mode=run.requested_mode)
        child = await start_child(request, {})
        started += child is not None
        runs.append({"machine": vm.name, "run_id": request.run_id, "started": child is not None})


async def _tell(vm: Vm, what: str, summary: str, next_step: str) -> None:
    """Once for each window, however many sweeps see it."""
    if current_run().policy.notifies and vm.maintenance is not None:
        notice = Notice(
            event=NoticeKind.NEEDS_HUMAN,
            incident=digest("maintenance", what, str(vm.id), str(vm.maintenance.window_start)),
            run_id=workflow.info().workflow_id,
            target=vm.path,
            summary=summary,
            next_step=next_step,
        )
        await announce(notice)
