"""The ladder and the everyday work, on bare metal."""

import threading
from datetime import UTC, datetime
from pathlib import Path

import pytest

from fleetmend import (
    FaultReport,
    GpuFault,
    GpuTestRequest,
    HoldRequest,
    InspectRequest,
    RebootRequest,
    ReleaseRequest,
    RollRequest,
)
from fleetmend.diagnosis.report import report
from tests.drill import SOON, ending, eventually

pytestmark = pytest.mark.slow

RESTART, OFF_AND_ON = ["ForceRestart"], ["ForceOff", "On"]
RESTARTED, CYCLED = ("repaired", "restarted", "returned"), ("repaired", "power_cycled", "returned")
REBOOTED = ("done", "rebooted", "returned")


@pytest.fixture
def host(rack):
    return rack.add_host("gpu-1", "dgx-h100")


@pytest.mark.parametrize(
    ("cured_by", "end", "sent"),
    [
        ("gpu_reset", ("repaired", "gpu_reset", "returned"), []),
        ("reboot", RESTARTED, RESTART),
        ("power_cycle", CYCLED, RESTART + OFF_AND_ON),
    ],
)
async def test_ladder_stops_at_the_rung_that_cures(metal, host, cured_by, end, sent):
    host.gpus.fail("ecc", 3, cured_by=cured_by, xid=48)

    result = await metal.do(GpuFault, xid=48)

    assert (ending(result), host.gpus.resets, host.resets) == (end, [[3]], sent)


async def test_host_that_nothing_cures_is_held_with_its_bmcs_log_and_gets_no_second_power_cycle(metal, rack, host):
    host.gpus.fail("reboot_required", 3, cured_by="repair", xid=79)
    host.log("Bus fatal error in slot 3")
    run_id = await metal.begin(GpuFault, xid=79)

    result = await metal.result(run_id)

    assert (ending(result), host.resets) == (("needs_human", "needs_repair", "held"), RESTART + OFF_AND_ON)
    assert "slot 3" in (Path(result.details["case_file"].rpartition(":")[2]) / "bmc.log").read_text()
    assert "slot 3" in report(await metal.client.status(run_id))
    assert ("outlasted a power cycle" in result.summary, host.serial in result.next_step) == (True, True)
    history = b"".join(event.SerializeToString() for event in (await metal.history(run_id)).events)
    assert host.password.encode() not in history
    await metal.client.retry(run_id, by="ops")
    assert (ending(await metal.result(run_id))[::2], host.resets) == (("needs_human", "held"), RESTART + OFF_AND_ON)


@pytest.mark.parametrize("has_a_serial", [True, False])
async def test_hung_host_is_restarted_unasked_only_if_its_bmc_is_known_to_be_its_own(metal, host, has_a_serial):
    host.hang()
    machines = {"gpu-1": {"url": host.url, "serial": host.serial if has_a_serial else None}}
    await metal.serve(pool={"redfish": {"machines": machines}}, deadlines={"guest": "6h"})
    run_id = await metal.begin(GpuFault, symptom="no_answer")

    if not has_a_serial:
        gate = (await metal.reaches(run_id, "awaiting_approval")).gate
        assert ("nothing else shows" in gate.data_at_risk, host.serial in gate.identity) == (True, True)
        await metal.client.approve(run_id, by="ops")

    assert (ending(await metal.result(run_id)), host.resets) == (RESTARTED, RESTART)


async def test_restart_that_a_terminated_run_sent_does_not_pass_for_the_power_cycle(metal, host):
    host.gpus.fail("ecc", cured_by="power_cycle", xid=79)
    host.never_boots = True
    await metal.reaches(run_id := await metal.begin(GpuFault, xid=79), "repairing", saying="Restarting")
    await metal.temporal.get_workflow_handle(run_id).terminate()
    host.never_boots = False
    host.reset("ForceRestart")  # the boot that it was waiting for

    await metal.client.retry(run_id, by="ops")

    assert (ending(await metal.result(run_id)), host.resets) == (CYCLED, RESTART * 2 + OFF_AND_ON)


async def test_new_run_with_the_same_evidence_follows_the_restart_of_a_terminated_one(metal, host):
    evidence_at, host.never_boots = datetime.now(UTC), True
    await metal.reaches(run_id := await metal.begin(RebootRequest, evidence_at=evidence_at), "repairing")
    await metal.temporal.get_workflow_handle(run_id).terminate()
    host.never_boots = False
    host.reset("PowerCycle")  # the boot that it was waiting for
    await eventually(lambda: host.boot_times)

    result = await metal.do(RebootRequest, evidence_at=evidence_at)

    assert (result.outcome, host.resets) == ("done", [*RESTART, "PowerCycle"])


async def test_power_on_that_is_accepted_and_fails_is_sent_again(metal, rack):
    host = rack.add_host("gpu-1", "lenovo-sr675")
    host.ons_to_ignore = 1

    assert (ending(await metal.do(RebootRequest)), host.resets) == (REBOOTED, [*OFF_AND_ON, "On"])


async def test_lost_reply_is_settled_by_the_new_boot(metal, host):
    host.replies_to_drop, host.times_busy = 9, 1

    assert (ending(await metal.do(RebootRequest)), host.resets) == (REBOOTED, RESTART)


@pytest.mark.parametrize(("fault", "sent"), [("requests_to_drop", []), ("ignores_resets", RESTART)])
async def test_restart_with_no_proof_calls_a_person_and_a_retry_sends_nothing(metal, host, fault, sent):
    setattr(host, fault, 1)
    await metal.serve(deadlines={"boot": SOON})
    run_id = await metal.begin(RebootRequest)

    result = await metal.result(run_id)
    assert (ending(result), host.resets) == (("needs_human", "restart_unproved", "held"), sent)

    setattr(host, fault, 0)
    host.reset("PowerCycle")  # by the person
    await metal.serve()
    await metal.client.retry(run_id, by="ops")
    assert (ending(await metal.result(run_id)), host.resets) == (REBOOTED, [*sent, "PowerCycle"])


