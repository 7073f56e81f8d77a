"""Serving the machines' records, and filling them with the runs that wrote no lines of their own."""

import asyncio
import contextlib
import logging
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from datetime import datetime, timedelta

from temporalio.client import Client, WorkflowExecution
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError
from temporalio.worker import PollerBehaviorAutoscaling, Worker

from fleetmend.activities.records import read_open_lines, write_own_line
from fleetmend.client.connection import TIMEOUT
from fleetmend.client.guard import describe
from fleetmend.client.lines import line_of
from fleetmend.client.reading import status_of
from fleetmend.client.records import record_at, stored_record, write_lines
from fleetmend.contracts import names
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.records import MachineRecord, RunLine, machine_key
from fleetmend.contracts.requests import ReleaseRequest
from fleetmend.contracts.results import Phase
from fleetmend.diagnosis.records import bounded
from fleetmend.workers.listing import UNTIL_MEMO, StartListing
from fleetmend.workers.sandbox import workflow_runner
from fleetmend.workflows.system.record import RecordKeeper

_log = logging.getLogger(__name__)

_LONGEST_LAG = timedelta(minutes=10)
"""Of Temporal's list, and of this machine's clock."""
_AT_ONCE = 10

_users = Counter[Client]()
_workers: dict[Client, contextlib.AsyncExitStack] = {}
_turns = defaultdict[Client, asyncio.Lock](asyncio.Lock)


@contextlib.asynccontextmanager
async def serving_records(client: Client) -> AsyncIterator[None]:
    """The SDK allows a client one worker on a queue, so all that use the client share it."""
    async with _turns[client]:
        if not _users[client]:
            _workers[client] = contextlib.AsyncExitStack()
            await _workers[client].enter_async_context(_worker(client))
        _users[client] += 1
    try:
        yield
    finally:
        async with _turns[client]:
            _users[client] -= 1
            if not _users[client]:
                await _workers.pop(client).aclose()


def _worker(client: Client) -> Worker:
    return Worker(
        client,
        task_queue=names.RECORD_QUEUE,
        workflows=[RecordKeeper],
        activities=[read_open_lines, write_own_line],
        workflow_runner=workflow_runner(),
        # Their histories are short, and no record then waits for a worker that has left.
        max_cached_workflows=0,
        max_concurrent_workflow_tasks=2,
        workflow_task_poller_behavior=PollerBehaviorAutoscaling(1, 2, 1),
        activity_task_poller_behavior=PollerBehaviorAutoscaling(1, 5, 1),
        graceful_shutdown_timeout=TIMEOUT,
    )


async def import_runs(client: Client, listing: StartListing) -> None:
    """Those of an earlier release, since the last import."""
    if listing.listed_at is None:
        return
    places = asyncio.Semaphore(_AT_ONCE)

    async def fill(key: str, executions: list[WorkflowExecution]) -> None:
        async with places:
            await _fill(client, key, executions)

    try:
        await asyncio.gather(*(fill(*each) for each in (await _unrecorded(listing)).items()))
    except RPCError as error:
        if listing.imported_until is None:
            raise
        _log.warning("Not all runs were imported into the records (%s). The next start does that.", error.message)
        return
    # Temporal replaces it at most once a second, and then another worker has just done so.
    with contextlib.suppress(RPCError):
        await _set_bookmark(client, listing.bookmark, listing.listed_at)


async def _set_bookmark(client: Client, bookmark: str, now: datetime) -> None:
    """An empty record, since only an open workflow outlasts retention."""
    await client.start_workflow(
        names.RECORD,
        MachineRecord(key=""),
        id=bookmark,
        task_queue=names.RECORD_QUEUE,
        id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING,
        memo={UNTIL_MEMO: now - _LONGEST_LAG},
        static_summary="Marks how far earlier runs have been imported into the machines' records.",
        rpc_timeout=TIMEOUT,
    )


async def _unrecorded(listing: StartListing) -> dict[str, list[WorkflowExecution]]:
    found, releases = defaultdict[str, list[WorkflowExecution]](list), list[tuple[WorkflowExecution, str, str]]()
    for run in listing.runs:
        is_imported = run.close_time and listing.imported_until and run.close_time < listing.imported_until
        if is_imported or run.id.endswith(".plan") or await run.memo_value(names.MACHINE_MEMO, None):
            continue
        status = await status_of(run)
        # Until then its target is only what somebody typed.
        if status.phase in (Phase.QUEUED, Phase.ASSESSING) or not (key := machine_key(status.target, status.pool)):
            continue
        if run.workflow_type == ReleaseRequest.runbook:
            releases.append((run, key, status.target))
        else:
            found[key].append(run)
    for run, key, name in releases:
        # A release by force kept the name that was typed.
        meant = [known for known in found if known.rpartition("/")[2] == name]
        found[meant[0] if len(meant) == 1 else key].append(run)
    return found


async def _fill(client: Client, key: str, executions: list[WorkflowExecution]) -> None:
    record, lines = await stored_record(client, key), list[RunLine]()
    known = {line.execution for line in record.lines} if record else set()
    for run in sorted(executions, key=lambda run: run.start_time):
        if run.run_id not in known and (described := await describe(client, run.id, run.run_id)):
            line = await line_of(client, described)
            lines += [line] if line.status.details.get("mode") != Mode.OBSERVE else []
    if lines:
        await write_lines(client, key, bounded(MachineRecord(key=key, lines=tuple(lines))).lines)


async def revive_records(client: Client, listing: StartListing) -> None:
    """A terminated record gets a successor with its next line, which might come only after retention has taken it."""
    with contextlib.suppress(RPCError):
        for ended in listing.ended_records:
            latest = await describe(client, ended)
            if latest and latest.close_time and (record := await record_at(client, ended)):
                await write_lines(client, record.key, [])
