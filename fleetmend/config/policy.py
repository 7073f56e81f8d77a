"""From the config to the policy of one run."""

from datetime import datetime, timedelta

from fleetmend.config.nico import NicoSettings
from fleetmend.config.settings import Config
from fleetmend.config.stragglers import StragglerSettings
from fleetmend.contracts.errors import ConfigError
from fleetmend.contracts.guard import MOST_MACHINES, Allowance, Caps, Limits
from fleetmend.contracts.intake import Assumptions, IntakeRules, ShadowRules
from fleetmend.contracts.mistakes import suggest
from fleetmend.contracts.names import GUARD, site_queue
from fleetmend.contracts.policy import BackupPolicy, DrainPolicy, Policy, RepairPolicy, ValidationPolicy, Waits
from fleetmend.contracts.requests import GCE, PoolKind
from fleetmend.contracts.routine_requests import MaintenanceRequest
from fleetmend.contracts.targets import VmName
from fleetmend.contracts.workloads import StragglerPolicy

# However high `speedup` is, networks, disks and restarting workers take real time.
_NEVER_DIVIDED = ("request", "backup")
_SHORTEST_DEADLINE = timedelta(seconds=1)
_SHORTEST_WINDOW = timedelta(seconds=2)
_SHORTEST_INTERVAL = timedelta(milliseconds=100)


def pools_for(
    config: Config, pool: str | None, vm: str | None, kind: PoolKind | None = None, provider: str | None = None
) -> list[str]:
    """The pools that the target may be in. Several for a bare name or no VM, which must then be looked up."""
    pools = config.served_pools
    if pool is not None and pool not in pools:
        raise ConfigError(f"There is no pool {pool} ({suggest(pool, config.pools)}).")
    names = [pool] if pool else list(pools)
    # With no config, NICo is found by its admin CLI's settings.
    if kind is PoolKind.ASCEND or (kind and config.pools):
        names = [name for name in names if pools[name].kind is kind]
        if not names:
            raise ConfigError(f"Pool {pool} has no `{kind}`." if pool else f"No configured pool has `{kind}`.")
    if vm is not None and not (names := [name for name in names if pools[name].may_hold(name, vm)]):
        raise ConfigError(f"{vm} is not in {f'pool {pool}' if pool else 'any configured pool'}.")
    unfit = [name for name in names if provider and pools[name].provider not in (None, provider)]
    # A pool that lists the machine by name is meant, rather than one that takes any name.
    if unfit == names or (unfit and vm is not None and pools[unfit[0]].redfish is not None):
        problem = f"This is only for a pool with `{provider}`, and pool {unfit[0]} has `{pools[unfit[0]].provider}`."
        raise ConfigError(f"{problem} triage-gpu-fault repairs the machines of any pool.")
    names = [name for name in names if name not in unfit]
    if vm is not None:
        _require_enough_of_a_name(config, names, vm)
    return names


def _require_enough_of_a_name(config: Config, names: list[str], vm: str) -> None:
    pools = [pool for name in names if (pool := config.served_pools[name]).provider == GCE]
    if len(pools) > 1 and VmName.parse(vm).zone is not None:
        raise ConfigError(f"The target could be in any of the pools {', '.join(names)}; name one.")
    if any(pool.gce.project is None for pool in pools) and VmName.parse(vm).project is None:
        raise ConfigError(f"With no pools configured, write projects/PROJECT/zones/ZONE/instances/{vm}.")


def policy_for(config: Config, name: str, workflow_queue: str, guard: str = GUARD) -> Policy:
    # A gateway may get a new pool before this worker does. Its alerts then wait for the inventory.
    pool = config.served_pools.get(name, config.pool_defaults)
    return Policy(
        pool=name,
        mode=config.mode.lowered_to(pool.mode),
        task_queue=site_queue(workflow_queue, pool.site),
        speedup=config.speedup,
        no_drain=pool.no_drain,
        backup=BackupPolicy(need=pool.backup.policy, **pool.backup.model_dump(exclude={"policy", "ssh"})),
        repair=RepairPolicy(**pool.repair.model_dump()),
        guard=guard,
        is_nico=pool.nico is not None,
        is_ascend=pool.ascend is not None,
        readings=(pool.nico or NicoSettings()).readings,
        has_scheduler=pool.has_scheduler,
        drain=DrainPolicy(**pool.drain.model_dump()),
        validation=ValidationPolicy(**pool.validation.model_dump(), has_command=bool(pool.validation.command)),
        probes=pool.probe,
        reaches_guests=pool.reaches_guests,
        confirms=pool.probe and pool.reaches_guests and config.budget.confirmed_share_of(pool.budget) > 0,
        waits=waits_of(config, pool.validation.settle),
        xids=pool.xids,
        stragglers=_straggler_policy(pool.stragglers, config.speedup),
        most_out_of_service=min(
            cap for cap in (config.budget.out_of_service, pool.budget.out_of_service) if cap is not None
        ),
        most_in_a_domain=config.budget.per_domain.out_of_service,
        scheduler=pool.scheduler,
        recurs_within=config.budget.repeats.window,
        cooldown=config.alerts.cooldown,
        notifies=bool(config.notify),
    )


