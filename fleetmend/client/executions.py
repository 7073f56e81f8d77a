"""Finding the execution that a name means, even after retention, and what state its machine is in now."""

import asyncio
import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.service import RPCError

from fleetmend.client.connection import TIMEOUT
from fleetmend.client.guard import describe, noted
from fleetmend.client.lines import key_of
from fleetmend.client.reading import open_details, status_of, stored_result
from fleetmend.client.records import read_record, record_at, stored_record
from fleetmend.contracts import names
from fleetmend.contracts.guard import MachineRef
from fleetmend.contracts.guard_status import GuardStatus, Holder
from fleetmend.contracts.records import MachineRecord, RunLine, machine_key
from fleetmend.contracts.results import NodeState, Outcome, RunStatus
from fleetmend.contracts.workload_requests import SlowWorkload

_NAMED = re.compile(r"(.+)@((?:[0-9a-f]{8}-(?:[0-9a-f]{4}-){3}[0-9a-f]{4})?[0-9a-f]{8})", re.IGNORECASE)
_MOST_LISTED = 200
_MOST_RECORDS_READ = 50


def split_name(name: str) -> tuple[str, str]:
    """A run's id, and the end of an execution's if the name gives one."""
    named = _NAMED.fullmatch(name.strip())
    return (named[1], named[2].lower()) if named else (name.strip(), "")


@dataclass(frozen=True)
class Executions:
    temporal: Client
    guard: str

    async def status(self, name: str) -> RunStatus | None:
        """With its node's state as the run left it."""
        found = await self.find(name)
        if found is None or isinstance(found, RunLine):
            return found.status if found else None
        status = await status_of(found)
        if status.outcome is None:
            return status.model_copy(update={"details": status.details | await open_details(found)})
        result = await stored_result(self.temporal, found.id, found.run_id)
        return status.model_copy(update={"details": result.details}) if result else status

    async def find(self, name: str) -> WorkflowExecutionDescription | RunLine | None:
        """With no execution named, the latest. It is only a line if retention has taken it."""
        run_id, ending = split_name(name)
        latest = await describe(self.temporal, run_id)
        if latest and latest.run_id.endswith(ending):
            return latest
        for line in (await self.record_of(run_id, latest)).newest_first:
            if line.status.run_id == run_id and line.execution.endswith(ending):
                return await describe(self.temporal, run_id, line.execution) or line
        # A dry run leaves no line.
        for execution, _ in await self._listed(f"WorkflowId = {names.quoted(run_id)}") if latest else ():
            if execution.endswith(ending):
                return await describe(self.temporal, run_id, execution)
        return None

    async def record_of(self, run_id: str, latest: WorkflowExecutionDescription | None) -> MachineRecord:
        """That of the run's machine. The latest execution may be gone, or have ended before it found the machine."""

        def knows_the_run(record: MachineRecord) -> bool:
            return any(line.status.run_id == run_id for line in record.lines)

        key = await key_of(latest) if latest else ""
        if key and knows_the_run(record := await read_record(self.temporal, key)):
            return record
        guard = await noted(self.temporal, self.guard, GuardStatus)
        for holder in guard.holders if guard else ():
            if holder.run_id == run_id:
                return await read_record(self.temporal, machine_key(holder.machine, holder.pool))
        # Both ids begin with the machine's name.
        prefix = names.quoted(f"{names.RECORD}.{run_id.partition('.')[0][:63]}.")
        for _, listed in await self._listed(f"WorkflowId STARTS_WITH {prefix} AND ExecutionStatus = 'Running'"):
            if (stored := await record_at(self.temporal, listed)) and knows_the_run(stored):
                return await read_record(self.temporal, stored.key)
        return await read_record(self.temporal, key) if key else MachineRecord(key="")

    async def _listed(self, query: str) -> list[tuple[str, str]]:
        """Only hints of where to look."""
        with contextlib.suppress(RPCError):
            listing = self.temporal.list_workflows(query, limit=_MOST_LISTED, rpc_timeout=TIMEOUT / 4)
            return [(each.run_id, each.id) async for each in listing]
        return []

    async def as_they_stand(self, runs: Sequence[RunStatus]) -> list[RunStatus]:
        """Each that has ended, with the state that its node is in now."""
        ended = [run for run in runs if run.outcome not in (None, Outcome.PLANNED) and run.target]
        # A workload is no node: its VMs are held by runs of their own.
        ended = [run for run in ended if run.runbook != SlowWorkload.runbook]
        guard = await noted(self.temporal, self.guard, GuardStatus) if ended else None
        if guard is None:
            return [*runs]
        if guard.unlisted:
            # It has too many to note, and only a worker could ask it.
            keys = {run.execution: machine_key(run.target, run.pool) for run in ended}
            # The latest few, since each is a whole history. Any other keeps the state that it ended in.
            few = [*dict.fromkeys(keys.values())][:_MOST_RECORDS_READ]
            found = await asyncio.gather(*(stored_record(self.temporal, key) for key in few))
            states = {record.key: record.node_state for record in found if record}
            known = {execution: states.get(key, NodeState.UNTOUCHED) for execution, key in keys.items()}
            held = {each: state is NodeState.HELD for each, state in known.items() if state is not NodeState.UNTOUCHED}
        else:
            concerned = [holder for holder in guard.holders if any(_concerns(run, holder) for run in ended)]
            out = [holder for holder in concerned if await self._is_out(holder)]
            held = {run.execution: any(_concerns(run, holder) for holder in out) for run in ended}
        return [_now(run, held[run.execution]) if run.execution in held else run for run in runs]

    async def _is_out(self, holder: Holder) -> bool:
        if holder.state != "active":
            return holder.is_left_behind
        # The guard may not have read its run's last word yet.
        latest = await describe(self.temporal, holder.run_id)
        return latest is None or (await status_of(latest)).node_state is NodeState.HELD


def _now(run: RunStatus, is_held: bool) -> RunStatus:
    if is_held == (run.node_state is NodeState.HELD):
        return run
    now = NodeState.HELD if is_held else NodeState.RETURNED
    to_do = f"{run.next_step} It is out of service now: `fleetmend status` shows why.".strip() if is_held else ""
    return run.model_copy(update={"node_state": now, "node_state_at_end": run.node_state, "next_step": to_do})


def _concerns(run: RunStatus, holder: Holder) -> bool:
    # A run that never found its pool knows only the name that was typed.
    meant = MachineRef(key=run.target, pool=run.pool or ("" if "/" in run.target else holder.pool))
    return holder.run_id == run.run_id or holder.as_machine.is_same_as(meant)
