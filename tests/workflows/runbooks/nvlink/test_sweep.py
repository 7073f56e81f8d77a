import pytest

from fleetmend import Client
from fleetmend.contracts.nico import NVLINK_SOURCE, OUR_ALERT
from fleetmend.contracts.results import Hosting
from fleetmend.workflows.runbooks.nvlink import sweep as nvlink_sweep
from tests.activities.notify.conftest import inbox as inbox
from tests.drill import ending
from tests.workflows.runbooks.nvlink.support import DEGRADED, HEALTHY, held
from tests.workflows.runbooks.nvlink.support import check as check

pytestmark = pytest.mark.slow


async def test_healthy_site_has_each_domain_read_once(check, site):
    for _ in range(10):
        site.add_domain(3)

    result = await check.run()

    assert (*ending(result), result.details["findings"]) == ("diagnosed", "healthy", "untouched", [])
    assert (len(result.details["partitions"]), len(site.requests("NmxcBrowse"))) == (10, 20)


async def test_sweep_ends_once_each_troubled_domain_has_a_run_that_has_acted(check, site, drill):
    site.add_domain(2)
    slow, down, silent = check.broken(health=DEGRADED), check.broken(), check.broken()
    site.block("nmx", silent)

    result = await check.run()

    assert (ending(result), held(down)) == (("diagnosed", "findings", "untouched"), down.hosts)
    assert [(run["domain"], run["started"]) for run in result.details["runs"]] == [(down.uuid, True), (slow.uuid, True)]
    assert "need a worker" in result.next_step
    assert (result.details["counts"]["unread"], len(site.requests("FindMachineIds"))) == (1, 1)
    assert [run["started"] for run in (await check.run()).details["runs"]] == [False, False]
    await check.told("needs_human", "degraded")
    down.default.health = HEALTHY
    assert (await drill.result(result.details["runs"][0]["run_id"])).outcome == "repaired"


async def test_sweep_whose_command_is_its_only_worker_leaves_holds_but_no_open_run(check, drill):
    domain = check.broken()
    drill.client = Client(drill.client.connection, drill.queue, Hosting(command="it", flags={}), drill.guard)

    result = await check.run()

    assert "run this again" in result.next_step
    assert ending(await drill.client.status(result.details["runs"][0]["run_id"])) == ("stopped", "cancelled", "held")
    assert held(domain) == domain.hosts


async def test_holds_of_a_terminated_run_are_found_and_lifted(check, drill):
    domain = check.broken()
    await drill.temporal.get_workflow_handle(await check.holding(domain, 2)).terminate()
    domain.default.health = HEALTHY

    (run,) = (await check.run()).details["runs"]

    assert ((await drill.result(run["run_id"])).outcome, held(domain)) == ("repaired", [])
    await check.budget_is()


async def test_place_in_the_budget_is_freed_after_people_removed_the_holds(check, drill):
    domain = check.broken(1)
    run_id = await check.holding(domain, 1)
    await drill.client.cancel(run_id)
    await drill.result(run_id)
    await check.budget_is((domain.uuid, "held"))
    domain.hosts[0].remove_report(NVLINK_SOURCE)
    domain.default.health = HEALTHY

    await check.run()

    await check.budget_is()


async def test_site_wide_false_alarm_trips_the_breaker_and_starts_only_so_many_runs(check, drill, monkeypatch):
    monkeypatch.setattr(nvlink_sweep, "MOST_NEW_RUNS", 4)
    domains = [check.broken(1) for _ in range(6)]
    await check.serve(budget={"breaker": {"machines": 2}})

    result = await check.run()

    assert (len(result.details["runs"]), "Left for the next sweep: 2." in result.summary) == (4, True)
    assert [pause.by for pause in (await drill.client.guard(fresh=True)).pauses] == ["breaker"]
    assert sum(bool(held(domain)) for domain in domains) <= 2


async def test_held_host_that_has_lost_its_domain_is_reported(check, site):
    host = site.add_host()
    host.add_report(NVLINK_SOURCE, OUR_ALERT, ["PreventAllocations"])

    (finding,) = (await check.run()).details["findings"]

    assert (finding["kind"], finding["machines"]) == ("nvlink_hold_without_domain", [host.id])


async def test_sweep_of_several_sites_is_refused_until_one_is_named(check, site):
    await check.serve(pools={"other": site.pool_config()})

    assert [(await check.run(**pool)).reason for pool in ({}, {"pool": "other"})] == ["ambiguous_target", "healthy"]
