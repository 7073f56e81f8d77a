"""What is found out, asked and copied before anything is evicted."""

import threading

import pytest

from fleetmend import FaultReport, NotAccepted
from tests.drill import FILES, REPORT, backed_up, ending, eventually, written
from tests.workflows.maintenance.nodes.conftest import evictions

pytestmark = pytest.mark.slow

SECOND = {"shard": b"tokens"}


@pytest.fixture
def vm(fleet):
    return fleet.add_vm("gpu-1", layout="two_disks", local_ssds=4, files=FILES, second_disk=SECOND)


@pytest.mark.parametrize("layout", ["toolkit", "gke"])
async def test_simulated_layouts_come_back_without_what_their_boot_makes(drill, fleet, layout):
    vm = fleet.add_vm("gpu-1", layout=layout, files=FILES)

    result = await drill.run(vm)

    assert (result.outcome, result.details["backup"]["files"]) == ("repaired", len(FILES))
    assert len(result.details["backup"]["left_out"]) == 3
    assert FILES.items() < vm.files().items()


async def test_plan_shows_what_is_left_out(drill, vm):
    await drill.serve(mode="observe", pool={"backup": {"exclude": "*/{name}-tmp/"}})

    plan = " ".join((await drill.run(vm)).details["plan"])

    assert "every file system on Local SSD" in plan
    assert "Docker's images and containers (not its volumes)" in plan
    assert "LOST, by backup.exclude: */gpu-1-tmp." in plan


async def test_question_names_the_paths_that_a_pattern_lets_go(drill, vm):
    vm.guest.write({"run-7/cache/a": b"a"})
    await drill.serve(pool={"backup": {"exclude": ["*/cache", "*/nothing"]}})

    run_id = await drill.start(vm, mode="approve")
    await drill.reaches(run_id, "awaiting_approval")

    assert f"LOST, by backup.exclude: {vm.ssd}/run-7/cache." in (await drill.client.status(run_id)).gate.data_at_risk


@pytest.mark.parametrize("fault", ["guest_unreachable", "local_ssd_not_covered", "destination_missing"])
async def test_backup_that_would_fail_or_fall_short_evicts_nothing(drill, fleet, cluster, vm, node, serve, fault):
    node.add_pod("trainer-0")
    vm.ssh_up = fault != "guest_unreachable"
    backup = {
        "local_ssd_not_covered": {"paths": str(vm.ssd)},
        "destination_missing": {"destination": f"{vm.guest.tmp}/x"},
    }
    await serve(pool={"backup": backup.get(fault, {})})

    assert ending(await drill.run(vm)) == ("needs_human", fault, "held")
    assert (evictions(cluster), fleet.writes()) == ([], [])


async def test_login_that_breaks_while_the_question_stands_evicts_nothing(drill, cluster, vm, node):
    node.add_pod("trainer-0")
    run_id = await drill.start(vm, mode="approve")
    gate = (await drill.reaches(run_id, "awaiting_approval")).gate
    vm.ssh_up = False
    await drill.client.approve(run_id)

    assert f"3 files (34.2 KiB) in {vm.guest.disks[1]}, {vm.ssd}" in gate.data_at_risk
    assert ending(await drill.result(run_id)) == ("needs_human", "guest_unreachable", "held")
    assert evictions(cluster) == []


async def test_exclude_lets_a_disk_go(drill, vm):
    await drill.serve(pool={"backup": {"paths": str(vm.ssd), "exclude": str(vm.guest.disks[1])}})

    assert (await drill.run(vm)).outcome == "repaired"
    assert (vm.files(), vm.files(1)) == (FILES, {})


async def test_best_effort_saves_what_it_can_and_records_the_rest(drill, vm):
    await drill.serve(pool={"backup": {"paths": str(vm.ssd), "policy": "best_effort"}})

    result = await drill.run(vm)

    assert (result.outcome, vm.files()) == ("repaired", FILES)
    assert str(vm.guest.disks[1]) in result.details["backup_waiver"]["why"]


async def test_disks_with_nothing_to_save_need_no_backup(drill, fleet, vm):
    await drill.serve(pool={"backup": {"exclude": [str(disk) for disk in vm.guest.disks]}})

    assert ((await drill.run(vm)).outcome, [*fleet.backups.iterdir()]) == ("repaired", [])


