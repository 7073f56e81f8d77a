"""What 100 runs cost while they wait for a replacement host."""

import asyncio
import time

from benchmarks.figures import Figure
from benchmarks.stage import Bench, staged
from fleetmend.simulator import Repair

_RUNS = 100
# Each run's first looks are its own.
_SETTLING_SECONDS = 20


async def measure(bench: Bench) -> Figure:
    seconds = 20 if bench.quick else 60
    async with staged(bench, speedup=30_000) as stage:
        vms = stage.add_machines("gpu", _RUNS, repair=Repair(depleted=True))
        async with stage.fleetmend("worker") as worker:
            await stage.open_repairs(vms, in_all=_RUNS)
            await asyncio.sleep(_SETTLING_SECONDS)
            meter, began = stage.meter(worker), time.time()
            await asyncio.sleep(seconds)
            cpu = meter.each(seconds)
            google, kubernetes = (
                sum(began <= call.time < began + seconds for call in server.requests()) * 60 / seconds
                for server in (stage.fleet, bench.cluster)
            )
    return Figure(google + kubernetes, [f"{google:.0f} to Google and {kubernetes:.0f} to Kubernetes; a second's {cpu}"])
