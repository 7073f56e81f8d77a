"""The backups at the pools' destinations. Only a guest can see those, so each is read through a running VM."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

from temporalio.service import RPCError

from fleetmend.activities.errors import AdapterError
from fleetmend.activities.guest.access import Guests, seen_through
from fleetmend.activities.guest.protocol import Guest
from fleetmend.activities.providers.gce.client import ComputeClients
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.client.asynchronous import Client
from fleetmend.client.guard import stranded
from fleetmend.client.unrestored import unrestored
from fleetmend.config.policy import pools_for
from fleetmend.config.settings import Config
from fleetmend.contracts.backups import BackupSpec, Stored
from fleetmend.contracts.errors import ConfigError, FleetmendError
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.guard import Owed
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.requests import GCE
from fleetmend.contracts.targets import VmName

_VMS_TO_TRY = 3


class Listed(Stored):
    pool: str
    owed: bool = False
    in_use: bool = False
    """Whether a run is working on its machine."""
    missing: bool = False
    """Whether it is owed, and its destination was read and does not have it."""

    @property
    def may_be_the_only_copy(self) -> bool:
        """Whatever the guard says, since this may be another Temporal server than the one that made it."""
        return self.finished and not self.restored

    @property
    def needed(self) -> bool:
        return self.owed or self.in_use

    @property
    def state(self) -> str:
        states = {
            "OWED, not found": self.missing,
            "OWED": self.owed,
            "in use": self.in_use,
            "unfinished": not self.finished,
            "restored": self.restored,
            "emptyDir": self.empty_dirs,
        }
        return next((state for state, holds in states.items() if holds), "not restored")


@dataclass(frozen=True)
class _Destination:
    guest: Guest
    spec: BackupSpec


class Catalog:
    def __init__(self, config: Config, pool: str | None, machine: str | None) -> None:
        try:
            self._target = VmName.parse(machine) if machine else None
        except ValueError as error:
            raise ConfigError(f"{error}.") from None
        if not (config.pools or machine):
            raise ConfigError("With no pools configured, name the VM: projects/PROJECT/zones/ZONE/instances/NAME.")
        self._config = config
        self._pools = [name for name in pools_for(config, pool, machine) if config.served_pools[name].provider == GCE]
        self._compute, self._schedulers = ComputeClients(config), Schedulers(config)
        self._guests = Guests(config, self._schedulers)
        self._destinations: dict[str, _Destination] = {}
        self._owed: dict[str, Owed] = {}
        self._busy: set[str] = set()
        self._knows_the_guard = False
        self.problems: list[str] = []

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._schedulers.close()
        self._compute.close()

    async def learn_what_is_needed(self, client: Client) -> None:
        temporal, guard = client.connection.temporal, await client.guard()
        if guard is not None and guard.unlisted:
            raise FleetmendError("Too many machines are out of service to list them without a worker. Start one.")
        self._knows_the_guard = guard is not None
        if guard is None:
            return
        try:
            idle = await stranded(temporal, guard, ())
            owed = [*[await unrestored(temporal, holder) for holder in idle], *guard.owed]
        except RPCError as error:
            raise FleetmendError(f"Temporal did not answer: {error.message}") from None
        self._owed = {each.location: each for each in owed if each}
        self._busy = {holder.as_machine.name for holder in set(guard.holders) - set(idle)}

    async def read(self) -> list[Listed]:
        """Oldest first. One that is owed is listed even if its destination cannot be read."""
        found: dict[str, Listed] = {}
        read = set()
        pools = [pool for pool in self._pools if self._config.served_pools[pool].backup.destination]
        if not pools:
            self.problems.append("No backup.destination is set. Name one with --backup-to.")
        names = {self._target.name} if self._target else set()
        for pool in pools:
            try:
                vms, name = await self._vms(pool)
                names |= {name} - {""}
                found |= {each.location: Listed(pool=pool, **dict(each)) for each in await self._list(pool, vms, name)}
                read |= {pool} & self._destinations.keys()
            except AdapterError as error:
                self.problems.append(f"Pool {pool}: {error.message} {error.fix}".strip())
        for location, owed in self._owed.items():
            if owed.machine.pool in self._pools and (not names or owed.machine.name in names):
                known = {"machine": owed.machine.name, "started_at": owed.since, "bytes": owed.bytes}
                pool = owed.machine.pool
                known["missing"] = pool in read and location.startswith(self._destinations[pool].spec.destination)
                listed = Listed(pool=pool, location=location, finished=True, empty_dirs=False, **known)
                found.setdefault(location, listed)
        return sorted(map(self._judged, found.values()), key=lambda each: (each.started_at, each.location))

    async def delete(self, doomed: Sequence[Listed], client: Client) -> list[Listed]:
        deleted = []
        for each in doomed:
            if self._observes(each.pool):
                raise ConfigError(f"Pool {each.pool} is in mode observe, so nothing is deleted there.")
            # Afresh, since the question may have stood for long, and a large backup takes long to delete.
            await self.learn_what_is_needed(client)
            if not self._knows_the_guard:
                raise FleetmendError("No run has ever acted on this Temporal server, so it cannot say what is owed.")
            if self._judged(each).needed:
                continue
            at = self._destinations[each.pool]
            try:
                await seen_through(partial(at.guest.delete, at.spec.model_copy(update={"location": each.location})))
                deleted.append(each)
            except AdapterError as error:
                self.problems.append(f"{each.location}: {error.message} {error.fix}".strip())
        return deleted

    def _judged(self, each: Listed) -> Listed:
        # By its folder, since a destination may have several names.
        owed = any(location.split("/")[-2:] == each.location.split("/")[-2:] for location in self._owed)
        return each.model_copy(update={"owed": owed, "in_use": each.machine in self._busy})

    def _observes(self, pool: str) -> bool:
        config = self._config
        top = config.mode if "mode" in config.model_fields_set else Mode.APPROVE
        return top.lowered_to(config.served_pools[pool].mode) is Mode.OBSERVE

    async def _vms(self, pool: str) -> tuple[list[Vm], str]:
        """Those to look through, the machine's own first, and its name."""
        compute, target = self._compute[pool], self._target
        own = await compute.find_vms(target) if target else []
        running = [vm for vm in own if vm.running]
        if compute.settings.project is not None:
            others = [vm for vm in await compute.list_vms() if vm.running and not vm.opted_out and vm not in own]
            running += sorted(others, key=lambda vm: (vm.name in self._busy, vm.name))
        return running[:_VMS_TO_TRY], own[0].name if own else target.name.partition(".")[0] if target else ""

    async def _list(self, pool: str, vms: Sequence[Vm], name: str) -> list[Stored]:
        settings = self._config.served_pools[pool]
        destination = settings.backup.destination
        assert destination is not None
        if not vms or (settings.uses_jobs and self._observes(pool)):
            why = "it takes a Job to look, and the mode is observe" if vms else "no VM is running to look through"
            self.problems.append(f"Pool {pool}: {destination} was not read, because {why}.")
            return []
        spec = BackupSpec(paths=(), location=f"{destination}/listing", destination=destination)
        for vm in vms:
            try:
                node = await self._schedulers[pool].find_node(vm) if settings.uses_jobs else None
                guest = self._guests.reach(pool, self._compute[pool], vm, node.name if node else None)
                self._destinations[pool] = _Destination(guest, spec)
                return await _every_page(guest, spec, name)
            except AdapterError:
                if vm is vms[-1]:
                    raise
        return []


async def _every_page(guest: Guest, spec: BackupSpec, name: str) -> list[Stored]:
    found: list[Stored] = []
    more, check_id = True, uuid.uuid4().hex
    while more:
        after = found[-1].location if found else ""
        page, more = await seen_through(partial(guest.list_backups, spec, name, after, check_id))
        found += page
    return found
