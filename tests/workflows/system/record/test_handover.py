"""What a successor is told, and what a starting worker asks of Temporal's list."""

import pytest
from temporalio.service import RPCError, RPCStatusCode

from fleetmend.client.guard import earlier_executions
from fleetmend.workers import handover
from tests.drill import REPORT, ending, eventually
from tests.workflows.system.record.conftest import hand_over
from tests.workflows.system.record.test_upgrading import another_release, listed

BUSY = RPCError("namespace rate limit exceeded", RPCStatusCode.RESOURCE_EXHAUSTED, b"")


@pytest.mark.slow
async def test_signals_that_no_worker_read_reach_the_successor_although_temporal_is_busy(drill, fleet, monkeypatch):
    vm, service = fleet.add_vm("gpu-1", local_ssds=0), drill.temporal.workflow_service
    async with another_release(drill, "7df9f85f", replays=False):
        run_id = await drill.start(vm, mode="approve")
        old = await listed(drill, run_id, "awaiting_approval")
    handle = drill.temporal.get_workflow_handle(run_id)
    await handle.signal("join", {"target": vm.path, "reasons": ["sdc=wrong sums"]})
    await handle.signal("keep_out")
    signal, refusals = service.signal_workflow_execution, [BUSY]

    async def busy_at_first(*given, **options):
        if refusals:
            raise refusals.pop()
        return await signal(*given, **options)

    monkeypatch.setattr(service, "signal_workflow_execution", busy_at_first)
    monkeypatch.setattr(handover, "_PAUSES", (0,))

    await hand_over(drill.temporal, drill.queue)

    await drill.serve()
    assert ((await drill.reaches(run_id, "awaiting_approval")).execution != old.execution, refusals) == (True, [])
    await drill.client.approve(run_id)
    assert ending(await drill.result(run_id)) == ("repaired", "moved_to_new_host", "held")
    assert "wrong sums" in str(fleet.requests(REPORT)[0].body)


async def test_worker_lists_once_and_needs_an_answer_only_at_its_first_start(drill, monkeypatch):
    service = drill.temporal.workflow_service
    real, asked, answers = service.list_workflow_executions, [], [False, True, False]

    async def listing(request, **options):
        asked.append(request.query)
        if not answers.pop(0):
            raise BUSY
        return await real(request, **options)

    monkeypatch.setattr(service, "list_workflow_executions", listing)

    with pytest.raises(RPCError):
        await drill.serve()
    await drill.serve()
    await drill.serve()

    assert len(asked) == 3


async def test_list_that_lags_is_not_taken_to_mean_no_predecessor(drill, monkeypatch):
    temporal, service = drill.temporal, drill.temporal.workflow_service

    async def start():
        """As the first release did, with no word of its predecessor."""
        handle = await temporal.start_workflow("unserved", id=drill.guard, task_queue=drill.guard)
        await handle.terminate()
        return handle.result_run_id

    first, second = await start(), await start()
    real = service.list_workflow_executions

    async def both_listed():
        return len([each async for each in temporal.list_workflows(f"WorkflowId = '{drill.guard}'")]) == 2

    async def lagging(request, **options):
        answer = await real(request, **options)
        del answer.executions[:]
        return answer

    await eventually(both_listed)
    assert [each.run_id for each in await earlier_executions(temporal, drill.guard, second)] == [first]
    monkeypatch.setattr(service, "list_workflow_executions", lagging)
    with pytest.raises(RPCError, match="does not list"):
        await earlier_executions(temporal, drill.guard, second)
