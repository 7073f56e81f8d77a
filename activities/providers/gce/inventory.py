"""Looking up the VMs that alerts name, in Compute Engine and in the pool's scheduler."""

from collections.abc import Collection

from fleetmend.activities.providers.gce.client import Compute
from fleetmend.activities.schedulers.protocol import FEW, Scheduler, nodes_named, one_by_one
from fleetmend.config.pools import PoolSettings
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.intake import Confirmed, Lookup, Unconfirmed
from fleetmend.contracts.nodes import Node
from fleetmend.diagnosis.alerts.inventory import Inventory, as_vm


async def confirm_vms(
    compute: Compute, scheduler: Scheduler | None, pool: PoolSettings, lookup: Lookup
) -> list[Confirmed | Unconfirmed]:
    names = {name for naming in lookup.namings for name in naming.names.values()}
    nodes = await nodes_named(scheduler, names) if scheduler else []
    vms = await vms_named(compute, names | {node.vm for node in nodes if node.vm})
    if scheduler and pool.kubernetes and pool.kubernetes.failure_domain_label:
        nodes += await _nodes_of(scheduler, {vm.path: vm for vm in vms}, nodes)
    inventory = Inventory(lookup.pool, vms, nodes)
    return [inventory.confirm(naming) for naming in lookup.namings]


async def _nodes_of(scheduler: Scheduler, vms: dict[str, Vm], known: list[Node]) -> list[Node]:
    """Those of the VMs that alerts name otherwise than by their node."""
    unplaced = vms.keys() - {node.vm for node in known}
    if len(unplaced) > FEW:
        return [node for node in await scheduler.all_nodes() if node.vm in unplaced]
    return await one_by_one(scheduler.find_node, [vms[path] for path in unplaced])


async def vms_named(compute: Compute, names: Collection[str]) -> list[Vm]:
    # Never by a label's own project or zone: only the pool's are asked.
    return await compute.look_up({vm.name for name in names if (vm := as_vm(name))})
