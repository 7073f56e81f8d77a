import pytest

from fleetmend.activities.errors import Permanent
from fleetmend.activities.providers.nico.client import NicoClients
from fleetmend.activities.providers.nico.partitions_reading import hold_message, read_afresh
from fleetmend.config.settings import Config
from fleetmend.contracts.nico import NVLINK_SOURCE, OUR_ALERT
from fleetmend.contracts.nvlink import Domain


async def read_held_domain(site, domain):
    for host in domain.hosts:
        host.add_report(NVLINK_SOURCE, OUR_ALERT, ["PreventAllocations"], hold_message(domain.uuid, 7))
    hosts = tuple(host.id for host in domain.hosts)
    clients = NicoClients(Config.model_validate({"pools": {"site": site.pool_config()}}))
    try:
        return await read_afresh(clients["site"], Domain(pool="site", id=domain.uuid, hosts=hosts), hosts, hosts)
    finally:
        await clients.close()


async def test_host_that_is_deleted_in_mid_reading_is_neither_held_nor_free(site):
    domain = site.add_domain(2)
    gone, staying = domain.hosts
    site.on_request("ListMachineHealthReports", lambda: site.remove_host(gone), after_effect=False)

    reading = await read_held_domain(site, domain)

    assert (reading.held, reading.free, list(reading.gpus)) == ({staying.id: 7}, (), [staying.id])


async def test_hold_that_cannot_be_read_is_not_taken_for_lifted(site):
    site.fail("ListMachineHealthReports", "NOT_FOUND")

    with pytest.raises(Permanent):
        await read_held_domain(site, site.add_domain(2))