async def test_host_is_turned_on_though_the_reply_to_its_power_off_was_lost(metal, rack):
    host = rack.add_host("gpu-1", "lenovo-sr675")
    host.replies_to_drop = 1

    assert (ending(await metal.do(RebootRequest)), host.resets) == (REBOOTED, OFF_AND_ON)


async def test_run_that_is_terminated_while_the_host_is_off_still_turns_it_on(metal, rack):
    host, go_on = rack.add_host("gpu-1", "lenovo-sr675"), threading.Event()
    host.on_reset = lambda _: go_on.wait(60)
    await metal.serve(deadlines={"request": "6s"})
    run_id = await metal.begin(RebootRequest)
    await eventually(lambda: host.power == "Off")

    await metal.temporal.get_workflow_handle(run_id).terminate()
    go_on.set()

    await eventually(lambda: host.resets == OFF_AND_ON)
    await metal.client.retry(run_id, by="ops")
    assert (ending(await metal.result(run_id)), host.resets) == (REBOOTED, OFF_AND_ON)


async def test_reset_of_the_workflow_sends_nothing_again(metal, host):
    run_id = await metal.begin(RebootRequest)
    await metal.result(run_id)

    await metal.reset(run_id, before="read_boot")

    assert (ending(await metal.result(run_id))[0], host.resets) == ("done", RESTART)


async def test_run_that_is_reset_in_its_power_cycle_does_not_take_the_dark_host_for_someones_doing(metal, host):
    host.gpus.fail("ecc", 3, cured_by="power_cycle", xid=48)
    go_on = threading.Event()
    host.on_reset = lambda _: host.power == "Off" and go_on.wait(60)
    await metal.serve(deadlines={"request": "6s"})
    run_id = await metal.begin(GpuFault, xid=48)
    await eventually(lambda: host.resets == [*RESTART, "ForceOff"])

    await metal.reset(run_id, before="save_evidence")
    result = await metal.result(run_id)
    go_on.set()

    assert ending(result) == ("needs_human", "outcome_unknown", "held")
    assert [holder.state for holder in (await metal.client.guard(fresh=True)).holders] == ["held"]


async def test_typo_in_the_map_restarts_no_neighbour(metal, rack, host):
    neighbour = rack.add_host("gpu-2")
    await metal.serve(
        pool={"redfish": {"machines": {"gpu-1": neighbour.url, "gpu-2": host.url}}}, deadlines={"request": "30s"}
    )

    result = await metal.do(RebootRequest)

    assert (ending(result), host.resets, neighbour.resets) == (("refused", "wrong_bmc", "untouched"), [], [])
    assert (neighbour.serial in result.summary, host.serial in result.summary) == (True, True)
    assert ending(await metal.do(GpuFault, xid=79)) == ("needs_human", "wrong_bmc", "held")
    assert (host.resets, neighbour.resets, list(rack.guests.backups.iterdir())) == ([], [], [])


async def test_wrong_password_ends_the_run_after_one_login(metal, host):
    host.password = "another"

    result = await metal.do(GpuFault, xid=79)

    assert (result.reason, result.node_state, host.refused_logins) == ("bmc_login_refused", "untouched", 1)


async def test_everyday_work_needs_no_scheduler(metal, rack, host):
    other = rack.add_host("gpu-2", "gb200")
    await metal.serve(deadlines={"request": "15s"})  # also the time from the checks to a send, with two runs at once

    inspected = await metal.do(InspectRequest, "GPU-1.example.com")
    tested = await metal.do(GpuTestRequest)
    held = await metal.do(HoldRequest, reason="a new fan")
    released = await metal.do(ReleaseRequest)
    rolled = await metal.do(RollRequest, "gpu-*", work="reboot-node")
    reported = await metal.do(FaultReport)

    assert rolled.outcome == "done", rolled.summary
    assert (inspected.details["findings"], tested.outcome, held.node_state) == ([], "done", "held")
    assert (released.node_state, host.resets, other.resets) == ("returned", RESTART, RESTART)
    assert (reported.outcome, "triage-gpu-fault" in f"{reported.summary} {reported.next_step}") == ("refused", True)


async def test_kubernetes_node_is_drained_and_its_boot_id_proves_the_restart(metal, rack, host, cluster):
    node = cluster.add_node(vm=host.vm)
    node.add_pod("trainer")
    host.gpus.fail("gpu_missing", cured_by="reboot", xid=79)
    seen = []
    host.on_reset = lambda _: seen.append(node.unschedulable)
    await metal.serve(pool={"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}, "guest": "job"})

    result = await metal.do(GpuFault, xid=79, evidence_at=datetime.now(UTC))

    assert (ending(result), host.resets, seen, node.unschedulable) == (RESTARTED, RESTART, [True], False)
    assert [each.subresource for each in cluster.writes()].count("eviction") == 1


async def test_node_whose_uuid_is_not_its_bmcs_is_not_drained(metal, rack, host, cluster):
    (node := cluster.add_node(vm=host.vm)).add_pod("trainer")
    host.uuid = "6173ecec-6ef5-11ee-834a-0a8fc3a58a71"
    await metal.serve(pool={"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}, "guest": "job"})

    result = await metal.do(RebootRequest)

    assert (result.reason, host.resets, "trainer" in node.pods()) == ("wrong_bmc", [], True)
