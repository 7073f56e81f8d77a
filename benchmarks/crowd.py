"""How soon the guard answers while 3,000 machines are held or waiting."""

import asyncio
import time
import uuid
from datetime import UTC, datetime
from typing import Any

from temporalio import workflow
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from benchmarks.figures import BenchError, Figure, spread
from benchmarks.stage import Bench, Stage, staged
from fleetmend.client.guard import post
from fleetmend.contracts.guard import Ask, Event, Finish, GuardMessage, MachineRef, Reply
from fleetmend.contracts.names import GUARD

_NAME = "listener"
_HELD, _WAITING, _BATCH = 1500, 1500, 100
_heard: dict[str, dict[str, float]] = {}
"""By hold: when each ruling or reason came."""


@workflow.defn(name=_NAME)
class Listener:
    """Stands in for 50 runs, so that the cores are the guard's."""

    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(bool)

    @workflow.signal
    def guard_reply(self, reply: Reply) -> None:
        _heard.setdefault(reply.hold_id, {}).setdefault(reply.reason or reply.ruling, time.monotonic())


async def measure(bench: Bench) -> Figure:
    """From a run's end to the next waiter's grant: the slowest of all, so that the guard's hand-overs count."""
    async with staged(bench) as stage:
        temporal, holds = stage.client.connection.temporal, [f"{n:012}" for n in range(_HELD + _WAITING)]
        keys: dict[str, Any] = {"budget": {"out_of_service": _HELD}}
        listening = Worker(
            temporal, task_queue=_NAME, workflows=[Listener], workflow_runner=UnsandboxedWorkflowRunner()
        )
        async with listening, stage.fleetmend("worker", **keys) as worker:
            for first in range(0, len(holds), 50):
                await temporal.start_workflow(_NAME, id=f"{_NAME}-{first // 50}", task_queue=_NAME)
            began = time.monotonic()
            for first in range(0, len(holds), _BATCH):
                await _post(stage, [_ask(hold) for hold in holds[first : first + _BATCH]])
            filled = (
                max([await _when(hold, "granted" if int(hold) < _HELD else "budget_full") for hold in holds]) - began
            )
            took, meter = [], stage.meter(worker)
            for number in range(20 if bench.quick else 200):
                began = time.monotonic()
                await _post(stage, [Finish(hold_id=holds[number], at=datetime.now(UTC), reason="repaired")])
                took.append(await _when(holds[_HELD + number], "granted") - began)
            cpu, listed = meter.each(len(took)), await stage.client.guard(fresh=True)
    if listed is None or len(listed.holders) != len(holds) - len(took):
        raise BenchError("The guard's status does not list every machine.")
    return Figure(
        max(took), [f"a grant: {spread(took)}; {cpu}", f"all {len(holds)} had an answer within {filled:.0f} s"]
    )


def _ask(hold: str) -> Ask:
    now, name = datetime.now(UTC), f"gpu-{hold}"
    machine = MachineRef(key=f"projects/p/zones/z/instances/{name}", pool="other", node=name, host=uuid.uuid4().hex)
    return Ask(hold_id=hold, run_id=f"{_NAME}-{int(hold) // 50}", machines=(machine,), at=now, evidence_at=now)


async def _post(stage: Stage, events: list[Event]) -> None:
    await post(stage.client.connection.temporal, GUARD, [GuardMessage(guard=GUARD, event=event) for event in events])


async def _when(hold: str, word: str) -> float:
    try:
        async with asyncio.timeout(300):
            while word not in _heard.get(hold, ()):
                await asyncio.sleep(0.01)
    except TimeoutError:
        raise BenchError(f"The guard never said {word} of hold {hold}.") from None
    return _heard[hold][word]
