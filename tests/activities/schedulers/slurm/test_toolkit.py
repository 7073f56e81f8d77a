import itertools
import re
from datetime import datetime, timedelta

import pytest

from fleetmend.activities.schedulers.slurm.client import SlurmClient
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.nodes import DrainOrder, NodePhase
from tests.activities.schedulers.slurm.support import claim_on, scheduler_for

pytestmark = pytest.mark.slow

CLAIM = claim_on()
EVICT = DrainOrder(claim=CLAIM, evict=True)
COMMENT = 'rack 4 (top), "flaky"'


class Crash(BaseException):
    pass


@pytest.fixture
def scheduler(toolkit):
    return scheduler_for(toolkit)


@pytest.mark.parametrize("toolkit", [{"suspend_time": 1}], indirect=True)
async def test_power_saving_takes_an_idle_node_but_not_one_that_we_hold(toolkit, scheduler):
    await scheduler.cordon(CLAIM, NodePhase.DRAINING)
    toolkit.drain("gpu-2", "bad DIMM")
    for node in ("gpu-1", "gpu-2"):
        toolkit.boot(node)

    toolkit.wait_until(toolkit.deleted, "a power-down")
    assert (toolkit.deleted(), toolkit.state("gpu-1") - {"CLOUD"}) == (["gpu-2"], {"IDLE", "DRAIN"})

    await scheduler.uncordon(CLAIM)
    toolkit.wait_until(lambda: "gpu-1" in toolkit.deleted(), "power saving to have it back")


async def test_static_node_stays_in_the_list_and_two_holds_undo_only_their_own(toolkit, scheduler):
    claims = [claim_on(node, hold_id=node) for node in ("gpu-4", "gpu-1", "gpu-2")]
    for claim in claims:
        await scheduler.cordon(claim, NodePhase.DRAINING)
    toolkit.update("gpu-1", "Comment=a health check wrote this")
    assert [bool((await scheduler.workloads(claim.node)).caveat) for claim in claims] == [False, True, True]
    toolkit.reconfigure()
    await scheduler.look_after(claim_on("gpu-1", hold_id="another"))
    assert toolkit.spared() == ["gpu-4"]
    for claim in claims:
        await scheduler.look_after(claim)
    assert toolkit.spared() == ["gpu-1", "gpu-2", "gpu-4"]
    toolkit.reconfigure()
    others = [claim_on("gpu-1", hold_id="another"), claim_on("absent")]
    assert await scheduler.are_lost([*claims, *others]) == [False, False, False, True, True]
    assert toolkit.spared() == ["gpu-1", "gpu-2", "gpu-4"]

    for claim in claims[:2]:
        await scheduler.uncordon(claim)

    assert toolkit.traces("gpu-1") == (None, "a health check wrote this", ["gpu-2", "gpu-4"])
    await scheduler.sweep()
    assert [node.name for node in await scheduler.marked_nodes()] == ["gpu-2"]

    toolkit.resume("gpu-2")
    await scheduler.sweep()
    assert toolkit.traces("gpu-2") == (None, None, ["gpu-4"])
    toolkit.drain("gpu-2", "Kill task failed")
    assert await scheduler.marked_nodes() == []


@pytest.mark.parametrize("state", ["DRAIN", "DOWN"])
async def test_persons_node_stays_out_with_their_reason_through_a_restart_of_its_vm(toolkit, scheduler, state):
    toolkit.boot("gpu-1")
    toolkit.update("gpu-1", f"State={state}", 'Reason=see ticket "41" (DIMM)')
    claim = claim_on(unmarked=(await scheduler.cordon(CLAIM, NodePhase.DRAINING)).mark is None)

    toolkit.vm_stops("gpu-1")
    toolkit.boot("gpu-1", "-b")
    assert (await scheduler.set_phase(claim, NodePhase.VALIDATING)).mark is None
    await scheduler.uncordon(claim)

    assert "DRAIN" in toolkit.state("gpu-1")
    assert toolkit.traces("gpu-1") == ('see ticket "41" (DIMM)', None, ["gpu-4"])