async def test_copy_begins_at_the_approval_and_after_the_drain_takes_only_the_changes(drill, fleet, vm, node, serve):
    job = node.add_pod("trainer-0", owner="Job")
    await serve(mode="approve", pool={"drain": {"how": "wait"}})
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "awaiting_approval")
    assert not [*fleet.backups.iterdir()]
    await drill.client.approve(run_id)
    (early,) = await eventually(lambda: [*fleet.backups.rglob("data/files-*.tar")])
    await drill.reaches(run_id, "draining", "to finish")
    copied = early.stat().st_mtime_ns
    vm.guest.write({"train.log": b"done\n"})
    job.finish()

    assert (await drill.result(run_id)).outcome == "repaired"
    assert (vm.files(), vm.files(1)) == (FILES | {"train.log": b"done\n"}, SECOND)
    assert early.stat().st_mtime_ns == copied
    assert backed_up(early.parents[1], f"files-*[!{early.stem[-1]}].tar") == {vm.ssd / "train.log": b"done\n"}


async def test_cancel_stops_the_early_copy_which_shows_its_progress(drill, fleet, vm):
    with (vm.ssd / "endless").open("wb") as file:
        file.truncate(1 << 40)
    run_id = await drill.start(vm, mode="approve")
    await drill.reaches(run_id, "awaiting_approval")
    await drill.client.pause("upgrade")
    await drill.client.approve(run_id)

    async def copying():
        return "/s, about" in (await drill.client.status(run_id)).details.get("progress", "")

    await eventually(copying)
    await drill.client.cancel(run_id)
    result = await drill.result(run_id)

    assert (ending(result), "unfinished backup" in result.summary) == (("stopped", "cancelled", "returned"), True)
    assert not [*vm.guest.home.rglob("job.json")]


@pytest.mark.parametrize("operation", ["copy_early", "back_up"])
async def test_look_that_is_under_way_at_a_cancel_does_not_start_the_copy_again(drill, fleet, vm, operation):
    with (vm.ssd / "endless").open("wb") as file:
        file.truncate(1 << 40)
    looking, stopped, looked = threading.Event(), threading.Event(), threading.Event()

    def hold_a_look_back(_, given, is_over):
        if f'"operation": "{operation}", '.encode() in given:
            (looked if is_over else looking).set()
            if not is_over:
                stopped.wait(3)
        elif b'"operation": "stop", ' in given and is_over:
            stopped.set()
        return True

    fleet.on_ssh_session(hold_a_look_back)
    run_id = await drill.start(vm, mode="approve")
    await drill.reaches(run_id, "awaiting_approval")
    if operation == "copy_early":
        await drill.client.pause("upgrade")
    await drill.client.approve(run_id)
    await eventually(looking.is_set)
    await drill.client.cancel(run_id)

    assert ending(await drill.result(run_id)) == ("stopped", "cancelled", "returned")
    await eventually(lambda: looked.is_set() and stopped.is_set())
    assert not [*vm.guest.home.rglob("job.json")]


async def test_approver_may_waive_the_backup_under_their_name(drill, fleet, vm):
    run_id = await drill.start(vm, mode="approve")
    await drill.reaches(run_id, "awaiting_approval")
    await drill.client.approve(run_id, by="ana", no_backup=True)

    result = await drill.result(run_id)

    assert (result.outcome, result.details["backup_waiver"]["by"]) == ("repaired", "ana")
    assert (written(fleet), vm.files(), [*fleet.backups.iterdir()]) == ([REPORT], {}, [])


async def test_request_for_no_backup_asks_a_person_even_in_auto(drill, fleet, vm):
    vm.ssh_up = False
    run_id = await drill.start(vm, no_backup=True)

    gate = (await drill.reaches(run_id, "awaiting_approval")).gate
    await drill.client.approve(run_id, by="ana")

    assert "NO backup" in gate.data_at_risk
    assert (await drill.result(run_id)).details["backup_waiver"]["by"] == "ana"


async def test_pool_can_forbid_a_waiver(drill, fleet, vm):
    await drill.serve(mode="approve", pool={"backup": {"waivable": False}})
    assert ending(await drill.client.run(FaultReport(target=vm.path, no_backup=True)))[:2] == (
        "refused",
        "backup_not_waivable",
    )
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "awaiting_approval")

    with pytest.raises(NotAccepted, match="waivable"):
        await drill.client.approve(run_id, no_backup=True)
    await drill.client.approve(run_id)

    assert len(backed_up((await drill.result(run_id)).details["backup"]["location"])) == 3
