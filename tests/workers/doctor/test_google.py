import httpx
import pytest

from fleetmend.config.settings import merged
from fleetmend.simulator.gce import contract
from fleetmend.simulator.gce.prometheus import CLOCK, SPEED
from fleetmend.workers.doctor.permissions import ON_A_VM


def files_under(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


async def test_fleet_in_order_passes_and_is_left_as_it_was(doctor, fleet):
    fleet.add_vm("gpu-1", files={"a": "b"}).guest.log_in("ops")  # at which the simulator writes the guest's /sys
    before = files_under(fleet.root)

    report = await doctor(fleet.pool_config(), mode="auto")

    assert report.of_pools("ok") == [
        *("compute", "compute.read", "compute.reservation", "compute.act"),
        *("logging", "backup", "backup.ssh"),
    ]
    assert {request.method for request in fleet.requests()} == {
        *("instances.list", "instances.get", "instances.testIamPermissions", "reservations.get"),
        *("operations.list", "operations.get", "entries.list"),
    }
    assert (fleet.writes(), fleet.operations()) == ([], [])
    assert files_under(fleet.root) == before


@pytest.mark.parametrize(
    ("mode", "pool_mode", "status"),
    [("observe", "auto", "warning"), ("auto", "observe", "warning"), ("approve", "auto", "failed")],
)
async def test_right_to_act_is_needed_only_by_a_pool_that_acts(doctor, fleet, mode, pool_mode, status):
    fleet.add_vm("gpu-1")
    fleet.withhold("compute.instances.update", "compute.instances.stop", "compute.zoneOperations.get")

    check = (await doctor(fleet.pool_config() | {"mode": pool_mode}, mode=mode))["compute.act"]

    assert check.status == status
    assert ("Before raising the mode" in check.summary) == (status == "warning")
    assert "compute.instances.update, compute.zoneOperations.get on" in check.fix


async def test_identity_with_no_right_to_act_is_told_of_each(doctor, fleet):
    fleet.add_vm("gpu-1", instance_group="zonal")
    fleet.withhold(*ON_A_VM)

    report = await doctor(fleet.pool_config() | {"repair": {"when_depleted": "stop"}}, mode="auto")

    assert [permission for permission in ON_A_VM if permission not in report["compute.act"].fix] == []


@pytest.mark.parametrize(
    ("permission", "name", "status"),
    [
        ("compute.instances.list", "compute", "failed"),
        ("compute.instances.get", "compute.read", "failed"),
        ("compute.zoneOperations.list", "compute.read", "failed"),
        ("compute.reservations.get", "compute.reservation", "warning"),
    ],
)
async def test_missing_right_to_read_is_named(doctor, fleet, permission, name, status):
    fleet.add_vm("gpu-1")
    fleet.withhold(permission)

    check = (await doctor(fleet.pool_config()))[name]

    assert check.status == status
    assert permission in check.fix


@pytest.mark.parametrize(
    ("gce", "status"),
    [({"project": "other"}, "failed"), ({"zones": "us-central1a"}, "failed"), ({"names": "cpu-*"}, "warning")],
)
async def test_pool_that_finds_no_vm_has_no_permission_called_ok(doctor, fleet, gce, status):
    fleet.add_vm("gpu-1")

    report = await doctor(merged(fleet.pool_config(), {"gce": gce}))

    assert report.statuses("compute") == {"compute": status, "compute.read": "unchecked", "compute.act": "unchecked"}
    assert "gce.zones" in report["compute"].fix


async def test_silent_google_fails_in_time_and_hides_no_other_check(doctor, fleet):
    fleet.delay_reply_to("instances.list", 60, times=None)

    report = await doctor(fleet.pool_config(), deadlines={"request": "2s"})

    assert (report["compute"].status, report["logging"].status) == ("failed", "ok")


@pytest.mark.parametrize(("fleets", "pools", "status"), [(2, None, "ok"), (1, None, "warning"), (10, 1, "warning")])
async def test_budget_too_small_for_repairs_that_take_days_is_pointed_out(doctor, fleet, fleets, pools, status):
    for number in range(100):
        fleet.add_vm(f"gpu-{number}", reservation="ALL_CAPACITY")

    pool = fleet.pool_config() | {"budget": {"out_of_service": pools}}
    report = await doctor(pool, budget={"out_of_service": fleets})

    assert report["compute.budget"].status == status


async def test_vms_that_no_run_could_repair_are_pointed_out(doctor, fleet):
    fleet.add_vm("node-1", machine_type="n2-standard-4", reservation=None, labels={"slurm_instance_role": "compute"})

    report = await doctor(fleet.pool_config(), mode="auto")

    assert report.of_pools("warning") == ["compute", "compute.reservation"]
    assert report.of_pools("failed") == ["compute.drain"]


@pytest.mark.parametrize(("runbook", "status"), [("triage-gpu-fault", "warning"), ("triage-slow-workload", "failed")])
async def test_unreadable_log_fails_only_where_it_is_used(doctor, fleet, runbook, status):
    fleet.fail("entries.list", 403)

    check = (await doctor(fleet.pool_config(), routes=[{"match": {"a": "b"}, "runbook": runbook}]))["logging"]

    assert check.status == status
    assert "logging.logEntries.list" in check.fix


async def test_each_query_is_tried(doctor, fleet):
    fleet.add_vm("gpu-1")
    queries = {"clock": CLOCK, "idle": CLOCK + '{node="gone"}', "typo": "avg(("}
    stragglers = {"prometheus": {"url": f"{fleet.endpoint}/prometheus"}, "speed": SPEED + '{job="$job"}'}

    report = await doctor(fleet.pool_config() | {"stragglers": stragglers | {"node_queries": queries}})

    assert report.statuses("promql") == {
        "promql.speed": "ok",
        "promql.clock": "ok",
        "promql.idle": "warning",
        "promql.typo": "failed",
    }


@pytest.mark.parametrize(
    ("backup", "name", "saying"),
    [
        ({"destination": None}, "backup", "no destination"),
        ({"destination": "/nonexistent"}, "backup.ssh", "/nonexistent is not a directory"),
        ({"paths": "/nonexistent"}, "backup.ssh", "/nonexistent is not a directory"),
        ({"ssh": {"known_hosts": "/dev/null"}}, "backup.ssh", "host key"),
        ({"ssh": {"key_file": "/nonexistent"}}, "backup.ssh", "unusable"),
    ],
)
async def test_backup_that_would_fail_is_found_out(doctor, fleet, backup, name, saying):
    fleet.add_vm("gpu-1")
    pool = merged(fleet.pool_config(), {"backup": backup})

    acting, observing = await doctor(pool, mode="auto"), await doctor(pool)

    assert acting.of_pools("failed") == observing.of_pools("warning") == [name]
    assert saying in acting[name].summary


async def test_bucket_is_not_called_ok(doctor, fleet):
    report = await doctor(merged(fleet.pool_config(), {"backup": {"destination": "gs://bucket/x"}}))

    assert report.statuses("backup.") == {"backup.ssh": "unchecked", "backup.bucket": "unchecked"}


def test_simulators_permission_test_has_googles_path():
    from google.cloud.compute_v1.services.instances.transports.rest_base import _BaseInstancesRestTransport as theirs

    (options,) = theirs._BaseTestIamPermissions._get_http_options()
    method = contract.TEST_PERMISSIONS

    assert (method.verb.lower(), contract.PREFIX + method.path) == (options["method"], options["uri"])


@pytest.mark.parametrize(
    ("vm", "body", "withheld", "status"),
    [
        ("gpu-1", {"permissions": ["compute.instances.get"]}, "compute.instances.list", 403),
        ("gpu-1", {"permissions": ["compute.instances.*"]}, "", 400),
        ("gpu-1", {"permissions": ["compute.zoneOperations.get"]}, "", 400),
        ("gpu-1", {"permission": []}, "", 400),
        ("gpu-2", {"permissions": ["compute.instances.get"]}, "", 404),
    ],
)
def test_simulator_refuses_a_bad_permission_test(fleet, vm, body, withheld, status):
    fleet.add_vm("gpu-1")
    fleet.withhold(withheld)
    url = f"{fleet.endpoint}/compute/v1/projects/{fleet.project}/zones/{fleet.zone}/instances/{vm}/testIamPermissions"

    assert httpx.post(url, json=body, trust_env=False).status_code == status


async def test_keys_that_load_but_cannot_be_meant_are_pointed_out(doctor, fleet):
    fleet.add_vm("gpu-1")
    pool = fleet.pool_config() | {"mode": "approve"}
    pool["gce"]["names"] = ["gpus-*"]

    report = await doctor(pool, budget={"out_of_service": 0})

    assert (report["config.mode"].status, report["config.budget"].status) == ("warning", "warning")
    assert "shell pattern gpus-*" in report["compute"].summary


async def test_disk_that_the_paths_leave_out_is_named(doctor, fleet):
    vm = fleet.add_vm("gpu-1", layout="two_disks", second_disk={"a": "b"})
    pool = fleet.pool_config()
    assert "1 file (1 B)" in (await doctor(pool, mode="auto"))["backup.ssh"].summary
    pool["backup"]["paths"] = str(vm.ssd)

    check = (await doctor(pool, mode="auto"))["backup.ssh"]

    assert (check.status, "mnt/disks/ssd1/a" in check.summary, "backup.exclude" in check.fix) == ("failed", True, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ("mkdir alice; echo >alice/a; chmod 600 alice/a", "cannot read /mnt/localssd/alice/a"),
        ("truncate -s 0 a; fallocate -l 70M a; chown ops a", "70.0 MiB is needed"),
        ("chmod 755 /mnt/shared", "cannot write to /mnt/shared"),
    ],
)
async def test_real_login_that_could_not_back_up_fails(doctor, fleet, real_guest, script, cause):
    real_guest.boot("ssd 0 /mnt/localssd", size="100m").sh(f"cd /mnt/localssd; {script}")
    fleet.add_vm("gpu-1", local_ssds=1)
    backup = {"backup": {"destination": "/mnt/shared", "ssh": real_guest.login()}}

    check = (await doctor(fleet.pool_config() | backup, mode="auto"))["backup.ssh"]

    assert (check.status, cause in check.summary) == ("failed", True)
