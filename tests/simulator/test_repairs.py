"""Each branch of a repair, seen through Google's client."""

from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import pytest
from google.api_core.exceptions import BadRequest, NotFound

from fleetmend.simulator import Fleet, Repair
from tests.simulator.support import FILES, Google, error_code, eventually, settled


def kinds(fleet: Fleet) -> list[str]:
    return [op["operationType"].removeprefix("compute.instances.") for op in fleet.operations()]


@pytest.mark.parametrize("stop_before_done", [False, True])
def test_report_moves_the_vm_and_wipes_its_ssd(fleet: Fleet, google: Google, stop_before_done: bool) -> None:
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(stop_before_done=stop_before_done))
    before = google.get(vm)

    operation = google.report(vm)
    settled(vm)

    after = google.get(vm)
    assert operation.status == operation.Status.PENDING
    assert (after.status, after.id, vm.files()) == ("RUNNING", before.id, {})
    assert vm.reported_hosts == [before.resource_status.physical_host]
    assert after.resource_status.physical_host == vm.host != vm.reported_hosts[0]
    assert kinds(fleet) == [
        "reportHostAsFaulty",
        "upcomingMaintenance",
        "terminateOnHostMaintenance",
        "automaticRestart",
    ]
    stopped, done = map(datetime.fromisoformat, (after.last_stop_timestamp, google.look(operation).end_time))
    assert (stopped < done) == stop_before_done


def test_notice_appears_with_the_running_report_and_clears(fleet: Fleet, google: Google) -> None:
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(paused=True))
    google.running(google.report(vm))

    notice = google.get(vm).resource_status.upcoming_maintenance
    assert (notice.maintenance_status, notice.maintenance_reasons) == (
        "PENDING",
        ["FAILURE_CUSTOMER_REPORTED"],
    )
    assert (vm.status, vm.files()) == ("RUNNING", FILES)

    vm.repair.paused = False
    settled(vm)
    eventually(lambda: "upcoming_maintenance" not in google.get(vm).resource_status)


def test_notice_lingers_after_the_vm_is_back(tmp_path: Path) -> None:
    with Fleet(tmp_path, speedup=200) as fleet, closing(Google(fleet)) as google:
        vm = fleet.add_vm("gpu-1", repair=Repair(report_takes=timedelta(0), repair_takes=timedelta(0)))
        google.report(vm)
        settled(vm)
        after = google.get(vm)
    assert after.status == "RUNNING"
    assert after.resource_status.upcoming_maintenance.maintenance_status == "ONGOING"


def test_all_capacity_vm_returns_on_the_same_host(fleet: Fleet, google: Google) -> None:
    vm = fleet.add_vm("gpu-1", machine_type="a4x-highgpu-4g", reservation="ALL_CAPACITY")
    before = google.get(vm)
    name = before.resource_status.reservation_consumption_info.consumed_reservation.rpartition("/")[2]
    reservation = google.reservations.get(**google.here, reservation=name)
    assert reservation.advanced_deployment_control.reservation_operational_mode == "ALL_CAPACITY"

    google.report(vm)
    eventually(lambda: vm.status == "REPAIRING")
    vm.repair.repair_takes = timedelta(0)
    settled(vm)

    assert (vm.status, vm.host) == ("RUNNING", before.resource_status.physical_host)
    assert google.get(vm).last_start_timestamp != before.last_start_timestamp


def test_live_migration_keeps_the_data_and_the_start_time(fleet: Fleet, google: Google) -> None:
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(path="migrate"))
    before = google.get(vm)
    google.report(vm)
    settled(vm)

    assert vm.host != before.resource_status.physical_host
    assert (google.get(vm).last_start_timestamp, vm.files()) == (before.last_start_timestamp, FILES)
    assert kinds(fleet)[2:] == ["migrateOnHostMaintenance"]


