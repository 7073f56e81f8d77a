"""Reading and writing a machine's record, by its id. Neither needs a worker.

A record is its workflow's input and the signals since, so both are read straight from the history. That works as well
on one that was terminated, which is how its successor gets them.
"""

import asyncio
import contextlib
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from fleetmend.client.connection import TIMEOUT
from fleetmend.client.events import events_of
from fleetmend.client.guard import describe
from fleetmend.client.journal import FLEET
from fleetmend.client.lines import line_of
from fleetmend.client.reading import cut_short
from fleetmend.contracts.history import JournalEntry
from fleetmend.contracts.names import RECORD, RECORD_QUEUE
from fleetmend.contracts.records import MachineRecord, RunLine, record_id

WRITE = "write"


async def stored_record(temporal: Client, key: str) -> MachineRecord | None:
    """As it was written: an open line may be out of date."""
    return await record_at(temporal, record_id(key))


async def record_at(temporal: Client, workflow_id: str) -> MachineRecord | None:
    try:
        events = (await temporal.get_workflow_handle(workflow_id).fetch_history(rpc_timeout=TIMEOUT)).events
    except RPCError as error:
        if error.status is RPCStatusCode.NOT_FOUND:
            return None
        raise
    decode = temporal.data_converter.decode
    given = events[0].workflow_execution_started_event_attributes.input.payloads
    record: MachineRecord = (await decode(given, [MachineRecord]))[0]
    for signal in (event.workflow_execution_signaled_event_attributes for event in events):
        if signal.signal_name == WRITE:
            record = record.with_lines(*await decode(signal.input.payloads, [list[RunLine]]))
    return record


async def read_record(temporal: Client, key: str, *, but: str | None = None, also: Iterable[str] = ()) -> MachineRecord:
    """As it is now. `but` is an execution to leave out; `also` are run ids whose latest execution belongs in it."""
    record = await stored_record(temporal, key) or MachineRecord(key=key)
    record = record.with_lines(await news(temporal, record, but=but, also=also))
    return record.model_copy(update={"lines": tuple(line for line in record.lines if line.execution != but)})


async def news(
    temporal: Client, record: MachineRecord, *, but: str | None = None, also: Iterable[str] = ()
) -> list[RunLine]:
    """Its open lines, read afresh, and a line for each execution that a Reset has made of one of them."""
    stale = [line for line in record.open_lines if line.execution != but]
    found = await asyncio.gather(*(_afresh(temporal, line) for line in stale))
    lines = [line for some in found for line in some]
    known = {but, *(line.execution for line in [*record.lines, *lines])}
    # A run that had ended can be reset too.
    for run_id in {*also, *(line.status.run_id for line in record.newest_first[:1] if line.execution != but)}:
        if (latest := await describe(temporal, run_id)) and latest.run_id not in known:
            line = await line_of(temporal, latest)
            if line.notes or line.touched:
                lines.append(line)
    return lines


async def _afresh(temporal: Client, line: RunLine) -> list[RunLine]:
    run_id = line.status.run_id
    if (described := await describe(temporal, run_id, line.execution)) is None:
        # Retention took it before anybody looked.
        return [line.model_copy(update={"status": cut_short(line.status, "forgotten"), "ended_at": datetime.now(UTC)})]
    lines = [await line_of(temporal, described, known=line)]
    while (successor := described.raw_description.workflow_extended_info.reset_run_id) and (
        described := await describe(temporal, run_id, successor)
    ):
        lines.append(await line_of(temporal, described, known=line))
    return lines


async def write_lines(temporal: Client, key: str, lines: Sequence[RunLine]) -> None:
    """Returns once Temporal holds them. With no lines, it only gives a terminated record its successor."""
    await write_record(temporal, key, lines)
    await copy_to_journal(temporal, key, lines)


async def copy_to_journal(temporal: Client, key: str, lines: Sequence[RunLine]) -> None:
    if ended := events_of(key, (line for line in lines if line.ended_at)):
        await FLEET.write(temporal, JournalEntry(events=tuple(event.gist() for event in ended)))


async def write_record(temporal: Client, key: str, lines: Sequence[RunLine]) -> None:
    raw = [_raw(line) for line in lines]
    while True:
        try:
            return await temporal.get_workflow_handle(record_id(key)).signal(WRITE, raw, rpc_timeout=TIMEOUT)
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
        left = await stored_record(temporal, key)
        if left is None and all(line.may_be_a_typo for line in lines):
            return None
        with contextlib.suppress(WorkflowAlreadyStartedError):
            await temporal.start_workflow(
                RECORD,
                _raw((left or MachineRecord(key=key)).with_lines(lines)),
                id=record_id(key),
                task_queue=RECORD_QUEUE,
                static_summary=f"What has happened to `{key[:150]}`, and what is still owed. It is meant to stay open.",
                rpc_timeout=TIMEOUT,
            )
            return None


async def write_for_all_to_see(temporal: Client, key: str, line: RunLine) -> None:
    """A signal that comes while a worker has the record in hand shows in its history only afterwards."""
    await write_lines(temporal, key, [line])
    async with asyncio.timeout(2 * TIMEOUT.total_seconds()):
        while True:
            record = await stored_record(temporal, key)
            if record and any(each.execution == line.execution for each in record.lines):
                return
            await asyncio.sleep(0.1)


def _raw(model: MachineRecord | RunLine) -> dict[str, Any]:
    return model.model_dump(mode="json", exclude_defaults=True)
