"""A worker's memory with 1,000 repairs open, and how memory and time grow on the way there."""

import asyncio
import time
from collections.abc import Sequence
from itertools import cycle, pairwise

from benchmarks import split_worker
from benchmarks.figures import BenchError, Figure, extended
from benchmarks.processes import PATIENCE_SECONDS, peak_mb
from benchmarks.stage import Bench, Stage, staged
from fleetmend import Client, FaultReport
from fleetmend.contracts.results import Phase
from fleetmend.simulator import Repair
from fleetmend.simulator.gce.vm import Vm

OPEN = 1000
_FIRST = len(split_worker.HALVES)
_WAVE = 50


async def measure(bench: Bench) -> Figure:
    """The budget admits `under_way`, which Google keeps for weeks. The rest wait in line."""
    under_way, steps = (20, (100, 300)) if bench.quick else (100, (100, 400, 700, OPEN))
    notes, peaks = [], {0: 0.0}
    async with staged(bench, speedup=30_000) as stage:
        vms = stage.add_machines("gpu", steps[-1], repair=Repair(path="in_place", depleted=True))
        config = stage.write_config(budget={"out_of_service": under_way // len(split_worker.HALVES)})
        async with stage.python(split_worker.__name__, config) as worker:
            # The first of each guard load the libraries, which must not pass for the cost of a run.
            for start, end in pairwise(sorted({0, _FIRST, under_way, *steps})):
                meter, began, count = stage.meter(worker), time.monotonic(), end - start
                for wave in range(start, end, _WAVE):
                    opened = min(wave + _WAVE, end)
                    await _start(stage, vms[wave:opened])
                    await _until_open(stage, Phase.REPAIRING, min(opened, under_way))
                    await _until_open(stage, Phase.AWAITING_BUDGET, max(opened - under_way, 0))
                took, peaks[end] = time.monotonic() - began, peak_mb(worker.pid)
                each = f"{(peaks[end] - peaks[start]) / count:.2f} MB and {took / count:.2f} s each"
                more = f"; {count} more {'under way' if end <= under_way else 'waiting'}, {each}; {meter.each(count)}"
                notes.append(f"{end} open: {peaks[end]:.0f} MB{more if start else ''}")
    if steps[-1] < OPEN:
        notes.append(f"an estimate: the line from {steps[0]} to {steps[-1]}, extended to {OPEN}")
    return Figure(extended((steps[0], peaks[steps[0]]), (steps[-1], peaks[steps[-1]]), OPEN), notes)


async def _start(stage: Stage, vms: Sequence[Vm]) -> None:
    clients = [Client(stage.client.connection, queue, guard=guard) for queue, guard in split_worker.HALVES.items()]
    for client, vm in zip(cycle(clients), vms, strict=False):
        await client.start(FaultReport(target=vm.path))


async def _until_open(stage: Stage, phase: Phase, count: int) -> None:
    query = f"FleetmendPhase = '{phase}' AND ExecutionStatus = 'Running'"
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (found := (await stage.client.connection.temporal.count_workflows(query)).count) != count:
        if time.monotonic() > deadline:
            raise BenchError(f"{found} repairs are {phase}, not {count}.")
        await asyncio.sleep(0.5)
