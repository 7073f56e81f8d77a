"""Writing to the guard and reading it, for the client and the activities alike."""

import asyncio
from collections.abc import Collection
from datetime import UTC, datetime
from itertools import compress
from typing import Any, TypeVar

from temporalio.client import Client, WorkflowExecutionDescription, WorkflowQueryFailedError
from temporalio.service import RPCError, RPCStatusCode

from fleetmend.client.connection import TIMEOUT
from fleetmend.contracts.guard import GuardMessage, GuardStatus, Holder
from fleetmend.contracts.names import GUARD, STATUS_MEMO, quoted

T = TypeVar("T")

_FEW = 10


async def post(temporal: Client, guard: str, letters: list[GuardMessage]) -> None:
    """Starts the guard if it is not running."""
    stamp = {"sent_at": datetime.now(UTC)}
    await temporal.start_workflow(
        GUARD,
        id=guard,
        task_queue=guard,
        start_signal="post",
        start_signal_args=[[letter.model_copy(update=stamp) for letter in letters]],
        static_summary="The budget, locks, memory and pause that every run passes. `fleetmend status` shows them.",
        rpc_timeout=TIMEOUT,
    )


async def noted(temporal: Client, guard: str, status: type[T]) -> T | None:
    """What the guard or its shadow last wrote down, which needs no worker. None if there is none."""
    if (described := await describe(temporal, guard)) is None:
        return None
    found: T | None = await described.memo_value(STATUS_MEMO, None, type_hint=status)
    return found


async def inquire(
    temporal: Client, guard: str, query: str, answer: type[T], *arguments: Any, execution: str | None = None
) -> T | None:
    """None if there is no guard, or it has not got its ledger yet."""
    handle = temporal.get_workflow_handle(guard, run_id=execution)
    try:
        found: T = await handle.query(query, args=arguments, result_type=answer, rpc_timeout=TIMEOUT)
    except WorkflowQueryFailedError:
        return None
    except RPCError as error:
        if error.status is RPCStatusCode.NOT_FOUND:
            return None
        raise
    return found


async def stranded(temporal: Client, guard: GuardStatus, open_ids: Collection[str]) -> list[Holder]:
    """Those that are out of service with no open run, the latest first. `open_ids` come from a list, which can lag."""

    async def has_no_run(holder: Holder) -> bool:
        if holder.state != "active" or holder.run_id in open_ids:
            return holder.is_left_behind
        # The guard learns of a termination only at its next check.
        described = await describe(temporal, holder.run_id)
        return described is None or described.close_time is not None

    answers = await asyncio.gather(*map(has_no_run, guard.holders))
    return sorted(compress(guard.holders, answers), key=lambda holder: holder.since, reverse=True)


async def earlier_executions(temporal: Client, workflow_id: str, own: str | None) -> list[WorkflowExecutionDescription]:
    """The last few that have ended, the latest first."""
    listed = temporal.list_workflows(f"WorkflowId = {quoted(workflow_id)}", limit=_FEW, rpc_timeout=TIMEOUT)
    ids = [execution.run_id async for execution in listed if execution.run_id != own]
    found = await asyncio.gather(*(describe(temporal, workflow_id, execution) for execution in ids))
    ended = [(each.close_time, each.run_id, each) for each in found if each and each.close_time]
    return [each for _, _, each in sorted(ended, reverse=True)]


async def describe(
    temporal: Client, workflow_id: str, execution: str | None = None
) -> WorkflowExecutionDescription | None:
    try:
        return await temporal.get_workflow_handle(workflow_id, run_id=execution).describe(rpc_timeout=TIMEOUT)
    except RPCError as error:
        if error.status is RPCStatusCode.NOT_FOUND:
            return None
        raise
