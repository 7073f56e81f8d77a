"""What a run makes of the work of one that was reset, terminated, or somebody else's."""

import os
from datetime import UTC, datetime, timedelta

import pytest

from fleetmend.simulator import Repair
from tests.drill import FILES, REPORT, SOON, corrupt_backup, ending, eventually, written

pytestmark = pytest.mark.slow


async def test_wiped_disk_is_never_taken_for_the_source(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES)
    run_id = await drill.start(vm, mode="approve")
    await drill.reaches(run_id, "awaiting_approval")
    fleet.report(vm)
    await eventually(lambda: not vm.under_repair)
    await drill.client.approve(run_id)

    result = await drill.result(run_id)

    assert "no up-to-date backup" in result.summary
    assert (fleet.writes(), list(fleet.backups.iterdir())) == ([], [])


@pytest.mark.parametrize("before", ["load_policy", "back_up"])
async def test_reset_during_the_restore_still_restores(drill, fleet, before):
    vm = fleet.add_vm("gpu-1", files=FILES)
    fleet.on_request(REPORT, lambda: setattr(vm, "ssh_up", False))
    await drill.serve(deadlines={"guest": "2d"})
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "restoring")

    await drill.reset(run_id, before=before)
    await drill.reaches(run_id, "restoring")
    vm.ssh_up = True

    assert (await drill.result(run_id)).outcome == "repaired"
    assert (written(fleet), vm.files()) == ([REPORT], FILES)


@pytest.mark.parametrize("corrupt", [False, True])
async def test_run_after_a_terminated_one_restores_its_backup_or_says_why_not(drill, fleet, corrupt):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(depleted=True))
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing", "REPAIRING")
    await drill.temporal.get_workflow_handle(run_id).terminate()
    if corrupt:
        corrupt_backup(fleet)
    await drill.reaches(await drill.start(vm), "repairing")
    vm.repair.depleted = False

    result = await drill.result(run_id)

    assert result.reason == ("backup_corrupt" if corrupt else "moved_to_new_host")
    assert (written(fleet), vm.files() == FILES) == ([REPORT], not corrupt)


async def test_reset_after_an_adopted_migration_leaves_the_new_host_alone(drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0, repair=Repair(path="migrate", paused=True))
    fleet.report(vm)
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing")
    vm.repair.paused = False
    assert (await drill.result(run_id)).outcome == "repaired"
    fleet.operation_retention, vm.maintenance = timedelta(0), None

    await drill.reset(run_id, before="load_policy")

    assert (await drill.result(run_id)).reason == "stale_evidence"
    assert fleet.writes() == []


async def test_host_stays_reported_after_google_has_forgotten_the_operation(drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0, repair=Repair(path="nothing"))
    await drill.serve(deadlines={"nothing_happened": SOON})
    assert (await drill.run(vm)).reason == "nothing_happened"
    fleet.operation_retention, vm.maintenance = timedelta(0), None

    assert (await drill.run(vm, again=True)).reason == "nothing_happened"
    assert written(fleet) == [REPORT]


async def test_cancel_after_a_reset_does_not_drop_the_report_that_was_sent(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, automatic_restart=False, repair=Repair(paused=True))
    # With a long `request`, the look at its disks is still fresh after the Reset, so the run goes on to its backup.
    await drill.serve(deadlines={"guest": "2d", "request": "2m"})
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing")
    vm.ssh_up = False
    await drill.reset(run_id, before="back_up")
    await drill.reaches(run_id, "backing_up")
    await drill.client.cancel(run_id)
    vm.ssh_up = True
    await drill.reaches(run_id, "repairing")
    vm.repair.paused = False

    assert ending(await drill.result(run_id)) == ("repaired", "moved_to_new_host", "returned")
    assert (written(fleet), vm.files()) == ([REPORT, "start"], FILES)


async def test_run_that_finds_the_vm_down_takes_the_old_host_from_the_terminated_ones_checkpoint(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, automatic_restart=False, repair=Repair(stockouts=10**6))
    seen_at = datetime.now(UTC)
    run_id = await drill.start(vm)
    await eventually(lambda: len(fleet.requests("start")) > 1)
    await drill.temporal.get_workflow_handle(run_id).terminate()

    run_id = await drill.start(vm, evidence_at=seen_at)
    await drill.reaches(run_id, "starting")
    vm.repair.stockouts = 0

    assert ending(await drill.result(run_id)) == ("repaired", "moved_to_new_host", "returned")
    assert (len(vm.reported_hosts), vm.files()) == (1, FILES)


async def test_reset_to_between_two_backups_restores_the_later_one(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(depleted=True))

    def write_after_the_first_backup():
        if any(fleet.backups.rglob("*-1/manifest*")) and not fleet.writes() and "late" not in vm.files():
            (vm.ssd / "late").write_bytes(b"step 8")

    fleet.on_request("instances.get", write_after_the_first_backup, times=None)
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing", "REPAIRING")
    assert any(fleet.backups.rglob("*-2"))

    await drill.reset(run_id, before="check_source")
    await drill.reaches(run_id, "repairing", "REPAIRING")
    vm.repair.depleted = False

    assert ending(await drill.result(run_id)) == ("repaired", "moved_to_new_host", "returned")
    assert (vm.files(), (await drill.client.guard(fresh=True)).owed) == (FILES | {"late": b"step 8"}, ())


async def test_wipe_that_the_last_start_time_does_not_show_is_not_backed_up(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES)
    last_start = vm.last_start
    fleet.on_request(REPORT, lambda: setattr(vm, "ssh_up", False))
    await drill.serve(deadlines={"guest": "2d"})
    await drill.reaches(run_id := await drill.start(vm), "restoring")
    await drill.stop_worker()
    vm.last_start, vm.ssh_up = last_start, True

    await drill.reset(run_id, before="check_source")
    await drill.serve()

    assert (await drill.result(run_id)).outcome == "repaired"
    assert (written(fleet), vm.files()) == ([REPORT], FILES)


async def test_reset_run_that_cannot_look_for_its_report_still_owes_the_restore(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(paused=True))
    await drill.reaches(run_id := await drill.start(vm), "repairing")
    await drill.stop_worker()
    fleet.withhold("compute.instances.get")

    await drill.reset(run_id, before="check_source")
    await drill.serve()

    assert ending(await drill.result(run_id)) == ("needs_human", "outcome_unknown", "held")
    assert len((await drill.client.guard(fresh=True)).owed) == 1


async def test_backup_that_matches_after_a_reset_is_restored_and_not_the_later_one(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES)
    (vm.ssd / "work").mkdir()
    late, before = vm.ssd / "work" / "late", (vm.ssd / "work").stat()

    def write_after_the_first_backup():
        if any(fleet.backups.rglob("*-1/manifest*")) and not any(fleet.backups.rglob("*-2")) and not late.exists():
            late.write_bytes(b"temporary")

    fleet.on_request("instances.get", write_after_the_first_backup, times=None)
    fleet.fail(REPORT, 403)
    run_id = (await drill.run(vm)).run_id
    assert any(fleet.backups.rglob("*-2"))
    late.unlink()
    os.utime(late.parent, ns=(before.st_atime_ns, before.st_mtime_ns))

    await drill.reset(run_id, before="check_source")

    result = await drill.result(run_id)
    assert (result.outcome, vm.files(), (await drill.client.guard(fresh=True)).owed) == ("repaired", FILES, ())
