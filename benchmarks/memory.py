"""A worker's memory with 1,000 repairs under way, and how memory and time grow on the way there."""

import time
from itertools import pairwise

from benchmarks.figures import Figure, extended
from benchmarks.processes import peak_mb
from benchmarks.stage import Bench, staged
from fleetmend.simulator import Repair

OPEN = 1000
_WAVE = 50


async def measure(bench: Bench) -> Figure:
    """Each has been reported, and Google keeps it for weeks."""
    steps = (20, 100) if bench.quick else (100, 400, 700, OPEN)
    notes, peaks = [], {}
    async with staged(bench, speedup=30_000) as stage:
        vms = stage.add_machines("gpu", steps[-1], repair=Repair(path="in_place", depleted=True))
        async with stage.fleetmend("worker") as worker:
            # The first loads libraries, which must not pass for the cost of a run.
            for start, end in pairwise((0, 1, *steps)):
                meter, began, count = stage.meter(worker), time.monotonic(), end - start
                for wave in range(start, end, _WAVE):
                    await stage.open_repairs(vms[wave : min(wave + _WAVE, end)], in_all=min(wave + _WAVE, end))
                took, peaks[end] = time.monotonic() - began, peak_mb(worker.pid)
                notes.append(f"{end} under way: {peaks[end]:.0f} MB; {took / count:.2f} s each; {meter.each(count)}")
    if steps[-1] < OPEN:
        notes.append(f"an estimate: the line from {steps[0]} to {steps[-1]}, extended to {OPEN}")
    return Figure(extended((steps[0], peaks[steps[0]]), (steps[-1], peaks[steps[-1]]), OPEN), notes)
