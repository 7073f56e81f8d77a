"""A release of what is not held."""

import pytest

from fleetmend import ReleaseRequest
from tests.drill import ending
from tests.workflows.runbooks.nico.conftest import serve_site as serve_site
from tests.workflows.runbooks.nico.conftest import site as site

pytestmark = pytest.mark.slow
NOT_HELD, UNKNOWN = ("nothing_to_do", "not_held", "untouched"), ("refused", "unknown_target", "untouched")


async def release(drill, target, **request):
    return await drill.client.run(ReleaseRequest(target=target, **request))


async def test_typo_is_refused_and_a_machine_in_service_is_nothing_to_do(drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0)
    await drill.serve()

    for typo in ("gpu-l", "Rack_1", f"{vm.path}0"):
        result = await release(drill, typo, force=True, reason="mended")
        assert (ending(result), result.outcome.exit_code) == (UNKNOWN, 1)
    for known in (vm.name, f"gpu-1.{vm.zone}.c.{vm.project}.internal"):
        assert ending(await release(drill, known)) == NOT_HELD


async def test_only_its_record_vouches_for_a_machine_that_cannot_be_looked_up(drill, fleet):
    vm, other = fleet.add_vm("gpu-1", local_ssds=0), fleet.add_vm("gpu-2", local_ssds=0)
    await drill.run(vm)
    fleet.fail("instances.get", 403, times=None)

    assert ending(await release(drill, vm.path)) == NOT_HELD
    result = await release(drill, other.path)
    assert (ending(result), "Pool sim could not be asked" in result.summary) == (UNKNOWN, True)


async def test_nico_is_asked_for_its_hosts(site, serve_site):
    host, drill = site.add_host(), await serve_site(site)

    assert ending(await release(drill, host.id)) == NOT_HELD
    assert ending(await release(drill, host.id[:-1])) == UNKNOWN
