import pytest

from fleetmend.simulator.nico import NicoSite
from fleetmend.simulator.nico.host import machine_id
from fleetmend.simulator.nico.records import new_id
from tests.activities.notify.conftest import inbox as inbox
from tests.drill import ending, eventually
from tests.workflows.runbooks.nvlink.support import DEGRADED, HEALTHY, SLOWER, UNHEALTHY, held
from tests.workflows.runbooks.nvlink.support import check as check

pytestmark = pytest.mark.slow


async def test_healthy_domain_is_diagnosed_with_no_findings(check, site):
    domain = site.add_domain(2)

    result = await check.run(domain.hosts[0].id)

    assert ending(result) == ("diagnosed", "healthy", "untouched")
    assert (result.target, result.details["machine"]) == (domain.uuid, domain.hosts[0].id)
    assert (result.details["findings"], site.writes(), check.inbox.messages) == ([], [], [])


async def test_every_mode_and_health_of_the_controller_is_listed_as_it_came(check, site):
    modes = {None: None, 0: None, 1: "FULL_BANDWIDTH", 2: "ADAPTIVE_BANDWIDTH", 3: "USER_ACTION_REQUIRED", 8: "8"}
    states = {0: "UNKNOWN", 1: "HEALTHY", 2: "DEGRADED_BANDWIDTH", 3: "DEGRADED", 4: "UNHEALTHY", 9: "9"}
    operational = {1: True, 2: True, 3: True, 4: False}
    domain, pairs = site.add_domain(36), [(mode, health) for mode in modes for health in states]
    made = [domain.add_partition([host], *pair) for host, pair in zip(domain.hosts, pairs, strict=True)]

    result = await check.run(domain, mode="observe")

    listed = {p["number"]: (p["mode"], p["health"], p["operational"]) for p in result.details["partitions"]}
    assert listed == {p.number: (modes[p.mode], states[p.health], operational.get(p.health)) for p in made}
    assert result.details["would_hold"] == sorted(p.hosts[0].id for p in made if p.health == UNHEALTHY)
    assert {finding["owner"] for finding in result.details["findings"]} == {"nmx"}


async def test_observe_plans_the_holds_and_writes_nothing(check, site):
    domain = check.broken(3)
    site.assign(domain.hosts[0])
    domain.partition_of(domain.hosts[0]).health = UNHEALTHY
    await check.serve(mode="observe")

    result, sweep = await check.run(domain), await check.run()

    assert ending(result) == ending(sweep) == ("planned", "observe_mode", "untouched")
    assert result.details["would_hold"] == sorted(sweep.details["would_hold"]) == sorted(h.id for h in domain.hosts[1:])
    assert result.details["findings"][0]["kind"] == "nvlink_partition_unhealthy"
    assert (site.writes(), check.inbox.messages, await check.holders()) == ([], [], [])


async def test_observe_lists_parked_gpus_with_their_hosts_and_ends(check, site):
    domain = check.broken(health=DEGRADED)
    domain.default.park(host := domain.hosts[1], 2)

    result = await check.run(domain, mode="observe")

    assert ending(result) == ("diagnosed", "partition_degraded", "untouched")
    parked = {"guid": str(host.gpu_guids[2]), "host": host.id, "health": "NO_NVLINK"}
    assert result.details["partitions"][0]["parked"] == [parked]
    assert result.details["findings"][0]["machines"] == [host.id]


async def test_older_site_says_what_it_cannot_see_and_what_its_gpus_show(check, tmp_path):
    with NicoSite(tmp_path / "older", layout="older") as check.site:
        domain = check.broken()
        domain.default.park(domain.hosts[0])

        result, sweep = await check.run(domain), await check.run()

        assert ending(result) == ("diagnosed", "older_site", "untouched")
        assert "too old" in result.summary
        assert "1 GPU with health NO_NVLINK" in result.summary
        assert "nico.nmxm" in result.next_step
        assert [finding["kind"] for finding in sweep.details["findings"]] == ["older_site", "nvlink_gpus_ailing"]
        assert check.site.writes() == []


async def test_older_site_with_nmxm_is_held_and_let_go(check, tmp_path):
    with NicoSite(tmp_path / "older", layout="older", nmxm=True) as check.site:
        domain = check.broken()
        run_id = await check.holding(domain, 2)
        assert held(domain) == domain.hosts

        domain.default.health = HEALTHY

        assert ending(await check.drill.result(run_id)) == ("repaired", "partition_recovered", "returned")
        assert held(domain) == []


@pytest.mark.parametrize("trouble", ["nmx_unreachable", "health_unknown"])
async def test_domain_that_cannot_be_judged_is_not_called_healthy_or_held(check, site, trouble):
    domain = check.broken(health=9)
    if trouble == "nmx_unreachable":
        site.block("nmx", domain)

    result = await check.run(domain)

    assert (*ending(result), site.writes()) == ("diagnosed", trouble, "untouched", [])


async def test_target_that_is_in_no_domain_is_refused(check, site):
    reasons = [(await check.run(target)).reason for target in (machine_id(), new_id(), site.add_host().id)]

    assert reasons == ["not_found", "not_found", "no_nvlink_domain"]


async def test_degraded_partition_is_told_once_and_watched_until_it_recovers(check, site):
    domain = check.broken(health=SLOWER)
    run_id = await check.start(domain)
    await check.drill.reaches(run_id, "watching", "DEGRADED_BANDWIDTH")
    await check.more_readings()

    domain.default.health = HEALTHY

    result = await check.drill.result(run_id)
    assert ending(result) == ("diagnosed", "partition_recovered", "untouched")
    assert (result.details["findings"], site.writes()) == ([], [])
    await check.told("degraded")


async def test_partition_still_degraded_at_the_deadline_is_diagnosed_and_not_told_again(check):
    domain = check.broken(health=DEGRADED)
    await check.serve(deadlines={"partition": "1h"})

    for _ in range(2):
        assert ending(await check.run(domain)) == ("diagnosed", "partition_degraded", "untouched")

    await check.told("degraded")


async def test_degraded_partition_that_worsens_is_held(check):
    domain = check.broken(health=DEGRADED)
    await check.drill.reaches(await check.start(domain), "watching")

    domain.default.health = UNHEALTHY

    await eventually(lambda: held(domain) == domain.hosts)
    await check.told("degraded", "needs_human")


async def test_flapping_holds_nothing_and_does_not_grow_the_history(check, site):
    domain = check.broken()

    def flap():
        domain.default.health = HEALTHY if domain.default.health == UNHEALTHY else UNHEALTHY

    domain.default.health = HEALTHY
    await check.serve()
    site.on_request("NmxcBrowse", lambda asked: asked.request.operation == 3 and flap(), times=None)
    run_id = await check.start(domain)
    await check.drill.reaches(run_id, "watching")
    await check.more_readings(2)
    events = await check.events_at_rest(run_id)

    await check.more_readings(15)

    assert len((await check.drill.history(run_id)).events) == events
    assert (site.writes(), check.inbox.messages) == ([], [])
    site.clear_faults()
    domain.default.health = HEALTHY
    assert ending(await check.drill.result(run_id)) == ("diagnosed", "healthy", "untouched")
