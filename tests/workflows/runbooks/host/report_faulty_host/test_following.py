import asyncio
from datetime import timedelta

import pytest

from fleetmend.simulator import Fleet, Repair
from tests.drill import FILES, REPORT, SOON, Drill, ending, eventually, written

pytestmark = pytest.mark.slow

IN_PLACE = {"machine_type": "a4x-highgpu-4g", "reservation": "ALL_CAPACITY"}


@pytest.mark.parametrize("stop_before_done", [False, True])
async def test_vm_moves_and_the_result_keeps_the_chain_of_operations(drill, fleet, stop_before_done):
    vm = fleet.add_vm("gpu-1", files=FILES, automatic_restart=None, repair=Repair(stop_before_done=stop_before_done))
    faulty = vm.host

    result = await drill.run(vm)

    assert ending(result) == ("repaired", "moved_to_new_host", "returned")
    assert (result.details["before"]["host"], result.details["after"]["host"]) == (faulty, vm.host)
    operations = result.details["operations"]
    assert {op["type"] for op in operations} == {
        REPORT,
        "upcomingMaintenance",
        "terminateOnHostMaintenance",
        "automaticRestart",
    }
    assert all(op["inserted_at"] for op in operations)
    assert operations[0]["ended_at"] > operations[0]["inserted_at"]
    assert f'instance_id="{vm.id}"' in result.details["logging_query"]
    assert result.details["speedup"] == fleet.speedup
    assert written(fleet) == [REPORT]
    assert vm.reported_hosts == [faulty] != [vm.host]
    assert vm.files() == FILES


async def test_vm_is_followed_without_any_system_operation(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(system_operations=False))

    assert (await drill.run(vm)).reason == "moved_to_new_host"
    assert vm.files() == FILES


async def test_operations_that_expire_while_no_worker_runs_do_not_matter(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(paused=True))
    fleet.operation_retention = timedelta(0)
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing")
    await drill.stop_worker()
    vm.repair.paused = False
    await eventually(lambda: not vm.under_repair)
    await drill.serve()

    result = await drill.result(run_id)

    assert (result.outcome, result.details["operations"][0]["status"]) == ("repaired", "EXPIRED")
    assert vm.files() == FILES


async def test_live_migration_leaves_the_files_alone(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, machine_type="a4-highgpu-8g", repair=Repair(path="migrate"))

    result = await drill.run(vm)

    assert result.outcome == "repaired"
    assert "migrated live" in result.summary
    assert result.details["restore"]["restored"] is False
    assert vm.files() == FILES


@pytest.mark.parametrize("automatic_restart", [True, False])
async def test_fourteen_day_repair_in_place_stays_under_500_events(connection, tmp_path, automatic_restart):
    with Fleet(tmp_path, speedup=30_000, project=f"in-place-{automatic_restart}".lower()) as fleet:
        repair = Repair(repair_takes=timedelta(days=14))
        vm = fleet.add_vm("gpu-1", files=FILES, automatic_restart=automatic_restart, repair=repair, **IN_PLACE)
        drill, host = Drill(connection, fleet), vm.host
        try:
            result = await drill.run(vm)
        finally:
            await drill.stop_worker()

        assert ending(result) == ("repaired", "repaired_in_place", "returned")
        assert (vm.host, vm.files(), len(vm.reported_hosts)) == (host, FILES, 1)
    events = len((await drill.history(result.run_id)).events)
    print(f"{events} history events")
    assert events < 500


async def test_same_host_is_no_repair_where_google_should_move_the_vm(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(path="in_place", repair_takes=timedelta(minutes=5)))

    assert ending(await drill.run(vm)) == ("needs_human", "same_host", "held")
    assert vm.files() == FILES


async def test_finished_report_that_changes_nothing_goes_to_a_person(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(path="nothing"))
    await drill.serve(deadlines={"nothing_happened": SOON})

    result = await drill.run(vm)

    assert ending(result) == ("needs_human", "nothing_happened", "held")
    assert result.details["backup"]["location"] in result.summary
    assert written(fleet) == [REPORT]


@pytest.mark.parametrize(
    "traits", [{"show_host": False}, {"repair": Repair(hide_host_after=True)}], ids=["before", "after"]
)
async def test_unknown_host_is_never_taken_for_a_move(drill, fleet, traits):
    vm = fleet.add_vm("gpu-1", files=FILES, **traits)
    await drill.serve(deadlines={"automatic_restart": SOON})

    assert ending(await drill.run(vm)) == ("needs_human", "host_unknown", "held")
    assert vm.files() == FILES


