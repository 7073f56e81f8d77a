"""What ended runs did to a machine, from the memos that they left."""

from collections.abc import AsyncIterator

from temporalio.client import Client, WorkflowExecution

from fleetmend.client.guard import post
from fleetmend.contracts import names
from fleetmend.contracts.acts import Checkpoint
from fleetmend.contracts.guard import GuardMessage, GuardStatus, Holder, Owe, Owed


async def executions_that_acted(temporal: Client, run_id: str) -> AsyncIterator[tuple[WorkflowExecution, Checkpoint]]:
    """The ended ones under this id, newest first."""
    async for execution in temporal.list_workflows(f"WorkflowId = {names.quoted(run_id)}", limit=50):
        trail = await execution.memo_value(names.CHECKPOINT_MEMO, None, type_hint=Checkpoint)
        if trail and trail.intents and execution.close_time:
            yield execution, trail


async def unrestored(temporal: Client, holder: Holder) -> Owed | None:
    """The backup that the run which holds a machine made for a repair, and never put back."""
    async for execution, trail in executions_that_acted(temporal, holder.run_id):
        operation = trail.intents[0].operation
        if trail.backup and trail.wants_restore and not (trail.finished or (operation and operation.failed)):
            owed = Owed.of(trail.backup, holder.as_machine, trail.vm, holder.run_id, trail.intents[0].at)
            # One that ended as another reason belongs to an earlier hold, which was dealt with when it was given back.
            ended_as = (await execution.memo_value(names.STATUS_MEMO, {})).get("reason")
            return owed if ended_as == holder.reason or (ended_as is None and holder.state != "held") else None
        break
    return None


async def note_unrestored(temporal: Client, guard_id: str, guard: GuardStatus) -> None:
    """Tells the guard of the restores that only the ended runs know of, as after an upgrade or a lost ledger."""
    for holder in guard.holders:
        known = any(owed.machine.is_same_as(holder.as_machine) for owed in guard.owed)
        if holder.is_left_behind and not known and (owed := await unrestored(temporal, holder)):
            await post(temporal, guard_id, [GuardMessage(guard=guard_id, event=Owe(owed=owed))])
