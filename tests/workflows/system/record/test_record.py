"""The record on a real Temporal server."""

import asyncio
from datetime import timedelta

import pytest

from fleetmend.client.guard import describe
from fleetmend.client.records import read_record, stored_record, write_lines
from fleetmend.contracts.records import record_id
from fleetmend.simulator import Repair
from fleetmend.workers.records import serving_records
from fleetmend.workers.replay import replayer
from fleetmend.workflows.system import record as keeper
from tests.drill import FILES, REPORT, ending, eventually, written
from tests.workflows.system.record.conftest import revive_records, terminate
from tests.workflows.system.record.test_bounds import line

pytestmark = pytest.mark.slow


async def test_repair_is_written_before_it_is_sent_and_needs_no_listing(drill, fleet, no_listing):
    vm, loop, at_report = fleet.add_vm("gpu-1", files=FILES), asyncio.get_running_loop(), []

    def look():
        at_report.append(asyncio.run_coroutine_threadsafe(stored_record(drill.temporal, vm.path), loop).result(20))

    fleet.on_request(REPORT, look, after_effect=False)
    assert (await drill.run(vm, mode="observe")).outcome == "planned"
    assert (await drill.run(f"{vm.path}0")).reason == "vm_not_found"
    assert [await stored_record(drill.temporal, key) for key in (vm.path, f"{vm.path}0")] == [None, None]

    host, run_id = vm.host, await drill.start("gpu-1", mode="approve", reasons="performance=slow")
    await drill.reaches(run_id, "awaiting_approval")
    await drill.client.approve(run_id, by="ana")
    assert ending(await drill.result(run_id)) == ("repaired", "moved_to_new_host", "returned")

    [sending], [ended] = at_report[0].lines, (await stored_record(drill.temporal, vm.path)).lines
    assert ([sent.action for sent in sending.sent], sending.checkpoint.backup.files) == ([REPORT], 2)
    assert (ended.status.outcome, ended.host, ended.checkpoint.finished) == ("repaired", host, True)
    assert (ended.request["reasons"][0]["description"], ended.status.details["approvals"][0]["by"]) == ("slow", "ana")


async def test_successor_of_a_reset_and_terminated_run_needs_no_listing(drill, fleet, no_listing):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(depleted=True))
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing", "REPAIRING")
    await drill.reset(run_id, before="back_up")
    await drill.reaches(run_id, "repairing")
    for workflow_id in (run_id, record_id(vm.path), drill.guard):
        await terminate(drill, workflow_id)

    await drill.reaches(await drill.start(vm), "repairing")
    vm.repair.depleted = False

    assert ending(await drill.result(run_id)) == ("repaired", "moved_to_new_host", "returned")
    assert (written(fleet), vm.files()) == ([REPORT], FILES)
    reasons = [each.status.reason for each in (await read_record(drill.temporal, vm.path)).newest_first]
    assert reasons == ["moved_to_new_host", "terminated", "terminated"]
    assert (await drill.client.guard(fresh=True)).pauses == ()


async def test_record_closes_the_line_of_a_terminated_run_by_itself(drill, fleet, monkeypatch):
    monkeypatch.setattr(keeper, "_CHECK_OPEN_LINES_AFTER", timedelta(seconds=1))
    vm = fleet.add_vm("gpu-1", local_ssds=0)
    run_id = await drill.start(vm, mode="approve")
    await drill.reaches(run_id, "awaiting_approval")
    await terminate(drill, run_id)

    async def closed():
        record = await stored_record(drill.temporal, vm.path)
        return record and not record.open_lines and record

    [only] = (await eventually(closed)).lines
    assert (only.status.reason, only.status.node_state) == ("terminated", "held")


async def test_no_line_is_lost_as_a_record_continues_or_is_terminated(drill, fleet):
    key, lines = f"{fleet.project}/busy", [line(number, "returned", "repaired") for number in range(30)]
    async with serving_records(drill.temporal):
        await write_lines(drill.temporal, key, lines[:1])
        first = (await describe(drill.temporal, record_id(key))).run_id
        await asyncio.gather(*(write_lines(drill.temporal, key, [each]) for each in lines[1:]))

        async def continued():
            return (await describe(drill.temporal, record_id(key))).run_id != first

        await eventually(continued)
    await terminate(drill, record_id(key))

    async def revived():
        await revive_records(drill.temporal)
        return (await describe(drill.temporal, record_id(key))).close_time is None

    await eventually(revived)
    assert (await stored_record(drill.temporal, key)).newest_first == lines[::-1]
    history = await drill.temporal.get_workflow_handle(record_id(key), run_id=first).fetch_history()
    await replayer(distrust_ours=True).replay_workflow(history)
