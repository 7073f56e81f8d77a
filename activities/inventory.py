"""Looking up the machines that alerts name, in Compute Engine and in the pool's scheduler."""

import asyncio
from collections.abc import Collection

from fleetmend.activities.ascend.inventory import super_pods
from fleetmend.activities.kinds import read
from fleetmend.activities.policy import settings_of
from fleetmend.activities.providers.gce.client import Compute, ComputeClients
from fleetmend.activities.providers.nico.client import Nico, NicoClients
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.activities.schedulers.protocol import Scheduler
from fleetmend.config.settings import Config
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.intake import Confirmed, Lookup, Unconfirmed
from fleetmend.contracts.nico_requests import is_machine_id, is_uuid
from fleetmend.contracts.nodes import Node
from fleetmend.diagnosis.alerts.inventory import Inventory, as_vm, confirm_in_nico, confirm_in_super_pods, node_names

# Up to this many nodes are read one by one, which is quicker than a listing of thousands.
FEW = 10


class InventoryActivities:
    def __init__(self, config: Config, compute: ComputeClients, schedulers: Schedulers, nico: NicoClients) -> None:
        self._config, self._compute, self._schedulers, self._nico = config, compute, schedulers, nico

    @read
    async def confirm_targets(self, lookup: Lookup) -> list[Confirmed | Unconfirmed]:
        pool, compute = settings_of(self._config, lookup.pool), self._compute[lookup.pool]
        if pool.nico is not None:
            return await _in_nico(self._nico[lookup.pool], lookup)
        if pool.ascend is not None:
            members = await super_pods(self._schedulers.kube_api(lookup.pool))
            return [confirm_in_super_pods(lookup.pool, naming, members) for naming in lookup.namings]
        scheduler = self._schedulers[lookup.pool] if pool.has_scheduler else None
        names = {name for naming in lookup.namings for name in naming.names.values()}
        nodes = await nodes_named(scheduler, names) if scheduler else []
        vms = await vms_named(compute, names | {node.vm for node in nodes if node.vm})
        if scheduler and pool.kubernetes and pool.kubernetes.failure_domain_label:
            nodes += await _nodes_of(scheduler, {vm.path: vm for vm in vms}, nodes)
        inventory = Inventory(lookup.pool, vms, nodes)
        return [inventory.confirm(naming) for naming in lookup.namings]


async def _in_nico(nico: Nico, lookup: Lookup) -> list[Confirmed | Unconfirmed]:
    names = {name for naming in lookup.namings for name in naming.names.values()}
    known = {host.id: host.id async for host in nico.hosts(filter(is_machine_id, names))}
    if uuids := [name for name in names if is_uuid(name)]:
        known |= {p.domain: p.domain for p in await nico.nvlink_partitions() if p.domain}
        known |= {instance.id: instance.machine async for instance in nico.instances(uuids)}
    return [confirm_in_nico(lookup.pool, naming, known) for naming in lookup.namings]


async def nodes_named(scheduler: Scheduler, names: Collection[str]) -> list[Node]:
    wanted = {spelling for name in names for spelling in node_names(name)}
    if len(names) > FEW:
        return [node for node in await scheduler.all_nodes() if node.name in wanted]
    return [node for node in await asyncio.gather(*map(scheduler.get_node, wanted)) if node]


async def _nodes_of(scheduler: Scheduler, vms: dict[str, Vm], known: list[Node]) -> list[Node]:
    """Those of the VMs that alerts name otherwise than by their node."""
    unplaced = vms.keys() - {node.vm for node in known}
    if len(unplaced) > FEW:
        return [node for node in await scheduler.all_nodes() if node.vm in unplaced]
    return [node for node in await asyncio.gather(*(scheduler.find_node(vms[path]) for path in unplaced)) if node]


async def vms_named(compute: Compute, names: Collection[str]) -> list[Vm]:
    # Never by a label's own project or zone: only the pool's are asked.
    return await compute.look_up({vm.name for name in names if (vm := as_vm(name))})
