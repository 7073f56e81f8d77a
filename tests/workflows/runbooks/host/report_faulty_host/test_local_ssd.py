from pathlib import Path

import pytest

from fleetmend.simulator import Repair
from tests.drill import FILES, REPORT, corrupt_backup, ending, eventually, written

pytestmark = pytest.mark.slow


@pytest.fixture
def vm(fleet):
    return fleet.add_vm("gpu-1", files=FILES)


def manifests(fleet):
    return sorted(fleet.backups.glob("*/*/manifest.json"))


async def test_manifest_is_there_before_the_report_is_sent(drill, fleet, vm):
    at_report = []
    fleet.on_request(REPORT, lambda: at_report.extend(manifests(fleet)), after_effect=False)

    result = await drill.run(vm)

    assert at_report == [Path(result.details["backup"]["location"], "manifest.json")]
    assert result.details["restore"] == {"restored": True, "files": 2, "bytes": sum(map(len, FILES.values()))}
    assert vm.files() == FILES


@pytest.mark.parametrize(
    ("backup", "reason"),
    [
        (lambda vm: {"paths": [f"{vm.ssd}/absent"]}, "source_missing"),
        (lambda vm: {"destination": f"{vm.ssd}/checkpoints"}, "destination_on_local_ssd"),
        (lambda vm: {"destination": f"{vm.ssd}-absent"}, "destination_missing"),
        (lambda vm: {"ssh": {"user": "nobody"}}, "ssh_auth_failed"),
    ],
)
async def test_no_verified_backup_means_no_report(drill, fleet, vm, backup, reason):
    await drill.serve(pool={"backup": backup(vm)})

    result = await drill.run(vm)

    assert ending(result) == ("needs_human", reason, "held")
    assert "--no-backup" in result.next_step
    assert (fleet.writes(), vm.files()) == ([], FILES)


async def test_unreachable_guest_means_no_report(drill, fleet, vm):
    vm.ssh_up = False

    assert ending(await drill.run(vm)) == ("needs_human", "guest_unreachable", "held")
    assert fleet.writes() == []


async def test_local_ssd_with_no_destination_is_refused(drill, fleet, vm):
    await drill.serve(pool={"backup": {"destination": None}})

    assert ending(await drill.run(vm)) == ("refused", "backup_not_configured", "untouched")
    assert fleet.writes() == []


@pytest.mark.parametrize("policy", ["best_effort", "skip"])
async def test_policy_can_waive_the_backup_and_the_waiver_is_recorded(drill, fleet, vm, policy):
    vm.ssh_up = False
    await drill.serve(pool={"backup": {"policy": policy}})

    result = await drill.run(vm)

    assert (result.outcome, result.details["backup_waiver"]["policy"]) == ("repaired", policy)
    assert "no up-to-date backup" in result.summary
    assert (written(fleet), vm.files()) == ([REPORT], {})


async def test_file_written_after_the_backup_is_backed_up_before_the_report(drill, fleet, vm):
    fleet.fail(REPORT, "quota")
    fleet.on_request(REPORT, lambda: (vm.ssd / "late").write_bytes(b"late"), after_effect=False)

    assert (await drill.run(vm)).outcome == "repaired"
    assert len(manifests(fleet)) == 2
    assert vm.files() == FILES | {"late": b"late"}


async def test_source_that_keeps_changing_means_no_report(drill, fleet, vm):
    def write():
        (vm.ssd / f"file-{len(fleet.requests())}").write_bytes(b"new")

    fleet.on_request("instances.get", write, times=None)

    assert ending(await drill.run(vm)) == ("needs_human", "source_changing", "held")
    assert fleet.writes() == []


@pytest.mark.parametrize(("rule", "restored"), [("auto", False), ("always", True)])
async def test_data_is_not_restored_by_default_after_silent_corruption(drill, fleet, vm, rule, restored):
    await drill.serve(pool={"backup": {"restore": rule}})

    result = await drill.run(vm, reasons=["performance", "silent_data_corruption"])

    assert (result.outcome, result.details["restore"]["restored"]) == ("repaired", restored)
    assert vm.files() == (FILES if restored else {})
    assert (result.details["backup"]["location"] in result.summary) is not restored


async def test_corrupted_backup_is_not_restored_in_silence(drill, fleet, vm):
    fleet.on_request(REPORT, lambda: corrupt_backup(fleet))

    result = await drill.run(vm)

    assert ending(result) == ("needs_human", "backup_corrupt", "held")
    assert "train.log" not in vm.files()


async def test_restore_waits_for_the_guest_to_boot_and_overwrites_nothing(drill, fleet, vm):
    vm.repair = Repair(paused=True)
    await drill.serve(deadlines={"guest": "1d"})
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing")
    vm.ssh_up, vm.repair.paused = False, False
    await drill.reaches(run_id, "restoring")

    async def says_why_it_waits():
        return (await drill.client.status(run_id)).details.get("progress")

    await eventually(says_why_it_waits)
    (vm.ssd / "train.log").write_bytes(b"a new job")
    vm.ssh_up = True

    assert ending(await drill.result(run_id)) == ("needs_human", "restore_conflict", "held")
    assert vm.files() == FILES | {"train.log": b"a new job"}
