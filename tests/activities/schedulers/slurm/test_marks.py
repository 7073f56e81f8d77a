import pytest

from fleetmend.activities.errors import Permanent
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.nodes import DrainOrder, NodePhase
from tests.activities.schedulers.slurm.support import claim_on

pytestmark = pytest.mark.slow

CLAIM = claim_on()


async def refusal(call):
    with pytest.raises(Permanent) as raised:
        await call
    return raised.value.reason


async def test_node_is_marked_through_its_phases_and_returned_though_every_call_is_repeated(slurm, scheduler):
    claim = claim_on("gpu-4", run_id='a "run" : [of|ours]')
    first = await scheduler.cordon(claim, NodePhase.DRAINING)
    assert await scheduler.cordon(claim, NodePhase.DRAINING) == first
    assert (first.cordoned, first.ready, first.accelerators, first.boot_id) == (True, True, 8, None)

    node = await scheduler.set_phase(claim, NodePhase.REPAIRING)
    assert slurm.reason("gpu-4").startswith("fleetmend: repairing hold=hold-1 ")
    assert (node.mark.run_id, node.mark.since) == (claim.run_id, first.mark.since)
    assert await scheduler.marked_nodes() == [node]

    slurm.await_stand_in("gpu-4")
    for _ in range(2):
        assert not (await scheduler.uncordon(claim)).cordoned
    assert slurm.reason("gpu-4") is None
    slurm.wait_until(lambda: slurm.state("gpu-4") == {"IDLE"}, "the node to respond")


@pytest.mark.parametrize("state", ["DRAIN", "DOWN", "FAIL"])
async def test_someone_elses_reason_stays_from_start_to_end(slurm, scheduler, state):
    slurm.update("gpu-1", f"State={state}", "Reason=bad DIMM")
    before = slurm.state("gpu-1")

    node = await scheduler.cordon(CLAIM, NodePhase.DRAINING)
    claim = claim_on(unmarked=True)
    await scheduler.set_phase(claim, NodePhase.REPAIRING)
    assert (await scheduler.drain(DrainOrder(claim=claim, evict=True))).remaining == 0
    await scheduler.uncordon(claim)

    assert (node.cordoned, node.mark) == (True, None)
    assert '"bad DIMM"' in node.foreign_cordon
    assert (slurm.state("gpu-1"), slurm.reason("gpu-1"), slurm.comment("gpu-1")) == (before, "bad DIMM", None)


async def test_person_who_replaces_our_reason_owns_the_drain(slurm, scheduler):
    await scheduler.cordon(CLAIM, NodePhase.DRAINING)
    slurm.drain("gpu-1", "bad DIMM")

    assert await refusal(scheduler.set_phase(CLAIM, NodePhase.REPAIRING)) == "overridden"
    node = await scheduler.uncordon(CLAIM)

    assert (node.mark, node.foreign_cordon) == (None, 'a drain with the reason "bad DIMM"')
    assert "DRAIN" in slurm.state("gpu-1")


async def test_retry_does_not_drain_a_node_that_a_person_has_resumed(slurm, scheduler):
    await scheduler.cordon(CLAIM, NodePhase.DRAINING)
    slurm.resume("gpu-1")

    assert await refusal(scheduler.cordon(CLAIM, NodePhase.DRAINING)) == "overridden"
    assert await scheduler.marked_nodes() == []
    await scheduler.uncordon(CLAIM)
    assert slurm.comment("gpu-1") is None


@pytest.mark.parametrize("when", ["before", "after"])
async def test_slurmds_drain_ends_with_a_validation_and_not_with_a_run_that_is_called_off(slurm, scheduler, when):
    reason = "Kill task failed (JobId=7 StepId=0)"
    if when == "after":
        await scheduler.cordon(CLAIM, NodePhase.DRAINING)
    slurm.drain("gpu-1", reason)  # the very request that slurmstepd sends

    assert (await scheduler.cordon(CLAIM, NodePhase.DRAINING)).mark.hold_id == "hold-1"
    assert (await scheduler.uncordon(CLAIM)).foreign_cordon == f'Slurm\'s own drain with the reason "{reason}"'
    assert (slurm.reason("gpu-1"), slurm.comment("gpu-1")) == (reason, None)

    await scheduler.cordon(CLAIM, NodePhase.VALIDATING)
    assert not (await scheduler.uncordon(CLAIM)).cordoned