async def test_stuck_operation_gets_one_restart_that_even_auto_mode_asks_for(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(stuck=True))
    await drill.serve(deadlines={"stuck_operation": SOON})
    run_id = await drill.start(vm)

    assert "Reset gpu-1" in (await drill.reaches(run_id, "awaiting_approval")).gate.action
    assert written(fleet) == [REPORT]
    await drill.client.approve(run_id)

    assert (await drill.result(run_id)).reason == "moved_to_new_host"
    assert written(fleet) == [REPORT, "reset"]
    assert vm.files() == FILES


async def test_operation_still_stuck_after_its_restart_goes_to_a_person(drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0, repair=Repair(stuck=True, stuck_for_good=True))
    fleet.drop_reply_to("reset")
    await drill.serve(deadlines={"stuck_operation": SOON, "nothing_happened": SOON})
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "awaiting_approval")
    await drill.client.approve(run_id)

    assert ending(await drill.result(run_id)) == ("needs_human", "operation_stuck", "held")
    assert written(fleet) == [REPORT, "reset"]


async def test_stuck_operation_is_not_restarted_without_an_answer(drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0, repair=Repair(stuck=True))
    await drill.serve(deadlines={"stuck_operation": SOON, "approval": SOON})

    assert ending(await drill.run(vm)) == ("needs_human", "operation_stuck", "held")
    assert written(fleet) == [REPORT]


@pytest.mark.parametrize("answer", [None, "reject", "cancel"])
async def test_slow_operation_that_finishes_needs_no_restart(drill, fleet, answer):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(paused=True))
    await drill.serve(deadlines={"stuck_operation": SOON})
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "awaiting_approval")
    if answer:
        await getattr(drill.client, answer)(run_id)
        await drill.reaches(run_id, "repairing", "stuck")
    vm.repair.paused = False

    assert (await drill.result(run_id)).outcome == "repaired"
    assert written(fleet) == [REPORT]
    assert vm.files() == FILES


async def test_deadline_that_passed_while_no_worker_ran_gets_a_last_look(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(depleted=True))
    await drill.serve(deadlines={"repair": "12h"})
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing", "REPAIRING")
    await drill.stop_worker()
    vm.repair.depleted = False

    async def deadline_passed():
        described = await drill.temporal.get_workflow_handle(run_id).describe()
        return not described.raw_description.pending_activities

    await eventually(deadline_passed)
    await drill.serve()

    assert (await drill.result(run_id)).outcome == "repaired"
    assert vm.files() == FILES


async def test_persons_restart_on_the_same_host_is_not_a_repair_in_place(drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0, repair=Repair(path="nothing"), **IN_PLACE)
    await drill.serve(deadlines={"nothing_happened": SOON})
    host, loop, started, restarts = vm.host, asyncio.get_running_loop(), asyncio.Future(), []

    async def is_waiting():
        return "Waiting for Google to stop" in (await drill.client.status(await started)).summary

    def restart():
        if not restarts and asyncio.run_coroutine_threadsafe(is_waiting(), loop).result():
            fleet.stop(vm)
            fleet.start(vm)
            vm.host = host
            restarts.append(vm.name)

    # The worst moment: after a look has listed the operations, and before it reads the VM.
    fleet.on_request("instances.get", restart, after_effect=False, times=None)
    started.set_result(run_id := await drill.start(vm))

    assert ending(await drill.result(run_id)) == ("needs_human", "nothing_happened", "held")
    assert restarts == ["gpu-1"]


async def test_permission_that_is_lost_for_a_while_does_not_end_a_repair(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, automatic_restart=False)
    fleet.on_request(REPORT, lambda: fleet.fail("instances.get", 403, times=3))

    assert (await drill.run(vm)).outcome == "repaired"
    assert vm.files() == FILES


async def test_restart_that_google_refuses_does_not_end_the_following(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(paused=True))
    fleet.fail("reset", 403)
    await drill.serve(deadlines={"stuck_operation": SOON})
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "awaiting_approval")
    await drill.client.approve(run_id)
    await drill.reaches(run_id, "repairing", "stuck")
    vm.repair.paused = False

    assert (await drill.result(run_id)).outcome == "repaired"
    assert vm.files() == FILES
