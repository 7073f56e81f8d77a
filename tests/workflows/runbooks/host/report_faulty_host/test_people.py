import asyncio
import threading
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.client import WorkflowUpdateFailedError

from fleetmend import FaultReport, NotAccepted
from fleetmend.simulator import Repair
from tests.drill import FILES, REPORT, SOON, ending, eventually, stall_backups, written

pytestmark = pytest.mark.slow


@pytest.fixture
def vm(fleet):
    return fleet.add_vm("gpu-1", files=FILES)


@pytest.fixture
async def waiting(drill, vm):
    run_id = await drill.start(vm, mode="approve")
    await drill.reaches(run_id, "awaiting_approval")
    return run_id


async def test_nothing_happens_before_approval_and_the_approver_is_recorded(drill, fleet, vm, waiting):
    gate = (await drill.client.status(waiting)).gate
    assert vm.id in gate.identity
    assert vm.host in gate.identity
    assert "16 Local SSDs" in gate.data_at_risk
    assert (fleet.writes(), [*fleet.backups.iterdir()]) == ([], [])

    await drill.client.approve(waiting, by="ops", note="seen in dmesg", gate=gate.id)

    result = await drill.result(waiting)
    [answer] = result.details["approvals"]
    assert result.outcome == "repaired"
    assert (answer["by"], answer["note"], answer["verified"]) == ("ops", "seen in dmesg", False)


async def test_rejection_stops_the_run(drill, fleet, waiting):
    await drill.client.reject(waiting, by="ops", note="wrong node")

    result = await drill.result(waiting)

    assert ending(result) == ("stopped", "rejected", "returned")
    assert "wrong node" in result.summary
    assert fleet.writes() == []
    with pytest.raises(NotAccepted, match="already ended"):
        await drill.client.approve(waiting)


async def test_silence_is_a_no(drill, fleet, vm):
    await drill.serve(mode="approve", deadlines={"approval": SOON})

    assert ending(await drill.run(vm, mode="auto")) == ("needs_human", "approval_expired", "held")
    assert fleet.writes() == []


async def test_malformed_or_misdirected_answer_is_turned_away(drill, fleet, waiting):
    handle = drill.temporal.get_workflow_handle(waiting)
    for answer in (
        [],
        ["yes"],
        [{}],
        [{"by": " "}],
        [{"by": "YOUR NAME"}],
        [{"by": "ops", "gate": "other"}],
        [{"by": "a", "nte": "b"}],
    ):
        with pytest.raises(WorkflowUpdateFailedError):
            await handle.execute_update("approve", args=answer)

    assert (await handle.query("status"))["phase"] == "awaiting_approval"
    assert fleet.writes() == []


async def test_gate_takes_one_answer(drill, vm, waiting):
    vm.repair.paused = True
    await drill.client.approve(waiting)

    with pytest.raises(NotAccepted, match="not waiting"):
        await drill.client.reject(waiting)


@pytest.mark.parametrize(
    ("change", "outcome", "reason"),
    [
        ("recreate", "stopped", "vm_replaced"),
        ("delete", "stopped", "vm_deleted"),
        ("stop", "stopped", "status_changed"),
        ("migrate", "nothing_to_do", "host_changed"),
    ],
)
async def test_approval_is_void_if_the_vm_changed_meanwhile(drill, fleet, vm, waiting, change, outcome, reason):
    getattr(fleet, change)(vm)
    await drill.client.approve(waiting)

    result = await drill.result(waiting)

    assert (result.outcome, result.reason) == (outcome, reason)
    assert (fleet.writes(), [*fleet.backups.iterdir()]) == ([], [])


async def test_rejection_that_is_refused_does_not_keep_the_node_out(drill, waiting):
    with pytest.raises(NotAccepted, match="is not open"):
        await drill.client.reject(waiting, gate="an-old-one", keep_out=True)
    await drill.client.approve(waiting)

    assert (await drill.result(waiting)).node_state == "returned"


async def test_mode_lowered_to_observe_stops_a_run_that_has_not_acted(drill, fleet, waiting):
    await drill.serve(mode="observe")
    await drill.client.approve(waiting)

    assert ending(await drill.result(waiting)) == ("stopped", "mode_lowered", "returned")
    assert fleet.writes() == []


async def test_mode_lowered_to_approve_makes_an_auto_run_ask(drill, fleet, vm):
    backup = stall_backups(fleet)
    await drill.serve(deadlines={"guest": "1d"})
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "backing_up")
    await drill.serve(mode="approve")
    backup.set()

    await drill.reaches(run_id, "awaiting_approval")

    assert fleet.writes() == []


async def test_second_start_joins_adds_its_reason_and_keeps_the_mode(drill, fleet, vm, waiting):
    assert await drill.start(f"gce://{fleet.project}/{fleet.zone}/gpu-1", mode="auto", reasons="sdc") == waiting
    await drill.reaches(waiting, "awaiting_approval")
    await drill.client.approve(waiting)

    result = await drill.result(waiting)

    [report] = fleet.requests(REPORT)
    assert [r["behavior"] for r in report.body["faultReasons"]] == ["BEHAVIOR_UNSPECIFIED", "SILENT_DATA_CORRUPTION"]
    assert result.details["restore"]["restored"] is False


