"""A pod's writes go through an open directory here, which like a container's mount follows it when it is moved."""

import asyncio
import os
from functools import partial

import pytest

from fleetmend.activities.errors import OutcomeUnknown
from fleetmend.activities.schedulers.kubernetes import drain
from tests.drill import backed_up, ending, eventually
from tests.workflows.maintenance.nodes.conftest import evictions

pytestmark = pytest.mark.slow

SAVE = {"drain": {"empty_dirs": "save"}}


@pytest.fixture
def add_trainer(node):
    mounts = []

    def add_trainer(name, **traits):
        pod = node.add_pod(name, empty_dir="disk", **traits)
        mounts.append(mount := os.open(pod.host_dir, os.O_RDONLY))

        def write(name, data):
            with open(name, "wb", opener=partial(os.open, dir_fd=mount)) as file:
                file.write(data)

        write("state", b"step 7")
        node.on_pod_deletion[pod.uid] = lambda: (write("state", b"step 8"), write("checkpoint", b"on SIGTERM"))
        return pod

    yield add_trainer
    for mount in mounts:
        os.close(mount)


def saved(result):
    files = backed_up(result.details["drain"]["empty_dirs_saved_to"])
    return {(path.parts[-3].rpartition("_")[0], path.name): data for path, data in files.items()}


@pytest.mark.parametrize("guest", ["ssh", "job"])
async def test_empty_dir_is_saved_with_its_pods_last_writes_and_its_owner_is_told(
    drill, cluster, vm, node, serve, add_trainer, guest
):
    add_trainer("trainer-0")
    await serve(pool=SAVE | {"guest": guest})

    result = await drill.run(vm)

    assert result.outcome == "repaired"
    assert saved(result) == {("ml_trainer-0", "state"): b"step 8", ("ml_trainer-0", "checkpoint"): b"on SIGTERM"}
    (event,) = cluster.api("GET", "/api/v1/namespaces/ml/events?fieldSelector=reason=FleetmendEmptyDirSaved")["items"]
    assert event["involvedObject"]["name"] == "trainer-0"
    assert result.details["drain"]["empty_dirs_saved_to"] in event["message"]
    assert "pod ml/trainer-0" in result.summary
    assert not (node.kubelet_dir / "fleetmend-empty-dirs").exists()


async def test_failed_drain_gives_staying_pods_their_volumes_back_and_saves_the_others(
    drill, cluster, vm, serve, add_trainer
):
    staying = add_trainer("guarded", labels={"app": "guarded"})
    add_trainer("trainer-0")
    cluster.add_budget("guarded", selector={"app": "guarded"})
    await serve(pool=SAVE, deadlines={"drain": "6h"})

    result = await drill.run(vm)

    assert ending(result) == ("needs_human", "disruption_budget", "held")
    assert (staying.host_dir.is_symlink(), (staying.host_dir / "state").read_bytes()) == (False, b"step 7")
    assert saved(result) == {("ml_trainer-0", "state"): b"step 8", ("ml_trainer-0", "checkpoint"): b"on SIGTERM"}


@pytest.mark.parametrize("reply_is_lost", [False, True])
async def test_eviction_that_is_under_way_at_a_cancel_loses_no_volume(
    drill, vm, serve, add_trainer, monkeypatch, reply_is_lost
):
    evict, began, sent = drain._evict, asyncio.Event(), []

    async def has_given_up_the_drain():
        status = await drill.client.status(run_id)
        return status.outcome or "late eviction" in status.summary

    async def on_the_wire(*arguments):
        await (eventually(has_given_up_the_drain) if reply_is_lost else asyncio.sleep(4))
        return await evict(*arguments)

    async def slowly(*arguments):
        began.set()
        sent.append(asyncio.create_task(on_the_wire(*arguments)))
        if reply_is_lost:
            raise OutcomeUnknown("scheduler_unreachable", "The API server did not answer in time.")
        return await asyncio.shield(sent[-1])

    monkeypatch.setattr(drain, "_evict", slowly)
    add_trainer("trainer-0")
    await serve(pool=SAVE, deadlines={"request": "8s"})
    run_id = await drill.start(vm)
    await eventually(began.is_set)
    await drill.client.cancel(run_id)

    result = await drill.result(run_id)
    await asyncio.gather(*sent)

    assert ending(result) == ("stopped", "cancelled", "returned")
    assert ("ml_trainer-0", "state") in saved(result)


async def test_nothing_is_evicted_if_the_volumes_could_not_be_saved(drill, fleet, cluster, vm, serve, add_trainer):
    add_trainer("trainer-0")
    await serve(pool=SAVE | {"backup": {"policy": "skip", "destination": f"{fleet.backups}/absent"}})

    assert ending(await drill.run(vm)) == ("needs_human", "destination_missing", "held")
    assert evictions(cluster) == []


async def test_save_from_before_a_reset_does_not_pass_for_a_later_one(drill, cluster, vm, serve, add_trainer):
    add_trainer("guarded", labels={"app": "guarded"})
    add_trainer("trainer-0")
    budget = cluster.add_budget("guarded", selector={"app": "guarded"})
    await serve(pool=SAVE, deadlines={"drain": "6h"})
    failed = await drill.run(vm)
    budget.relax()
    await serve(pool=SAVE)  # this drain must finish, however long it takes

    await drill.reset(failed.run_id, before="load_policy")

    assert {pod for pod, _ in saved(await drill.result(failed.run_id))} == {"ml_guarded", "ml_trainer-0"}


@pytest.mark.parametrize("policy", ["save", "block"])
async def test_run_that_follows_a_repair_saves_the_volumes_or_names_them(
    drill, fleet, vm, node, serve, add_trainer, policy
):
    add_trainer("trainer-0")
    node.on_pod_deletion.clear()  # it gets no SIGTERM
    vm.repair.paused = True
    fleet.report(vm)
    await serve(pool={"drain": {"empty_dirs": policy}})
    await drill.reaches(run_id := await drill.start(vm), "repairing")
    vm.repair.paused = False

    drain = (await drill.result(run_id)).details["drain"]

    if policy == "save":
        assert [*backed_up(drain["empty_dirs_saved_to"]).values()] == [b"step 7"]
    else:
        assert drain == {"empty_dirs_given_up": ["pod ml/trainer-0"]}


@pytest.mark.parametrize("how", ["terminate", "reset"])
async def test_volumes_that_were_set_aside_and_forgotten_are_saved_before_the_repair(
    drill, fleet, vm, node, serve, add_trainer, how
):
    pod = add_trainer("trainer-0")
    node.on_pod_deletion[pod.uid] = lambda: setattr(vm, "ssh_up", False)
    await serve(pool=SAVE, deadlines={"guest": "2d"})
    await drill.reaches(run_id := await drill.start(vm), "backing_up", "Saving the evicted")

    if how == "reset":
        await drill.reset(run_id, before="load_policy")
    else:
        await drill.temporal.get_workflow_handle(run_id).terminate()
        await drill.start(vm)
    vm.ssh_up = True
    result = await drill.result(run_id)

    assert (result.outcome, saved(result)) == ("repaired", {("ml_trainer-0", "state"): b"step 7"})
    assert not (node.kubelet_dir / "fleetmend-empty-dirs").exists()
