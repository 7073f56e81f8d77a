import itertools
from contextlib import closing

import pytest

from fleetmend.activities.errors import Transient
from fleetmend.activities.providers.gce import readings
from fleetmend.activities.providers.gce.client import Compute
from fleetmend.config.pools import GceSettings


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(readings, "_PAUSES", (0.001,) * 5)


def connected(fleet, **keys):
    return closing(Compute(GceSettings(**fleet.pool_config()["gce"] | keys), 30))


def throttle(fleet, method, every):
    count = itertools.count(2)
    fleet.on_request(method, lambda: next(count) % every or fleet.fail(method, 429), times=None)


@pytest.mark.parametrize(("keys", "method"), [({}, "instances.list"), ({"zones": []}, "instances.aggregatedList")])
async def test_listing_that_is_throttled_every_few_pages_reads_each_page_once(fleet, keys, method):
    names = [fleet.add_vm(f"gpu-{n}", local_ssds=0).name for n in range(10)]
    fleet.page_size = 1
    throttle(fleet, method, 3)

    with connected(fleet, **keys) as compute:
        assert [vm.name for vm in await compute.list_vms()] == names

    statuses = [request.status for request in fleet.requests(method)]
    assert (statuses.count(200), statuses.count(429)) == (11, 5)


async def test_listing_of_operations_goes_on_from_the_page_that_failed(fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0)
    for _ in range(4):
        fleet.migrate(vm)
    fleet.page_size = 1
    throttle(fleet, "operations.list", 3)

    with connected(fleet) as compute:
        assert len(await compute.operations(await compute.get_vm(vm.project, vm.zone, vm.name))) == 4


@pytest.mark.parametrize(
    ("keys", "method", "calls"), [({}, "instances.get", 31), ({"zones": []}, "instances.aggregatedList", 2)]
)
async def test_dozens_of_names_are_looked_up_without_a_listing_of_the_pool(fleet, keys, method, calls):
    wanted = [fleet.add_vm(f"gpu-{n}", local_ssds=0) for n in range(40)][:30]
    throttle(fleet, method, 8 if calls > 8 else 2)

    with connected(fleet, **keys) as compute:
        found = await compute.look_up([wanted[0].id, "absent", *(vm.name for vm in wanted[1:])])

    assert {vm.name for vm in found} == {vm.name for vm in wanted}
    assert {request.method for request in fleet.requests()} == {method}
    assert sum(request.status != 429 for request in fleet.requests()) == calls


@pytest.mark.parametrize(("first_page_comes", "calls"), [(False, 1), (True, 7)])
async def test_outage_is_raised_and_never_passes_for_a_short_list(fleet, first_page_comes, calls):
    fleet.add_vm("gpu-1", local_ssds=0)
    fleet.page_size = 1
    fleet.on_request("instances.list", lambda: fleet.fail("instances.list", 503, times=None))
    fleet.fail("instances.list", 503, times=0 if first_page_comes else 1)

    with connected(fleet) as compute, pytest.raises(Transient, match="503"):
        await compute.list_vms()

    assert len(fleet.requests()) == calls
