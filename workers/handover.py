"""An open run that an earlier release began, and that no longer replays, is ended and taken up by a successor."""

import asyncio
import logging
from typing import Any

from temporalio.client import Client, WorkflowHandle, WorkflowHistory
from temporalio.service import RPCError, RPCStatusCode

from fleetmend.client.connection import TIMEOUT
from fleetmend.client.guard import describe
from fleetmend.client.lines import line_of
from fleetmend.client.retrying import start_successor
from fleetmend.contracts.names import quoted
from fleetmend.workers.replay import is_built_in, is_earlier, no_longer_replays, replayer

_log = logging.getLogger(__name__)

HANDED_OVER = "It does not replay on the new release of fleetmend, so a successor takes it up."
_AT_ONCE = 8


async def hand_over(client: Client, task_queue: str) -> None:
    # The terminated too: a worker may have died between ending one and starting its successor.
    query = f"TaskQueue = {quoted(task_queue)} AND ExecutionStatus IN ('Running', 'Terminated')"
    places = asyncio.Semaphore(_AT_ONCE)

    async def look_at(run_id: str) -> None:
        async with places:
            await _hand_over(client, run_id, task_queue)

    try:
        ids = {
            run.id async for run in client.list_workflows(query, rpc_timeout=TIMEOUT) if is_built_in(run.workflow_type)
        }
        await asyncio.gather(*map(look_at, ids))
    except RPCError as error:
        _log.warning("The open runs were not all checked (%s). `fleetmend check-upgrade` does that.", error.message)


async def _hand_over(client: Client, run_id: str, task_queue: str) -> None:
    latest = await describe(client, run_id)
    if latest is None or latest.task_queue != task_queue:
        return
    handle = client.get_workflow_handle(run_id, run_id=latest.run_id)
    if latest.close_time is not None or await _end_if_stuck(handle):
        await _take_up(client, handle, task_queue)


async def _end_if_stuck(handle: WorkflowHandle[Any, Any]) -> bool:
    events = []
    async for event in handle.fetch_history_events(rpc_timeout=TIMEOUT):
        if not is_earlier(event.workflow_task_completed_event_attributes.worker_version.build_id):
            return False
        events.append(event)
    if not await _is_stuck(WorkflowHistory(handle.id, events)):
        return False
    try:
        await handle.terminate(reason=HANDED_OVER, rpc_timeout=TIMEOUT)
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:  # another worker was quicker
            raise
    return True


async def _take_up(client: Client, handle: WorkflowHandle[Any, Any], task_queue: str) -> None:
    history = (await handle.fetch_history(rpc_timeout=TIMEOUT)).events
    if history[-1].workflow_execution_terminated_event_attributes.reason != HANDED_OVER:
        return
    if (latest := await describe(client, handle.id)) is None or latest.run_id != handle.run_id:
        return
    line = await line_of(client, latest)
    # A cancel stops what has not begun. Such a run stays ended, and its status says how to retry it.
    called_off = latest.raw_description.workflow_extended_info.cancel_requested and not line.sent
    if called_off or line.request is None:
        return
    heard = {event.workflow_execution_signaled_event_attributes.signal_name for event in history}
    waits = "incident_ruling" not in heard
    if successor := await start_successor(client, line, task_queue, by="an upgrade", awaits_ruling=waits):
        _log.warning("%s does not replay on this release. A successor has taken it up.", handle.id)
        if "keep_out" in heard:
            await successor.signal("keep_out", rpc_timeout=TIMEOUT)


async def _is_stuck(history: WorkflowHistory) -> bool:
    if not any(event.HasField("workflow_task_completed_event_attributes") for event in history.events):
        return False
    return no_longer_replays((await replayer().replay_workflow(history, raise_on_replay_failure=False)).replay_failure)
