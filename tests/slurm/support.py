import asyncio

from fleetmend.activities.slurm.scheduler import SlurmScheduler
from fleetmend.config.slurm import SlurmSettings
from fleetmend.contracts.nodes import Claim


def scheduler_for(slurm, timeout=20, **settings):
    return SlurmScheduler(SlurmSettings(**slurm.settings | settings), timeout)


def claim_on(node="gpu-1", **changes):
    return Claim(**{"pool": "train", "node": node, "uid": node, "hold_id": "hold-1", "run_id": "run-1"} | changes)


async def drained(scheduler, order):
    """Looks until nothing is left, and returns how many jobs were evicted."""
    evicted = 0
    async with asyncio.timeout(30):
        while True:
            state = await scheduler.drain(order)
            evicted += state.evicted
            if not state.remaining:
                return evicted
            await asyncio.sleep(0.05)
