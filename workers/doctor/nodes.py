"""Whether a scheduler's nodes can be told from the pool's VMs, without which nothing is drained."""

from collections.abc import Callable

from fleetmend.contracts.gce import Vm
from fleetmend.contracts.text import counted, some
from fleetmend.workers.doctor.checks import Check, failed, ok, unchecked, warning
from fleetmend.workers.doctor.pool import Pool


async def mapping(name: str, pool: Pool, has_node: Callable[[Vm], bool], fix: str) -> Check:
    if not (vms := await pool.subjects()):
        return unchecked(name, "There is no VM whose node to look for.")
    # A VM that is stopped has often lost its node.
    vms = [vm for vm in vms if vm.running] or vms
    if not (strays := [vm.name for vm in vms if not has_node(vm)]):
        return ok(name, f"Found the node of every VM ({len(vms):,}).")
    summary = f"Found no node for {len(strays):,} of {counted(len(vms), 'VM')}: {some(strays)}."
    if len(strays) == len(vms):
        return failed(name, summary, fix)
    return warning(name, summary, f"{fix} Leave other VMs out with gce.names.")
