"""Whether a scheduler's nodes can be told from the pool's VMs, without which nothing is drained."""

from collections.abc import Callable

from fleetmend.contracts.gce import Vm
from fleetmend.contracts.text import counted, some
from fleetmend.workers.doctor.checks import Check, failed, ok, unchecked, warning
from fleetmend.workers.doctor.pool import Pool


async def mapping(name: str, pool: Pool, has_node: Callable[[Vm], bool], fix: str) -> Check:
    if pool.settings.redfish is not None:
        return await _by_name(name, pool, [*pool.settings.redfish.machines])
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


async def _by_name(name: str, pool: Pool, machines: list[str]) -> Check:
    nodes = {node.name for node in await pool.nodes()}
    if not (strays := [each for each in machines if (each if pool.settings.slurm else each.lower()) not in nodes]):
        return ok(name, f"Found the node of every machine ({len(machines):,}).")
    summary = f"Found no node for {len(strays):,} of {counted(len(machines), 'machine')}: {some(strays)}."
    grade = failed if len(strays) == len(machines) else warning
    return grade(name, summary, "In redfish.machines, write each name exactly as the scheduler has it.")
