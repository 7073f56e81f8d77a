"""Faults of a node, of the shared fabric and of the monitoring itself."""

import pytest

from tests.drill import ending, eventually
from tests.workflows.runbooks.pingmesh.runs import CONFIG_MAPS
from tests.workflows.runbooks.pingmesh.runs import inbox as inbox
from tests.workflows.runbooks.pingmesh.runs import ward as ward

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("generation", "part", "kind"), [("ring", "fabric", "node_fabric"), ("mesh", "uplink", "uplink")]
)
async def test_node_level_fault_is_drained_then_returned(ward, drill, site, generation, part, kind):
    node = ward.build(generation, nodes=4)[1]
    node.node.add_pod("trainer-0")
    getattr(node, f"break_{part}")()
    site.play(4)

    run_id = await ward.watching(node)
    assert (node.node.unschedulable, "trainer-0" in node.node.pods(), ward.ours()) == (True, False, {})
    node.mend()

    result = await drill.result(run_id)
    assert ending(result) == ("repaired", "node_recovered", "returned")
    assert ([finding["kind"] for finding in result.details["findings"]], node.node.unschedulable) == ([kind], False)


async def test_dead_peer_is_cordoned_and_no_observer_is_blamed(ward, drill, site):
    *observers, dead = ward.build("mesh")
    dead.power_off(ago=120)
    site.play(4)

    sweep = await ward.run("super-pod-0")

    ((name, run_id),) = [(run["node"], run["run_id"]) for run in sweep.details["runs"]]
    await drill.reaches(run_id, "watching")
    assert [node.name for node in (*observers, dead) if node.node.unschedulable] == [name] == [dead.name]
    dead.power_on()
    assert (await drill.result(run_id)).reason == "node_recovered"


async def test_node_that_is_down_under_a_persons_cordon_is_theirs(ward, site):
    node = ward.build("mesh")[0]
    node.node.cordon()
    node.power_off(ago=120)
    site.play(4)

    assert ending(await ward.run(node)) == ("diagnosed", "dead_peer", "untouched")
    assert [written for written in ward.written() if written[0] != "configmaps"] == []


async def test_shared_fault_isolates_nothing_and_pages_once_for_each_episode(ward, site, inbox):
    nodes = ward.build("mesh", nodes=4)
    ward.fabric.break_plane()
    ward.broken(nodes[0], 3)

    results = [await ward.run(target) for target in ("0", nodes[0], nodes[1], "")]

    assert set(map(ending, results)) == {("needs_human", "shared_fault", "untouched")}
    assert (ward.ours(), [node for node in nodes if node.node.unschedulable]) == ({}, [])
    await eventually(inbox.events)
    assert inbox.events() == ["needs_human"]
    ward.fabric.mend_plane()
    nodes[0].mend()
    site.play(40)
    assert (await ward.run("0")).reason == "healthy"
    ward.fabric.break_plane()
    site.play(4)
    await ward.run("0")
    await eventually(lambda: inbox.events() == ["needs_human"] * 2)


async def test_silent_node_is_told_of_once_and_left_in_service(ward, inbox):
    node = ward.build()[0]
    node.stop_noded(ago=120)

    result, sweep = await ward.run(node), await ward.run()

    assert ending(result) == ("diagnosed", "silent", "untouched")
    assert (sweep.reason, sweep.details["runs"], node.node.unschedulable) == ("findings", [], False)
    await eventually(inbox.events)
    assert inbox.events() == ["degraded"]


async def test_old_results_are_not_a_present_fault(ward):
    nodes = ward.build()
    ward.broken(nodes[0], 5)
    for node in nodes:
        node.stop_noded(ago=3600)

    assert (await ward.run(nodes[0])).reason == "silent"
    assert ward.ours() == {}


async def test_missing_noded_is_named(ward, cluster):
    node = ward.build()[0]
    node.stop_noded(ago=120)
    for pod in node.node.pods():
        cluster.api("DELETE", f"/api/v1/namespaces/mindx-dl/pods/{pod}", {"gracePeriodSeconds": 0})

    result = await ward.run(node)

    assert (result.outcome, "NodeD" in result.next_step) == ("diagnosed", True)
    assert node.name in result.details["missing_prerequisites"][0]


async def test_detection_that_is_off_is_refused_with_the_command(ward, cluster):
    node = ward.build()[0]
    cluster.api("PATCH", f"{CONFIG_MAPS}/pingmesh-config", {"data": {"0": '{"activate":"off","task_interval":1}'}})

    for result in (await ward.run(node), await ward.run()):
        assert ending(result) == ("refused", "detection_off", "untouched")
        assert "fleetmend pingmesh enable" in result.next_step


async def test_other_hardware_and_unknown_names_are_refused(ward, cluster):
    ward.build()
    cluster.add_node(f"{ward.pool}-a5", annotations={"serverType": "A5", "superPodID": "7", "serverIndex": "1"})

    other, unknown = await ward.run(f"{ward.pool}-a5"), await ward.run(f"{ward.pool}-absent")

    assert (other.reason, "A5" in other.summary) == ("unsupported_hardware", True)
    assert ending(unknown) == ("refused", "not_found", "untouched")


@pytest.mark.parametrize(("generation", "kind"), [("ring", "dead_peer"), ("mesh", "silent")])
async def test_dead_kubelet_alone_drains_nothing(ward, inbox, generation, kind):
    node = ward.build(generation)[0]
    node.node.kubelet_dead = True

    assert ending(await ward.run(node)) == ("diagnosed", kind, "untouched")
    assert (await ward.run()).details["runs"] == []
    await eventually(lambda: inbox.events() == ["degraded"])


async def test_node_that_keeps_failing_goes_to_a_person(ward, drill, site):
    node = ward.build()[0]
    await ward.serve(budget={"repeats": {"repairs": 1}})
    node.break_fabric()
    site.play(4)
    run_id = await ward.watching(node)
    node.mend()
    await drill.result(run_id)

    node.break_fabric()
    site.play(4)

    assert ending(await ward.run(node)) == ("needs_human", "repeat_offender", "held")


async def test_reset_that_forgets_the_cordon_of_a_node_which_has_recovered_still_lifts_it(ward, drill, site):
    node = ward.build()[0]
    node.break_fabric()
    site.play(4)
    run_id = await ward.watching(node)
    await drill.stop_worker()
    node.mend()
    site.play(12)

    await drill.reset(run_id, before="tell_guard")
    await ward.serve()

    assert ((await drill.result(run_id)).node_state, node.node.unschedulable) == ("returned", False)
