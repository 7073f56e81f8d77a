"""The floor of an alert's way to its cordon: the same stored steps on the same server, with nothing done in them."""

import asyncio
import contextlib
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.processes import until

_QUEUE = "bare-chain"
_cordoned: dict[str, float] = {}


@activity.defn
async def cordon(run_id: str) -> None:
    _cordoned[run_id] = time.time()


@workflow.defn
class BareRun:
    def __init__(self) -> None:
        self._granted = False

    @workflow.run
    async def run(self) -> None:
        own = workflow.info().workflow_id
        await workflow.get_external_workflow_handle("bare-guard").signal("ask", own)
        await workflow.wait_condition(lambda: self._granted)
        await workflow.execute_activity(cordon, own, start_to_close_timeout=timedelta(minutes=5))
        await workflow.wait_condition(bool)

    @workflow.signal
    def grant(self) -> None:
        self._granted = True


@workflow.defn
class BareDesk:
    """One is the intake, and another the guard."""

    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(bool)

    @workflow.signal
    async def alert(self, run_id: str) -> None:
        await workflow.start_child_workflow(BareRun.run, id=run_id)

    @workflow.signal
    async def ask(self, run_id: str) -> None:
        await workflow.get_external_workflow_handle(run_id).signal("grant")


@contextlib.asynccontextmanager
async def bare_chain(temporal: Client, senders: int) -> AsyncIterator[Callable[[int], Awaitable[float]]]:
    """Gives a function from a number of alerts to the seconds until the last of their cordons."""

    async def seconds_for(count: int) -> float:
        runs, began = [uuid.uuid4().hex for _ in range(count)], time.time()
        unsent = [*runs]

        async def send() -> None:
            while unsent:
                await temporal.get_workflow_handle("bare-intake").signal("alert", unsent.pop())

        await asyncio.gather(*(send() for _ in range(senders)))
        await until(lambda: all(run in _cordoned for run in runs), "the bare chain")
        return max(_cordoned[run] for run in runs) - began

    runner = UnsandboxedWorkflowRunner()
    async with Worker(
        temporal, task_queue=_QUEUE, workflows=[BareRun, BareDesk], activities=[cordon], workflow_runner=runner
    ):
        for name in ("bare-intake", "bare-guard"):
            await temporal.start_workflow(BareDesk.run, id=name, task_queue=_QUEUE)
        await seconds_for(1)
        yield seconds_for
