"""An open run that an earlier release began, and that no longer replays, is ended and taken up by a successor."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from temporalio.api.history.v1 import WorkflowExecutionSignaledEventAttributes as Signal
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowHandle, WorkflowHistory
from temporalio.common import RawValue
from temporalio.service import RPCError, RPCStatusCode

from fleetmend.client.connection import TIMEOUT
from fleetmend.client.guard import describe
from fleetmend.client.lines import key_of, line_of
from fleetmend.client.records import read_record
from fleetmend.client.retrying import start_successor, why_not_retry
from fleetmend.workers.listing import StartListing
from fleetmend.workers.replay import may_be_handed_over, no_longer_replays, replayer

_log = logging.getLogger(__name__)

HANDED_OVER = "It does not replay on the new release of fleetmend, so a successor takes it up."
_AT_ONCE = 8
_PAUSES = (1, 3, 10)
"""In seconds, for when many workers start together and Temporal turns some away."""
_PASSED_ON = ("join", "alerted", "incident_ruling")


async def hand_over(client: Client, listing: StartListing, task_queue: str) -> None:
    places = asyncio.Semaphore(_AT_ONCE)

    async def look_at(run_id: str) -> None:
        async with places:
            try:
                await _patiently(partial(_hand_over, client, run_id, task_queue))
            except RPCError as error:
                _log.warning("%s was not checked (%s). Restart a worker to have that done.", run_id, error.message)

    # The terminated too: a worker may have died between ending one and starting its successor.
    states = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.TERMINATED)
    ids = {run.id for run in listing.runs if run.task_queue == task_queue and run.status in states}
    await asyncio.gather(*map(look_at, ids))


async def _patiently(step: Callable[[], Awaitable[None]]) -> None:
    for pause in _PAUSES:
        with contextlib.suppress(RPCError):
            return await step()
        await asyncio.sleep(pause)
    return await step()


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
        if not may_be_handed_over(event):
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
    signals = [event.workflow_execution_signaled_event_attributes for event in history]
    if any(signal.signal_name == "keep_out" for signal in signals):
        # In the successor's memo, since a signal could come too late, or be lost with this worker.
        line = line.model_copy(update={"notes": line.notes | {"keep_out": True}})
    # A cancel stops what has not begun. Such a run stays ended, and its status says how to retry it.
    called_off = latest.raw_description.workflow_extended_info.cancel_requested and not line.sent
    if why_not := "It had been cancelled." if called_off else why_not_retry(line, record):
        _log.warning("%s does not replay on this release, and stays ended. %s", handle.id, why_not)
    elif successor := await start_successor(client, line, task_queue, by="an upgrade", awaits_ruling=True):
        _log.warning("%s does not replay on this release. A successor has taken it up.", handle.id)
        for signal in signals:
            if signal.signal_name in _PASSED_ON:
                # Each by itself: another look at the run would find the successor, and pass nothing on.
                await _patiently(partial(_pass_on, successor, signal))


async def _pass_on(successor: WorkflowHandle[Any, Any], signal: Signal) -> None:
    try:
        await successor.signal(signal.signal_name, args=[*map(RawValue, signal.input.payloads)], rpc_timeout=TIMEOUT)
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:  # it has ended already
            raise


async def _is_stuck(history: WorkflowHistory) -> bool:
    if not any(event.HasField("workflow_task_completed_event_attributes") for event in history.events):
        return False
    return no_longer_replays((await replayer().replay_workflow(history, raise_on_replay_failure=False)).replay_failure)
