import asyncio

from fleetmend.activities.schedulers.slurm.scheduler import SlurmScheduler
from fleetmend.config.slurm import SlurmSettings
from fleetmend.contracts.nodes import Claim


def scheduler_for(slurm, timeout=20, **settings):
    return SlurmScheduler(SlurmSettings(**slurm.settings | settings), timeout)


def claim_on(node="gpu-1", **changes):
    return Claim(**{"pool": "train", "node": node, "uid": node, "hold_id": "hold-1", "run_id": "run-1"} | changes)


async def drained(scheduler, order):
    async with asyncio.timeout(30):
        while (await scheduler.drain(order)).remaining:
            await asyncio.sleep(0.05)
