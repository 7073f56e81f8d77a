"""Maintenance that Google has announced, and reports that only schedule it."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from fleetmend.diagnosis.gce.repair_progress import next_backup
from fleetmend.simulator import Repair
from tests.drill import FILES, REPORT, SOON, ending, eventually, written

pytestmark = pytest.mark.slow

START = "performMaintenance"
MOVED = ("repaired", "moved_to_new_host", "returned")


def emergent(**more):
    return Repair(scheduled_in=timedelta(days=14), **more)


async def test_planned_maintenance_is_named_in_the_plan_the_question_and_the_result(drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0, pending_repair="PLANNED_UPDATE")
    await drill.serve()
    planned = await drill.run(vm, mode="observe")
    run_id = await drill.start(vm, mode="approve")
    gate = (await drill.reaches(run_id, "awaiting_approval")).gate
    await drill.client.approve(run_id)

    for text in (planned.summary, gate.data_at_risk, (await drill.result(run_id)).summary):
        assert "maintenance pending for gpu-1 (PLANNED_UPDATE), from 20" in text
    assert written(fleet) == [REPORT]


async def test_repair_that_our_report_only_scheduled_is_started_once_despite_a_lost_reply(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=emergent())
    fleet.drop_reply_to(START)

    assert ending(await drill.run(vm)) == MOVED
    assert (written(fleet), vm.files()) == ([REPORT, START], FILES)


async def test_repair_that_cannot_be_started_is_followed_and_the_latest_files_come_back(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=emergent(can_start_early=False))
    await drill.serve(deadlines={"nothing_happened": SOON})
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing", "has scheduled the repair")
    reported_at = time.time()
    await eventually(lambda: fleet.requests()[-1].time > reported_at + 1.5)  # past nothing_happened
    files = dict(FILES)

    async def saved_once_the_window_opens_in(seconds, name):
        files[name] = b"written while it waited"
        vm.guest.write({name: files[name]})
        copies = len(list(fleet.backups.glob("gpu-1-*/*/manifest.json")))

        async def saved():
            if not seconds - 1 < vm.maintenance.window_start - time.time() <= seconds:
                vm.maintenance.window_start = time.time() + seconds
            saved_again = len(list(fleet.backups.glob("gpu-1-*/*/manifest.json"))) > copies
            return saved_again and (await drill.client.status(run_id)).phase == "repairing"

        await eventually(saved)

    # Six hours are 7.2 s. More often than a backup is repeated for files that keep changing.
    for attempt in range(3):
        await saved_once_the_window_opens_in(7.6, f"later-{attempt}.log")
    vm.maintenance.window_start = time.time()

    assert ending(await drill.result(run_id)) == MOVED
    assert (written(fleet), vm.files()) == ([REPORT], files)


def test_backup_is_renewed_ever_more_often_up_to_the_window_and_on_through_it():
    opens = datetime(2026, 3, 2, 12, tzinfo=UTC)
    last, minutes = opens - timedelta(days=14), []
    while last := next_backup(opens, last, 1):
        minutes.append((last - opens) / timedelta(minutes=1))

    assert minutes == [-360, -60, -10, 0, 15, 30, 60, 120, 180, 240]


async def test_pause_only_puts_off_the_start_of_a_scheduled_repair(drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0, repair=emergent(paused=True))
    await drill.reaches(run_id := await drill.start(vm), "repairing")
    await drill.client.pause("freeze")
    await drill.client.guard(fresh=True)
    vm.repair.paused = False

    async def was_turned_away():
        events = (await drill.history(run_id)).events
        return sum("paused" in event.activity_task_failed_event_attributes.failure.message for event in events) > 5

    await eventually(was_turned_away)
    assert written(fleet) == [REPORT]
    await drill.client.resume()

    assert ending(await drill.result(run_id)) == MOVED
    assert written(fleet) == [REPORT, START]


async def test_repair_that_someone_elses_report_scheduled_is_started_only_with_approval(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=emergent())
    await drill.serve()
    fleet.report(vm)
    await eventually(lambda: vm.maintenance and vm.maintenance.can_reschedule)
    run_id = await drill.start(vm, mode="approve", evidence_at=datetime.now(UTC) - timedelta(hours=1))

    assert "Start the repair" in (await drill.reaches(run_id, "awaiting_approval")).gate.action
    await drill.client.approve(run_id)

    assert ending(await drill.result(run_id)) == MOVED
    assert (written(fleet), vm.files()) == ([START], FILES)


@pytest.mark.parametrize("why", ["adopted", "cancelled", "mode lowered"])
async def test_scheduled_repair_is_not_started_without_leave(drill, fleet, why):
    vm = fleet.add_vm("gpu-1", local_ssds=0, repair=emergent(paused=True))
    if why == "adopted":
        fleet.report(vm)
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing")
    if why == "cancelled":
        await drill.client.cancel(run_id)
    if why == "mode lowered":
        await drill.serve(mode="approve")
    vm.repair.paused = False

    async def offered():
        return "gcloud compute instances perform-maintenance gpu-1" in (await drill.client.status(run_id)).next_step

    await eventually(offered)
    vm.maintenance.window_start = time.time()

    assert ending(await drill.result(run_id)) == MOVED
    assert START not in written(fleet)
