from datetime import UTC, datetime, timedelta

import pytest

from fleetmend.simulator import Repair
from tests.drill import FILES, REPORT, SOON, ending, eventually, written

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("traits", "reason", "cause"),
    [
        ({"status": "TERMINATED"}, "not_running", "TERMINATED"),
        ({"status": "REPAIRING"}, "not_running", "REPAIRING"),
        ({"machine_type": "a3-highgpu-4g"}, "machine_type_not_supported", "a3-highgpu-4g"),
        ({"reservation": None, "provisioning_model": "STANDARD"}, "no_reservation", "no reservation"),
        ({"provisioning_model": "SPOT"}, "spot_not_supported", "Spot"),
        ({"labels": {"slurm_instance_role": "compute"}}, "drain_not_configured", "Slurm"),
        ({"labels": {"goog-gke-node": ""}}, "drain_not_configured", "GKE"),
    ],
)
async def test_ineligible_vm_is_refused_with_the_cause_and_untouched(drill, fleet, traits, reason, cause):
    vm = fleet.add_vm("gpu-1", **traits)

    result = await drill.run(vm)

    assert ending(result) == ("refused", reason, "untouched")
    assert cause in result.summary
    assert result.next_step
    assert (fleet.writes(), vm.ssh_commands) == ([], [])


async def test_no_drain_lets_a_slurm_node_be_reported(drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0, labels={"slurm_instance_role": "compute"})
    await drill.serve(pool={"no_drain": True})

    assert (await drill.run(vm)).outcome == "repaired"
    assert written(fleet) == [REPORT]


@pytest.mark.parametrize(
    ("traits", "repair", "code"),
    [
        ({"machine_type": "n2-standard-4"}, {"machine_types": ["n2-*"]}, "MACHINE_TYPE_NOT_SUPPORTED"),
        ({"reservation": None}, {"require_reservation": False}, "INSTANCES_WITHOUT_RESERVATION_NOT_SUPPORTED"),
    ],
)
async def test_config_can_leave_the_last_word_to_google(drill, fleet, traits, repair, code):
    vm = fleet.add_vm("gpu-1", local_ssds=0, **traits)
    await drill.serve(pool={"repair": repair})

    result = await drill.run(vm)

    assert result.outcome == "needs_human"
    assert code in result.summary


async def test_observe_shows_the_plan_and_writes_nothing(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, automatic_restart=False)
    await drill.serve(mode="observe")

    result = await drill.run(vm, mode="auto", reasons="performance=slow")

    assert ending(result) == ("planned", "observe_mode", "untouched")
    plan = " ".join(result.details["plan"])
    for expected in (str(fleet.backups), "PERFORMANCE=slow", "Start the VM", vm.host, "Restore"):
        assert expected in plan
    assert (result.details["before"]["id"], result.details["before"]["host"]) == (vm.id, vm.host)
    assert result.details["reservation_mode"] == "HIGHLY_AVAILABLE_CAPACITY"
    assert (fleet.writes(), vm.ssh_commands, list(fleet.backups.iterdir())) == ([], [], [])


@pytest.mark.parametrize("zones", [None, []], ids=["listed zones", "every zone"])
async def test_every_way_of_naming_a_vm_finds_it(drill, fleet, zones):
    vm = fleet.add_vm("gpu-1")
    fleet.add_vm("gpu-2", zone="us-east1-b")
    fleet.page_size = 1
    await drill.serve(mode="observe", pool={"gce": {} if zones is None else {"zones": zones}})

    url = f"https://www.googleapis.com/compute/v1/{vm.path}"
    for target in (url, f"gce://{fleet.project}/{fleet.zone}/gpu-1", "gpu-1", vm.id):
        result = await drill.run(target)
        assert (result.outcome, result.target) == ("planned", vm.path)


async def test_name_in_two_pools_is_refused_until_one_is_chosen(drill, fleet):
    fleet.add_vm("gpu-1")
    await drill.serve(mode="observe", pools={"other": fleet.pool_config()})

    assert (await drill.run("gpu-1")).reason == "ambiguous_target"
    assert (await drill.run("gpu-1", pool="other")).outcome == "planned"


