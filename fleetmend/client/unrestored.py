"""What ended runs did to a machine, from the checkpoints in its record."""

import asyncio

from temporalio.client import Client

from fleetmend.client.guard import post
from fleetmend.client.records import read_record
from fleetmend.contracts.guard import Debts, GuardMessage, Owe, Owed
from fleetmend.contracts.guard_status import GuardStatus, Holder
from fleetmend.contracts.records import RunLine, machine_key
from fleetmend.contracts.results import CUT_SHORT

_AT_ONCE = 20


async def last_that_acted(temporal: Client, key: str, run_id: str) -> RunLine | None:
    """Of the ended executions under this id."""
    for line in (await read_record(temporal, key, also=[run_id])).newest_first:
        if line.status.run_id == run_id and line.ended_at and (checkpoint := line.checkpoint) and checkpoint.intents:
            return line
    return None


async def unrestored(temporal: Client, holder: Holder) -> Owed | None:
    """The backup that the run which holds a machine made for a repair, and never put back."""
    line = await last_that_acted(temporal, machine_key(holder.machine, holder.pool), holder.run_id)
    if line is None or (checkpoint := line.checkpoint) is None:
        return None
    operation = checkpoint.request.operation
    if not (checkpoint.backup and checkpoint.wants_restore) or checkpoint.finished or (operation and operation.failed):
        return None
    # One that ended as another reason belongs to an earlier hold, which was dealt with when it was given back.
    if line.status.reason != holder.reason and (line.status.reason not in CUT_SHORT or holder.state == "held"):
        return None
    return Owed.of(checkpoint.backup, holder.as_machine, checkpoint.vm, holder.run_id, checkpoint.request.at)


async def note_unrestored(temporal: Client, guard_id: str, guard: GuardStatus) -> None:
    """Tells the guard of the restores that only the ended runs know of, as after an upgrade or a lost ledger."""
    known = Debts(guard.owed)
    unknown = [holder for holder in guard.holders if holder.is_left_behind and not known.to([holder.as_machine])]
    for first in range(0, len(unknown), _AT_ONCE):
        found = await asyncio.gather(*(unrestored(temporal, holder) for holder in unknown[first : first + _AT_ONCE]))
        if messages := [GuardMessage(guard=guard_id, event=Owe(owed=owed)) for owed in found if owed]:
            await post(temporal, guard_id, messages)