@pytest.mark.parametrize("reason", ["bad DIMM", "Instance terminated"])
async def test_node_that_was_down_is_left_so_by_a_run_that_is_called_off(toolkit, scheduler, reason):
    toolkit.update("gpu-1", "State=DOWN", f"Reason={reason}")
    before = toolkit.state("gpu-1"), toolkit.traces("gpu-1")

    await scheduler.cordon(CLAIM, NodePhase.DRAINING)
    assert "DRAIN" in toolkit.state("gpu-1")
    await scheduler.uncordon(CLAIM)

    assert (toolkit.state("gpu-1") - {"NOT_RESPONDING"}, toolkit.traces("gpu-1")) == before


async def test_everything_is_put_back_after_a_crash_at_any_write(toolkit, scheduler, monkeypatch):
    job = toolkit.submit_exclusive("gpu-1")
    toolkit.update("gpu-1", f"Comment={COMMENT}")
    run, left = SlurmClient.run, 0

    async def run_then_crash(client, *command):
        nonlocal left
        reply = await run(client, *command)
        if command[1] in ("update", "suspend", "resume") and (left := left - 1) == 0:
            raise Crash
        return reply

    monkeypatch.setattr(SlurmClient, "run", run_then_crash)
    for writes in itertools.count(1):
        left = writes
        try:
            await scheduler.cordon(CLAIM, NodePhase.DRAINING)
            assert (await scheduler.drain(EVICT)).remaining == 0
            assert (toolkit.job_state(job), toolkit.spared()) == ("SUSPENDED", ["gpu-1", "gpu-4"])
            await scheduler.uncordon(CLAIM)
        except Crash:
            await scheduler_for(toolkit).uncordon(CLAIM)
        assert toolkit.traces("gpu-1") == (None, COMMENT, ["gpu-4"])
        assert (toolkit.job_state(job), "DRAIN" in toolkit.state("gpu-1")) == ("RUNNING", False)
        if left > 0:
            break
    assert (writes, toolkit.restarts(job), toolkit.deleted()) == (8, 0, [])


async def test_exclusive_job_is_not_waited_for_nor_resumed_on_another_boot(toolkit, scheduler):
    job = toolkit.submit_exclusive("gpu-1")
    await scheduler.cordon(CLAIM, NodePhase.DRAINING)

    (obstacle,) = (await scheduler.drain(DrainOrder(claim=CLAIM, evict=False))).obstacles

    assert (obstacle.reason, obstacle.hopeless, toolkit.job_state(job)) == ("powers_down_when_idle", True, "RUNNING")
    assert [each.way_out for each in (await scheduler.workloads("gpu-1")).to_suspend] == [f"scontrol requeue {job}"]

    await scheduler.drain(EVICT)
    toolkit.drain("gpu-1", re.sub(r"boot=\S+", "boot=2020-01-01T00:00", toolkit.reason("gpu-1")))
    await scheduler.uncordon(CLAIM)
    assert toolkit.requeued(job)


async def test_job_on_two_faulty_nodes_is_suspended_until_both_are_given_back(toolkit, scheduler):
    job, second = toolkit.submit_exclusive("gpu-1,gpu-2"), claim_on("gpu-2", hold_id="hold-2")
    await scheduler.cordon(CLAIM, NodePhase.DRAINING)
    await scheduler.drain(EVICT)

    vm = Vm(project="p", zone="z", name="gpu-2", id="1", status="RUNNING", machine_type="a3")
    assert not (await scheduler.find_node(vm)).powers_down_when_idle
    await scheduler.cordon(second, NodePhase.DRAINING)
    state = await scheduler.drain(DrainOrder(claim=second, evict=True))
    assert (state.remaining, [each.job for each in state.suspended]) == (0, [job])

    await scheduler.uncordon(CLAIM)
    assert (toolkit.job_state(job), (await scheduler.workloads("gpu-1")).suspended) == ("SUSPENDED", state.suspended)

    booted = datetime.fromisoformat((await scheduler.get_node("gpu-2")).boot_id)
    slipped = f"boot={booted - timedelta(minutes=1):%Y-%m-%dT%H:%M}"
    toolkit.drain("gpu-2", re.sub(r"boot=\S+", slipped, toolkit.reason("gpu-2")))
    await scheduler.uncordon(second)
    assert (toolkit.job_state(job), toolkit.restarts(job), toolkit.deleted()) == ("RUNNING", 0, [])


