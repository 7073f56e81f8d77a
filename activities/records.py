"""Keeping the machines' records: a run's own line, and the lines of runs that ended without a word."""

import contextlib
from collections.abc import Iterator

from temporalio import activity
from temporalio.client import WorkflowExecutionDescription
from temporalio.service import RPCError

from fleetmend.activities.errors import Transient
from fleetmend.activities.kinds import read
from fleetmend.client.guard import describe
from fleetmend.client.lines import key_of, line_of
from fleetmend.client.records import (
    copy_to_journal,
    news,
    read_record,
    stored_record,
    write_for_all_to_see,
    write_lines,
)
from fleetmend.contracts.records import UNNOTED, LineOrder, MachineRecord, RunLine, SentCall


@contextlib.contextmanager
def reaching_the_record() -> Iterator[None]:
    try:
        yield
    except (RPCError, TimeoutError) as error:
        said = error.message if isinstance(error, RPCError) else "no answer"
        raise Transient("temporal_unavailable", f"Temporal cannot reach the machine's record: {said}.") from None


async def what_others_did(key: str) -> MachineRecord:
    """The activity that sends calls this itself, because a Reset would replay an earlier answer."""
    with reaching_the_record():
        return await read_record(activity.client(), key, but=activity.info().workflow_run_id)


async def write_before_sending() -> None:
    """So that whoever comes after this execution knows of the call, even if nothing else of it is ever written."""
    client, info = activity.client(), activity.info()
    with reaching_the_record():
        own = await _own_run()
        if own is not None and (key := await key_of(own)):
            line = await line_of(client, own)
            sent = line.sent or (SentCall(action=UNNOTED + info.activity_type, at=info.scheduled_time),)
            await write_for_all_to_see(client, key, line.model_copy(update={"sent": sent}))


async def own_line(entry: LineOrder) -> RunLine | None:
    own = await _own_run()
    return await line_of(activity.client(), own, result=entry.result) if own else None


async def _own_run() -> WorkflowExecutionDescription | None:
    info = activity.info()
    return await describe(activity.client(), info.workflow_id or "", info.workflow_run_id)


# Both are `read`, since they change nothing on the fleet.
@read
async def write_own_line(entry: LineOrder) -> None:
    with reaching_the_record():
        if line := await own_line(entry):
            await write_lines(activity.client(), entry.key, [line])


@read
async def read_open_lines(key: str) -> list[RunLine]:
    with reaching_the_record():
        record = await stored_record(activity.client(), key)
        lines = await news(activity.client(), record) if record else []
        await copy_to_journal(activity.client(), key, lines)
        return lines
