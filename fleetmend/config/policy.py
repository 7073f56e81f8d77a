"""From the config to the policy of one run."""

from datetime import timedelta

from fleetmend.config.settings import Config
from fleetmend.contracts.errors import ConfigError
from fleetmend.contracts.mistakes import suggest
from fleetmend.contracts.names import site_queue
from fleetmend.contracts.policy import BackupPolicy, Policy, RepairPolicy, Waits
from fleetmend.contracts.targets import VmName

# However high `speedup` is, networks, disks and restarting workers take real time.
_NEVER_DIVIDED = ("request", "backup")
_SHORTEST_DEADLINE = timedelta(seconds=1)
_SHORTEST_INTERVAL = timedelta(milliseconds=100)


def pools_for(config: Config, pool: str | None, vm: str | None) -> list[str]:
    """The pools that the target may be in. Several only for a bare name, which must then be looked up."""
    pools = config.served_pools
    if pool is not None and pool not in pools:
        raise ConfigError(f"There is no pool {pool} ({suggest(pool, config.pools)}).")
    names = [pool] if pool else list(pools)
    if vm is not None:
        target = VmName.parse(vm)
        names = [name for name in names if pools[name].gce.may_hold(target)]
        if not names:
            raise ConfigError(f"{vm} is not in {f'pool {pool}' if pool else 'any configured pool'}.")
        if target.project is None:
            if any(pools[name].gce.project is None for name in names):
                raise ConfigError(f"With no pools configured, write projects/PROJECT/zones/ZONE/instances/{vm}.")
            return names
    if len(names) > 1:
        raise ConfigError(f"The target could be in any of the pools {', '.join(names)}; name one.")
    return names


def policy_for(config: Config, name: str, workflow_queue: str) -> Policy:
    pool = config.served_pools[name]
    return Policy(
        pool=name,
        mode=config.mode.lowered_to(pool.mode),
        task_queue=site_queue(workflow_queue, pool.site),
        speedup=config.speedup,
        no_drain=pool.no_drain,
        backup=BackupPolicy(need=pool.backup.policy, **pool.backup.model_dump(exclude={"policy", "ssh"})),
        repair=RepairPolicy(**pool.repair.model_dump()),
        waits=_waits(config),
    )


def _waits(config: Config) -> Waits:
    def divided(wait: timedelta, floor: timedelta) -> timedelta:
        return max(wait / config.speedup, min(wait, floor))

    request = config.deadlines.request
    floors = {"api": request / 2, "guest": request / 2, "outage": 3 * request}
    deadlines = {
        name: wait if name in _NEVER_DIVIDED else divided(wait, floors.get(name, _SHORTEST_DEADLINE))
        for name, wait in config.deadlines
    }
    send_window = max(timedelta(minutes=2) / config.speedup, request)
    return Waits(
        **deadlines,
        first_look=divided(timedelta(seconds=5), _SHORTEST_INTERVAL),
        longest_look=divided(timedelta(minutes=2), 3 * _SHORTEST_INTERVAL),
        # Below the hour for which Google keeps the last failed start, from which the next request id comes.
        longest_start_backoff=divided(timedelta(minutes=30), 10 * _SHORTEST_INTERVAL),
        quota_retry=divided(timedelta(minutes=1), 3 * _SHORTEST_INTERVAL),
        approval_lasts=max(deadlines["approval"], 3 * request),
        send_window=send_window,
        # A send begins within its window, and connects within a timeout.
        send_settling=max(timedelta(minutes=5) / config.speedup, send_window + 1.25 * request),
        longest_blindness=divided(timedelta(minutes=30), 3 * request),
        shortest_repair_in_place=divided(timedelta(days=3), _SHORTEST_DEADLINE),
    )
