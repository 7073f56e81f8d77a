"""Writing to the guard and reading it, for the client and the activities alike."""

import asyncio
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from itertools import compress
from typing import Any, TypeVar

from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus, WorkflowQueryFailedError
from temporalio.service import RPCError, RPCStatusCode

from fleetmend.client.connection import TIMEOUT
from fleetmend.contracts.guard import GuardMessage
from fleetmend.contracts.guard_status import GuardStatus, Holder
from fleetmend.contracts.names import GUARD, PREDECESSOR_MEMO, STATUS_MEMO, quoted

T = TypeVar("T")

_FEW = 10
_ONE_RESET = timedelta(seconds=1)
"""From ending the old execution to beginning the new."""


async def post(temporal: Client, guard: str, messages: list[GuardMessage]) -> None:
    """Starts the guard if it is not running."""
    stamp = {"sent_at": datetime.now(UTC)}
    await signal_or_start(
        temporal,
        GUARD,
        id=guard,
        task_queue=guard,
        signal="post",
        message=[message.model_copy(update=stamp) for message in messages],
        summary="The budget, locks, memory and pause that every run passes. `fleetmend status` shows them.",
    )


async def signal_or_start(
    temporal: Client, workflow: str, *args: Any, id: str, task_queue: str, signal: str, message: Any, summary: str
) -> None:
    """One that is started is told which execution came before it, since Temporal could only list that."""
    try:
        await temporal.get_workflow_handle(id).signal(signal, message, rpc_timeout=TIMEOUT)
        return
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
    last = await describe(temporal, id)
    await temporal.start_workflow(
        workflow,
        args=args,
        id=id,
        task_queue=task_queue,
        start_signal=signal,
        start_signal_args=[message],
        memo={PREDECESSOR_MEMO: last.run_id if last else ""},
        static_summary=summary,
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
    """The last few that have ended, the latest first, back to one that continued as new."""
    found = list[WorkflowExecutionDescription]()
    while own and len(found) < _FEW:
        if (before := await _predecessor(temporal, workflow_id, own)) is None:
            return found + await _listed_before(temporal, workflow_id, own, found)
        if not before or (described := await describe(temporal, workflow_id, before)) is None:
            break
        found.append(described)
        own = None if described.status is WorkflowExecutionStatus.CONTINUED_AS_NEW else before
    return found


async def _predecessor(temporal: Client, workflow_id: str, execution: str) -> str | None:
    """Empty if it had none. None if nothing says."""
    started = (await first_event(temporal, workflow_id, execution)).workflow_execution_started_event_attributes
    if started.original_execution_run_id not in ("", execution):
        return await _ended_by_reset(temporal, workflow_id, execution)
    if started.continued_execution_run_id or PREDECESSOR_MEMO not in started.memo.fields:
        return started.continued_execution_run_id or None
    return str((await temporal.data_converter.decode([started.memo.fields[PREDECESSOR_MEMO]]))[0])


async def _ended_by_reset(temporal: Client, workflow_id: str, execution: str) -> str | None:
    """A Reset names the execution that it copied, which may have been continued or reset since."""
    events = (await temporal.get_workflow_handle(workflow_id, run_id=execution).fetch_history()).events
    reset = next((e for e in events if e.workflow_task_failed_event_attributes.new_run_id == execution), None)
    run_id = reset.workflow_task_failed_event_attributes.base_run_id if reset else ""
    while reset and run_id and run_id != execution and (described := await describe(temporal, workflow_id, run_id)):
        if described.status is WorkflowExecutionStatus.CONTINUED_AS_NEW:
            history = await temporal.get_workflow_handle(workflow_id, run_id=run_id).fetch_history()
            run_id = history.events[-1].workflow_execution_continued_as_new_event_attributes.new_execution_run_id
        elif described.close_time and described.close_time >= reset.event_time.ToDatetime(UTC) - _ONE_RESET:
            return run_id
        else:
            run_id = described.raw_description.workflow_extended_info.reset_run_id
    return None


async def _listed_before(
    temporal: Client, workflow_id: str, own: str, known: list[WorkflowExecutionDescription]
) -> list[WorkflowExecutionDescription]:
    """For one that an earlier release started, or a Reset of one that was long over."""
    try:
        listed = temporal.list_workflows(f"WorkflowId = {quoted(workflow_id)}", limit=_FEW, rpc_timeout=TIMEOUT)
        ids = {execution.run_id async for execution in listed}
        if own not in ids and len(ids) < _FEW and not known:
            # Then it may lack the one before too, and a guard would begin with an empty ledger.
            raise RPCError(f"Temporal does not list {workflow_id} yet", RPCStatusCode.UNAVAILABLE, b"")
    except RPCError:
        if known:  # the latest is what counts
            return []
        raise
    ids -= {own, *(each.run_id for each in known)}
    found = await asyncio.gather(*(describe(temporal, workflow_id, execution) for execution in ids))
    ended = [(each.close_time, each.run_id, each) for each in found if each and each.close_time]
    return [each for _, _, each in sorted(ended, reverse=True)]


async def first_event(temporal: Client, workflow_id: str, execution: str) -> HistoryEvent:
    handle = temporal.get_workflow_handle(workflow_id, run_id=execution)
    return await anext(handle.fetch_history_events(page_size=1, rpc_timeout=TIMEOUT))


async def describe(
    temporal: Client, workflow_id: str, execution: str | None = None
) -> WorkflowExecutionDescription | None:
    try:
        return await temporal.get_workflow_handle(workflow_id, run_id=execution).describe(rpc_timeout=TIMEOUT)
    except RPCError as error:
        if error.status is RPCStatusCode.NOT_FOUND:
            return None
        raise
