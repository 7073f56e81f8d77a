"""The way into a pool's VMs: SSH, or a Job on the VM's node."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from fleetmend.activities.guest.host_keys import HostKeys
from fleetmend.activities.guest.protocol import Guest
from fleetmend.activities.guest.ssh import SshGuest
from fleetmend.activities.policy import settings_of
from fleetmend.activities.providers.protocol import PublishesKeys
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.activities.schedulers.kubernetes.job_guest import JobGuest
from fleetmend.config.settings import Config
from fleetmend.config.ssh import PLACEHOLDERS
from fleetmend.contracts.backups import Progress
from fleetmend.contracts.machines import Machine

T = TypeVar("T")


class Guests:
    def __init__(self, config: Config, schedulers: Schedulers) -> None:
        self._config, self._schedulers = config, schedulers
        self._host_keys = HostKeys()

    def reach(self, pool: str, provider: PublishesKeys, vm: Machine, node: str | None) -> Guest:
        if node is not None and settings_of(self._config, pool).uses_jobs:
            api, settings = self._schedulers.kube_api(pool), self._schedulers.kube_settings(pool).job
            return JobGuest(api, settings, node, observing=not self._schedulers.may_act(pool))
        return self.over_ssh(pool, provider, vm)

    def over_ssh(self, pool: str, provider: PublishesKeys, vm: Machine) -> SshGuest:
        request = self._config.deadlines.request.total_seconds()
        names = {name: getattr(vm, name, None) or "" for name in PLACEHOLDERS}
        published = self._host_keys.of(provider, vm, request / 2)
        return SshGuest(settings_of(self._config, pool).backup.ssh, names, 2 * request, published)


async def seen_through(look: Callable[[], Awaitable[T | Progress]]) -> T:
    """For a command, which has no workflow to look again for it."""
    while isinstance(seen := await look(), Progress):
        await asyncio.sleep(0.5)
    return seen
