"""Many machines that alert together."""

import pytest

from fleetmend import GpuFault
from tests.drill import REPORT, ending, eventually, written
from tests.workflows.maintenance.nodes.conftest import evictions, our_marks
from tests.workflows.system.intake.conftest import alert

pytestmark = pytest.mark.slow

# 15 s at this speedup. A test that needs it shut sends all its alerts in one delivery instead.
OPEN_WINDOW = {"speedup": 100, "alerts": {"correlation": {"window": "25m"}}}


def rack(fleet, count):
    vms = [fleet.add_vm(f"gpu-{n}", local_ssds=0) for n in range(count)]
    for vm in vms:
        vm.host = f"/block/rack-1/{vm.name}"
    return vms


def wants_a_reset(name):
    return alert(name, 154, xid_recovery="GPU Reset Required")


async def test_first_is_only_cordoned_and_goes_back_when_another_proves_to_be_the_origin(site, drill, fleet, cluster):
    first, *_ = (cluster.add_node(vm=vm) for vm in rack(fleet, 4))
    first.add_pod("trainer-0")
    await site.serve(pool={"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}}, **OPEN_WINDOW)

    await site.send(alert("gpu-0", 145), wants_a_reset("gpu-0"))
    await drill.reaches(await site.run_of("gpu-0"), "correlating")
    assert (first.unschedulable, [holder.disrupting for holder in (await drill.client.guard()).holders]) == (
        True,
        [False],
    )
    await site.send(alert("gpu-1", 145), alert("gpu-2", 149), alert("gpu-2", 145), wants_a_reset("gpu-2"))

    assert ending(await site.result("gpu-0")) == ("nothing_to_do", "bystander", "returned")
    assert (await site.result("gpu-2")).reason == "restarted"
    await site.send(alert("gpu-3", 145), wants_a_reset("gpu-3"))  # a latecomer
    await site.dispositions(started=5, bystander=3)
    assert (written(fleet), evictions(cluster), first.unschedulable, our_marks(first)) == (["reset"], [], False, [])
    page = next(each for each in await site.heard("needs_human", "repaired") if each["event"] == "needs_human")
    assert "the origin is gpu-2" in page["summary"]
    stopped = sorted((each.target[-5:], each.cause) for each in await drill.client.waiting_faults())
    assert stopped == [("gpu-0", "Xid 154 [reset]"), ("gpu-3", "Xid 154 [reset]")]

    await drill.client.start_faults(["gpu-0"], causes=["154"])

    await eventually(lambda: written(fleet) == ["reset"] * 2)


async def test_rack_with_no_single_origin_goes_to_a_person_once(site, drill, fleet):
    rack(fleet, 6)

    await site.send(*(alert(f"gpu-{n}") for n in range(5)))
    result = await site.result("gpu-0")
    await site.send(alert("gpu-5"))

    await site.dispositions(started=1, shared_fault=5)
    assert (ending(result), written(fleet)) == (("needs_human", "shared_fault", "held"), [])
    (page,) = await site.heard("needs_human")
    assert all(f"gpu-{n} (Xid 79)" in page["summary"] for n in range(5))
    assert f"`fleetmend run report-faulty-sub-block {result.target} --component hosts`" in page["next_step"]
    assert sorted(each.target[-5:] for each in await drill.client.waiting_faults()) == [f"gpu-{n}" for n in range(1, 6)]


async def test_two_of_a_rack_are_each_repaired(site, fleet):
    rack(fleet, 2)

    await site.send(alert("gpu-0"), alert("gpu-1"))

    await site.heard("repaired", "repaired")
    assert written(fleet) == [REPORT, REPORT]


async def test_storm_of_16000_alerts_starts_no_run_and_sends_one_page(site, drill, fleet):
    for n in range(2000):
        fleet.add_vm(f"gpu-{n}", local_ssds=0)
    storm = [alert(f"gpu-{n}", gpu=str(g), UUID=f"GPU-{n:030}-{g}") for n in range(2000) for g in range(8)]
    await site.serve(deadlines={"request": "60s"})

    await site.send(*storm)

    await site.dispositions(storm=16_000)
    await site.heard("breaker_tripped")
    assert (await drill.client.list(), written(fleet), len(await drill.client.waiting_faults())) == ([], [], 2000)
    assert {request.method for request in fleet.requests()} == {"instances.list"}


async def test_storm_that_trickles_in_gives_its_first_nodes_back_and_waits_for_a_person(site, drill, fleet):
    for n in range(4):
        fleet.add_vm(f"gpu-{n}", local_ssds=0)
    alerts = [alert(f"gpu-{n}") for n in range(4)]
    await site.serve(budget={"breaker": {"machines": 2}}, **OPEN_WINDOW)

    for n in range(2):
        await site.send(alerts[n])
        await drill.reaches(await site.run_of(f"gpu-{n}"), "correlating")
    await site.send(alerts[2])
    await site.send(alerts[3])

    await site.dispositions(started=2, storm=2)
    assert [ending(await site.result(f"gpu-{n}")) for n in range(2)] == [("refused", "storm", "untouched")] * 2
    await site.serve(budget={"breaker": {"machines": 2}})
    await drill.client.resume()
    await eventually(lambda: is_resumed(drill))
    await site.send(*alerts)
    await site.dispositions(started=2, storm=2, duplicate=4)
    assert (len(await drill.client.waiting_faults()), await is_resumed(drill)) == (4, True)
    await site.send(alert("gpu-0"))  # with a new start time
    await site.heard("breaker_tripped", "repaired")
    assert written(fleet) == [REPORT]


async def is_resumed(drill):
    return not (await drill.client.guard()).pauses


async def test_alerts_that_the_sender_left_out_count_towards_the_breaker(site, drill, fleet):
    fleet.add_vm("gpu-1")

    await site.send(alert("gpu-1"), truncatedAlerts=500)

    await site.dispositions(storm=1, truncated=500)
    await site.heard("breaker_tripped")


async def test_observing_keeps_a_shadow_budget_plans_each_repair_once_and_pages_nobody(site, drill, fleet, inbox):
    for n in range(8):
        fleet.add_vm(f"gpu-{n}", local_ssds=0)
    await site.serve(mode="observe", budget={"out_of_service": 1, "breaker": {"machines": 4}})

    await site.send(alert("gpu-0"), alert("gpu-1"))
    results = [await site.result(name) for name in ("gpu-0", "gpu-1")]
    await site.send(alert("gpu-0"), alert("gpu-1"))  # with new start times
    await site.send(*(alert(f"gpu-{n}") for n in range(2, 8)))

    await site.dispositions(started=2, duplicate=2, storm=6)
    assert sorted((r.outcome, "would now make it wait" in r.summary) for r in results) == [
        ("planned", False),
        ("planned", True),
    ]
    shadow = await drill.client.shadow()
    assert (shadow.admitted, shadow.queued, shadow.breaker_trips, shadow.stopped_by_breaker) == (1, 1, 1, 1)
    assert (await drill.client.guard(), written(fleet), inbox.messages) == (None, [], [])


async def test_shared_fault_just_after_another_incident_in_the_rack_is_paged_too(site, fleet):
    rack(fleet, 6)
    await site.send(alert("gpu-0", 48), alert("gpu-1", 145), alert("gpu-2", 145))
    await site.dispositions(started=1, bystander=2)

    await site.send(*(alert(f"gpu-{n}", 999) for n in range(3, 6)))

    assert (await site.result("gpu-3")).reason == "shared_fault"
    await site.heard("repaired", "needs_human")


async def test_bystander_that_a_person_asks_for_is_repaired(site, drill, fleet):
    vms = rack(fleet, 3)
    await site.serve(**OPEN_WINDOW)
    await site.send(alert("gpu-0", 145))
    await drill.reaches(await site.run_of("gpu-0"), "correlating")

    await drill.client.start(GpuFault(target=vms[0].path, xid=79))
    await site.send(alert("gpu-1", 145), alert("gpu-2", 149))

    assert (await site.result("gpu-0")).reason == "moved_to_new_host"
