"""Looking up the machines that alerts name."""

from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.activities.schedulers.protocol import nodes_named
from fleetmend.config.pools import PoolSettings
from fleetmend.contracts.intake import Confirmed, Lookup, Unconfirmed
from fleetmend.diagnosis.alerts.inventory import confirm_on_metal


async def confirm_servers(pool: PoolSettings, schedulers: Schedulers, lookup: Lookup) -> list[Confirmed | Unconfirmed]:
    assert pool.redfish is not None
    found = [confirm_on_metal(lookup.pool, pool.redfish, naming) for naming in lookup.namings]
    if pool.kubernetes is None or pool.kubernetes.failure_domain_label is None:
        return found
    names = [each.machine.rpartition("/")[2] if isinstance(each, Confirmed) else "" for each in found]
    domains = {node.name: node.domain for node in await nodes_named(schedulers[lookup.pool], set(names) - {""})}
    return [
        each.model_copy(update={"domain": domains[name]}) if domains.get(name) else each
        for each, name in zip(found, names, strict=True)
    ]
