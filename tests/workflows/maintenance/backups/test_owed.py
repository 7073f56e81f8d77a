"""A restore that is owed stays owed."""

from unittest.mock import AsyncMock

import pytest

from fleetmend import ReleaseRequest, RestoreBackup
from fleetmend.simulator import Repair
from fleetmend.workflows.maintenance.lease import GuardHold
from tests.drill import FILES, REPORT, ending, eventually, written
from tests.workers.gateway.board.support import board_with
from tests.workers.gateway.conftest import callers as callers
from tests.workers.gateway.conftest import open_gateway as open_gateway

pytestmark = pytest.mark.slow


async def owed(drill):
    return [each.location for each in (await drill.client.guard(fresh=True)).owed]


async def nothing_is_open(drill):
    """By Temporal's list, which lags."""
    return not await drill.client.list(open_only=True)


async def fail_to_restore(drill, fleet, vm):
    fleet.on_request(REPORT, lambda: setattr(vm, "ssh_up", False))
    result = await drill.run(vm)
    assert ending(result) == ("needs_human", "guest_unreachable", "held")
    vm.ssh_up = True
    return result.details["backup"]["location"]


async def test_node_is_released_only_after_its_restore(drill, fleet, vm, node, open_gateway):
    location = await fail_to_restore(drill, fleet, vm)
    await board_with(await open_gateway(), "Restore owed", location)

    for request in ({}, {"force": True, "reason": "in a hurry"}):
        refused = await drill.client.run(ReleaseRequest(target="gpu-1", **request))
        assert (refused.outcome, refused.reason, node.unschedulable) == ("refused", "restore_owed", True)
    again = await drill.run(vm)
    assert (again.reason, "restore-backup" in again.next_step) == ("recently_repaired", True)

    restored = await drill.client.run(RestoreBackup(target="gpu-1"))
    assert (ending(restored), restored.outcome.exit_code) == (("done", "restored", "held"), 0)
    assert (vm.files(), node.unschedulable, await owed(drill)) == (FILES, True, [])
    for namesake in (vm.path.replace(vm.zone, "asia-east1-a"), "gpu-1.c.other.internal"):
        assert (await drill.client.run(ReleaseRequest(target=namesake))).reason == "unknown_target"
    dns_name = f"gpu-1.{vm.zone}.c.{vm.project}.internal"
    assert (await drill.client.run(ReleaseRequest(target=dns_name))).reason == "released"
    assert (node.unschedulable, written(fleet)) == (False, [REPORT])


async def test_waiver_is_explicit_and_recorded_and_keeps_the_backup(drill, fleet, vm, node):
    location = await fail_to_restore(drill, fleet, vm)

    result = await drill.client.run(ReleaseRequest(target="gpu-1", no_restore=True, reason="only scratch", by="ana"))

    assert result.details["restore_waiver"] == {"locations": [location], "why": "only scratch", "by": "ana"}
    assert (node.unschedulable, await owed(drill)) == (False, [])
    later = await drill.client.run(RestoreBackup(target="gpu-1", location=f"{location}/"))
    assert (ending(later), vm.files(), node.unschedulable) == (("done", "restored", "untouched"), FILES, False)
    assert (await drill.client.guard(fresh=True)).holders == ()


async def test_second_repair_does_not_return_a_node_that_lacks_the_files_of_the_first(drill, fleet, vm):
    location = await fail_to_restore(drill, fleet, vm)

    assert ending(await drill.run(vm, again=True)) == ("needs_human", "restore_owed", "held")
    assert await owed(drill) == [location]
    assert ((await drill.client.run(RestoreBackup(target=vm.path))).outcome, vm.files()) == ("done", FILES)


async def test_restore_that_clashes_is_still_owed(drill, fleet, vm):
    location = await fail_to_restore(drill, fleet, vm)
    vm.guest.write({"train.log": b"a new job"})

    result = await drill.client.run(RestoreBackup(target=vm.path))

    assert (ending(result), await owed(drill)) == (("needs_human", "restore_conflict", "held"), [location])
    assert vm.files() == FILES | {"train.log": b"a new job"}


