"""Which checks a config calls for. They run side by side, and are reported in a fixed order."""

import asyncio
from collections.abc import Callable, Collection

from fleetmend.config.pools import PoolSettings
from fleetmend.config.settings import Config
from fleetmend.contracts.errors import ConfigError
from fleetmend.contracts.mistakes import suggest
from fleetmend.contracts.requests import PoolKind
from fleetmend.workers.doctor import (
    ascend,
    backups,
    compute,
    detectors,
    kubernetes,
    nico,
    redfish,
    settings,
    slurm,
    stragglers,
)
from fleetmend.workers.doctor.checks import Check, Checks, collect
from fleetmend.workers.doctor.pool import Pool
from fleetmend.workers.doctor.temporal import Queues, examine_temporal

# Each call has deadlines.request. This bounds a check of several calls, and loading Google's library.
_REQUESTS_PER_CHECK = 4
_SECONDS_TO_LOAD = 30

_Probes = dict[str, Callable[[Pool], Checks]]
_OF_SCHEDULER: dict[str | None, _Probes] = {
    None: {},
    "kubernetes": {
        "kubernetes": kubernetes.nodes,
        "kubernetes.rights": kubernetes.rights,
        "conditions": detectors.conditions,
        "nvsentinel": detectors.requests,
    },
    "slurm": {"slurm": slurm.controller, "slurm.drains": detectors.drains},
}


async def examine(
    config: Config,
    *,
    source: str | None = None,
    pools: Collection[str] = (),
    sites: Collection[str] = (),
    queues: Queues | None = None,
    try_writes: bool = False,
) -> list[Check]:
    """`source` names the config's file. Raises ConfigError only if `pools` and `sites` choose nothing that exists."""
    chosen = _chosen(config, pools, sites)
    seconds = _REQUESTS_PER_CHECK * config.deadlines.request.total_seconds() + _SECONDS_TO_LOAD
    general = {
        "config": settings.overall(config, source),
        "routes": settings.routes(config),
        "schedules": settings.schedules(config),
        "notify": settings.channels(config),
        "pubsub": detectors.subscriptions(config),
    }
    # A site's worker has no gateway beside it, and so none of its secrets.
    if not sites:
        general["gateway"] = settings.gateway(config)
    served = sorted({config.served_pools[name].site for name in chosen})
    found = await asyncio.gather(
        *(collect(name, checks, seconds) for name, checks in general.items()),
        examine_temporal(config, chosen, served, queues or Queues(), seconds),
        *(_examine_pool(Pool(config, name, try_writes=try_writes), seconds) for name in chosen if name in config.pools),
    )
    return [check for checks in found for check in checks]


def _chosen(config: Config, pools: Collection[str], sites: Collection[str]) -> list[str]:
    known = sorted({pool.site for pool in config.served_pools.values()})
    for site in sites:
        if site not in known:
            raise ConfigError(f"No pool has site {site} ({suggest(site, known)}).")
    for name in pools:
        if name not in config.pools:
            raise ConfigError(f"There is no pool {name} ({suggest(name, config.pools)}).")
        if sites and config.pools[name].site not in sites:
            raise ConfigError(f"Pool {name} is in site {config.pools[name].site}, which --site leaves out.")
    return [
        name
        for name, pool in config.served_pools.items()
        if (not pools or name in pools) and (not sites or pool.site in sites)
    ]


async def _examine_pool(pool: Pool, seconds: float) -> list[Check]:
    try:
        probes = _probes(pool.settings)
        if pool.try_writes and pool.settings.kubernetes is not None:
            seconds += 2 * pool.settings.kubernetes.job.start_timeout.total_seconds()
        found = await asyncio.gather(*(collect(name, probe(pool), seconds) for name, probe in probes.items()))
    finally:
        await pool.close()
    return [check.model_copy(update={"pool": pool.name}) for checks in found for check in checks]


def _probes(pool: PoolSettings) -> _Probes:
    scheduler = _OF_SCHEDULER[pool.scheduler]
    match pool.kind:
        case PoolKind.NICO:
            return {"nico": nico.site, "nico.metrics": nico.metrics, "nico.nmxm": nico.nmxm, "nico.rest": nico.rest}
        case PoolKind.ASCEND:
            return {**scheduler, "ascend": ascend.prerequisites}
        case None if pool.redfish is not None:
            return {"redfish": redfish.bmcs, **scheduler}
        case None:
            return {
                "compute": compute.inventory,
                "compute.read": compute.reads,
                "compute.reservation": compute.reservation,
                "compute.act": compute.writes,
                "logging": stragglers.straggler_log,
                "promql": stragglers.promql,
                **scheduler,
                "backup": backups.backups,
            }
