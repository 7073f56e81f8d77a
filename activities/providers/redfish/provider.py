"""A pool of BMCs as a `Provider`."""

import asyncio
import contextlib
from collections.abc import Sequence
from datetime import UTC, datetime
from fnmatch import fnmatchcase

from fleetmend.activities.errors import AdapterError, Permanent
from fleetmend.activities.providers.protocol import Provider
from fleetmend.activities.providers.redfish.bmc import Bmc
from fleetmend.activities.providers.redfish.power import Power
from fleetmend.activities.providers.redfish.transport import LOGIN_REFUSED, BmcTransport
from fleetmend.activities.providers.redfish.witnesses import Witnessed, Witnesses
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.config.settings import Config
from fleetmend.contracts.acts import Act, Checkpoint, Inspection, Observation, Send
from fleetmend.contracts.machines import MOST_IN_A_POOL, Action, Boot, LogEntry, Machine, Operation
from fleetmend.contracts.redfish import Server
from fleetmend.contracts.targets import is_pattern
from fleetmend.diagnosis.boots import find_restart
from fleetmend.diagnosis.redfish import Testimony, why_not_its_bmc

_AT_ONCE = 32
_MOST_SILENT = 5


class RedfishProvider(Provider):
    def __init__(self, config: Config, pool: str, schedulers: Schedulers) -> None:
        settings = config.served_pools[pool]
        assert settings.redfish is not None
        self._pool, self._settings = pool, settings.redfish
        # A scheduler's count may be of shared GPUs, and validation checks that on the node.
        self._gpus = self._settings.gpus or (None if settings.has_scheduler else settings.validation.accelerators)
        self._request, self._speedup = config.deadlines.request, config.speedup
        self._transports: dict[object, BmcTransport] = {}
        self._bmcs: dict[str, Bmc] = {}
        self.witnesses = Witnesses(config, pool, schedulers, self)

    def bmc(self, name: str) -> Bmc:
        if name not in self._settings.machines:
            message = f"{name} is no longer among the machines of pool {self._pool}."
            raise Permanent("machine_removed", message, fix="Keep a machine in the config until its runs have ended.")
        if name not in self._bmcs:
            bmc = self._settings.machines[name]
            # The hosts of one BMC share a refused login.
            login = (bmc.origin, bmc.fingerprint, bmc.user, bmc.password_file)
            transport = BmcTransport(self._settings, bmc, self._request.total_seconds())
            self._bmcs[name] = Bmc(name, bmc, self._transports.setdefault(login, transport))
        return self._bmcs[name]

    async def find(self, target: str) -> list[Inspection]:
        return [Inspection(vm=await self._read(name)) for name in self._settings.named(self._pool, target)]

    async def all_machines(self, targets: Sequence[str] = ()) -> Sequence[Machine]:
        names = [name for name in self._settings.machines if not targets]
        for target in targets:
            alike = (name for name in self._settings.machines if fnmatchcase(name.lower(), target))
            names += alike if is_pattern(target) else self._settings.named(self._pool, target)
        names = [*dict.fromkeys(names)]
        if len(names) > MOST_IN_A_POOL:  # the caller refuses so many, so no BMC is troubled
            return [self._unread(name, "unread") for name in names]
        read = await self.read_each(names)
        return [
            each if isinstance(each, Server) else self._unread(name, f"unread ({each.reason})")
            for name, each in read.items()
        ]

    async def read_each(self, names: Sequence[str]) -> dict[str, Server | AdapterError]:
        """One after another until a BMC has answered, so that a wrong password is tried on one and not on all."""
        found, room = dict[str, Server | AdapterError](), asyncio.Semaphore(_AT_ONCE)

        async def read(name: str) -> None:
            try:
                found[name] = await self._read(name)
            except AdapterError as error:
                found[name] = error

        async def in_turn(name: str) -> None:
            async with room:
                await read(name)

        for name in names[:_MOST_SILENT]:
            await read(name)
            if isinstance(first := found[name], Server):
                break
            if first.reason == LOGIN_REFUSED or name == names[:_MOST_SILENT][-1]:
                raise first
        await asyncio.gather(*(in_turn(name) for name in names if name not in found))
        return {name: found[name] for name in names}

    async def count(self) -> int:
        return len(self._settings.machines)

    async def refresh(self, machine: Machine) -> Machine | None:
        return await self._read(machine.name)

    async def look_for(self, act: Act, earlier: Sequence[Checkpoint]) -> Observation:
        unproved = any(i.operation and i.operation.unfinished for each in earlier for i in each.intents)
        boot = await self.read_boot(act.vm) if unproved else Boot(at=datetime.now(UTC))
        return find_restart(act, await self._read(act.vm.name), earlier, boot)

    async def require_safe(self, act: Act) -> str | None:
        witnessed = await self.witnesses.ask(act.vm, needs_the_node=True)
        if await self.check(act.vm, act.action, witnessed) or witnessed.why_no_guest is None:
            return None
        return "Its guest does not answer, and nothing else shows that this BMC is its own: check that serial number."

    async def check(self, machine: Machine, action: Action, witnessed: Witnessed) -> bool:
        """Raises if the BMC is another machine's, or lacks the action. False if no identity could be compared."""
        name, system = machine.name, await self.bmc(machine.name).system()
        await self._power(machine).choose(system, action)
        testimonies = [Testimony.of_the_config(self._settings.machines[name].serial), *witnessed.testimonies]
        also_named = [other for each in system.names for other in self._settings.named(self._pool, each)]
        if why_not := why_not_its_bmc(name, system, testimonies, also_named):
            fix = f"Mend the address of {name} in redfish.machines, and restart the workers."
            raise Permanent("wrong_bmc", f"{why_not} Its power was not touched.", fix=fix)
        return any(said.fits(system) for said in testimonies) or name in also_named

    async def send(self, send: Send) -> Operation | None:
        assert send.operation is not None
        is_whole = await self._power(send.act.vm).restart(send.act.vm.id, send.act.action, send.not_after)
        return send.operation.model_copy(update={"status": "RUNNING"}) if is_whole else send.operation

    async def finish(self, machine: Machine, operation: Operation) -> None:
        await self._power(machine).see_that_it_is_on(machine.id, operation)

    async def read_boot(self, machine: Machine) -> Boot:
        at, system = datetime.now(UTC), None
        witnessed = await self.witnesses.ask(machine, needs_the_node=False)
        with contextlib.suppress(AdapterError):
            system = await self.bmc(machine.name).system()
        guest, node = witnessed.guest, witnessed.node
        if witnessed.why_no_node and not guest:  # with nothing noted before a reset, nothing could ever prove it
            raise witnessed.why_no_node
        return Boot(
            at=at,
            of_guest=guest and guest.boot_id,
            uptime=guest and guest.uptime,
            of_node=node and node.boot_id,
            power=system and system.power,
            last_reset=system and system.last_reset,
        )

    async def event_log(self, machine: Machine) -> Sequence[LogEntry]:
        return await self.bmc(machine.name).event_log()

    async def host_keys(self, machine: Machine) -> None:
        return None

    def _power(self, machine: Machine) -> Power:
        return Power(machine.name, self.bmc(machine.name), self._request, self._speedup)

    async def _read(self, name: str) -> Server:
        system = await self.bmc(name).system()
        known = {"id": system.id, "url": system.url, "host": system.real_serial, "gpus": self._gpus or system.gpus}
        return self._unread(name, system.power).model_copy(
            update=known | {"machine_type": system.model or "unknown model"}
        )

    def _unread(self, name: str, status: str) -> Server:
        bmc = self._settings.machines[name]
        return Server(
            provider="redfish",
            pool=self._pool,
            name=name,
            id="",
            status=status,
            machine_type="",
            url=bmc.url,
            rack=bmc.rack,
        )