def test_instance_group_recreates_its_member(fleet: Fleet, google: Google) -> None:
    repair = Repair(depleted=True, recreate_zone="us-central1-b")
    vm = fleet.add_vm("gpu-1", instance_group="regional", repair=repair)
    before = google.get(vm)
    assert "/regions/us-central1/" in before.metadata.items[0].value

    assert error_code(google.done(google.report(vm))) is None
    settled(vm)
    with pytest.raises(NotFound):
        google.get(vm)
    repair.depleted = False
    eventually(lambda: vm.status == "RUNNING")

    after = google.instances.get(project=fleet.project, zone="us-central1-b", instance="gpu-1")
    assert str(after.id) == vm.id != str(before.id)
    assert fleet.pool_config()["gce"]["zones"] == ["us-central1-a", "us-central1-b"]


def test_instance_group_recreates_a_member_that_is_stopped(fleet: Fleet, google: Google) -> None:
    vm = fleet.add_vm("gpu-1", instance_group="zonal")
    first_id = vm.id
    google.stop(vm)
    eventually(lambda: vm.status == "RUNNING")
    assert vm.id != first_id


@pytest.mark.parametrize(
    ("repair", "code"),
    [(Repair(path="nothing"), None), (Repair(operation_error="RATE_LIMIT_EXCEEDED"), "RATE_LIMIT_EXCEEDED")],
)
def test_report_can_end_with_the_vm_untouched(fleet: Fleet, google: Google, repair: Repair, code: str) -> None:
    vm = fleet.add_vm("gpu-1", files=FILES, repair=repair)
    before = google.get(vm)
    assert error_code(google.done(google.report(vm))) == code
    assert (google.get(vm), vm.files()) == (before, FILES)


def test_operation_error_is_for_one_report_and_can_be_bare(fleet: Fleet, google: Google) -> None:
    vm = fleet.add_vm("gpu-1", repair=Repair(operation_error="INTERNAL_ERROR", bare_error=True))
    failed = google.done(google.report(vm))
    assert (error_code(failed), "http_error_status_code" in failed) == ("INTERNAL_ERROR", False)
    assert error_code(google.done(google.report(vm))) is None


@pytest.mark.parametrize("repair", [Repair(path="deleted"), Repair(paused=True)])
def test_deletion_fails_the_report(fleet: Fleet, google: Google, repair: Repair) -> None:
    vm = fleet.add_vm("gpu-1", repair=repair)
    operation = google.report(vm)
    if repair.paused:
        fleet.delete(vm)

    assert error_code(google.done(operation)) == "INTERNAL_ERROR"
    with pytest.raises(NotFound):
        google.get(vm)


def test_stuck_report_goes_on_after_a_reset(fleet: Fleet, google: Google) -> None:
    vm = fleet.add_vm("gpu-1", repair=Repair(stuck=True, report_takes=timedelta(0)))
    hopeless = fleet.add_vm("gpu-2", repair=Repair(stuck_for_good=True, report_takes=timedelta(0)))
    operation, other = google.running(google.report(vm)), google.running(google.report(hopeless))

    google.reset(hopeless)
    assert "end_time" not in google.look(operation)
    google.reset(vm)

    assert error_code(google.done(operation)) is None
    assert "end_time" not in google.look(other)


def test_stop_on_a_depleted_block_cancels_the_restart(fleet: Fleet, google: Google) -> None:
    vm = fleet.add_vm("gpu-1", repair=Repair(depleted=True))
    google.report(vm)
    eventually(lambda: vm.status == "REPAIRING")

    google.stop(vm)
    assert error_code(google.start(vm)) == "ZONE_RESOURCE_POOL_EXHAUSTED"
    vm.repair.depleted = False
    settled(vm)

    assert google.get(vm).status == "TERMINATED"
    assert "physical_host" not in google.get(vm).resource_status
    assert error_code(google.start(vm)) is None
    assert vm.host not in vm.reported_hosts


@pytest.mark.parametrize("automatic", [False, True])
def test_terminated_vm_starts_once_the_stockouts_end(fleet: Fleet, google: Google, automatic: bool) -> None:
    vm = fleet.add_vm("gpu-1", automatic_restart=automatic, repair=Repair(stockouts=2, ends_terminated=automatic))
    google.report(vm)
    settled(vm)
    assert vm.status == "TERMINATED"

    codes = [error_code(google.start(vm)) for _ in range(3)]

    assert codes == ["ZONE_RESOURCE_POOL_EXHAUSTED_WITH_DETAILS", "ZONE_RESOURCE_POOL_EXHAUSTED", None]
    assert (vm.status, vm.host in vm.reported_hosts) == ("RUNNING", False)


