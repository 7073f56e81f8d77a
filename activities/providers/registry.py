"""Each pool's provider. This is the one place where the worker learns of one."""

import contextlib
from collections.abc import Callable
from typing import Any

from fleetmend.activities.ascend.activities import PingmeshActivities
from fleetmend.activities.ascend.inventory import super_pods
from fleetmend.activities.errors import Permanent
from fleetmend.activities.inventory import InventoryActivities
from fleetmend.activities.policy import settings_of
from fleetmend.activities.providers.activities import ProviderActivities
from fleetmend.activities.providers.gce.activities import GceActivities
from fleetmend.activities.providers.gce.client import ComputeClients
from fleetmend.activities.providers.gce.inventory import confirm_vms
from fleetmend.activities.providers.gce.lookout import RepairLookouts
from fleetmend.activities.providers.gce.provider import GceProvider
from fleetmend.activities.providers.nico.activities import NicoActivities
from fleetmend.activities.providers.nico.client import NicoClients
from fleetmend.activities.providers.nico.endpoint import find_endpoint
from fleetmend.activities.providers.nico.inventory import confirm_hosts
from fleetmend.activities.providers.nico.partitions import PartitionActivities
from fleetmend.activities.providers.nico.release import ReleaseActivities
from fleetmend.activities.providers.nico.repair import RepairActivities
from fleetmend.activities.providers.nico.survey import SurveyActivities
from fleetmend.activities.providers.protocol import Provider
from fleetmend.activities.providers.redfish.inventory import confirm_servers
from fleetmend.activities.providers.redfish.provider import RedfishProvider
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.activities.workloads import WorkloadActivities
from fleetmend.config.nico import NicoSettings
from fleetmend.config.policy import pools_for, waits_of
from fleetmend.config.pools import PoolSettings
from fleetmend.config.settings import Config
from fleetmend.contracts.alerts import Naming
from fleetmend.contracts.errors import ConfigError
from fleetmend.contracts.intake import Confirmed, Lookup, Unconfirmed
from fleetmend.contracts.requests import PoolKind
from fleetmend.diagnosis.alerts.inventory import confirm_in_super_pods


def site_from_environment(kind: PoolKind, pool: PoolSettings) -> str | None:
    """Where the vendor's own tool points, for a kind whose targets do not name their site."""
    if kind is PoolKind.NICO:
        with contextlib.suppress(Permanent):  # the run itself says what is wrong with those settings
            return str(find_endpoint(pool.nico or NicoSettings()))
    return None


class ProviderRegistry:
    def __init__(self, config: Config, schedulers: Schedulers) -> None:
        self._config, self._schedulers = config, schedulers
        self.compute, self.nico = ComputeClients(config), NicoClients(config)
        self._lookouts = RepairLookouts(self.compute, waits_of(config))
        self._redfish: dict[str, RedfishProvider] = {}

    def __getitem__(self, pool: str) -> Provider:
        if settings_of(self._config, pool).redfish is None:
            return GceProvider(self.compute[pool], self._schedulers)
        if pool not in self._redfish:
            self._redfish[pool] = RedfishProvider(self._config, pool, self._schedulers)
        return self._redfish[pool]

    async def confirm(self, lookup: Lookup) -> list[Confirmed | Unconfirmed]:
        """Which of the pool's machines each alert means."""
        name, pool = lookup.pool, settings_of(self._config, lookup.pool)
        match pool.kind:
            case None if pool.redfish is not None:
                return await confirm_servers(pool, self._schedulers, lookup)
            case None:
                scheduler = self._schedulers[name] if pool.has_scheduler else None
                return await confirm_vms(self.compute[name], scheduler, pool, lookup)
            case PoolKind.NICO:
                return await confirm_hosts(self.nico[name], lookup)
            case PoolKind.ASCEND:
                members = await super_pods(self._schedulers.kube_api(name))
                return [confirm_in_super_pods(name, naming, members) for naming in lookup.namings]

    async def has(self, pool: str, target: str) -> bool:
        if settings_of(self._config, pool).kind is PoolKind.NICO:
            (found,) = await self.confirm(Lookup(pool=pool, namings=(Naming(names={"target": target}),)))
            return isinstance(found, Confirmed)
        try:
            pools_for(self._config, pool, target)
        except (ValueError, ConfigError):
            return False  # no VM of this pool could have that name
        return bool(await self[pool].find(target))

    def activities(self) -> list[object]:
        """Those that every provider shares, and those that only its own runbooks call."""
        of_nico: list[Callable[..., Any]] = [NicoActivities, PartitionActivities, SurveyActivities]
        of_nico += [ReleaseActivities, RepairActivities]
        return [
            ProviderActivities(self),
            InventoryActivities(self),
            GceActivities(self.compute, self._lookouts, self._schedulers),
            WorkloadActivities(self._config, self.compute, self._schedulers),
            *(each(self.nico) for each in of_nico),
            PingmeshActivities(self._config, self._schedulers),
        ]

    async def close(self) -> None:
        await self._lookouts.close()
        await self.nico.close()
        self.compute.close()