async def test_node_in_service_with_someones_reason_is_refused(slurm, scheduler):
    slurm.submit("gpu-1")
    slurm.run("scontrol", "reboot", "reason=new kernel", "gpu-1")

    assert await refusal(scheduler.cordon(CLAIM, NodePhase.DRAINING)) == "foreign_reason"
    assert slurm.reason("gpu-1") == "new kernel"


async def test_node_that_slurm_set_down_gets_our_drain(slurm, scheduler):
    slurm.update("gpu-1", "State=DOWN", "Reason=Not responding")
    assert not (await scheduler.get_node("gpu-1")).cordoned

    node = await scheduler.cordon(CLAIM, NodePhase.DRAINING)

    assert (node.mark.hold_id, node.foreign_cordon) == ("hold-1", None)
    assert slurm.state("gpu-1") >= {"DOWN", "DRAIN"}


async def test_mark_outlasts_a_reboot_and_the_node_returns_on_its_new_boot(slurm, scheduler):
    slurm.boot("gpu-1")
    before = await scheduler.cordon(CLAIM, NodePhase.REPAIRING)

    slurm.reboot("gpu-1")

    node = await scheduler.get_node("gpu-1")
    assert slurm.state("gpu-1") == {"DOWN", "DRAIN"}
    assert (node.ready, node.mark) == (True, before.mark)
    assert node.boot_id not in (None, before.boot_id)
    await scheduler.uncordon(CLAIM)
    assert not slurm.state("gpu-1") & {"DOWN", "DRAIN"}


async def test_node_that_comes_back_without_a_gpu_is_not_ready_and_stays_out(slurm, scheduler):
    await scheduler.cordon(CLAIM, NodePhase.REPAIRING)
    slurm.lose_a_gpu()
    slurm.boot("gpu-1")

    node = await scheduler.get_node("gpu-1")
    assert node.ready is False
    await scheduler.set_phase(CLAIM, NodePhase.VALIDATING)
    assert await refusal(scheduler.uncordon(CLAIM)) == "node_invalid"
    assert slurm.state("gpu-1") >= {"DRAIN", "INVALID_REG"}


async def test_hold_that_was_taken_over_resumes_nothing(slurm, scheduler):
    await scheduler.cordon(CLAIM, NodePhase.DRAINING)
    await scheduler.cordon(claim_on(hold_id="hold-2", run_id="run-2"), NodePhase.DRAINING)

    assert await refusal(scheduler.set_phase(CLAIM, NodePhase.REPAIRING)) == "taken_over"
    assert (await scheduler.uncordon(CLAIM)).mark.hold_id == "hold-2"


async def test_node_that_opts_out_is_not_drained(slurm, scheduler):
    slurm.update("gpu-1", "AvailableFeatures=h100,fleetmend-opt-out")

    assert await refusal(scheduler.cordon(CLAIM, NodePhase.DRAINING)) == "opted_out"
    assert slurm.state("gpu-1") == {"IDLE"}


async def test_name_that_is_not_one_node_drains_nothing(slurm, scheduler):
    for name in ("ALL", "all", "gpu-[1-2]", "gpu-1,gpu-2", "", "--help", "gpu-9"):
        assert await refusal(scheduler.cordon(claim_on(name), NodePhase.DRAINING)) == "node_deleted"
        assert await scheduler.uncordon(claim_on(name)) is None
        assert (await scheduler.workloads(name)).total == 0
    assert await scheduler.marked_nodes() == []


async def test_vm_is_found_by_node_name_or_host_name(slurm, scheduler):
    def vm(name):
        return Vm(project="p", zone="z", name=name, id="1", status="RUNNING", machine_type="a3")

    slurm.update("gpu-2", "NodeHostName=vm-2.c.project.internal")

    assert (await scheduler.find_node(vm("gpu-1"))).name == "gpu-1"
    node = await scheduler.find_node(vm("vm-2"))
    assert (node.name, node.vm) == ("gpu-2", "vm-2")
    assert await scheduler.find_node(vm("gpu")) is None
