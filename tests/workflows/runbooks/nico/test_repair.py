import json

import pytest

from fleetmend import NicoDiagnosis, NicoRepair, ReleaseRequest
from fleetmend.simulator.nico import NicoSite
from tests.drill import SOON, ending, eventually

pytestmark = pytest.mark.slow

HOLD, ONLINE, REQUEST = "fleetmend-repair", "request-online-repair", "repair-request"
WITH_THE_SITE = "with the site's repair flow"
AS_TENANT = {"nico": {"rights": "tenant"}}


@pytest.fixture
def rest_site(tmp_path):
    with NicoSite(tmp_path / "rest-site", rest=True) as site:
        yield site


async def start(drill, target, **request):
    return (await drill.client.start(NicoRepair(target=target.id, reason="Xid 79 on GPU 2", **request))).run_id


async def repair(drill, target, **request):
    return await drill.result(await start(drill, target, **request))


async def approve(drill, run_id):
    gate = (await drill.reaches(run_id, "awaiting_approval")).gate
    await drill.client.approve(run_id, by="ops")
    return gate


@pytest.mark.parametrize(("cure", "reason", "rungs"), [("reboot", "restarted", 1), ("power_cycle", "power_cycled", 2)])
async def test_free_host_is_held_until_it_has_passed_and_one_approval_covers_it(site, serve_site, cure, reason, rungs):
    host = site.add_domain(2).hosts[0]
    host.faulty_until, seen = cure, []
    site.on_request("AdminPowerControl", lambda: seen.append(host.allocatable), times=None)
    drill = await serve_site(site, mode="approve")
    run_id = await start(drill, host)

    gate = await approve(drill, run_id)
    result = await drill.result(run_id)

    assert (ending(result), host.power_cycles, host.validations) == (("repaired", reason, "returned"), rungs, rungs)
    assert (host.allocatable, any(seen), "Xid 79" in gate.action) == (True, False, True)


async def test_lost_replies_repeat_nothing_and_an_uncured_host_is_followed_through_the_site(site, serve_site):
    host = site.add_host()
    host.faulty_until = "repair"
    for method in ("AdminPowerControl", "OnDemandMachineValidation"):
        site.drop_reply_to(method, 2)
    drill = await serve_site(site)
    run_id = await start(drill, host)

    await drill.reaches(run_id, "repairing", saying=WITH_THE_SITE)
    assert (host.power_cycles, host.validations, host.powered_on) == (2, 2, True)
    assert json.loads(host.reports[REQUEST].alerts[0].message)["summary"] == "Xid 79 on GPU 2"
    site.finish_repair(host)

    assert (ending(await drill.result(run_id)), host.allocatable) == (
        ("repaired", "repaired_by_site", "returned"),
        True,
    )


async def test_hold_that_is_lifted_after_the_reboot_calls_a_person_and_is_not_put_back(site, serve_site):
    host = site.add_host()
    site.on_request("AdminPowerControl", lambda: host.reports.pop(HOLD))
    drill = await serve_site(site)

    result = await repair(drill, host)

    assert (ending(result), host.power_cycles, host.validations) == (("needs_human", "overridden", "returned"), 1, 0)
    assert (HOLD in host.reports, (await drill.client.guard(fresh=True)).holders) == (False, ())
    assert "unproven" in result.summary


async def test_retry_sends_nothing_twice_and_a_skipped_validation_is_no_pass(site, serve_site):
    host, site.world.skips_validation = site.add_host(), True
    drill = await serve_site(site)
    run_id = await start(drill, host)

    first = await drill.result(run_id)
    await drill.client.retry(run_id, by="ops")
    second = await drill.result(run_id)

    assert ending(first) == ending(second) == ("needs_human", "not_validated", "held")
    assert (host.power_cycles, host.validations, HOLD in host.reports) == (1, 1, True)
    assert "repair-nico-host" in (await drill.client.run(ReleaseRequest(target=host.id))).next_step
    await drill.client.run(ReleaseRequest(target=host.id, force=True, reason="tested by hand"))
    assert host.allocatable


async def test_fabric_that_cannot_be_read_costs_no_power_cycle(site, serve_site):
    host = site.add_host()
    site.block("ufm")
    drill = await serve_site(site)

    assert (ending(await repair(drill, host)), host.power_cycles) == (("needs_human", "fabric_unreadable", "held"), 1)


async def test_port_that_is_down_leads_to_a_repair_and_a_passed_validation_does_not_hide_it(site, serve_site):
    host = site.add_host()
    host.set_port(0, active=False)
    drill = await serve_site(site)

    diagnosed = await drill.client.run(NicoDiagnosis(target=host.id))
    await drill.reaches(run_id := await start(drill, host), "repairing", saying=WITH_THE_SITE)
    site.finish_repair(host, completed=False)

    assert f"repair-nico-host {host.id} --reason ib_port_down" in diagnosed.next_step
    assert ending(await drill.result(run_id)) == ("needs_human", "repair_failed", "held")


