"""Looking up the hosts, instances and NVLink domains that alerts name."""

from fleetmend.activities.providers.nico.client import Nico
from fleetmend.contracts.intake import Confirmed, Lookup, Unconfirmed
from fleetmend.contracts.nico_requests import is_machine_id, is_uuid
from fleetmend.diagnosis.alerts.inventory import confirm_in_nico


async def confirm_hosts(nico: Nico, lookup: Lookup) -> list[Confirmed | Unconfirmed]:
    names = {name for naming in lookup.namings for name in naming.names.values()}
    if nico.as_tenant:
        own = {name: await nico.own_instance(name) for name in names if is_machine_id(name) or is_uuid(name)}
        machines = {name: instance["machineId"] for name, instance in own.items() if instance}
        return [confirm_in_nico(lookup.pool, naming, machines) for naming in lookup.namings]
    known = {host.id: host.id async for host in nico.hosts(filter(is_machine_id, names))}
    if uuids := [name for name in names if is_uuid(name)]:
        known |= {p.domain: p.domain for p in await nico.nvlink_partitions() if p.domain}
        known |= {instance.id: instance.machine async for instance in nico.instances(uuids)}
    return [confirm_in_nico(lookup.pool, naming, known) for naming in lookup.namings]