async def test_drain_that_we_add_to_a_persons_down_state_does_not_make_the_toolkit_report(toolkit, scheduler):
    toolkit.update("gpu-1", "State=DOWN", "Reason=XID")

    node = await scheduler.cordon(CLAIM, NodePhase.DRAINING)

    assert (node.foreign_cordon, node.reported_by_toolkit) == ('a drain with the reason "was XID"', False)


async def test_mark_of_an_earlier_release_gains_its_copy_and_so_outlasts_slurmsync(toolkit, scheduler):
    toolkit.drain("gpu-1", "fleetmend: draining hold=hold-1 run=run-1 since=2026-01-31T09:00:00Z")
    before = await scheduler.set_phase(CLAIM, NodePhase.REPAIRING)

    toolkit.vm_stops("gpu-1")

    assert ((await scheduler.get_node("gpu-1")).mark, before.mark.since.day) == (before.mark, 31)


async def test_reconfigure_cannot_cost_a_node_its_vm_before_the_backup(toolkit, scheduler):
    job = toolkit.submit("gpu-1")
    await scheduler.cordon(CLAIM, NodePhase.DRAINING)

    (obstacle,) = (await scheduler.drain(EVICT, has_local_ssd=True)).obstacles
    assert (obstacle.reason, obstacle.hopeless, toolkit.job_state(job)) == ("power_saving", True, "RUNNING")

    assert (await scheduler.drain(EVICT, has_local_ssd=True, backs_up=True)).remaining == 0
    toolkit.reconfigure(suspend_time=1)
    toolkit.boot("gpu-2")  # idle for less long than gpu-1
    toolkit.wait_until(toolkit.deleted, "a power-down")
    assert (toolkit.deleted(), toolkit.spared(), toolkit.job_state(job)) == (["gpu-2"], ["gpu-4"], "SUSPENDED")

    await scheduler.sweep()
    assert toolkit.spared() == ["gpu-1", "gpu-4"]


@pytest.mark.parametrize(
    ("toolkit", "is_exposed"),
    [
        ({"suspend_time": "INFINITE", "settings": "SuspendTime=300\n"}, False),
        ({"settings": "SuspendExcParts=main\n"}, False),
        ({"settings": "SuspendExcNodes=gpu-[1-3]:2\n"}, True),
    ],
    indirect=["toolkit"],
)
async def test_only_a_node_that_power_saving_reaches_is_at_risk(toolkit, scheduler, is_exposed):
    assert bool((await scheduler.cordon(CLAIM, NodePhase.DRAINING)).suspends_jobs) == is_exposed


async def test_job_stays_until_its_last_held_node_is_ready_although_the_first_is_static(toolkit, scheduler):
    job, static = toolkit.submit("gpu-1,gpu-4"), claim_on("gpu-4", hold_id="hold-4")
    for claim in (CLAIM, static):
        await scheduler.cordon(claim, NodePhase.DRAINING)

    await scheduler.drain(DrainOrder(claim=static, evict=True), has_local_ssd=True, backs_up=True)
    assert ((await scheduler.declare_ready(static)).behind, toolkit.job_state(job)) == (("gpu-1",), "SUSPENDED")

    await scheduler.drain(EVICT, has_local_ssd=True, backs_up=True)
    shared = await scheduler.declare_ready(CLAIM)
    assert (shared.behind, shared.suspended, toolkit.requeued(job)) == ((), (), True)
