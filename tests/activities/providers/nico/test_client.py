"""The client against the simulated site, over mTLS and in both layouts."""

import contextlib

import pytest

from fleetmend.activities.errors import OutcomeUnknown, Permanent, Transient
from fleetmend.activities.providers.nico.activities import NicoActivities
from fleetmend.activities.providers.nico.client import NicoClients
from fleetmend.config.settings import Config
from fleetmend.contracts.nico import NVLINK_SOURCE, RELEASE_SOURCE, NicoQuery
from fleetmend.simulator.nico import DEFAULT_PARTITION, NicoSite, machine_id
from tests.activities.providers.nico.scripted import INSTANCE, connected, failure, soon


@pytest.fixture
def site(either_site):
    return either_site


@pytest.fixture
async def client(site):
    async with connected(**site.pool_config()["nico"]) as client:
        yield client


@contextlib.asynccontextmanager
async def special_site(root, **features):
    with NicoSite(root, **features) as site:
        async with connected(**site.pool_config()["nico"]) as client:
            yield site, client


async def test_an_assigned_host_and_its_instance_are_read(site, client):
    domain = site.add_domain(1)
    host = domain.hosts[0]
    instance = site.assign(host)

    seen, on_it = await client.host(host.id), await client.instance_on(host.id)

    assert (seen.state, seen.state_version, seen.alerts) == ("Assigned/Ready", host.state_version, ())
    assert (seen.dpus, seen.gpus, seen.instance_type) == ((host.dpu.id,), 4, "gb200-tray")
    assert (seen.nvlink_domain, seen.gpu_guids) == (domain.uuid, tuple(map(str, host.gpu_guids)))
    assert [(port.active, port.pkeys) for port in seen.ib_ports] == [(True, ("0x2a",))] * 2
    assert (on_it.id, on_it.machine, on_it.tenant, on_it.state) == (instance.id, host.id, "acme", "READY")
    assert list(on_it.ib_partitions) == [port.guid for port in seen.ib_ports]
    assert [found async for found in client.instances(await client.instance_ids())] == [on_it]
    (partition,) = await client.nvlink_partitions()
    assert (partition.number, partition.domain) == (host.partition.number, domain.uuid)
    assert on_it.logical_partitions == (partition.logical_partition,)


async def test_a_host_is_found_by_either_id_and_an_unknown_id_finds_nothing(site):
    free, busy = site.add_hosts(2)
    instance = site.assign(busy)
    clients = NicoClients(Config(pools={"a": site.pool_config()}))

    targets = (free.id, busy.id, instance.id, machine_id(), INSTANCE)
    found = [await NicoActivities(clients).find_nico_host(NicoQuery(pool="a", target=target)) for target in targets]
    await clients.close()

    assert [placed and (placed.host.id, placed.instance and placed.instance.id) for placed in found] == [
        (free.id, None),
        (busy.id, instance.id),
        (busy.id, instance.id),
        None,
        None,
    ]


async def test_an_id_that_nico_cannot_parse_is_not_retried(client):
    await failure(client.host("fm100h-typo"), Permanent, "malformed_id")


@pytest.mark.parametrize(("limit", "most_requests"), [(100, 8), (10, 50), (1, 300)])
async def test_every_host_is_listed_once_whatever_the_sites_limit_on_a_batch(site, client, limit, most_requests):
    site.world.max_find_by_ids = limit
    ids = [host.id for host in site.add_hosts(190)]

    assert sorted([host.id async for host in client.hosts(await client.host_ids())]) == sorted(ids)
    assert len(site.requests("FindMachinesByIds")) <= most_requests


async def test_no_ids_need_no_request(site, client):
    assert [host async for host in client.hosts([])] == []
    assert site.requests() == []


async def test_each_hold_is_lifted_by_itself_and_lifting_twice_is_fine(site, client):
    host = site.add_host()
    for source in (RELEASE_SOURCE, NVLINK_SOURCE):
        await client.hold(host.id, source, "why")

    await client.lift(host.id, RELEASE_SOURCE)
    await client.lift(host.id, RELEASE_SOURCE)
    assert [(report.source, report.replaces) for report in await client.health_reports(host.id)] == [
        (NVLINK_SOURCE, False)
    ]
    assert not host.allocatable

    await client.lift(host.id, NVLINK_SOURCE)
    assert host.allocatable


async def test_a_ufm_outage_names_its_fabric(site, client):
    assert await client.ufm_problems() == {}

    site.block("ufm")

    assert "connection refused" in (await client.ufm_problems())["default"]


async def test_the_whole_domain_is_read_live_until_its_controller_is_down(site, client):
    domain = site.add_domain(2)
    site.assign(domain.hosts[1])
    host = await client.host(domain.hosts[0].id)

    partitions = [gpu.partition for gpu in await client.live_gpus(host)]
    assert partitions == [DEFAULT_PARTITION] * 4 + [domain.hosts[1].partition.number] * 4

    site.block("nmx", domain)
    await failure(client.live_gpus(host), Transient, "nmx_unreachable")


async def test_a_host_in_no_domain_has_no_controller(site, client):
    await failure(client.live_gpus(await client.host(site.add_host().id)), Permanent, "nmx_not_configured")


async def test_an_older_site_is_said_to_be_one(tmp_path):
    async with special_site(tmp_path, layout="older") as (site, client):
        host = await client.host(site.add_domain(1).hosts[0].id)

        await failure(client.live_partitions(host), Permanent, "older_site")
        await failure(client.call("ListNVLinkDomainHealthReports"), Permanent, "older_site")


@pytest.mark.parametrize(("layout", "asks_nmxm"), [("older", True), ("newer", False)])
async def test_nmxm_is_asked_about_partitions_only_when_nico_cannot_say(tmp_path, layout, asks_nmxm):
    async with special_site(tmp_path, layout=layout, nmxm=True) as (site, client):
        site.add_domain(1)
        host = site.add_domain(1).hosts[0]
        site.assign(host)

        live = await client.live_partitions(await client.host(host.id))

        assert [(p.number, p.health, p.gpu_guids) for p in live if p.gpu_guids] == [
            (host.partition.number, "HEALTHY", tuple(map(str, host.gpu_guids)))
        ]
        assert bool(site.requests("nmxm.partitions")) is asks_nmxm


async def test_gpus_are_counted_once_although_published_twice(site, client):
    site.add_hosts(3)

    assert [sample.value for sample in await client.metrics() if sample.name == "gpus_total_count"] == [12]


async def test_a_power_cycle_leaves_the_host_on(site, client):
    host = site.add_host()

    await client.power_cycle(host.id, soon())

    assert (host.power_cycles, host.powered_on) == (1, True)


async def test_a_lost_reply_to_a_validation_is_in_doubt_and_not_resent(site, client):
    host = site.add_host()
    site.drop_reply_to("OnDemandMachineValidation")

    await failure(client.validate(host.id, soon()), OutcomeUnknown, "nico_unreachable")

    assert (host.validations, len(site.writes())) == (1, 1)


@pytest.mark.parametrize(("rest", "route"), [(False, "ReleaseInstance"), (True, "rest.release")])
async def test_a_release_takes_the_rest_route_where_there_is_one(tmp_path, rest, route):
    async with special_site(tmp_path, rest=rest) as (site, client):
        instance = site.assign(site.add_host())

        await client.release(instance.id, soon())

        assert instance.released
        assert [request.method for request in site.writes()] == [route]
