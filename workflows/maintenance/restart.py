"""Restarting a VM where it is: drained, once, and validated, through the steps of a host's repair."""

from collections.abc import Callable, Sequence

from temporalio import workflow

from fleetmend.activities.providers.activities import ProviderActivities
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.machines import Operation, OperationQuery
from fleetmend.contracts.nodes import NodePhase
from fleetmend.contracts.results import RESTARTED, Phase
from fleetmend.workflows.engine.calls import PollRate, poll
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import NeedsHuman, Overdue
from fleetmend.workflows.maintenance.act_once import note_operation
from fleetmend.workflows.maintenance.local_ssd import LocalSsd
from fleetmend.workflows.maintenance.out_of_service import OutOfServiceNode
from fleetmend.workflows.runbooks.host.plan import RepairPlan
from fleetmend.workflows.runbooks.host.repair_request import RepairRequest

_BY_HAND = "Look at the VM and its operations in the Google Cloud console."


async def restart_vm(
    plan: RepairPlan, service: OutOfServiceNode, xids: Callable[[], Sequence[int]], is_outgrown: Callable[[], bool]
) -> None:
    """Returns once the machine is validated. Raises Outgrown if `is_outgrown` before the call is made."""
    run, vm = current_run(), plan.place.vm
    run.leave_trail(vm=vm)
    if plan.under_way:
        await service.cordon(NodePhase.REPAIRING)
        run.committed, operation = True, plan.under_way.operation
        note_operation(plan.action, operation)
    else:
        kept = LocalSsd(vm, service.guarded, erased=False)
        operation = await RepairRequest(plan, service, kept, lambda: plan.reasons, is_outgrown).send()
    sent_for = tuple(xids())
    if service.marks is not None:
        service.marks.show(NodePhase.REPAIRING)
    operation = await _finished(plan, operation)
    note_operation(plan.action, operation)
    run.board.details["operations"] = [operation.model_dump(exclude_none=True)]
    await service.guarded.give_back_turn(acted=not operation.failed)
    if operation.failed:
        raise NeedsHuman("restart_failed", f"Google could not restart {vm.name}: {operation.error}", _BY_HAND)
    service.back_at, service.success = operation.ended_at or workflow.now(), RESTARTED
    run.leave_trail(restarted_for=sent_for)
    try:
        # A run that was reset may have seen its node only after the new boot.
        await service.validate(vm, rebooted=plan.under_way is None, accelerators=plan.accelerators)
    except NeedsHuman as failure:
        raise NeedsHuman(failure.reason, f"{vm.name} was restarted. {failure.summary}", failure.next_step) from None
    run.leave_trail(finished=True)


async def _finished(plan: RepairPlan, operation: Operation | None) -> Operation:
    run, vm = current_run(), plan.place.vm
    if operation is None:
        summary = f"{vm.name} changed while its restart was in doubt, so it is not restarted again."
        raise NeedsHuman("outcome_unknown", summary, _BY_HAND)
    run.board.show(Phase.REPAIRING, f"Restarting {vm.name}.")
    query, limit = OperationQuery(pool=run.policy.pool, vm=vm, operation=operation), run.policy.waits.stuck_operation
    try:
        return await poll(ProviderActivities.await_operation, query, "Wait for the restart", limit, pace=PollRate.BRISK)
    except Overdue:
        summary = f"The restart of {vm.name} has not finished after {spoken(limit)}, and may still happen."
        raise NeedsHuman("operation_stuck", summary, _BY_HAND) from None
