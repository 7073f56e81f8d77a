"""Recording the histories of NICo's runbooks."""

from fleetmend import NicoDiagnosis, NicoRelease, NvlinkCheck
from fleetmend.simulator import Fleet
from fleetmend.simulator.nico import NicoSite
from tests.drill import SPEEDUP, Drill, eventually
from tests.workflows.runbooks.nico.test_release import released

UNHEALTHY, HEALTHY = 4, 1


async def diagnosed(drill, site):
    released(site, "dpa")
    return (await drill.client.start(NicoDiagnosis())).run_id


async def power_cycled(drill, site):
    run_id = (await drill.client.start(NicoRelease(target=released(site, "dpu")[1].id))).run_id
    await drill.reaches(run_id, "awaiting_approval")
    await drill.client.approve(run_id, by="ops")
    return run_id


async def held(drill, site):
    run_id = (await drill.client.start(NicoRelease(target=released(site, "nvlink_detach")[0].id))).run_id
    await drill.reaches(run_id, "blocked")
    site.unblock("nvlink_detach")
    return run_id


async def recovered(drill, site):
    domain = site.add_domain(2)
    partition = domain.add_partition(domain.hosts, health=UNHEALTHY)
    run_id = (await drill.client.start(NvlinkCheck(target=domain.uuid))).run_id
    await eventually(lambda: not any(host.allocatable for host in domain.hosts))
    partition.health = HEALTHY
    return run_id


BRANCHES = {
    "nico-diagnosed": (diagnosed, "diagnosed"),
    "nico-power-cycled": (power_cycled, "repaired"),
    "nico-held": (held, "repaired"),
    "nvlink-recovered": (recovered, "repaired"),
}


async def record(connection, root, name):
    play, outcome = BRANCHES[name]
    with Fleet(root, speedup=SPEEDUP) as fleet, NicoSite(fleet.root / "nico", speedup=SPEEDUP) as site:
        drill = Drill(connection, fleet)
        await drill.end_site_wide_runs()
        await drill.serve(pools={"site": site.pool_config()}, deadlines={"release": "30d"})
        result = await drill.result(await play(drill, site))
        assert result.outcome == outcome
        await drill.stop_worker()
    return await drill.history(result.run_id)
