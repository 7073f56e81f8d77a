"""Each pool's provider. This is the one place where the worker learns of one."""

from collections.abc import Callable
from typing import Any

from fleetmend.activities.providers.activities import ProviderActivities
from fleetmend.activities.providers.gce.activities import GceActivities
from fleetmend.activities.providers.gce.client import ComputeClients
from fleetmend.activities.providers.gce.provider import GceProvider
from fleetmend.activities.providers.nico.activities import NicoActivities
from fleetmend.activities.providers.nico.client import NicoClients
from fleetmend.activities.providers.nico.partitions import PartitionActivities
from fleetmend.activities.providers.nico.release import ReleaseActivities
from fleetmend.activities.providers.nico.survey import SurveyActivities
from fleetmend.activities.providers.protocol import Provider
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.config.settings import Config


class ProviderRegistry:
    def __init__(self, config: Config, schedulers: Schedulers) -> None:
        self._schedulers = schedulers
        self.compute, self.nico = ComputeClients(config), NicoClients(config)

    def __getitem__(self, pool: str) -> Provider:
        return GceProvider(self.compute[pool], self._schedulers)

    def activities(self) -> list[object]:
        """Those that every provider shares, and those that only its own runbooks call."""
        of_nico: list[Callable[..., Any]] = [NicoActivities, PartitionActivities, SurveyActivities, ReleaseActivities]
        own = [GceActivities(self.compute, self._schedulers), *(each(self.nico) for each in of_nico)]
        return [ProviderActivities(self), *own]

    async def close(self) -> None:
        await self.nico.close()
        self.compute.close()
