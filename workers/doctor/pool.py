"""One pool under examination: its clients, and the listings that several checks share."""

import asyncio
from collections.abc import Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from typing import TypeVar

from fleetmend.activities.errors import AdapterError
from fleetmend.activities.providers.gce.client import Compute
from fleetmend.activities.providers.gce.tokens import GoogleLogin
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.config.settings import Config
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.nodes import Node
from fleetmend.contracts.policy import BackupNeed, EmptyDirs
from fleetmend.workers.doctor.checks import Check, Status, warning

T = TypeVar("T")


class Pool:
    def __init__(self, config: Config, name: str, *, try_writes: bool = False) -> None:
        self.try_writes = try_writes
        self.config, self.name, self.settings = config, name, config.pools[name]
        self.mode = config.mode.lowered_to(self.settings.mode)
        self.timeout = config.deadlines.request.total_seconds()
        self.compute = Compute(self.settings.gce, self.timeout)
        self.login = GoogleLogin(self.settings.gce.credentials, self.timeout)
        self.schedulers = Schedulers(config)

    @cached_property
    def _vms(self) -> asyncio.Task[list[Vm]]:
        return asyncio.create_task(self.compute.list_vms())

    @cached_property
    def _nodes(self) -> asyncio.Task[list[Node]]:
        return asyncio.create_task(self.schedulers[self.name].all_nodes())

    async def vms(self) -> list[Vm]:
        return await asyncio.shield(self._vms)

    async def nodes(self) -> list[Node]:
        return await asyncio.shield(self._nodes)

    async def subjects(self) -> list[Vm]:
        """The VMs that could be repaired, or else all; running ones first. Empty too if they cannot be listed."""
        vms = await _unless_refused(self._vms)
        return sorted(self.repairable(vms) or vms, key=lambda vm: (not vm.running, vm.opted_out, vm.name))

    async def known_nodes(self) -> list[Node]:
        return await _unless_refused(self._nodes) if self.settings.has_scheduler else []

    def repairable(self, vms: Sequence[Vm]) -> list[Vm]:
        patterns = self.settings.repair.machine_types
        return [vm for vm in vms if any(fnmatchcase(vm.machine_type, pattern) for pattern in patterns)]

    @property
    def backs_up(self) -> bool:
        backup = self.settings.backup
        return backup.destination is not None and backup.policy is not BackupNeed.SKIP

    @property
    def enters_guests(self) -> bool:
        saves = self.settings.drain.empty_dirs is EmptyDirs.SAVE
        return self.settings.kind is None and (self.backs_up or saves or bool(self.settings.validation.command))

    def for_acting(self, check: Check) -> Check:
        """What only acting needs is no failure while the pool observes."""
        if check.status is not Status.FAILED or self.mode is not Mode.OBSERVE:
            return check
        return warning(check.name, f"Before raising the mode: {check.summary}", check.fix)

    async def close(self) -> None:
        listings = [task for task in vars(self).values() if isinstance(task, asyncio.Task)]
        for task in listings:
            task.cancel()
        await asyncio.gather(*listings, return_exceptions=True)
        await self.schedulers.close()
        self.compute.close()


async def _unless_refused(listing: asyncio.Task[list[T]]) -> list[T]:
    try:
        return await asyncio.shield(listing)
    except AdapterError:
        return []  # the check that owns the listing says why
