"""Taking a machine out of service and giving it back: where a budget and a scheduler's drain belong."""

import contextlib
from collections.abc import AsyncIterator

from fleetmend.activities.other_runs import find_run_ahead
from fleetmend.contracts.machines import Vm
from fleetmend.contracts.results import NodeState, Phase
from fleetmend.workflows.ends import NothingToDo, Refused, Stopped
from fleetmend.workflows.state import current_run
from fleetmend.workflows.steps.calls import call


def drain_blockers(vm: Vm) -> tuple[Refused, ...]:
    if vm.scheduler is None or current_run().policy.no_drain:
        return ()
    summary = f"{vm.name} belongs to {vm.scheduler}, and no scheduler is configured to drain it: its jobs would die."
    next_step = "Drain the node yourself, then add --no-drain (or set the pool's no_drain)."
    return (Refused("drain_not_configured", summary, next_step),)


@contextlib.asynccontextmanager
async def out_of_service(vm: Vm) -> AsyncIterator[None]:
    """The machine is this run's inside the block. It is given back unless the block needs a person."""
    run = current_run()
    run.board.show(Phase.ASSESSING, f"Checking that no other run has {vm.name}.")
    if first := await run.unless_cancelled(call(find_run_ahead, vm.path, "Look for another run on this VM")):
        run.board.details["first_run_id"] = first
        raise NothingToDo(
            "already_running", f"Run {first} is already handling {vm.name}.", f"`fleetmend status {first}`"
        )
    run.board.set(node_state=NodeState.HELD)
    run.leave_trail(vm=vm)
    try:
        yield
    except (NothingToDo, Refused, Stopped):
        run.board.set(node_state=NodeState.RETURNED)
        raise
    run.board.set(node_state=NodeState.RETURNED)