def _straggler_policy(settings: StragglerSettings, speedup: float) -> StragglerPolicy:
    waits = {name: getattr(settings, name) for name in ("settle", "window", "resume")}
    return StragglerPolicy(
        **settings.model_dump(include={"most", "most_share", "rounds", "least_gain", "lower_is_better"}),
        **{name: max(wait / speedup, min(wait, _SHORTEST_WINDOW)) for name, wait in waits.items()},
        has_speed_query=bool(settings.speed),
        has_node_queries=bool(settings.node_queries),
    )


def intake_rules(config: Config, pool: str, workflow_queue: str) -> IntakeRules:
    policy, alerts, window = policy_for(config, pool, workflow_queue), config.alerts, config.alerts.correlation.window
    return IntakeRules(
        pool=pool,
        mode=policy.mode,
        task_queue=policy.task_queue,
        notifies=policy.notifies,
        window=max(window / config.speedup, min(window, _SHORTEST_WINDOW)),
        many=alerts.correlation.machines,
        breaker=Allowance(count=config.budget.breaker.machines, window=config.budget.breaker.window),
        cooldown=alerts.cooldown,
        max_age=alerts.max_age,
        patience=policy.waits.api,
        keeps_stopped=True,
        remembers_open_runs=True,
        most_machines=MOST_MACHINES,
        planned_work=MaintenanceRequest.runbook,
    )


def shadow_rules(config: Config, now: datetime) -> ShadowRules:
    """In real time whatever `speedup` says, like the alerts themselves."""
    assumed = Assumptions(**dict(config.alerts.assumed), queue=config.deadlines.queue)
    return ShadowRules(limits=limits_at(config.model_copy(update={"speedup": 1}), now), assumed=assumed)


def limits_at(config: Config, now: datetime) -> Limits:
    budget, pools = config.budget, config.served_pools
    windows = {name: pool.budget.windows or budget.windows for name, pool in pools.items()}
    return Limits(
        fleet=Caps(**budget.model_dump(include=set(Caps.model_fields))),
        pools={name: Caps(**pool.budget.model_dump(include=set(Caps.model_fields))) for name, pool in pools.items()},
        domain=Caps(**budget.per_domain.model_dump()),
        # Of the three windows only the rate's is a wait; the others measure the age of evidence.
        rate=Allowance(count=budget.rate.machines, window=budget.rate.window / config.speedup),
        breaker=Allowance(count=budget.breaker.machines, window=budget.breaker.window),
        repeats=Allowance(count=budget.repeats.repairs, window=budget.repeats.window),
        outside_window=tuple(name for name, own in windows.items() if own and not any(w.is_open(now) for w in own)),
        confirmed_shares={name: budget.confirmed_share_of(pool.budget) for name, pool in pools.items()},
        most_machines=MOST_MACHINES,
    )


def waits_of(config: Config, settle: timedelta = timedelta()) -> Waits:
    def divided(wait: timedelta, floor: timedelta) -> timedelta:
        return max(wait / config.speedup, min(wait, floor))

    request = config.deadlines.request
    floors = dict.fromkeys(("api", "guest", "drain", "jobs", "validation"), request / 2)
    floors |= {"outage": 3 * request, "queue": 6 * request, "clusterd": 3 * request}
    floors |= {"probe": 2 * request, "evidence": 6 * request, "gpu_reset": 6 * request, "boot": 3 * request}
    deadlines = {
        name: wait if name in _NEVER_DIVIDED else divided(wait, floors.get(name, _SHORTEST_DEADLINE))
        for name, wait in config.deadlines
    }
    send_window = max(timedelta(minutes=2) / config.speedup, request)
    return Waits(
        **deadlines,
        settle=divided(settle, _SHORTEST_INTERVAL),
        first_look=divided(timedelta(seconds=5), _SHORTEST_INTERVAL),
        longest_look=divided(timedelta(minutes=2), 3 * _SHORTEST_INTERVAL),
        # Below the hour for which Google keeps the last failed start, from which the next request id comes.
        longest_start_backoff=divided(timedelta(minutes=30), 10 * _SHORTEST_INTERVAL),
        quota_retry=divided(timedelta(minutes=1), 3 * _SHORTEST_INTERVAL),
        reading=divided(timedelta(minutes=1), 2 * _SHORTEST_INTERVAL),
        approval_lasts=max(deadlines["approval"], 3 * request),
        send_window=send_window,
        # A send begins within its window, and connects within a timeout.
        send_settling=max(timedelta(minutes=5) / config.speedup, send_window + 1.25 * request),
        longest_blindness=divided(timedelta(minutes=30), 3 * request),
        shortest_repair_in_place=divided(timedelta(days=3), _SHORTEST_DEADLINE),
    )
