"""Handing alerts to the intakes, and reading what became of them."""

import asyncio
from collections.abc import Iterable, Mapping
from typing import Any

from temporalio.client import Client, WorkflowExecutionDescription, WorkflowHandle
from temporalio.service import RPCError

from fleetmend.client.connection import TIMEOUT
from fleetmend.client.guard import describe, earlier_executions, signal_or_start
from fleetmend.contracts.alerts import AlertLog, Batch
from fleetmend.contracts.errors import TemporalUnavailable
from fleetmend.contracts.names import ALERTS_MEMO, BACKLOG_MEMO, INTAKE, intake_id, quoted
from fleetmend.contracts.text import counted
from fleetmend.contracts.waiting import PAGE, Backlog, Choice, Chosen, WaitingFault

# Temporal terminates a workflow whose history passes 50 MB, and with it every alert that it had not read.
_FULLEST_BYTES = 20_000_000
_CHECK_EVERY_BYTES = 1_000_000
_Described = dict[str | None, WorkflowExecutionDescription]


class Intakes:
    def __init__(self, temporal: Client, task_queue: str) -> None:
        self._temporal, self._task_queue = temporal, task_queue
        self._unchecked: dict[str, int] = {}

    async def deliver(self, batches: Iterable[Batch]) -> None:
        """Returns once Temporal holds them all. To deliver one twice does no harm."""
        for batch in batches:
            intake, raw = intake_id(self._task_queue, batch.pool), batch.model_dump(mode="json", exclude_defaults=True)
            await self._require_room(intake, len(str(raw)))
            await signal_or_start(
                self._temporal,
                INTAKE,
                batch.pool,
                id=intake,
                task_queue=self._task_queue,
                signal="deliver",
                message=raw,
                summary="Turns alerts into runs. `fleetmend status --alerts` shows what became of them.",
            )

    async def _require_room(self, intake: str, size: int) -> None:
        self._unchecked[intake] = self._unchecked.get(intake, _CHECK_EVERY_BYTES) + size
        if self._unchecked[intake] < _CHECK_EVERY_BYTES:
            return
        found = await describe(self._temporal, intake)
        if found and found.raw_info.history_size_bytes > _FULLEST_BYTES and not found.close_time:
            raise TemporalUnavailable(f"{intake} is full of alerts that no worker has read. Start a worker.")
        self._unchecked[intake] = 0

    async def revive(self, pools: Iterable[str | None]) -> list[str]:
        """Starts a successor for each that has ended, and names those."""
        found = {pool: await describe(self._temporal, intake_id(self._task_queue, pool)) for pool in pools}
        ended = {pool: each.id for pool, each in found.items() if each and each.close_time}
        await self.deliver(Batch(pool=pool) for pool in ended)
        return [*ended.values()]

    async def logs(self) -> dict[str | None, AlertLog]:
        """By pool."""
        return await self._logs(await self._described())

    async def backlogs(self) -> dict[str, Backlog]:
        """Of each pool in which a fault waits."""
        return await self._backlogs(await self._described())

    async def logs_and_backlogs(self) -> tuple[dict[str | None, AlertLog], dict[str, Backlog]]:
        found = await self._described()
        return await self._logs(found), await self._backlogs(found)

    async def all_waiting(self, backlogs: Mapping[str, Backlog]) -> list[WaitingFault]:
        try:
            return [fault for pool in backlogs for fault in await self.waiting(pool)]
        except RPCError:
            count = counted(sum(backlog.faults for backlog in backlogs.values()), "fault")
            raise TemporalUnavailable(f"Waiting: {count}. To list them, start `fleetmend worker` or `serve`.") from None

    async def _logs(self, found: _Described) -> dict[str | None, AlertLog]:
        return {
            pool: await each.memo_value(ALERTS_MEMO, AlertLog(), type_hint=AlertLog) for pool, each in found.items()
        }

    async def _backlogs(self, intakes: _Described) -> dict[str, Backlog]:
        found = {pool: await self._backlog(each) for pool, each in intakes.items()}
        return {pool: backlog for pool, backlog in found.items() if pool and backlog and backlog.faults}

    async def waiting(self, pool: str) -> list[WaitingFault]:
        intake, found = self._handle(pool), list[WaitingFault]()
        while len(found) % PAGE == 0 and (
            page := await intake.query("waiting", len(found), result_type=list[WaitingFault], rpc_timeout=TIMEOUT)
        ):
            found += page
        return [each.model_copy(update={"pool": pool}) for each in found]

    async def decide(self, pool: str, choice: Choice) -> Chosen:
        await self.revive([pool])
        chosen: Chosen = await self._handle(pool).execute_update(
            "decide", choice, result_type=Chosen, rpc_timeout=TIMEOUT
        )
        return chosen

    async def _backlog(self, intake: WorkflowExecutionDescription) -> Backlog | None:
        """A successor that no worker has run yet still has all that its predecessor had."""
        backlog: Backlog | None = await intake.memo_value(BACKLOG_MEMO, None, type_hint=Backlog)
        for earlier in [] if backlog else await earlier_executions(self._temporal, intake.id, intake.run_id):
            backlog = backlog or await earlier.memo_value(BACKLOG_MEMO, None, type_hint=Backlog)
        return backlog

    def _handle(self, pool: str) -> WorkflowHandle[Any, Any]:
        return self._temporal.get_workflow_handle(intake_id(self._task_queue, pool))

    async def _described(self) -> _Described:
        """One that was terminated still holds its faults, until a successor takes them up."""
        ours = f"WorkflowType = '{INTAKE}' AND TaskQueue = {quoted(self._task_queue)}"
        listed = self._temporal.list_workflows(f"{ours} AND ExecutionStatus != 'ContinuedAsNew'", rpc_timeout=TIMEOUT)
        ids = sorted({execution.id async for execution in listed})
        # A list's copy of a memo lags.
        found = await asyncio.gather(*(describe(self._temporal, each) for each in ids))
        return {each.id.removeprefix(intake_id(self._task_queue, None))[1:] or None: each for each in found if each}
