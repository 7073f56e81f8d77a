"""What a worker makes, as it starts, of the runs that another release left."""

import asyncio
import contextlib

import pytest
from temporalio import workflow

from fleetmend.client.records import stored_record
from fleetmend.contracts.records import record_id
from fleetmend.simulator import Repair
from fleetmend.workers import interceptors, worker
from fleetmend.workers.handover import HANDED_OVER
from fleetmend.workflows.engine import base
from fleetmend.workflows.runbooks.host.report_faulty_host import ReportFaultyHost
from tests.drill import FILES, REPORT, ending, eventually, written
from tests.workflows.system.record.conftest import hand_over, import_runs, terminate

pytestmark = pytest.mark.slow


@contextlib.asynccontextmanager
async def another_release(drill, build, *, replays):
    """It keeps no records. Unless it `replays`, its runs begin with a step that ours do not have."""
    assess = ReportFaultyHost.assess

    async def nothing(*_):
        pass

    async def assess_after_a_pause(self, request):
        await workflow.sleep(0.001)
        return await assess(self, request)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(worker._SHARED, "build_id", build)
        patch.setattr(base, "open_line", lambda *_: None)
        patch.setattr(base, "close_line", nothing)
        patch.setattr(interceptors, "write_before_sending", nothing)
        patch.setattr(ReportFaultyHost, "assess", assess if replays else assess_after_a_pause)
        await drill.serve()
        yield
        await drill.stop_worker()


async def listed(drill, run_id, phase):
    async def there():
        return [run for run in await drill.client.list() if (run.run_id, run.phase) == (run_id, phase)]

    return (await eventually(there))[0]


@pytest.mark.parametrize("before", ["two workers at once", "a worker that died halfway"])
async def test_run_that_no_longer_replays_is_taken_up_once(drill, fleet, before):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(depleted=True))
    async with another_release(drill, "7df9f85f", replays=False):
        run_id = await drill.start(vm)
        await drill.reaches(run_id, "repairing", "REPAIRING")
        old = await listed(drill, run_id, "repairing")
    if before == "two workers at once":
        await asyncio.gather(hand_over(drill.temporal, drill.queue), hand_over(drill.temporal, drill.queue))
    else:
        await terminate(drill, run_id, reason=HANDED_OVER)
    vm.repair.depleted = False

    await drill.serve()
    result = await drill.result(run_id)
    await hand_over(drill.temporal, drill.queue)

    assert ending(result) == ("repaired", "moved_to_new_host", "returned")
    assert result.details["retry"] == {"execution": old.execution, "by": "an upgrade"}
    assert (written(fleet), vm.files()) == ([REPORT], FILES)
    assert (await drill.client.status(run_id)).result() == result


@pytest.mark.parametrize(("build", "replays"), [("fleetmend 99.0.0", False), ("7df9f85f", True)])
async def test_run_of_newer_code_or_one_that_replays_is_left_alone(drill, fleet, build, replays):
    async with another_release(drill, build, replays=replays):
        run_id = await drill.start(fleet.add_vm("gpu-1", local_ssds=0), mode="approve")
        old = await listed(drill, run_id, "awaiting_approval")

    await hand_over(drill.temporal, drill.queue)
    now = await drill.client.status(run_id)
    await terminate(drill, run_id)
    await hand_over(drill.temporal, drill.queue)

    assert (now.execution, now.outcome) == (old.execution, None)
    assert (await drill.client.status(run_id)).reason == "terminated"


async def test_cancelled_run_that_no_longer_replays_is_not_begun_anew(drill, fleet):
    async with another_release(drill, "7df9f85f", replays=False):
        run_id = await drill.start(fleet.add_vm("gpu-1", local_ssds=0), mode="approve")
        old = await listed(drill, run_id, "awaiting_approval")
    await drill.client.cancel(run_id)

    await hand_over(drill.temporal, drill.queue)

    now = await drill.client.status(run_id)
    assert (now.execution, now.reason) == (old.execution, "terminated")


async def test_ended_runs_fill_the_records_once(drill, fleet):
    vm, looked_at = fleet.add_vm("gpu-1", files=FILES), fleet.add_vm("gpu-2")
    async with another_release(drill, "7df9f85f", replays=True):
        for result in [await drill.run(vm), await drill.run(looked_at, mode="observe")]:
            await listed(drill, result.run_id, "done")
        assert await stored_record(drill.temporal, vm.path) is None

    await drill.serve()
    await import_runs(drill.temporal, drill.queue)

    [line] = (await stored_record(drill.temporal, vm.path)).lines
    assert (line.status.outcome, [sent.action for sent in line.sent]) == ("repaired", [REPORT])
    events = (await drill.history(record_id(vm.path))).events
    assert not any(event.HasField("workflow_execution_signaled_event_attributes") for event in events)
    assert await stored_record(drill.temporal, looked_at.path) is None
