"""The top-level keys of the config file."""

import os
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from fleetmend.config.alerts import AlertSettings, Route
from fleetmend.config.budget import Budget
from fleetmend.config.gateway import GatewaySettings
from fleetmend.config.nico import Rights
from fleetmend.config.notify import Channel
from fleetmend.config.pools import Credentials, Name, PoolSettings
from fleetmend.config.schedules import ScheduleSettings
from fleetmend.config.temporal import TemporalSettings
from fleetmend.contracts.base import Input
from fleetmend.contracts.durations import Duration
from fleetmend.contracts.mistakes import suggest
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.requests import GCE

OWN_POOL = "adhoc"


class Deadlines(Input):
    """docs/reference/configuration.md says what each one waits for."""

    approval: Duration = timedelta(hours=24)
    api: Duration = timedelta(minutes=3)
    outage: Duration = timedelta(hours=24)
    guest: Duration = timedelta(minutes=15)
    backup: Duration = timedelta(hours=12)
    # Google says that a report takes 10 to 12 minutes, and to wait at least 15 before a restart.
    stuck_operation: Duration = timedelta(minutes=30)
    nothing_happened: Duration = timedelta(hours=2)
    replacement_host: Duration = timedelta(hours=2)
    automatic_restart: Duration = timedelta(minutes=10)
    recreate: Duration = timedelta(hours=6)
    start: Duration = timedelta(hours=24)
    repair: Duration = timedelta(days=21)
    queue: Duration = timedelta(days=3)
    drain: Duration = timedelta(hours=1)
    jobs: Duration = timedelta(days=3)
    dead_kubelet: Duration = timedelta(minutes=10)
    probe: Duration = timedelta(seconds=40)
    evidence: Duration = timedelta(minutes=5)
    gpu_reset: Duration = timedelta(minutes=5)
    boot: Duration = timedelta(minutes=30)
    validation: Duration = timedelta(hours=1)
    release: Duration = timedelta(hours=24)
    partition: Duration = timedelta(days=7)
    clusterd: Duration = timedelta(minutes=5)
    held: Duration = timedelta(hours=24)
    request: Duration = timedelta(seconds=20)


def _default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state") / "fleetmend"


def merged(base: Any, override: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(override, dict)):
        return override
    return base | {key: merged(base.get(key), value) for key, value in override.items()}


class Config(Input):
    mode: Mode = Mode.OBSERVE
    state_dir: Path = Field(default_factory=_default_state_dir, validate_default=True)
    speedup: float = Field(default=1, ge=1, le=30_000)
    temporal: TemporalSettings = TemporalSettings()
    deadlines: Deadlines = Deadlines()
    budget: Budget = Budget()
    pool_defaults: PoolSettings = PoolSettings()
    """What every pool inherits. With no pools, the settings of a VM that is named by its full path."""
    pools: dict[Name, PoolSettings] = Field(default_factory=dict)
    gateway: GatewaySettings = GatewaySettings()
    routes: tuple[Route, ...] = ()
    """The first that matches takes the alert."""
    alerts: AlertSettings = AlertSettings()
    notify: tuple[Channel, ...] = ()
    schedules: dict[Name, ScheduleSettings] = Field(default_factory=dict)

    def pool_of(self, route: Route) -> str:
        return route.pool or next(iter(self.pools))

    @property
    def served_pools(self) -> dict[str, PoolSettings]:
        return self.pools or {OWN_POOL: self.pool_defaults}

    @model_validator(mode="before")
    @classmethod
    def _inherit(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and isinstance(keys.get("pools"), dict):
            defaults = keys.get("pool_defaults")
            return keys | {"pools": {name: merged(defaults, pool) for name, pool in keys["pools"].items()}}
        return keys

    @field_validator("state_dir")
    @classmethod
    def _absolute(cls, state_dir: Path) -> Path:
        return state_dir.expanduser().absolute()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for name, pool in self.pools.items():
            if pool.gce.project is None and pool.provider == GCE:
                others = "for bare metal, redfish; for a NICo site, nico; for Ascend nodes, ascend"
                raise ValueError(f"pools.{name}.gce.project is missing (or {others})")
            if pool.nico and pool.nico.rights is Rights.TENANT and pool.nico.rest is None:
                raise ValueError(f"pools.{name}.nico.rest is missing, which is all that a tenant has")
            if pool.uses_jobs and pool.kubernetes is None:
                raise ValueError(f"pools.{name}.guest is job, which needs kubernetes")
        for name, pool in self.served_pools.items():
            if self.speedup != 1 and pool.provider == GCE and pool.gce.credentials is not Credentials.ANONYMOUS:
                raise ValueError(f"speedup is for drills, but pool {name} uses real Google credentials")
        return self

    @model_validator(mode="after")
    def _each_bmc_is_one_machines(self) -> Self:
        owners: dict[tuple[str, str | None], str] = {}
        sharers: dict[str, tuple[str, bool]] = {}
        for name, redfish in ((name, pool.redfish) for name, pool in self.served_pools.items() if pool.redfish):
            if why := redfish.why_incomplete():
                raise ValueError(f"pools.{name}.redfish.{why}")
            if self.speedup != 1 and not redfish.is_on_loopback:
                raise ValueError(f"speedup is for drills, but pool {name} has BMCs beyond loopback")
            for machine, bmc in redfish.machines.items():
                whose = f"{machine} of pool {name}"
                is_bare = bmc.url == bmc.origin
                is_vague = is_bare and bmc.serial is None
                other, was_vague = sharers.setdefault(bmc.origin, (whose, is_vague))
                if not (is_vague or was_vague):
                    other = owners.setdefault((bmc.url, bmc.serial if is_bare else None), whose)
                if other != whose:
                    fix = "mend the typo, or if it has several hosts, give each its system's URL"
                    raise ValueError(f"{other} and {whose} have the same BMC, {bmc.origin}; {fix}")
        return self

    @model_validator(mode="after")
    def _routed(self) -> Self:
        sites = {pool.site for pool in self.served_pools.values()}
        for place, each in enumerate(self.alerts.pubsub):
            if each.site is not None and each.site not in sites:
                raise ValueError(
                    f"alerts.pubsub.{place}.site: no pool has site {each.site} ({suggest(each.site, sites)})"
                )
        for place, route in enumerate(self.routes):
            if route.pool is None and len(self.pools) != 1:
                raise ValueError(f"routes.{place}.pool is missing ({suggest('', self.pools)})")
            if route.pool is not None and route.pool not in self.pools:
                raise ValueError(
                    f"routes.{place}.pool: there is no pool {route.pool} ({suggest(route.pool, self.pools)})"
                )
        return self