def test_vm_cannot_start_while_its_own_host_is_in_repair(fleet: Fleet, google: Google) -> None:
    vm = fleet.add_vm("gpu-1", reservation="ALL_CAPACITY", automatic_restart=False)
    google.report(vm)
    eventually(lambda: vm.status == "TERMINATED")
    assert error_code(google.start(vm)) == "ZONE_RESOURCE_POOL_EXHAUSTED"

    vm.repair.repair_takes, vm.repair.start_error = timedelta(0), "QUOTA_EXCEEDED"
    settled(vm)
    assert error_code(google.start(vm)) == "QUOTA_EXCEEDED"
    vm.repair.start_error = None
    assert error_code(google.start(vm)) is None
    assert vm.reported_hosts == [vm.host]


def test_repair_can_leave_little_evidence(fleet: Fleet, google: Google) -> None:
    vm = fleet.add_vm("gpu-1", automatic_restart=None, repair=Repair(system_operations=False, hide_host_after=True))
    google.report(vm)
    settled(vm)

    after = google.get(vm)
    assert (after.status, kinds(fleet)) == ("RUNNING", ["reportHostAsFaulty"])
    assert "automatic_restart" not in after.scheduling
    assert "physical_host" not in after.resource_status


def test_second_report_fails_while_someone_elses_runs(fleet: Fleet, google: Google) -> None:
    vm = fleet.add_vm("gpu-1", repair=Repair(paused=True))
    fleet.report(vm)
    assert fleet.requests() == []
    assert error_code(google.done(google.report(vm))) == "FAILED_WITH_UNEXPECTED_STATUS"


@pytest.mark.parametrize(
    ("keys", "token"),
    [
        ({"status": "TERMINATED"}, "INSTANCE_SHOULD_BE_RUNNING"),
        ({"machine_type": "a3-highgpu-4g"}, "MACHINE_TYPE_NOT_SUPPORTED"),
        ({"reservation": None}, "INSTANCES_WITHOUT_RESERVATION_NOT_SUPPORTED"),
        ({"provisioning_model": "SPOT"}, "INSTANCES_WITHOUT_RESERVATION_NOT_SUPPORTED"),
    ],
)
def test_ineligible_vm_is_refused(fleet: Fleet, google: Google, keys: dict[str, Any], token: str) -> None:
    with pytest.raises(BadRequest, match=token):
        google.report(fleet.add_vm("gpu-1", **keys))
    assert fleet.operations() == []


def test_pending_repair_starts_early_only_if_it_can_be_rescheduled(fleet: Fleet, google: Google) -> None:
    vm = fleet.add_vm("gpu-1", pending_repair="FAILURE_GPU_XID")
    fixed = fleet.add_vm("gpu-2", pending_repair="FAILURE_GPU_XID", can_reschedule=False)
    old_host = vm.host
    for other in (fixed, fleet.add_vm("gpu-3")):
        with pytest.raises(BadRequest):
            google.perform_maintenance(other)

    google.perform_maintenance(vm)
    settled(vm)

    assert (vm.status, vm.host == old_host, vm.reported_hosts) == ("RUNNING", False, [])


def test_other_people_leave_operations_but_no_requests(fleet: Fleet) -> None:
    vm = fleet.add_vm("gpu-1", files=FILES)
    first_id, first_host = vm.id, vm.host

    fleet.migrate(vm)
    assert (vm.host == first_host, vm.files()) == (False, FILES)
    fleet.stop(vm)
    assert (vm.status, vm.files()) == ("TERMINATED", {})
    fleet.start(vm)
    fleet.recreate(vm)

    assert (vm.status, vm.id == first_id, fleet.requests()) == ("RUNNING", False, [])
    assert kinds(fleet) == ["migrateOnHostMaintenance", "stop", "start", "delete", "insert"]
