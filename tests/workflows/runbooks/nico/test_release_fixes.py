"""clean-up-nico-release: the calls that cannot be undone."""

import pytest
import yaml

from fleetmend import Client, NicoRelease
from fleetmend.config.settings import Config
from fleetmend.contracts.nico import RELEASE_SOURCE
from fleetmend.simulator.nico import NicoSite
from fleetmend.simulator.nico.states import FAILED_VALIDATION
from tests.activities.notify.conftest import inbox as inbox
from tests.cli.conftest import shell as shell
from tests.drill import SOON, SPEEDUP, eventually
from tests.workflows.runbooks.nico.test_release import HOLD, LIFT, blocked_on, calls, released, start

pytestmark = pytest.mark.slow

POWER, VALIDATE, RELEASE = "AdminPowerControl", "OnDemandMachineValidation", "ReleaseInstance"


def offs(site):
    return [call for call in site.requests(POWER) if call.request.action]  # On is zero


async def approve(drill, run_id, saying):
    await drill.reaches(run_id, "awaiting_approval", saying)
    await drill.client.approve(run_id, by="ops")


async def test_dead_dpu_gets_one_power_cycle_and_only_if_approved_even_in_auto(either_site, serve_site):
    host, instance = released(either_site, "dpu")
    drill = await serve_site(either_site)
    status = await drill.reaches(run_id := await start(drill, instance), "awaiting_approval", "Power-cycle")
    assert (status.details["owner"], calls(either_site), await drill.client.guard()) == ("dpu", [], None)

    await drill.client.approve(run_id, by="ops")

    assert ((await drill.result(run_id)).outcome, calls(either_site), host.allocatable) == (
        "repaired",
        [POWER] * 2,
        True,
    )
    assert host.power_cycles == 1  # off, and on
    assert (await drill.client.guard(fresh=True)).holders == ()


async def test_power_cycle_that_does_not_help_is_not_repeated_by_this_run_or_the_next(site, serve_site, inbox):
    host, instance = released(site, "dpu", mended_by_power_cycle=False)
    drill = await serve_site(site, notify=[{"webhook": inbox.url, "owners": "dpu", "events": "blocked"}])
    await approve(drill, run_id := await start(drill, instance), "Power-cycle")
    await drill.reaches(run_id, "blocked", "has not helped")
    await eventually(lambda: len(inbox.messages) == 2)
    await drill.client.cancel(run_id)
    await drill.result(run_id)

    await drill.reaches(run_id := await start(drill, host), "blocked", "--again offers another")
    await drill.client.cancel(run_id)
    await drill.result(run_id)
    await drill.reaches(await start(drill, host, again=True), "awaiting_approval")

    assert host.power_cycles == 1


async def test_question_is_withdrawn_when_the_dpu_comes_back(site, serve_site):
    host, _ = released(site, "dpu")
    drill = await serve_site(site)
    await drill.reaches(run_id := await start(drill, host), "awaiting_approval")

    site.unblock("dpu")

    assert ((await drill.result(run_id)).outcome, calls(site)) == ("repaired", [])


async def test_block_that_outlasts_the_question_says_why_nothing_was_sent(site, serve_site):
    host, _ = released(site, "dpu")
    drill = await serve_site(site, deadlines={"release": SOON})

    result = await drill.result(await start(drill, host))

    assert (result.outcome, calls(site)) == ("needs_human", [])
    assert "No power cycle was sent, because it was still waiting for an approval" in result.summary


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda host: host.set_maintenance("ticket 4711"), "maintenance"),
        (lambda host: host.add_report("alice", "Investigating", ["PreventAllocations"]), "alice has a hold"),
        (lambda host: host.add_report("bob", "Fine", [], mode="Replace"), "bob has a hold"),
        (lambda host: host.add_report("x", "Stop", ["StopRebootForAutomaticRecoveryFromStateMachine"]), "forbids"),
    ],
)
async def test_hold_that_comes_after_the_approval_stops_the_power_cycle(site, serve_site, change, said):
    host, _ = released(site, "dpu")
    drill = await serve_site(site)
    await drill.client.pause("upgrade", by="ops")
    await approve(drill, run_id := await start(drill, host), "Power-cycle")
    await drill.reaches(run_id, "awaiting_budget")

    change(host)
    await drill.client.resume()

    await drill.reaches(run_id, "blocked", said)
    assert calls(site) == []


