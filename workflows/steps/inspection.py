"""Finding the one VM that a target means."""

from fleetmend.activities.gce.activities import GceActivities
from fleetmend.contracts.acts import Inspection
from fleetmend.contracts.machines import VmQuery
from fleetmend.workflows.ends import Refused
from fleetmend.workflows.state import current_run
from fleetmend.workflows.steps.calls import call


async def inspect_vm(target: str) -> Inspection:
    """Also settles the run's pool, and makes the VM's full path its target."""
    run = current_run()
    summary = f"Inspect {target.rpartition('/')[2]}"
    found = [
        (policy, seen)
        for policy in run.candidates
        for seen in await call(
            GceActivities.inspect_vms, VmQuery(pool=policy.pool, target=target), summary, policy=policy
        )
    ]
    if not found:
        raise Refused("vm_not_found", f"There is no VM {target}.", "Check the name, the zone and the project.")
    if len(found) > 1:
        options = "; ".join(f"{seen.vm.path} in pool {policy.pool}" for policy, seen in found)
        raise Refused("ambiguous_target", f"{target} could mean: {options}.", "Give the full path, or name the pool.")
    policy, seen = found[0]
    run.settle_on(policy)
    run.board.set(target=seen.vm.path)
    run.board.details |= {"before": seen.vm, "reservation_mode": seen.reservation_mode}
    return seen
