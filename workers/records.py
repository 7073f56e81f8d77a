"""Serving the machines' records, and filling them with the runs that wrote no lines of their own."""

import asyncio
import contextlib
import logging
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from datetime import UTC, datetime, timedelta

from temporalio.client import Client, WorkflowExecution
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError
from temporalio.worker import PollerBehaviorAutoscaling, Worker

from fleetmend.activities.records import read_open_lines, write_own_line
from fleetmend.client.connection import TIMEOUT
from fleetmend.client.guard import describe
from fleetmend.client.lines import key_of, line_of
from fleetmend.client.reading import status_of
from fleetmend.client.records import record_at, stored_record, write_lines
from fleetmend.contracts import names
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.records import MachineRecord, RunLine
from fleetmend.contracts.requests import ReleaseRequest
from fleetmend.contracts.results import Phase
from fleetmend.diagnosis.records import bounded
from fleetmend.workers.sandbox import workflow_runner
from fleetmend.workflows.system.record import RecordKeeper

_log = logging.getLogger(__name__)

_UNTIL_MEMO = "imported_until"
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


async def import_runs(client: Client, queues: str) -> None:
    """Those of an earlier release, on the task queues that begin with `queues`, since the last import."""
    bookmark, now = f"import.{names.RECORD}.{queues}", datetime.now(UTC)
    last = await describe(client, bookmark)
    until = await last.memo_value(_UNTIL_MEMO, None, type_hint=datetime) if last else None
    places = asyncio.Semaphore(_AT_ONCE)

    async def fill(key: str, executions: list[WorkflowExecution]) -> None:
        async with places:
            await _fill(client, key, executions)

    try:
        await asyncio.gather(*(fill(*each) for each in (await _unrecorded(client, queues, until)).items()))
    except RPCError as error:
        if until is None:
            raise
        _log.warning("Not all runs were imported into the records (%s). The next start does that.", error.message)
        return
    # Temporal replaces it at most once a second, and then another worker has just done so.
    with contextlib.suppress(RPCError):
        await _set_bookmark(client, bookmark, now)


async def _set_bookmark(client: Client, bookmark: str, now: datetime) -> None:
    """An empty record, since only an open workflow outlasts retention."""
    await client.start_workflow(
        names.RECORD,
        MachineRecord(key=""),
        id=bookmark,
        task_queue=names.RECORD_QUEUE,
        id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING,
        memo={_UNTIL_MEMO: now - _LONGEST_LAG},
        static_summary="Marks how far earlier runs have been imported into the machines' records.",
        rpc_timeout=TIMEOUT,
    )


async def _unrecorded(client: Client, queues: str, since: datetime | None) -> dict[str, list[WorkflowExecution]]:
    query = f"TaskQueue STARTS_WITH {names.quoted(queues)} AND WorkflowType NOT IN {names.NOT_RUNBOOKS}"
    query += f" AND (ExecutionStatus = 'Running' OR CloseTime >= '{since.isoformat()}')" if since else ""
    found, releases = defaultdict[str, list[WorkflowExecution]](list), list[WorkflowExecution]()
    async for run in client.list_workflows(query, rpc_timeout=TIMEOUT):
        if run.id.endswith(".plan") or await run.memo_value(names.MACHINE_MEMO, None):
            continue
        # Until then its target is only what somebody typed.
        has_settled = (await status_of(run)).phase not in (Phase.QUEUED, Phase.ASSESSING)
        if has_settled and (key := await key_of(run)):
            (releases if run.workflow_type == ReleaseRequest.runbook else found[key]).append(run)
    for run in releases:
        # A release by force kept the name that was typed.
        key, name = await key_of(run), (await status_of(run)).target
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


async def revive_records(client: Client) -> None:
    """A terminated record gets a successor with its next line, which might come only after retention has taken it."""
    query = f"WorkflowId STARTS_WITH '{names.RECORD}.' AND ExecutionStatus IN ('Terminated', 'Canceled')"
    with contextlib.suppress(RPCError):
        for ended in {run.id async for run in client.list_workflows(query, rpc_timeout=TIMEOUT)}:
            latest = await describe(client, ended)
            if latest and latest.close_time and (record := await record_at(client, ended)):
                await write_lines(client, record.key, [])
