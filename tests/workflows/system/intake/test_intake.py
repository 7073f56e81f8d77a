"""From a webhook to one repair."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from fleetmend import GpuFault
from fleetmend.cli.rendering import backlogs
from fleetmend.simulator import Repair
from tests.drill import REPORT, SOON, ending, eventually, written
from tests.workflows.system.intake.conftest import ROUTES, alert

pytestmark = pytest.mark.slow

NEVER_BACK = Repair(depleted=True)


async def test_eight_gpus_redelivery_and_repeats_after_the_repair_come_to_one_repair(site, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0)
    alerts = [alert("gpu-1", gpu=str(n), UUID=f"GPU-{n}") for n in range(8)]
    await site.serve()

    await asyncio.gather(site.send(*alerts), site.send(*alerts))
    result = await site.result("gpu-1")
    await site.send(*alerts)
    await site.send(alert("gpu-1", UUID="GPU-3"))  # a fresh start time, but a GPU of the old host

    await site.dispositions(started=8, duplicate=16, stale=1)
    assert ending(result) == ("repaired", "moved_to_new_host", "returned")
    assert len(vm.reported_hosts) == len(fleet.requests(REPORT)) == 1
    assert "Xid 79" in fleet.requests(REPORT)[0].body["faultReasons"][0]["description"]
    (message,) = await site.heard("repaired")
    assert (message["run_id"], message["target"]) == (result.run_id, vm.path)


async def test_same_alert_right_after_a_repair_asks_unless_it_names_a_new_gpu(site, drill, fleet):
    echoing, unlucky = (fleet.add_vm(name, local_ssds=0) for name in ("gpu-1", "gpu-2"))
    await site.send(alert("gpu-1"), alert("gpu-2", UUID="GPU-old"))
    await site.heard("repaired", "repaired")
    await asyncio.gather(site.result("gpu-1"), site.result("gpu-2"))

    await site.send(alert("gpu-1"), alert("gpu-1", 154), alert("gpu-2", UUID="GPU-new"))

    messages = await site.heard("repaired", "repaired", "approval_needed", "repaired")
    assert "may be an echo" in next(m for m in messages if m["event"] == "approval_needed")["facts"]["Evidence"]
    assert (len(echoing.reported_hosts), len(unlucky.reported_hosts)) == (1, 2)


async def test_one_machine_named_in_four_ways_gets_one_run(site, drill, fleet, cluster):
    vm = fleet.add_vm("gpu-1", local_ssds=0, repair=NEVER_BACK)
    cluster.add_node("worker-7", vm=vm)
    await site.serve(pool={"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}})

    await site.send(alert("worker-7"), alert(f"GPU-1.{vm.zone}.c.{vm.project}.internal"))
    await drill.reaches(await site.run_of("gpu-1"), "repairing")
    await site.send(
        alert("dcgm-exporter-x7k2p", 48, node="worker-7"), alert(None, alertname="HostSick", instance_id=vm.id)
    )

    await eventually(lambda: site.records("joined"))
    assert ([run.target for run in await eventually(drill.client.list)], written(fleet)) == ([vm.path], [REPORT])


async def test_alerts_that_start_nothing_are_listed_with_the_labels_tried(site, drill, fleet):
    fleet.add_vm("gpu-1"), fleet.add_vm("gpu-2")

    await site.send(
        alert("gpu-1", status="resolved"),
        alert("gpu-1", 13),
        alert("gpu-1", at=datetime.now(UTC) - timedelta(days=400)),
        alert("gpu-9"),
        alert("gpu-1.c.another-project.internal"),
        alert("gpu-1", instance_id="123"),
        alert("gpu-1", node="gpu-2"),
        alert(None, instance="gpu-1:9400"),
        alert("gpu-1", alertname="DiskFull"),
        "not an alert",
    )

    await site.dispositions(
        resolved=1, ignored=1, stale=1, unknown_target=3, conflicting_labels=1, no_target=1, unmatched=1, malformed=1
    )
    digests = await site.heard("alerts_dropped", "alerts_dropped")
    told = {disposition for each in digests for disposition in each["facts"]}
    assert told == {"unknown_target", "conflicting_labels", "no_target", "unmatched", "malformed"}
    assert (await site.records("conflicting_labels"))[0].tried == {"node": "gpu-2", "Hostname": "gpu-1"}
    assert (await drill.client.list(), written(fleet)) == ([], [])


async def test_route_lowers_the_mode_and_gives_inputs(site, drill, fleet):
    fleet.add_vm("gpu-1", local_ssds=0)
    await site.serve(routes=[ROUTES[1] | {"mode": "approve", "inputs": {"reasons": "performance=slow"}}])

    await site.send(alert("gpu-1", alertname="HostSick"))

    status = await drill.reaches(await site.run_of("gpu-1"), "awaiting_approval")
    assert ("PERFORMANCE=slow" in status.gate.action, written(fleet)) == (True, [])


async def test_rejected_alert_does_not_come_back_and_a_held_node_is_left_to_its_person(site, drill, fleet):
    fleet.add_vm("gpu-1", local_ssds=0)
    fleet.add_vm("gpu-2", local_ssds=0)
    await site.serve(mode="approve")
    await site.send(alert("gpu-1"), alert("gpu-2"))
    for name in ("gpu-1", "gpu-2"):
        await drill.reaches(run_id := await site.run_of(name), "awaiting_approval")
        await drill.client.reject(run_id, by="ops", keep_out=name == "gpu-2")
        await drill.result(run_id)

    await site.send(alert("gpu-1"), alert("gpu-2", 140))

    await site.dispositions(started=3, duplicate=1)
    assert ending(await site.result("gpu-2")) == ("nothing_to_do", "held_for_a_person", "untouched")
    assert written(fleet) == []


async def test_refusal_is_told_once_and_a_later_repeat_tries_again(site, drill, fleet):
    fleet.add_vm("gpu-1")
    firing = alert("gpu-1")
    await site.serve(pool={"backup": {"destination": None}}, alerts={"cooldown": "0.001s"})
    for started in (1, 2):
        await site.send(firing)
        await site.dispositions(started=started)
        assert (await site.result("gpu-1")).reason == "backup_not_configured"

    await site.serve(pool={"backup": {"policy": "skip"}})
    await site.send(firing)

    await site.heard("needs_human", "repaired")


async def test_alerts_wait_for_an_inventory_that_is_down_and_a_person_is_told_once(site, drill, fleet):
    fleet.add_vm("gpu-1", local_ssds=0)
    await site.serve(pool={"gce": {"endpoint": "http://127.0.0.1:9"}}, deadlines={"api": SOON})

    await site.send(alert("gpu-1"))
    await site.heard("needs_human")
    assert len(await site.records("waiting")) == 1
    assert "in pool sim: 1 fault, for want of an inventory since" in backlogs(await drill.client.backlogs())
    await site.serve()

    await site.heard("needs_human", "repaired")
    assert await site.records("waiting") == []


async def test_alert_joins_a_run_that_a_person_started(site, drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0)
    await site.serve(mode="approve")
    await drill.reaches(run_id := await drill.start(vm), "awaiting_approval")

    await site.send(alert("gpu-1", alertname="HostSick", err_code=None))
    await site.dispositions(started=1)
    await drill.client.approve(run_id, by="ops")

    result = await drill.result(run_id)
    assert (result.outcome, written(fleet)) == ("repaired", [REPORT])
    assert "HostSick from alertmanager" in result.details["evidence"][0]


async def test_intake_keeps_what_it_knows_when_it_continues_as_new(site, drill, fleet):
    fleet.add_vm("gpu-1", local_ssds=0)
    firing = alert("gpu-1")
    await site.send(firing)
    intake, sent = drill.temporal.get_workflow_handle(f"{drill.queue}-intake.sim"), 0
    first = (await intake.describe()).run_id

    while (await intake.describe()).run_id == first:
        await asyncio.gather(*(site.send(firing) for _ in range(10)))
        sent += 10
    await site.send(firing)

    await site.dispositions(started=1, duplicate=sent + 1)
    await site.heard("repaired")


async def test_echo_of_a_repair_that_a_person_started_asks_too(site, drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0, repair=Repair(paused=True))
    await site.serve()
    await drill.reaches(run_id := await drill.start(vm), "repairing")
    await site.send(alert("gpu-1"))
    await drill.temporal.get_workflow_handle(await site.run_of("gpu-1")).result()
    vm.repair.paused = False
    await drill.result(run_id)

    await site.send(alert("gpu-1"))

    await site.heard("repaired", "approval_needed")
    assert written(fleet) == [REPORT]


async def test_graver_code_is_heard_through_a_flood_of_a_lesser_one(site, drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0)
    await site.serve(mode="approve")
    await site.send(alert("gpu-1", 119))
    await drill.reaches(run_id := await site.run_of("gpu-1"), "awaiting_approval")
    for _ in range(25):
        await drill.client.start(GpuFault(target=vm.path, xid=119, evidence_at=datetime.now(UTC)))

    await site.send(alert("gpu-1", 79))

    status = await drill.reaches(run_id, "awaiting_approval", "Report the host")
    assert ("Xid 79" in status.details["evidence"][1], written(fleet)) == (True, [])


async def test_repeat_replaces_a_run_that_was_terminated_before_it_held_the_node(site, drill, fleet):
    fleet.add_vm("gpu-1", local_ssds=0)
    await site.serve(alerts={"cooldown": "0.001s"})
    await drill.client.pause("upgrade", by="ops")
    await site.send(firing := alert("gpu-1"))
    await drill.reaches(run_id := await site.run_of("gpu-1"), "awaiting_budget")
    await drill.temporal.get_workflow_handle(run_id).terminate()

    async def forgotten():
        return not (await drill.client.guard(fresh=True)).holders

    await eventually(forgotten)
    await drill.client.resume()
    await site.send(firing)

    await site.heard("repaired")


async def test_alert_for_a_pool_that_the_worker_lacks_waits_in_plain_sight(site, drill, inbox):
    await site.serve(
        pools={"new": {"gce": {"project": "p", "credentials": "anonymous"}}}, routes=[ROUTES[0] | {"pool": "new"}]
    )
    await drill.serve(notify=[{"webhook": inbox.url}], deadlines={"api": SOON})

    await site.send(alert("gpu-1"))

    (page,) = await site.heard("needs_human")
    assert "has no pool new" in page["summary"]