async def test_target_outside_the_pools_or_absent_is_refused(drill, fleet):
    vm = fleet.add_vm("gpu-1")
    await drill.serve(pool={"gce": {"names": ["train-*"]}})

    assert (await drill.run(vm)).reason == "not_in_a_pool"
    assert (await drill.run(vm.id)).reason == "vm_not_found"
    assert (await drill.run("train-9")).reason == "vm_not_found"
    assert (await drill.run(f"projects/other/zones/{fleet.zone}/instances/train-1")).reason == "not_in_a_pool"
    assert "did you mean sim" in (await drill.run("train-1", pool="simm")).summary
    assert fleet.writes() == []


async def test_pending_repair_is_offered_and_started_instead_of_a_report(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, pending_repair="FAILURE_GPU_XID")
    run_id = await drill.start(vm, mode="approve")

    assert "FAILURE_GPU_XID" in (await drill.reaches(run_id, "awaiting_approval")).gate.action
    await drill.client.approve(run_id)

    assert (await drill.result(run_id)).outcome == "repaired"
    assert written(fleet) == ["performMaintenance"]
    assert vm.files() == FILES


@pytest.mark.parametrize(("traits", "request_"), [({"can_reschedule": False}, {}), ({}, {"report_anyway": True})])
async def test_host_with_a_pending_repair_can_still_be_reported(drill, fleet, traits, request_):
    vm = fleet.add_vm("gpu-1", local_ssds=0, pending_repair="FAILURE_GPU_XID", **traits)

    assert (await drill.run(vm, **request_)).outcome == "repaired"
    assert written(fleet) == [REPORT]


async def test_report_in_progress_is_adopted_and_the_files_still_saved(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(paused=True))
    fleet.report(vm)
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing")
    vm.repair.paused = False

    result = await drill.result(run_id)

    assert (result.outcome, result.details["adopted"]) == ("repaired", True)
    assert fleet.writes() == []
    assert vm.files() == FILES


async def test_repair_that_has_stopped_the_vm_already_is_adopted_and_the_loss_named(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(depleted=True))
    fleet.report(vm)
    await eventually(lambda: vm.status == "REPAIRING")
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing")
    vm.repair.depleted = False

    result = await drill.result(run_id)

    assert result.outcome == "repaired"
    assert "no up-to-date backup" in result.summary
    assert fleet.writes() == []


@pytest.mark.parametrize("path", ["move", "migrate"])
async def test_evidence_older_than_the_last_move_reports_nothing(drill, fleet, path):
    seen_at = datetime.now(UTC) - timedelta(seconds=1)
    vm = fleet.add_vm("gpu-1", repair=Repair(path=path))
    fleet.report(vm)
    await eventually(lambda: not vm.under_repair)

    assert ending(await drill.run(vm, evidence_at=seen_at)) == ("nothing_to_do", "stale_evidence", "untouched")
    assert fleet.writes() == []


@pytest.mark.parametrize(
    ("error", "reason"), [(403, "permission_denied"), (401, "no_credentials"), (503, "google_unavailable")]
)
async def test_api_that_will_not_answer_refuses_the_run(drill, fleet, error, reason):
    vm = fleet.add_vm("gpu-1")
    fleet.fail("instances.get", error, times=None)
    await drill.serve(deadlines={"api": SOON})

    assert ending(await drill.run(vm)) == ("refused", reason, "untouched")
    assert fleet.writes() == []


async def test_passing_read_errors_and_an_unreadable_reservation_do_not_stop_a_repair(drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0)
    for error in (429, 500, "quota"):
        fleet.fail("instances.get", error)
    fleet.drop_reply_to("operations.list")
    fleet.fail("reservations.get", 403, times=None)
    await drill.serve(deadlines={"api": "2d"})

    result = await drill.run(vm)

    assert (result.outcome, result.details["reservation_mode"]) == ("repaired", None)
