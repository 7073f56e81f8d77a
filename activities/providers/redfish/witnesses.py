"""What a machine's guest and its node say of it. A BMC cannot say whose it is, or that its host has booted."""

import asyncio
from dataclasses import dataclass

from fleetmend.activities.errors import AdapterError
from fleetmend.activities.guest.access import Guests
from fleetmend.activities.providers.protocol import PublishesKeys
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.config.settings import Config
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.nodes import Node
from fleetmend.contracts.probes import Nameplate
from fleetmend.diagnosis.redfish import Testimony


@dataclass(frozen=True)
class Witnessed:
    guest: Nameplate | None
    node: Node | None
    why_no_guest: AdapterError | None
    why_no_node: AdapterError | None

    @property
    def testimonies(self) -> list[Testimony]:
        by_guest = [Testimony("its guest", self.guest.uuid, self.guest.serials)] if self.guest else []
        return by_guest + ([Testimony("its node", self.node.system_uuid)] if self.node else [])


class Witnesses:
    def __init__(self, config: Config, pool: str, schedulers: Schedulers, keys: PublishesKeys) -> None:
        self._pool, self._settings, self._schedulers, self._keys = pool, config.served_pools[pool], schedulers, keys
        self._guests, self._timeout = Guests(config, schedulers), config.deadlines.request.total_seconds()

    async def ask(self, machine: Machine, *, needs_the_node: bool) -> Witnessed:
        """A guest that does not answer says nothing, since that may be the very fault."""
        node = guest = failure = no_node = None
        if self._settings.has_scheduler:
            try:
                node = await self._schedulers[self._pool].find_node(machine)
            except AdapterError as error:
                if needs_the_node:
                    raise
                no_node = error
        # A Job could only repeat what the kubelet reports.
        if self._settings.reaches_guests and not self._settings.uses_jobs:
            try:
                async with asyncio.timeout(self._timeout):
                    guest = await self._guests.over_ssh(self._pool, self._keys, machine).nameplate()
            except AdapterError as error:
                failure = error
            except TimeoutError:
                failure = AdapterError("guest_unreachable", f"{machine.name} did not answer in time.")
        return Witnessed(guest, node, failure, no_node)