async def test_tenant_who_came_before_the_hold_is_not_rebooted(site, serve_site):
    host = site.add_host()
    site.on_request("InsertMachineHealthReport", lambda: site.assign(host), after_effect=False)
    drill = await serve_site(site)

    result = await repair(drill, host)

    assert (result.reason, "acme has an instance" in result.summary, host.power_cycles) == ("host_changed", True, 0)


async def test_host_in_maintenance_is_left_alone_and_a_no_lifts_the_hold(site, serve_site):
    busy, host = site.add_hosts(2)
    busy.set_maintenance("ticket 7")
    drill = await serve_site(site, mode="approve")

    assert (ending(await repair(drill, busy)), site.writes()) == (("refused", "not_repairable", "untouched"), [])
    await drill.reaches(run_id := await start(drill, host), "awaiting_approval")
    assert not host.allocatable
    await drill.client.reject(run_id, by="ops")
    assert (ending(await drill.result(run_id)), host.allocatable) == (("stopped", "rejected", "returned"), True)


@pytest.mark.parametrize("by", ["grpc", "rest", "tenant"])
async def test_host_with_a_tenant_gets_online_repair(site, rest_site, serve_site, by):
    site = site if by == "grpc" else rest_site
    instance = site.assign(host := site.add_host())
    if by != "grpc":
        site.drop_reply_to("rest.online_repair")
    drill = await serve_site(site, pool=AS_TENANT if by == "tenant" else {})
    run_id = await start(drill, host if by == "tenant" else instance)

    await drill.reaches(run_id, "repairing", saying=WITH_THE_SITE)
    assert (ONLINE in host.reports, len(site.requests("rest.online_repair"))) == (True, by != "grpc")
    site.finish_repair(host)

    assert ending(await drill.result(run_id)) == ("repaired", "repaired_online", "returned")
    assert (instance.exists, host.power_cycles, host.reports) == (True, 0, {})
    assert by != "tenant" or all(request.method.startswith("rest.") for request in site.requests())


async def test_release_asks_even_in_auto_and_is_followed_until_the_site_gives_up(site, serve_site):
    instance = site.assign(host := site.add_host())
    drill = await serve_site(site, deadlines={"repair": SOON})
    run_id = await start(drill, instance, release=True)

    assert "wipes its disks" in (await approve(drill, run_id)).data_at_risk
    late = await drill.result(run_id)
    assert (ending(late), len(site.requests("ReleaseInstance"))) == (("needs_human", "repair_overdue", "held"), 1)
    assert {REQUEST, "tenant-reported-issue"} <= host.reports.keys()

    await serve_site(site)
    await drill.reaches(run_id := await start(drill, host), "repairing", saying=WITH_THE_SITE)
    site.finish_repair(host)
    assert (ending(await drill.result(run_id))[1], host.allocatable) == ("repaired_by_site", True)


async def test_plain_tenant_may_reboot_or_release_and_is_told_so(rest_site, serve_site):
    rest_site.world.tenants_are_privileged = False
    first, second, third = (rest_site.assign(host) for host in rest_site.add_hosts(3))
    third.always_provisions = True
    drill = await serve_site(rest_site, pool=AS_TENANT)

    refused = await repair(drill, first)
    assert (refused.reason, "--reboot or --release" in refused.next_step) == ("permission_denied", True)
    await approve(drill, run_id := await start(drill, first, reboot=True))
    assert ((await drill.result(run_id)).reason, first.host.power_cycles) == ("reboot_requested", 1)
    await approve(drill, run_id := await start(drill, second, release=True))
    assert (await drill.result(run_id)).reason == "released_for_repair"
    await eventually(lambda: "tenant-reported-issue" in second.host.reports and not second.exists)
    assert "provisioning script" in (await repair(drill, third, reboot=True)).summary
    assert (await drill.client.run(NicoDiagnosis(target=first.id))).reason == "needs_provider_rights"


async def test_cancel_stops_only_the_waiting_and_says_so(site, serve_site):
    site.assign(host := site.add_host())
    drill = await serve_site(site)
    await drill.reaches(run_id := await start(drill, host), "repairing", saying=WITH_THE_SITE)

    await drill.client.cancel(run_id)

    result = await drill.result(run_id)
    assert (ending(result), {HOLD, ONLINE} <= host.reports.keys()) == (("stopped", "cancelled", "held"), True)
    assert ("not called off" in result.summary, "followed it through" in result.summary) == (True, False)
    assert f"run repair-nico-host {host.id}" in result.next_step


async def test_host_that_was_rebooted_before_a_reset_stays_held_after_a_cancel(site, serve_site):
    host = site.add_host()
    drill = await serve_site(site, mode="approve", pool={"validation": {"settle": "30d"}})
    run_id = await start(drill, host)
    await approve(drill, run_id)
    await drill.reaches(run_id, "repairing", saying="to boot")

    await drill.reset(run_id, before="hold_faulty_host")
    await drill.reaches(run_id, "awaiting_approval")
    await drill.client.cancel(run_id)

    assert ending(await drill.result(run_id)) == ("needs_human", "outcome_unknown", "held")
    assert (host.power_cycles, host.allocatable) == (1, False)
