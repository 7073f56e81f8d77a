"""NICo v0.8 and v0.9, which answer 403 to the calls that they lack."""

import pytest

from fleetmend.activities.errors import Denied, Permanent
from fleetmend.contracts.nico import RELEASE_SOURCE
from fleetmend.simulator.nico import NicoSite, reads
from tests.activities.providers.nico.scripted import connected, failure
from tests.drill import SPEEDUP, ending
from tests.workflows.runbooks.nico.test_release import HOLD, blocked_on, released, start


@pytest.mark.parametrize("layout", ["v0.8", "v0.9"])
@pytest.mark.parametrize("version", [None, "a-build-of-our-own", "v0.9.0-pr-12-gabc"])
async def test_holds_and_live_reads_work_and_what_is_lacking_is_named(tmp_path, monkeypatch, layout, version):
    if version:
        monkeypatch.setitem(reads._VERSIONS, layout, version)
    with NicoSite(tmp_path, layout=layout) as site:
        machine = site.add_domain(1).hosts[0]
        async with connected(**site.pool_config()["nico"]) as nico:
            await nico.hold(machine.id, RELEASE_SOURCE, "why")
            assert [report.source for report in await nico.health_reports(machine.id)] == [RELEASE_SOURCE]
            await nico.lift(machine.id, RELEASE_SOURCE)
            host = await nico.host(machine.id)

            assert machine.allocatable
            assert [gpu.guid for gpu in await nico.live_gpus(host)] == list(host.gpu_guids)
            assert [partition.health for partition in await nico.live_partitions(host)] == ["HEALTHY"]
            await failure(nico.call("ListNvlinkNmxcEndpoints"), Permanent, "older_site")


@pytest.mark.parametrize("layout", ["v0.9", "newer"])
async def test_former_name_is_no_way_round_an_access_policy(tmp_path, layout):
    with NicoSite(tmp_path, layout=layout) as site:
        machine = site.add_host()
        site.fail(HOLD, "PERMISSION_DENIED")
        async with connected(**site.pool_config()["nico"]) as nico:
            await failure(nico.hold(machine.id, RELEASE_SOURCE, "why"), Denied, "permission_denied")

        assert (len(site.writes()), machine.allocatable) == (1, True)


@pytest.mark.slow
async def test_release_is_held_and_seen_clean_on_v08(tmp_path, serve_site):
    with NicoSite(tmp_path / "site", speedup=SPEEDUP, layout="v0.8") as site:
        host, _ = released(site, "nvlink_detach")
        drill = await serve_site(site)
        await blocked_on(drill, run_id := await start(drill, host), "gpus_in_tenant_partition")
        assert not host.allocatable

        site.unblock("nvlink_detach")

        assert (ending(await drill.result(run_id)), host.allocatable) == (
            ("repaired", "released_clean", "returned"),
            True,
        )