@pytest.mark.parametrize("state", ["WaitingForCleanup/HostCleanup { boss_controller_id: None }", None])
async def test_state_that_changes_just_before_the_send_stops_it(site, serve_site, state):
    host, _ = released(site, "dpu")
    drill = await serve_site(site)
    await drill.reaches(run_id := await start(drill, host), "awaiting_approval")
    reason, version = host.reason.text, host.state_version
    await drill.stop_worker()
    host.set_state(state or host.state, reason, above_sla=True)
    await serve_site(site)

    async def asked_anew_or_waiting():
        status = await drill.client.status(run_id)
        return version not in (status.gate.action if status.gate else "") and status.phase != "repairing"

    await eventually(asked_anew_or_waiting)
    assert calls(site) == []


@pytest.mark.parametrize("lost", ["drop_reply_to", "drop_request_to"])
async def test_power_call_of_unknown_outcome_is_never_sent_again(site, serve_site, lost):
    host, _ = released(site, "dpu", mended_by_power_cycle=False)
    getattr(site, lost)(POWER)
    drill = await serve_site(site)
    await approve(drill, run_id := await start(drill, host), "Power-cycle")
    await drill.reaches(run_id, "blocked", "no second is sent")

    site.unblock("dpu")

    result = await drill.result(run_id)
    assert (result.outcome, len(offs(site)), host.powered_on) == ("repaired", 1, True)
    assert "may or may not have reached NICo" in result.summary


async def test_host_is_not_left_off_by_a_worker_that_is_killed_midway(shell, site):
    host, _ = released(site, "dpu")
    keys = {"mode": "auto", "speedup": 10, "pools": {"site": site.pool_config()}}
    (config := shell.folder / "nico.yaml").write_text(yaml.safe_dump(keys))
    shell.environment["FLEETMEND_CONFIG"] = str(config)
    worker = shell.start("worker")
    worker.says("Worker ready")
    site.on_request(POWER, worker.process.kill)
    client = await Client.connect(Config(state_dir=shell.environment["FLEETMEND_STATE_DIR"]))
    run_id = (await client.start(NicoRelease(target=host.id))).run_id
    await eventually(lambda: has_gate(client, run_id))
    await client.approve(run_id, by="ops")
    await eventually(lambda: not host.powered_on)

    shell.start("worker")

    await eventually(lambda: host.allocatable)
    assert (host.power_cycles, len(offs(site))) == (1, 1)


async def has_gate(client, run_id):
    return (await client.status(run_id)).gate


async def test_reset_of_the_workflow_does_not_power_cycle_twice(site, serve_site):
    host, _ = released(site, "dpu", mended_by_power_cycle=False)
    drill = await serve_site(site)
    await approve(drill, run_id := await start(drill, host, again=True), "Power-cycle")
    await drill.reaches(run_id, "blocked", "has not helped")

    await drill.reset(run_id, before="send_fix")

    await drill.reaches(run_id, "blocked", "one was tried at")
    assert host.power_cycles == 1


@pytest.mark.parametrize(("passes", "outcome"), [(True, "repaired"), (False, "needs_human")])
async def test_failed_validation_is_run_again_once(site, serve_site, passes, outcome):
    host, _ = released(site, "validation", passes_on_demand=passes)
    drill = await serve_site(site, deadlines={"release": "30d" if passes else "8h"})

    result = await drill.result(await start(drill, host))

    assert (result.outcome, calls(site), host.allocatable) == (outcome, [VALIDATE], passes)


async def test_validation_asks_in_mode_approve_and_a_no_ends_the_run(site, serve_site):
    host, _ = released(site, "validation")
    drill = await serve_site(site, mode="approve")
    await drill.reaches(run_id := await start(drill, host), "awaiting_approval", "validation")

    await drill.client.reject(run_id, by="ops")

    assert ((await drill.result(run_id)).reason, calls(site)) == ("rejected", [])


@pytest.mark.parametrize("by_rest", [False, True])
async def test_release_is_started_only_on_request_and_approval(tmp_path, serve_site, by_rest):
    with NicoSite(tmp_path / "rest", speedup=SPEEDUP, rest=by_rest) as site:
        instance = site.assign(host := site.add_host())
        drill = await serve_site(site)
        status = await drill.reaches(run_id := await start(drill, host, start_release=True), "awaiting_approval")
        assert (instance.id in status.gate.action, "wiped" in status.gate.data_at_risk, calls(site)) == (True, True, [])

        await drill.client.approve(run_id, by="ops")

        assert ((await drill.result(run_id)).outcome, host.allocatable) == ("repaired", True)
        assert (len(calls(site)), RELEASE in calls(site)) == (1, not by_rest)