async def test_start_under_another_name_follows_the_first_run(drill, fleet, vm, waiting):
    async def listed():
        return [run for run in await drill.client.list() if run.phase == "awaiting_approval"]

    await eventually(listed)
    second = await drill.start(vm.id)
    assert (await drill.temporal.get_workflow_handle(second).result())["reason"] == "already_running"
    await drill.client.approve(waiting)

    assert (await drill.result(second)).run_id == waiting
    assert written(fleet) == [REPORT]


async def test_dry_run_does_not_join_an_open_run(drill, vm, waiting):
    result = await drill.run(vm, mode="observe")

    assert (result.run_id, result.outcome) == (f"{waiting}.plan", "planned")


async def test_cancel_before_any_worker_saw_the_run(drill, fleet, vm):
    run_id = (await drill.client.start(FaultReport(target=vm.path))).run_id
    await drill.client.cancel(run_id)
    await drill.serve()

    assert ending(await drill.result(run_id)) == ("stopped", "cancelled", "untouched")
    assert fleet.writes() == []


async def test_cancel_while_inspecting(drill, fleet, vm):
    cancelled = threading.Event()
    fleet.on_request("instances.get", lambda: cancelled.wait(60), times=None)
    run_id = await drill.start(vm)
    await eventually(lambda: fleet.requests("instances.get"))
    await drill.client.cancel(run_id)
    cancelled.set()

    assert ending(await drill.result(run_id)) == ("stopped", "cancelled", "untouched")
    assert fleet.writes() == []


async def test_cancel_while_waiting_for_approval_records_who(drill, fleet, waiting):
    await drill.client.cancel(waiting, by="ops", note="false alarm")

    result = await drill.result(waiting)

    assert ending(result) == ("stopped", "cancelled", "returned")
    assert "by ops: false alarm" in result.summary
    assert fleet.writes() == []


@pytest.mark.parametrize("during", ["backup", "quota wait"])
async def test_cancel_before_the_report_leaves_the_vm_as_it_was(drill, fleet, vm, during):
    backup = stall_backups(fleet, "gpu-1" if during == "backup" else "")
    fleet.fail(REPORT, "quota", times=None)
    await drill.serve(deadlines={"guest": "1d"})
    run_id = await drill.start(vm)
    await (drill.reaches(run_id, "backing_up") if during == "backup" else eventually(lambda: fleet.requests(REPORT)))
    await drill.client.cancel(run_id)
    backup.set()

    assert ending(await drill.result(run_id)) == ("stopped", "cancelled", "returned")
    assert (vm.reported_hosts, vm.files()) == ([], FILES)


@pytest.mark.parametrize("during", [REPORT, "start", "repairing", "restoring"])
async def test_cancel_after_the_report_still_starts_the_vm_and_restores(drill, fleet, during):
    vm = fleet.add_vm("gpu-1", files=FILES, automatic_restart=False, repair=Repair(paused=during == "repairing"))
    await drill.serve(deadlines={"guest": "1d"})
    loop, started = asyncio.get_running_loop(), asyncio.Future()

    async def cancel():
        await drill.client.cancel(await started)

    if during in (REPORT, "start"):
        fleet.on_request(during, lambda: asyncio.run_coroutine_threadsafe(cancel(), loop).result())
    else:
        fleet.on_request(REPORT, lambda: setattr(vm, "ssh_up", False))
    started.set_result(run_id := await drill.start(vm))
    if during in ("repairing", "restoring"):
        await drill.reaches(run_id, during)
        await cancel()
        vm.repair.paused, vm.ssh_up = False, True

    result = await drill.result(run_id)

    assert result.outcome == "repaired"
    assert "too late" in result.summary
    assert (written(fleet), vm.status, vm.files()) == ([REPORT, "start"], "RUNNING", FILES)


async def test_backup_that_the_config_now_requires_stops_a_run_that_would_skip_it(drill, fleet, vm):
    await drill.serve(mode="approve", pool={"backup": {"policy": "skip"}})
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "awaiting_approval")
    await drill.serve(mode="approve")
    await drill.client.approve(run_id)

    assert ending(await drill.result(run_id)) == ("stopped", "policy_tightened", "returned")
    assert (fleet.writes(), vm.files()) == ([], FILES)


async def test_approval_that_is_not_used_in_time_is_asked_for_again(drill, fleet, vm):
    backup = stall_backups(fleet)
    await drill.serve(mode="approve", deadlines={"approval": "10h", "guest": "2d"})
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "awaiting_approval")
    answer = await drill.client.approve(run_id)
    await eventually(lambda: datetime.now(UTC) - answer.at > timedelta(hours=10) / fleet.speedup)
    backup.set()

    assert (await drill.reaches(run_id, "awaiting_approval")).gate.id != answer.gate
    assert fleet.writes() == []
