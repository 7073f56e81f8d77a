"""What other executions have done to the same machine, from its record."""

import asyncio
import contextlib
from typing import TypeVar

from pydantic import RootModel
from temporalio import activity
from temporalio.service import RPCError

from fleetmend.activities.errors import NotYet, Transient
from fleetmend.activities.kinds import read
from fleetmend.activities.records import reaching_the_record, what_others_did
from fleetmend.client.guard import describe
from fleetmend.client.lines import key_of
from fleetmend.client.reading import status_of, stored_result
from fleetmend.client.unrestored import last_that_acted, unrestored
from fleetmend.contracts import names
from fleetmend.contracts.acts import Checkpoint
from fleetmend.contracts.guard import Owed
from fleetmend.contracts.guard_status import Holder
from fleetmend.contracts.machines import AnyMachine
from fleetmend.contracts.records import OwnCallsQuery, RunLine
from fleetmend.contracts.results import Outcome, Result
from fleetmend.contracts.rolls import Ending, WorkQuery
from fleetmend.diagnosis.records import since_its_return

T = TypeVar("T")


async def earlier_memos(target: str, key: str, kind: type[T]) -> list[T]:
    """Newest first."""
    memos = [line.note(key, kind) for line in (await what_others_did(target)).newest_first]
    return [memo for memo in memos if memo is not None]


async def earlier_checkpoints(target: str) -> list[Checkpoint]:
    """Newest first."""
    checkpoints = await earlier_memos(target, names.CHECKPOINT_MEMO, Checkpoint)
    return sorted(checkpoints, key=lambda checkpoint: checkpoint.run_started_at, reverse=True)


class _Machine(RootModel[AnyMachine]):
    """Temporal drops the annotations of an argument's type, and with them the provider's own kind."""


@read
async def find_earlier_backup(machine: _Machine) -> Checkpoint | None:
    """The checkpoint of the latest other run that backed up this VM since it last started."""
    vm = machine.root
    boot = (vm.id, vm.last_start)
    checkpoints = [t for t in await earlier_checkpoints(vm.path) if t.backup and (t.vm.id, t.vm.last_start) == boot]

    def how_far(each: Checkpoint) -> tuple[object, ...]:
        return each.run_started_at, each.finished, bool(each.intents), each.backup and each.backup.order

    return max(checkpoints, key=how_far, default=None)


@read
async def find_set_aside(machine: _Machine) -> str | None:
    """The folder in which another execution left emptyDir volumes that nobody has saved."""
    vm = machine.root
    noted = (each.set_aside for each in await earlier_checkpoints(vm.path) if each.vm.id == vm.id)
    return next((folder for folder in noted if folder is not None), None) or None


@read
async def find_own_calls(query: OwnCallsQuery) -> list[str]:
    """What the caller sent before a Reset, unless the machine has been given back since."""
    lines = since_its_return(await what_others_did(query.key))
    return [sent.action for line in lines if line.began_at == query.began_at for sent in line.sent]


@read
async def await_result(run_id: str) -> Result:
    """That of the latest execution under this id, which after a Reset is the one that carries on."""
    client = activity.client()
    try:
        described = await client.get_workflow_handle(run_id).describe()
        status = await status_of(described)
        if status.outcome is None:
            raise NotYet(f"{status.summary} {status.next_step}".strip())
        return await stored_result(client, run_id, described.run_id) or status.result()
    except RPCError as error:
        raise Transient("temporal_unavailable", f"Temporal cannot show {run_id}: {error.message}") from None


@read
async def find_last_repair(run_id: str) -> Result | None:
    """The result of the latest execution under this id that had a repair accepted."""
    client = activity.client()
    with contextlib.suppress(RPCError):
        latest = await describe(client, run_id)
        if latest and (line := await last_that_acted(client, await key_of(latest), run_id)):
            if await describe(client, run_id, line.execution) is None:
                return line.status.result()
            return await stored_result(client, run_id, line.execution)
    return None


@read
async def find_unrestored(holder: Holder) -> Owed | None:
    with reaching_the_record():
        return await unrestored(activity.client(), holder)


@read
async def await_ending(run_id: str) -> Ending:
    """Brief, since a roll waits for several at once."""
    with reaching_the_record():
        described = await describe(activity.client(), run_id)
        status = await status_of(described) if described else None
    if status is None or status.outcome is None:
        asks = f" ({status.next_step})" if status and status.gate else ""
        raise NotYet(f"{run_id.partition('.')[0]}: {status.phase if status else 'starting'}{asks}")
    return Ending(outcome=status.outcome, reason=status.reason or "")


@read
async def find_work_since(query: WorkQuery) -> dict[str, Ending]:
    """By path: that the work was done, or else how its latest run ended."""

    def is_that_work(line: RunLine) -> bool:
        asked = (line.status.runbook, (line.request or {}).get("level"))
        return asked == (query.runbook, query.level) and line.began_at >= query.since

    found = dict[str, Ending]()
    for path, record in zip(query.paths, await asyncio.gather(*map(what_others_did, query.paths)), strict=True):
        for status in (line.status for line in record.newest_first if is_that_work(line)):
            if status.outcome is Outcome.DONE or (status.outcome and path not in found):
                found[path] = Ending(outcome=status.outcome, reason=status.reason or "")
    return found


@read
async def find_parent(run_id: str) -> str | None:
    with reaching_the_record():
        described = await describe(activity.client(), run_id)
    return described.parent_id if described else None


@read
async def find_open_children(run_ids: list[str]) -> list[str]:
    """Those of them that a run under the caller's id has started."""
    with reaching_the_record():
        found = await asyncio.gather(*(describe(activity.client(), run_id) for run_id in run_ids))
    return [run.id for run in found if run and not run.close_time and run.parent_id == activity.info().workflow_id]
