import time

import pytest
from temporalio.exceptions import ActivityError, RetryState, TimeoutType

from fleetmend.activities.providers.gce import activities
from fleetmend.simulator import Repair
from tests.drill import FILES, REPORT, SOON, ending, eventually, written

pytestmark = pytest.mark.slow
DEADLINE = TimeoutType.SCHEDULE_TO_CLOSE


def answer_the_first_start_once_it_has_failed(fleet):
    """So that a stockout is on record at the deadline, however late that start is sent."""

    def failed():
        for _ in range(3000):
            if "error" in fleet.operations("start")[0]:
                return
            time.sleep(0.01)

    fleet.on_request("start", failed)


async def test_vm_without_automatic_restart_is_started(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, automatic_restart=False, repair=Repair(stop_before_done=True))

    assert (await drill.run(vm)).outcome == "repaired"
    assert written(fleet) == [REPORT, "start"]
    assert (vm.status, vm.files()) == ("RUNNING", FILES)


async def test_vm_that_google_gives_up_restarting_is_started(drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0, repair=Repair(ends_terminated=True))
    await drill.serve(deadlines={"automatic_restart": SOON})

    assert (await drill.run(vm)).outcome == "repaired"
    assert written(fleet) == [REPORT, "start"]


async def test_deadline_as_an_older_temporal_reports_it_still_gets_the_vm_started(drill, fleet, monkeypatch):
    reported = []

    def as_before_2026(error):
        reported.append(error.cause.type)
        return RetryState.NON_RETRYABLE_FAILURE if error.cause.type is DEADLINE else error._retry_state

    monkeypatch.setattr(ActivityError, "retry_state", property(as_before_2026))
    vm = fleet.add_vm("gpu-1", local_ssds=0, repair=Repair(ends_terminated=True))
    await drill.serve(deadlines={"automatic_restart": "4h"})

    assert ((await drill.run(vm)).outcome, written(fleet)) == ("repaired", [REPORT, "start"])
    assert DEADLINE in reported


async def test_stockouts_are_retried_each_with_a_new_request_id(drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0, automatic_restart=False, repair=Repair(stockouts=3))

    assert (await drill.run(vm)).outcome == "repaired"
    starts = fleet.requests("start")
    assert len(starts) == len({str(start.query) for start in starts}) == 4
    assert starts[3].time - starts[2].time >= 0.8  # 0.1 s, doubled three times


async def test_stockout_until_the_deadline_goes_to_a_person(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, automatic_restart=False, repair=Repair(stockouts=1000))
    answer_the_first_start_once_it_has_failed(fleet)
    await drill.serve(deadlines={"start": "3h"})

    result = await drill.run(vm)

    assert ending(result) == ("needs_human", "no_capacity", "held")
    assert "RESOURCE_POOL_EXHAUSTED" in result.summary
    assert result.details["backup"]["location"] in result.summary


async def test_stockout_is_named_when_the_deadline_falls_as_a_start_is_sent(drill, fleet, monkeypatch):
    monkeypatch.setattr(activities, "_wait_out", lambda failures, start: None)  # so every look sends one
    vm = fleet.add_vm("gpu-1", local_ssds=0, automatic_restart=False, repair=Repair(stockouts=1000))
    answer_the_first_start_once_it_has_failed(fleet)
    await drill.serve(deadlines={"start": "3h"})

    assert ending(await drill.run(vm)) == ("needs_human", "no_capacity", "held")


async def test_start_that_fails_for_another_cause_is_not_retried(drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0, automatic_restart=False, repair=Repair(start_error="QUOTA_EXCEEDED"))

    result = await drill.run(vm)

    assert ending(result) == ("needs_human", "start_failed", "held")
    assert "QUOTA_EXCEEDED" in result.summary
    assert written(fleet) == [REPORT, "start"]


async def test_depleted_block_is_waited_out_by_default(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(depleted=True))
    await drill.serve(deadlines={"replacement_host": SOON})
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing", "REPAIRING")
    looks = len(fleet.requests("instances.list"))
    await eventually(lambda: len(fleet.requests("instances.list")) > looks + 15)
    vm.repair.depleted = False

    assert (await drill.result(run_id)).outcome == "repaired"
    assert written(fleet) == [REPORT]


async def test_depleted_block_stops_the_vm_where_policy_says_so(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(depleted=True))
    await drill.serve(pool={"repair": {"when_depleted": "stop"}}, deadlines={"replacement_host": SOON})

    assert ending(await drill.run(vm)) == ("needs_human", "block_depleted", "held")
    assert written(fleet) == [REPORT, "stop"]
    assert vm.status == "TERMINATED"


async def test_repair_past_its_deadline_goes_to_a_person(drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0, repair=Repair(depleted=True))
    await drill.serve(deadlines={"repair": "3h"})

    assert ending(await drill.run(vm)) == ("needs_human", "repair_overdue", "held")


async def test_vm_that_a_person_stopped_is_not_started(drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0, repair=Repair(depleted=True))
    await drill.serve(deadlines={"nothing_happened": "3h"})
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing", "REPAIRING")
    fleet.stop(vm)

    assert ending(await drill.result(run_id)) == ("needs_human", "stopped_by_someone_else", "held")
    assert written(fleet) == [REPORT]


@pytest.mark.parametrize(("group", "zone"), [("zonal", None), ("regional", "us-central1-b")])
async def test_vm_that_its_group_recreates_is_followed(drill, fleet, group, zone):
    vm = fleet.add_vm("gpu-1", files=FILES, instance_group=group, repair=Repair(recreate_zone=zone))
    old_id = vm.id

    result = await drill.run(vm)

    assert result.outcome == "repaired"
    assert result.details["after"]["id"] == vm.id != old_id
    assert written(fleet) == [REPORT]
    assert vm.files() == FILES


@pytest.mark.parametrize("group", [None, "zonal"])
async def test_deleted_vm_ends_the_run(drill, fleet, group):
    vm = fleet.add_vm("gpu-1", local_ssds=0, instance_group=group, repair=Repair(path="deleted"))
    await drill.serve(deadlines={"recreate": SOON})

    result = await drill.run(vm)

    assert (result.outcome, result.reason) == ("stopped", "vm_deleted")
    assert written(fleet) == [REPORT]


async def test_strangers_vm_with_the_same_name_gets_no_restore(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(depleted=True))
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing", "REPAIRING")
    fleet.recreate(vm)

    assert (await drill.result(run_id)).reason == "vm_deleted"
    assert vm.files() == {}


@pytest.mark.parametrize("lost", ["drop_request_to", "drop_reply_to"])
async def test_start_that_gets_no_reply_is_followed_up_at_once(drill, fleet, lost):
    vm = fleet.add_vm("gpu-1", local_ssds=0, automatic_restart=False)
    getattr(fleet, lost)("start")
    await drill.serve(deadlines={"start": "30d"})

    assert ((await drill.run(vm)).outcome, vm.status) == ("repaired", "RUNNING")
