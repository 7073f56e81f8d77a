"""Restarting a machine where it is, with its provider's hard reset."""

from temporalio import workflow

from fleetmend.activities.providers.activities import ProviderActivities
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.machines import Action, Machine, Operation, OperationQuery
from fleetmend.contracts.nodes import NodePhase
from fleetmend.contracts.results import Phase
from fleetmend.diagnosis.actions import forerunner
from fleetmend.workflows.engine.calls import PollRate, poll
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import NeedsHuman, Overdue
from fleetmend.workflows.maintenance.act_once import act_on
from fleetmend.workflows.maintenance.disrupt import disrupt
from fleetmend.workflows.maintenance.inspection import require_unchanged
from fleetmend.workflows.maintenance.out_of_service import OutOfServiceNode
from fleetmend.workflows.maintenance.provider_action import ProviderAction


async def restart(node: OutOfServiceNode, vm: Machine, why: str) -> bool:
    """Through `disrupt`, once. It keeps Local SSD and mends no fault.

    Returns what to pass to `validate` as `rebooted`: False if the run that this one takes up had restarted it.
    """
    run = current_run()
    node.mends_faults &= run.committed
    seen = await require_unchanged(vm, "it was not restarted", "Start a new run if it is still needed.")
    # From now, since an earlier reset did not do this one's job.
    act = act_on(vm, Action.RESET, workflow.now(), last_failure=forerunner(seen, Action.RESET))
    reset = ProviderAction(node, act, f"Restart {vm.name} with a hard reset, for {why}.")
    if (sent := await disrupt(reset)) is not None:
        await wait_for_restart(node, vm, await reset.accepted(sent), repairs=False)
    return sent is not None and vm.actions[Action.RESET].proved_by_new_boot


async def wait_for_restart(
    node: OutOfServiceNode, vm: Machine, operation: Operation | None, *, repairs: bool
) -> Operation:
    run = current_run()
    node.show(NodePhase.REPAIRING)
    if operation is None:
        summary = f"{vm.name} changed while its restart was in doubt, so it is not restarted again."
        raise NeedsHuman("outcome_unknown", summary, vm.where_to_look)
    run.display.show(Phase.REPAIRING, f"Restarting {vm.name}.")
    query = OperationQuery(pool=run.policy.pool, vm=vm, operation=operation)
    limit = getattr(run.policy.waits, vm.actions[Action.RESET].deadline)
    try:
        ended = await poll(ProviderActivities.await_operation, query, "Wait for the restart", limit, pace=PollRate.FAST)
    except Overdue:
        summary = f"The restart of {vm.name} has not finished after {spoken(limit)}, and may still happen."
        raise NeedsHuman("operation_stuck", summary, vm.where_to_look) from None
    node.checkpoints.note_operation(Action.RESET, ended)
    run.display.details["operations"] = [ended.model_dump(exclude_none=True)]
    await node.hold.give_back_turn(acted=repairs and not ended.failed)
    if ended.failed:
        summary = f"{vm.provider_name} could not restart {vm.name}: {ended.error}"
        raise NeedsHuman("restart_failed", summary, vm.where_to_look)
    return ended
