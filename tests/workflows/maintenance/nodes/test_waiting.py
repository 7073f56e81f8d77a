"""A faulty node that waits for the budget."""

import pytest

from tests.drill import ending, eventually
from tests.workflows.maintenance.nodes.conftest import our_marks

pytestmark = pytest.mark.slow

THEIRS = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
LATER = {"key": "team", "effect": "NoExecute"}
ONE_PLACE = {"budget": {"out_of_service": 1}}


def taints(node):
    return node.get()["spec"].get("taints", [])


def is_avoided(node):
    return ("fleetmend/waiting", "PreferNoSchedule") in [(taint["key"], taint["effect"]) for taint in taints(node)]


@pytest.fixture
async def blocker(drill, fleet, cluster, serve):
    """The run that has the only place."""
    vm = fleet.add_vm("gpu-0", local_ssds=0)
    cluster.add_node(vm=vm)
    await serve(**ONE_PLACE)
    await drill.reaches(run_id := await drill.start(vm, mode="approve"), "awaiting_approval")
    return run_id


def add_node(fleet, cluster, name):
    node = cluster.add_node(vm=fleet.add_vm(name, local_ssds=0))
    cluster.api("PATCH", node.path, {"spec": {"taints": [THEIRS]}})
    return node


async def test_it_is_avoided_until_its_wait_ends_however_that_is(drill, fleet, cluster, blocker):
    nodes = [add_node(fleet, cluster, f"gpu-{n}") for n in (1, 2, 3)]
    assert (await drill.run(nodes[0].vm, mode="observe")).outcome == "planned"
    assert {entry.name for entry in cluster.writes() if entry.resource == "nodes"} == {"gpu-0"}

    cancelled, terminated, admitted = [await drill.start(node.vm) for node in nodes]
    for node in nodes:
        await eventually(lambda node=node: is_avoided(node))
        assert not node.unschedulable
        cluster.api("PATCH", node.path, {"spec": {"taints": [*taints(node), LATER]}})

    await drill.client.cancel(cancelled)
    assert ending(await drill.result(cancelled)) == ("stopped", "cancelled", "untouched")
    assert not is_avoided(nodes[0])
    await drill.temporal.get_workflow_handle(terminated).terminate()
    await eventually(lambda: not is_avoided(nodes[1]))
    assert is_avoided(nodes[2])
    await drill.client.reject(blocker)
    assert (await drill.result(admitted)).outcome == "repaired"

    assert [(taints(node), our_marks(node), node.unschedulable) for node in nodes] == [([THEIRS, LATER], [], False)] * 3
    assert "steer_away" not in (await drill.history(blocker)).to_json()


async def test_a_taint_whose_run_and_worker_are_gone_is_found_by_the_guards_sweep(drill, fleet, cluster, serve):
    node = add_node(fleet, cluster, "gpu-1")
    left = {"key": "fleetmend/waiting", "value": "h", "effect": "PreferNoSchedule"}
    metadata = {"labels": {"fleetmend/waiting": "h"}, "annotations": {"fleetmend/waiting": "a-run-long-gone"}}
    cluster.api("PATCH", node.path, {"metadata": metadata, "spec": {"taints": [left, THEIRS]}})
    await serve()
    await drill.client.wake_guard()

    await eventually(lambda: (taints(node), our_marks(node)) == ([THEIRS], []))


async def test_a_persons_pause_lets_nothing_be_tainted(drill, cluster, vm, node):
    await drill.client.pause("hands off")
    await drill.reaches(run_id := await drill.start(vm), "awaiting_budget")
    await drill.client.cancel(run_id)

    assert ((await drill.result(run_id)).reason, cluster.writes()) == ("cancelled", [])