async def test_release_that_nico_forbids_is_refused_without_asking(site, serve_site):
    site.assign(host := site.add_host())
    host.add_report("request-online-repair", "RequestOnlineRepair", ["PreventInstanceDeletion"])
    drill = await serve_site(site, deadlines={"release": SOON})

    result = await drill.result(await start(drill, host, start_release=True))

    assert (result.reason, "RequestOnlineRepair" in result.summary, calls(site)) == ("release_refused", True, [])


@pytest.mark.parametrize(
    ("on", "source", "classes", "said"),
    [
        ("host", "hardware-health.tray-leak-detection", [], "may be leaking"),
        ("dpu", "alice", ["PreventAllocations"], "alice has a hold"),
        ("host", "scout-team", ["PreventAllocations"], "scout-team has a hold"),
        ("host", "host-fw-update", ["PreventAllocations"], "host-fw-update has a hold"),
    ],
)
async def test_power_cycle_is_offered_only_once_its_bar_is_gone(site, serve_site, on, source, classes, said):
    host, _ = released(site, "dpu")
    machine = host if on == "host" else host.dpu
    machine.add_report(source, "Trouble", classes)
    drill = await serve_site(site)
    await drill.reaches(run_id := await start(drill, host), "blocked", said)

    machine.remove_report(source)

    await drill.reaches(run_id, "awaiting_approval", "Power-cycle")
    assert calls(site) == []


async def test_next_run_on_the_same_release_does_not_validate_again(site, serve_site):
    host, _ = released(site, "validation", passes_on_demand=False)
    await eventually(lambda: host.state.startswith("Failed"))
    drill = await serve_site(site)
    await drill.reaches(run_id := await start(drill, host), "blocked", "has not helped")
    await drill.client.cancel(run_id)
    await drill.result(run_id)

    await drill.reaches(await start(drill, host), "blocked", "--again offers another")

    assert calls(site) == [VALIDATE]


@pytest.mark.parametrize("how", ["cancel", "observe"])
async def test_release_that_was_sent_is_followed_and_held_though_the_run_is_called_off(site, serve_site, how):
    site.assign(host := site.add_domain(hosts=1).hosts[0])
    site.block("dpu", host)
    site.block("nvlink_detach", host)
    drill = await serve_site(site)
    await approve(drill, run_id := await start(drill, host, start_release=True), "Release")
    await drill.reaches(run_id, "awaiting_approval", "Power-cycle")

    if how == "cancel":
        await drill.client.cancel(run_id)
    else:
        await serve_site(site, mode="observe")
        await drill.client.approve(run_id, by="ops")
    await drill.reaches(run_id, "blocked", "fixes were called off")
    site.unblock("dpu", host)
    await eventually(lambda: RELEASE_SOURCE in host.reports)
    site.unblock("nvlink_detach", host)

    assert ((await drill.result(run_id)).reason, calls(site)) == ("released_clean", [RELEASE, HOLD, LIFT])


async def test_host_that_is_held_stays_counted_after_a_fix(site, serve_site):
    host, _ = released(site, "nvlink_detach")
    drill = await serve_site(site)
    await blocked_on(drill, run_id := await start(drill, host), "gpus_in_tenant_partition")
    site.block("validation", host, passes_on_demand=False)
    host.set_state(FAILED_VALIDATION)
    await drill.reaches(run_id, "blocked", "has not helped")

    await drill.client.cancel(run_id)

    assert ((await drill.result(run_id)).node_state, calls(site)) == ("held", [HOLD, VALIDATE])
    holders = (await drill.client.guard(fresh=True)).holders
    assert [(holder.machine, holder.disrupting) for holder in holders] == [(host.id, False)]


async def test_host_is_powered_on_although_that_is_denied_for_a_while(site, serve_site):
    host, _ = released(site, "dpu")
    site.on_request(POWER, lambda: site.fail(POWER, "PERMISSION_DENIED", times=3))
    drill = await serve_site(site, deadlines={"api": "1d"})

    await approve(drill, await start(drill, host), "Power-cycle")

    await eventually(lambda: host.power_cycles == 1 and host.powered_on)
    assert len(site.requests(POWER)) == 5