@pytest.mark.parametrize("guard_was_told", [True, False], ids=["", "as the first release left it"])
@pytest.mark.parametrize("how", ["terminated", "failed"])
async def test_restore_is_owed_however_the_run_ended(drill, fleet, vm, node, monkeypatch, how, guard_was_told):
    with monkeypatch.context() as earlier:
        if not guard_was_told:
            earlier.setattr(GuardHold, "owe", AsyncMock())
        if how == "failed":
            await fail_to_restore(drill, fleet, vm)
        else:
            vm.repair = Repair(paused=True)
            await drill.reaches(run_id := await drill.start(vm), "repairing")
            await drill.temporal.get_workflow_handle(run_id).terminate()
            vm.repair.paused = False
            await eventually(lambda: not vm.under_repair)

    await eventually(lambda: nothing_is_open(drill))
    assert (await drill.client.run(ReleaseRequest(target="gpu-1"))).reason == "restore_owed"
    assert ((await drill.client.run(RestoreBackup(target="gpu-1"))).outcome, vm.files()) == ("done", FILES)
    assert (await drill.client.run(ReleaseRequest(target="gpu-1"))).reason == "released"


@pytest.mark.parametrize(
    ("traits", "reasons"),
    [
        ({}, "performance"),
        ({}, "silent_data_corruption"),
        ({"repair": Repair(path="migrate")}, "performance"),
        ({"repair": Repair(operation_error="INTERNAL_ERROR")}, "performance"),
    ],
    ids=["restored", "not wanted", "migrated", "refused by Google"],
)
async def test_nothing_is_owed_when_the_files_are_back_unwanted_or_never_left(drill, fleet, traits, reasons):
    result = await drill.run(fleet.add_vm("gpu-1", files=FILES, **traits), reasons=reasons)

    assert ("backup" in result.details, await owed(drill)) == (True, [])


async def test_request_cannot_bring_a_backup_of_its_own(drill, fleet, vm, tmp_path):
    await drill.serve()

    assert (await drill.client.run(RestoreBackup(target="gpu-1"))).reason == "nothing_owed"
    foreign = await drill.client.run(RestoreBackup(target="gpu-1", location=f"{tmp_path}/gpu-1-7/1"))
    absent = await drill.client.run(RestoreBackup(target="gpu-1", location=f"{fleet.backups}/gpu-1-7/1"))
    assert ending(foreign) == ("refused", "not_our_backup", "untouched")
    assert ending(absent) == ("needs_human", "backup_missing", "untouched")


async def test_vm_that_restarts_by_itself_after_its_backup_is_owed_it(drill, fleet, vm, node):
    def crash(_, given, has_run):
        if has_run and b'"operation": "check_source"' in given and not vm.restarts:
            fleet.stop(vm)
            fleet.start(vm)
        return True

    fleet.on_ssh_session(crash)

    assert (ending(await drill.run(vm)), fleet.writes()) == (("needs_human", "restore_owed", "held"), [])
    assert ((await drill.client.run(RestoreBackup(target="gpu-1"))).outcome, vm.files()) == ("done", FILES)


async def test_restore_to_another_machine_settles_nothing(drill, fleet, vm):
    location = await fail_to_restore(drill, fleet, vm)
    fleet.add_vm("gpu-2")
    await drill.serve(pool={"backup": {"ssh": {"user": "gpu-1"}}})  # so that it has the same paths

    assert (await drill.client.run(RestoreBackup(target="gpu-2", location=location))).outcome == "done"
    assert await owed(drill) == [location]


async def test_worker_tells_the_guard_what_the_first_release_left_owed(drill, fleet, vm, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(GuardHold, "owe", AsyncMock())
        location = await fail_to_restore(drill, fleet, vm)
    await eventually(lambda: nothing_is_open(drill))
    assert await owed(drill) == []

    await drill.serve()

    assert await eventually(lambda: owed(drill)) == [location]


async def test_debt_to_a_deleted_vm_is_waived_as_printed(drill, fleet):
    result = await drill.run(fleet.add_vm("gpu-1", files=FILES, repair=Repair(path="deleted")))
    assert (result.reason, "--force --no-restore --reason WHY" in result.next_step) == ("vm_deleted", True)

    await drill.client.run(ReleaseRequest(target="gpu-1", force=True, no_restore=True, reason="WHY"))

    assert await owed(drill) == []
