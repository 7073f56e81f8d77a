"""Taking up a run that has ended. Temporal lists nothing meanwhile."""

import pytest

from fleetmend import ReleaseRequest
from fleetmend.contracts.errors import NotAccepted, RunNotFound
from fleetmend.simulator import Repair
from tests.drill import FILES, REPORT, SOON, ending, eventually, written
from tests.workflows.system.record.conftest import outlive_retention, terminate

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_listing")]
REPAIRED = ("repaired", "moved_to_new_host", "returned")


async def retried(drill, name, **flags):
    return await drill.result((await drill.client.retry(name, by="ana", **flags)).run_id)


async def test_expired_approval_is_asked_again_even_after_retention(drill, fleet, monkeypatch):
    vm = fleet.add_vm("gpu-1", files=FILES)
    await drill.serve(mode="approve", deadlines={"approval": SOON})
    first = await drill.run("gpu-1", reasons="performance=slow")
    assert (first.reason, f"`fleetmend retry {first.run_id}`" in first.next_step) == ("approval_expired", True)
    outlive_retention(drill, await drill.client.status(first.run_id), monkeypatch)
    await drill.serve(mode="approve")
    assert ending(await drill.client.status(first.run_id)) == ending(first)

    await drill.reaches((await drill.client.retry(first.run_id)).run_id, "awaiting_approval")
    with pytest.raises(NotAccepted, match="still open"):
        await drill.client.retry(first.run_id)
    await drill.client.approve((await drill.client.status(first.run_id)).name)

    assert ending(await drill.result(first.run_id)) == REPAIRED
    assert fleet.requests(REPORT)[0].body["faultReasons"] == [{"behavior": "PERFORMANCE", "description": "slow"}]
    assert (written(fleet), vm.files()) == ([REPORT], FILES)
    with pytest.raises(NotAccepted, match="ended repaired"):
        await drill.client.retry(first.run_id)


async def test_run_terminated_in_mid_repair_is_restored_and_returned_with_one_report(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, automatic_restart=False, repair=Repair(paused=True))
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing")
    await terminate(drill, run_id)
    assert f"`fleetmend retry {run_id}`" in (await drill.client.status(run_id)).next_step
    vm.repair.paused = False

    result = await retried(drill, run_id)

    assert (ending(result), result.details["retry"]["by"]) == (REPAIRED, "ana")
    assert (written(fleet), vm.files()) == ([REPORT, "start"], FILES)


async def test_failed_validation_is_only_validated_again(drill, fleet, tmp_path):
    vm, mended = fleet.add_vm("gpu-1", files=FILES), tmp_path / "mended"
    await drill.serve(pool={"validation": {"command": f"test -e {mended}"}})
    first = await drill.run(vm)
    assert (first.outcome, f"`fleetmend retry {first.run_id}`" in first.next_step) == ("needs_human", True)
    assert ending(await retried(drill, first.run_id)) == ending(first)
    mended.touch()

    result = await retried(drill, first.run_id)

    assert (result.outcome, result.node_state) == ("repaired", "returned")
    assert (written(fleet), vm.files()) == ([REPORT], FILES)


async def test_report_of_unknown_outcome_is_not_sent_again(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(paused=True))
    fleet.drop_reply_to(REPORT)
    fleet.on_request(REPORT, lambda: fleet.fail("operations.list", 503, times=None), after_effect=False)
    await drill.serve(deadlines={"api": SOON})
    first = await drill.run(vm)
    assert ending(first) == ("needs_human", "outcome_unknown", "held")
    fleet.clear_faults()
    vm.repair.paused = False

    assert ending(await retried(drill, first.run_id)) == REPAIRED
    assert (written(fleet), vm.files()) == ([REPORT], FILES)


async def test_failed_backup_is_waived_by_a_person(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES)
    await drill.serve(pool={"backup": {"paths": [f"{vm.ssd}/absent"]}})
    first = await drill.run(vm)
    assert (first.reason, fleet.writes()) == ("source_missing", [])

    await drill.client.retry(first.run_id, no_backup=True)
    assert (await drill.reaches(first.run_id, "awaiting_approval")).gate.waives_backup
    await drill.client.approve(first.run_id)

    assert (ending(await drill.result(first.run_id)), written(fleet)) == (REPAIRED, [REPORT])


async def test_refused_second_run_hides_neither_the_first_nor_its_hold(drill, fleet):
    vm, client = fleet.add_vm("gpu-1", local_ssds=0), drill.client
    await drill.serve(mode="approve", deadlines={"approval": SOON})
    run_id = (await drill.run("gpu-1")).run_id
    first = await client.status(run_id)
    fleet.fail("instances.get", 403, times=None)
    assert ending(await drill.run("gpu-1"))[::2] == ("refused", "untouched")
    fleet.clear_faults()

    second = await client.status(run_id)
    assert (second.outcome, second.node_state, second.result().node_state) == ("refused", "held", "untouched")
    assert await client.status(first.name) == first
    with pytest.raises(NotAccepted, match="ended refused"):
        await client.retry(second.name)
    with pytest.raises(RunNotFound):
        await client.status(f"{run_id}@00000000")
    assert (await retried(drill, run_id)).details["retry"]["execution"] == first.execution

    await client.run(ReleaseRequest(target=vm.name, force=True, reason="a false alarm"))

    assert ((await client.status(run_id)).node_state, (await client.result(run_id)).node_state) == ("returned", "held")
    with pytest.raises(NotAccepted, match=r"overtaken: gpu-1\.release-node.* gave it back"):
        await client.retry(run_id)


async def test_what_was_said_to_a_terminated_run_carries_over(drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0)
    await drill.reaches(run_id := await drill.start(vm, mode="approve"), "awaiting_approval")
    await drill.start(vm, mode="approve", reasons="sdc=wrong sums")
    await (handle := drill.temporal.get_workflow_handle(run_id)).signal("keep_out")

    async def noted():
        return (await (await handle.describe()).memo_value("status")).get("keep_out")

    await eventually(noted)
    await terminate(drill, run_id)

    await drill.reaches((await drill.client.retry(run_id)).run_id, "awaiting_approval")
    await drill.client.approve(run_id)

    assert ending(await drill.result(run_id)) == ("repaired", "moved_to_new_host", "held")
    assert "wrong sums" in str(fleet.requests(REPORT)[0].body)


async def test_backup_of_an_earlier_repair_that_erased_nothing_is_not_taken_for_this_ones(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(path="migrate"))
    await drill.run(vm)
    vm.guest.write(later := {"later.log": b"since the migration"})
    vm.repair = Repair(paused=True)
    await drill.reaches(run_id := await drill.start(vm, again=True), "repairing")
    await terminate(drill, run_id)
    vm.repair.paused = False
    await eventually(lambda: not vm.under_repair)

    assert ending(await retried(drill, run_id)) == REPAIRED
    assert vm.files() == FILES | later
