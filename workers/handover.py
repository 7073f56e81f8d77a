"""An open run that an earlier release began, and that no longer replays, is ended and taken up by a successor."""

import asyncio
import contextlib
import logging
from typing import Any

from temporalio.client import Client, WorkflowHandle, WorkflowHistory
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from fleetmend.client.connection import TIMEOUT
from fleetmend.client.guard import describe
from fleetmend.client.lines import key_of, line_of
from fleetmend.client.records import read_record
from fleetmend.client.retrying import start_successor, why_not_retry
from fleetmend.contracts.names import quoted
from fleetmend.workers.replay import is_built_in, is_earlier, no_longer_replays, replayer

_log = logging.getLogger(__name__)

HANDED_OVER = "It does not replay on the new release of fleetmend, so a successor takes it up."
_AT_ONCE = 8
_PAUSES = (1, 3, 10)
"""In seconds, for when many workers start together and Temporal turns some away."""
_PASSED_ON = ("join", "alerted", "incident_ruling", "keep_out")


async def hand_over(client: Client, task_queue: str) -> None:
    # The terminated too: a worker may have died between ending one and starting its successor.
    query = f"TaskQueue = {quoted(task_queue)} AND ExecutionStatus IN ('Running', 'Terminated')"
    places = asyncio.Semaphore(_AT_ONCE)

    async def look_at(run_id: str) -> None:
        async with places:
            for pause in _PAUSES:
                with contextlib.suppress(RPCError):
                    return await _hand_over(client, run_id, task_queue)
                await asyncio.sleep(pause)
            return await _hand_over(client, run_id, task_queue)

    try:
        ids = {
            run.id async for run in client.list_workflows(query, rpc_timeout=TIMEOUT) if is_built_in(run.workflow_type)
        }
        await asyncio.gather(*map(look_at, ids))
    except RPCError as error:
        _log.warning("The open runs were not all checked (%s). Restart a worker to have that done.", error.message)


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
    record = (await read_record(client, await key_of(latest))).with_lines([line])
    # A record keeps no large request, but the history has it.
    given = await client.data_converter.decode(history[0].workflow_execution_started_event_attributes.input.payloads)
    line = line.model_copy(update={"request": line.request or next(iter(given), None)})
    # A cancel stops what has not begun. Such a run stays ended, and its status says how to retry it.
    called_off = latest.raw_description.workflow_extended_info.cancel_requested and not line.sent
    if called_off or why_not_retry(line, record):
        return
    if successor := await start_successor(client, line, task_queue, by="an upgrade", awaits_ruling=True):
        _log.warning("%s does not replay on this release. A successor has taken it up.", handle.id)
        for signal in (event.workflow_execution_signaled_event_attributes for event in history):
            if signal.signal_name in _PASSED_ON:
                arguments = [RawValue(payload) for payload in signal.input.payloads]
                await successor.signal(signal.signal_name, args=arguments, rpc_timeout=TIMEOUT)


async def _is_stuck(history: WorkflowHistory) -> bool:
    if not any(event.HasField("workflow_task_completed_event_attributes") for event in history.events):
        return False
    return no_longer_replays((await replayer().replay_workflow(history, raise_on_replay_failure=False)).replay_failure)
