"""Which detectors a config calls for."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Coroutine, Iterator, Mapping
from functools import partial
from typing import Any

from fleetmend.activities.providers.gce.pubsub import Subscriber
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.client.asynchronous import Client
from fleetmend.config.settings import Config
from fleetmend.contracts.requests import Request
from fleetmend.diagnosis.alerts.routing import Router
from fleetmend.workers.detectors.loops import for_ever
from fleetmend.workers.detectors.noded import FaultWatch
from fleetmend.workers.detectors.nodes import Announcer, ConditionWatch, announce_drains
from fleetmend.workers.detectors.nvsentinel import Remediator
from fleetmend.workers.detectors.pubsub import pull
from fleetmend.workers.registry import runbooks

_SECONDS_BETWEEN_LOOKS = 30

_Loops = Iterator[Coroutine[Any, Any, None]]


@contextlib.asynccontextmanager
async def detecting(client: Client, config: Config, sites: Collection[str] = ()) -> AsyncIterator[None]:
    schedulers, pause = Schedulers(config), max(_SECONDS_BETWEEN_LOOKS / config.speedup, 1)
    models = {name: runbook.request_model for name, runbook in runbooks().items()}
    pools = [name for name, pool in config.pools.items() if not sites or pool.site in sites]
    loops = [loop for pool in pools for loop in _of_a_pool(client, config, pool, schedulers, models, pause)]
    for each in config.alerts.pubsub:
        if not sites or each.site is None or each.site in sites:
            subscriber = Subscriber(each, config.deadlines.request.total_seconds())
            pulling = partial(pull, subscriber, Router(config, models), client)
            loops.append(for_ever(f"Nothing is being pulled from {each.name}", pulling, pause / 3))
    tasks = [*map(asyncio.create_task, loops)]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await schedulers.close()


def _of_a_pool(
    client: Client, config: Config, pool: str, schedulers: Schedulers, models: Mapping[str, type[Request]], pause: float
) -> _Loops:
    settings = config.pools[pool]
    if settings.ascend is not None and settings.ascend.watch:
        noded = FaultWatch(client, schedulers.kube_api(pool), pool, config.mode.lowered_to(settings.mode))
        yield for_ever(f"Pool {pool}: NodeD's faults are not being watched", noded.listen, pause)
        yield for_ever(f"Pool {pool}: NodeD's faults start no runs", noded.start_runs, pause, noded.news)
    if settings.kubernetes is not None and settings.kubernetes.watch_conditions:
        announcer = Announcer(client, config, pool, Router(config, models, pool))
        conditions = ConditionWatch(schedulers.kube_api(pool), announcer, config.speedup)
        yield for_ever(f"Pool {pool}: node conditions are not being watched", conditions.listen, pause)
        yield for_ever(
            f"Pool {pool}: node conditions are not delivered yet", conditions.announce, pause, conditions.news
        )
    if settings.kubernetes is not None and settings.kubernetes.nvsentinel_actions:
        remediator = Remediator(client, config, pool, schedulers)
        yield for_ever(f"Pool {pool}: NVSentinel's requests are not being watched", remediator.listen, pause)
        yield for_ever(f"Pool {pool}: NVSentinel is not answered", remediator.see_to_all, pause, remediator.news)
    if settings.slurm is not None and settings.slurm.health_check_reasons and (slurm := schedulers.slurm(pool)):
        announcer = Announcer(client, config, pool, Router(config, models, pool))
        yield for_ever(
            f"Pool {pool}: Slurm's drains are not being read", partial(announce_drains, slurm, announcer), pause
        )
