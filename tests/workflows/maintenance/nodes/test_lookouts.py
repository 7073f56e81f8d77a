"""Runs that wait leave the looking to their pool."""

import asyncio

import pytest

from fleetmend.simulator import Repair
from tests.drill import ending, eventually

pytestmark = pytest.mark.slow

RIGHTS_BUT_WATCH = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "create", "patch"]}]


async def attempts(drill, run_id):
    described = await drill.temporal.get_workflow_handle(run_id).describe()
    return {
        each.activity_type.name: (each.attempt, each.state) for each in described.raw_description.pending_activities
    }


async def at_rest(drill, runs):
    async def unchanged_for_a_second():
        before = [await attempts(drill, run) for run in runs]
        await asyncio.sleep(1)
        are_waiting = all(each.keys() >= {"watch_node", "watch_repair"} for each in before)
        return are_waiting and before == [await attempts(drill, run) for run in runs]

    await eventually(unchanged_for_a_second)


async def test_waiting_runs_make_no_call_of_their_own_and_still_hear_of_each_change(drill, fleet, cluster, serve):
    vms = [fleet.add_vm(f"gpu-{n}", local_ssds=0, repair=Repair(paused=True)) for n in range(3)]
    nodes = [cluster.add_node(vm=vm) for vm in vms]
    await serve()
    runs = [await drill.start(vm) for vm in vms]
    await at_rest(drill, runs)
    await serve()  # the next worker takes the waits over
    await at_rest(drill, runs)

    google, kubernetes = len(fleet.requests()), len(cluster.requests())
    await eventually(lambda: len(fleet.requests()) > google + 10)

    assert {request.method for request in fleet.requests()[google:]} == {"instances.list", "operations.list"}
    assert [entry for entry in cluster.requests()[kubernetes:] if entry.name] == []
    assert (await drill.client.status(runs[0])).details["progress"].startswith("VM RUNNING")
    nodes[0].uncordon()

    async def is_noticed():
        return "back in service" in (await drill.client.status(runs[0])).next_step

    await eventually(is_noticed)
    for vm in vms:
        vm.repair.paused = False
    assert [(await drill.result(run)).outcome for run in runs] == ["repaired"] * 3


async def test_node_is_polled_where_the_worker_may_not_watch(drill, cluster, vm, serve):
    node, kubeconfig = cluster.add_node(vm=vm), cluster.kubeconfig_for("no-watch", RIGHTS_BUT_WATCH)
    await serve(mode="approve", pool={"kubernetes": {"kubeconfig": str(kubeconfig)}})
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "awaiting_approval")
    await eventually(lambda: any(entry.verb == "watch" for entry in cluster.requests("no-watch")))

    node.uncordon()

    assert ending(await drill.result(run_id))[:2] == ("stopped", "overridden")
