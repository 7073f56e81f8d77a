"""Any other disruptive act on a VM, with the care that ours get: cordon, approval, turn, drain and a last check."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from temporalio import workflow

from fleetmend.contracts.guard import Lease
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.nodes import NodePhase
from fleetmend.contracts.results import Phase
from fleetmend.workflows.engine.alerts import await_ruling
from fleetmend.workflows.engine.approval import Question
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallInDoubt, NeedsHuman
from fleetmend.workflows.maintenance.clearance import in_rounds, is_still_allowed, take_turn
from fleetmend.workflows.maintenance.draining import Drain
from fleetmend.workflows.maintenance.inspection import require_unchanged
from fleetmend.workflows.maintenance.lease import lease
from fleetmend.workflows.maintenance.out_of_service import OutOfServiceNode
from fleetmend.workflows.maintenance.place import Place

T = TypeVar("T")


async def disrupt(
    place: Place,
    service: OutOfServiceNode,
    act: Callable[[Lease], Awaitable[T]],
    *,
    action: str,
    risk: str,
    repairs: bool = False,
) -> T:
    """Calls `act` once the node is empty. From then on a cancel no longer stops the run.

    `action` and `risk` are sentences for whoever approves. The activity that acts must first `confirm` the lease.
    `repairs` says that the act mends the machine's faults, so that older evidence of one is stale.
    """
    service.mends_faults = repairs
    run, drain = current_run(), Drain(service.marks, place.vm) if service.marks else None
    await service.cordon(NodePhase.DRAINING)
    await await_ruling()
    offence = service.grant.repeat_offence if service.grant else None
    jobs = await drain.describe() if drain else "Whatever runs on the VM is not drained."
    question = Question(" ".join(filter(None, [action, offence])), place.vm.identity, f"{risk} {jobs}", bool(offence))

    async def one_round() -> tuple[T] | None:
        if not await _is_ready(place.vm, service, drain, question):
            return None
        run.board.show(Phase.ACTING, action)
        return (await act(lease(turn=True)),)  # wrapped, since an act may return None

    try:
        (done,) = await in_rounds(service.guarded, place.vm.name, one_round)
    except CallInDoubt as doubt:
        # This reason keeps the guard's note of the intent, also when the worker died.
        raise NeedsHuman("outcome_unknown", doubt.summary, doubt.next_step) from None
    run.committed, service.back_at = True, workflow.now() if repairs else None
    if service.marks is not None:
        service.marks.show(NodePhase.REPAIRING)
    await service.guarded.give_back_turn(acted=repairs)
    return done


async def _is_ready(vm: Machine, service: OutOfServiceNode, drain: Drain | None, question: Question) -> bool:
    await take_turn(service.guarded, question, drain)
    if drain is not None and await _is_due(vm, question):
        await drain.evict()
    return await _is_due(vm, question) and (drain is None or await drain.is_empty())


async def _is_due(vm: Machine, question: Question) -> bool:
    await require_unchanged(vm, "nothing was done to it", "Start a new run if it is still needed.")
    return await is_still_allowed(question)
