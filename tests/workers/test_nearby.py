import json

import pytest

from fleetmend.simulator import Repair
from tests.drill import activities_in

pytestmark = pytest.mark.slow


async def test_slow_look_nearby_gives_way_to_one_by_the_task_queue(drill, fleet, monkeypatch):
    monkeypatch.setattr("fleetmend.workers.nearby._LONGEST_SECONDS", 0)

    result = await drill.run(fleet.add_vm("gpu-1", local_ssds=0), mode="observe")

    called = [name for name, _ in activities_in(await drill.history(result.run_id))]
    assert (result.outcome, called.count("inspect_vms")) == ("planned", 2)


async def test_run_that_began_nearby_goes_on_under_a_worker_that_serves_only_some_sites(drill, fleet, monkeypatch):
    monkeypatch.setattr("fleetmend.workers.nearby._LONGEST_SECONDS", 9)  # a stall must not pass for a slow look
    await drill.serve(mode="approve")
    run_id = await drill.start(fleet.add_vm("gpu-1", local_ssds=0))
    await drill.reaches(run_id, "awaiting_approval")

    await drill.serve(
        mode="approve",
        sites=["default"],
        pools={"west": {"site": "west", "gce": fleet.pool_config()["gce"] | {"project": "far-away"}}},
    )
    await drill.client.approve(run_id)

    assert (await drill.result(run_id)).outcome == "repaired"
    called = [name for name, _ in activities_in(await drill.history(run_id))]
    assert (called.count("inspect_vms"), called.count("look_at_repair")) == (1, 2)


@pytest.mark.parametrize(("follows", "stored"), [(False, ("disrupt", True)), (True, ("follow", False))])
async def test_ask_that_a_run_might_not_repeat_after_a_crash_is_stored_first(drill, fleet, cluster, follows, stored):
    vm = fleet.add_vm("gpu-1", local_ssds=0, repair=Repair(paused=True))
    cluster.add_node(vm=vm)
    if follows:
        fleet.report(vm)
    await drill.serve(pool={"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}})

    await drill.reaches(run_id := await drill.start(vm), "repairing")

    called = [event.activity_task_scheduled_event_attributes for event in (await drill.history(run_id)).events]
    told = [json.loads(each.input.payloads[0].data) for each in called if each.activity_type.name == "tell_guard"]
    asks = [message["event"] for message in told if message["event"]["kind"] == "ask"]
    assert stored in {(ask.get("purpose", "disrupt"), ask.get("turn", False)) for ask in asks}
