"""What we read from a NICo site and do to it. Raw replies stay here, except those of `call`."""

import asyncio
import contextlib
import json
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeVar

from fleetmend.activities.errors import AdapterError, OutcomeUnknown, Permanent, Transient
from fleetmend.activities.policy import settings_of
from fleetmend.activities.providers.nico import digests, rest
from fleetmend.activities.providers.nico.channel import READS, GrpcChannel, not_allowed
from fleetmend.activities.providers.nico.metrics import Sample, read_metrics
from fleetmend.activities.providers.nico.nmxc import CANNOT_SAY, Nmxc
from fleetmend.activities.providers.nico.nmxm import Nmxm, RelayedNmxm
from fleetmend.config.nico import NicoSettings, RestSettings, Rights
from fleetmend.config.settings import Config
from fleetmend.contracts.nico import (
    KEEP_OUT_ALERT,
    KEEP_OUT_SOURCE,
    ONLINE_REPAIR,
    OUR_ALERT,
    OUR_SOURCES,
    PREVENT_ALLOCATIONS,
    REPAIR_REQUEST,
    HealthReport,
    Host,
    Instance,
    LiveGpu,
    LivePartition,
    NvlinkPartition,
)
from fleetmend.diagnosis.nico.release_bars import NO_DELETION

T = TypeVar("T")

_BATCH = 25
_IN_FLIGHT = 4
_SECONDS_OFF = 30
_TRIES_TO_POWER_ON = 3


class Nico:
    def __init__(self, settings: NicoSettings, timeout: float = 20, speedup: float = 1) -> None:
        self.settings = settings
        self._timeout = timeout
        self._seconds_off = _SECONDS_OFF / speedup
        self._batch = _BATCH
        self._channel = GrpcChannel(settings, timeout)
        self._nmxc = Nmxc(self._channel)
        self._nmxm = Nmxm(settings.nmxm, timeout) if settings.nmxm else None

    @property
    def as_tenant(self) -> RestSettings | None:
        return self.settings.rest if self.settings.rights is Rights.TENANT else None

    async def own_instance(self, target: str) -> dict[str, Any] | None:
        """A tenant's, as the REST layer shows it."""
        assert self.as_tenant is not None
        return await rest.find_instance(self.as_tenant, target, self._timeout)

    async def call(self, method: str, request: Mapping[str, Any] | None = None) -> Any:
        """The raw reply to a read. The request is protobuf JSON."""
        if method not in READS:
            raise not_allowed(method)
        if self.as_tenant:
            message = "This needs a provider's rights in NICo, and the pool has a tenant's."
            raise Permanent("needs_provider_rights", message, fix="A tenant can run repair-nico-host.")
        return await self._channel.call(method, request or {})

    async def in_batches(
        self, method: str, field: str, ids: Sequence[Any], digest: Callable[[Any], Iterable[T]], **request: Any
    ) -> AsyncIterator[T]:
        """What `digest` makes of each reply of a `Find…ByIds`. NICo leaves out the ids that it does not know."""

        async def fetch(batch: Sequence[Any]) -> list[T]:
            try:
                return list(digest(await self.call(method, {field: list(batch), **request})))
            except Permanent as error:
                if len(batch) == 1 or "no more than" not in error.message.lower():
                    raise
            half = (len(batch) + 1) // 2
            self._batch = min(self._batch, half)
            return await fetch(batch[:half]) + await fetch(batch[half:])

        asked = 0
        pending: deque[asyncio.Task[list[T]]] = deque()
        try:
            while pending or asked < len(ids):
                while len(pending) < _IN_FLIGHT and asked < len(ids):
                    pending.append(asyncio.create_task(fetch(ids[asked : asked + self._batch])))
                    asked += self._batch
                for item in await pending.popleft():
                    yield item
        finally:
            for task in pending:
                task.cancel()
            await asyncio.gather(*pending, return_exceptions=True)

    async def version(self) -> str:
        return digests.bounded((await self.call("Version")).build_version)

    async def host_ids(self) -> list[str]:
        return [machine.id for machine in (await self.call("FindMachineIds")).machine_ids]

    def hosts(self, ids: Iterable[str]) -> AsyncIterator[Host]:
        wrapped = [{"id": machine} for machine in ids]
        return self.in_batches("FindMachinesByIds", "machine_ids", wrapped, _each("machines", digests.host_from))

    async def host(self, machine: str) -> Host | None:
        return {host.id: host async for host in self.hosts([machine])}.get(machine)

    async def instance_ids(self) -> list[str]:
        return [instance.value for instance in (await self.call("FindInstanceIds")).instance_ids]

    def instances(self, ids: Iterable[str]) -> AsyncIterator[Instance]:
        wrapped = [{"value": instance} for instance in ids]
        return self.in_batches("FindInstancesByIds", "instance_ids", wrapped, _each("instances", digests.instance_from))

    async def instance(self, instance_id: str) -> Instance | None:
        return {instance.id: instance async for instance in self.instances([instance_id])}.get(instance_id)

    async def instance_on(self, machine: str) -> Instance | None:
        found = (await self.call("FindInstanceByMachineID", {"id": machine})).instances
        return digests.instance_from(found[0]) if found else None

    async def health_reports(self, machine: str) -> list[HealthReport]:
        """The machine's own, without its DPUs'. An unknown machine raises `not_found`."""
        return digests.reports_from(await self.call("ListMachineHealthReports", {"id": machine}))

    async def ufm_problems(self) -> dict[str, str]:
        """What is wrong with each fabric whose UFM does not answer NICo."""
        return {fabric: problem for fabric, problem in (await self.ufm_answers()).items() if problem}

    async def ufm_answers(self) -> dict[str, str]:
        """For each fabric that is enabled: what is wrong with it, or nothing."""
        fabrics = (await self.call("FindIBFabricIds")).ib_fabric_ids
        answers = {digests.bounded(fabric): await self._probe_ufm(fabric) for fabric in fabrics}
        return {fabric: answer for fabric, answer in answers.items() if answer is not None}

    async def _probe_ufm(self, fabric: str) -> str | None:
        try:
            reply = await self.call("UfmBrowse", {"fabric_id": fabric, "path": "/app/ufm_version"})
        except AdapterError as error:
            # NICo has just listed its fabrics, so a timeout here is UFM's.
            if error.reason not in ("nico_error", "nico_timeout", "nico_refused", "not_found"):
                raise
            return None if "ib fabric is disabled" in error.message else error.message
        return "" if reply.code == 200 else f"UFM answered {reply.code}: {digests.bounded(reply.body)}"

    async def nvlink_partitions(self) -> list[NvlinkPartition]:
        ids = [{"value": found.value} for found in (await self.call("FindNVLinkPartitionIds")).partition_ids]
        digest = _each("partitions", digests.partition_from)
        return [found async for found in self.in_batches("FindNVLinkPartitionsByIds", "partition_ids", ids, digest)]

    async def live_gpus(self, host: Host) -> list[LiveGpu]:
        """Every GPU in the host's domain. A failure is an error with one of `CANNOT_SAY`, never an empty list."""
        try:
            return await self._nmxc.gpus(host)
        except AdapterError as error:
            if not (host.nvlink_domain and (nmxm := await self._second_source(host, error))):
                raise
        return await nmxm.gpus(host.nvlink_domain)

    async def live_partitions(self, host: Host) -> list[LivePartition]:
        """Every partition in the host's domain. It fails as `live_gpus` does."""
        try:
            return await self._nmxc.partitions(host)
        except AdapterError as error:
            if not (host.nvlink_domain and (nmxm := await self._second_source(host, error))):
                raise
        return await nmxm.partitions(host.nvlink_domain)

    async def _second_source(self, host: Host, error: AdapterError) -> Nmxm | RelayedNmxm | None:
        if error.reason not in CANNOT_SAY:
            return None
        knows_nmxc = error.reason != "older_site" and bool(host.rack or host.chassis_serial)  # it took the call
        if self._nmxm or knows_nmxc:
            return self._nmxm
        return RelayedNmxm(self._channel) if await self._channel.predates("NmxcBrowse") else None

    async def metrics(self) -> list[Sample] | None:
        """None if the pool has no `metrics`. A series that is absent is unknown, not zero."""
        return await read_metrics(self.settings.metrics, self._timeout) if self.settings.metrics else None

    async def hold(self, machine: str, source: str, message: str) -> None:
        """Keeps the host from being allocated. It does not stall a release, or hide another report."""
        name = KEEP_OUT_ALERT if source == KEEP_OUT_SOURCE else OUR_ALERT
        alert = {"id": name, "message": digests.bounded(message, 1000), "classifications": [PREVENT_ALLOCATIONS]}
        await self._report(machine, _ours(source), alert)

    async def request_repair(self, machine: str, fault: str, not_after: datetime) -> None:
        """Of a host that has no tenant. Only the site's repair flow takes this back."""
        await self._report(machine, REPAIR_REQUEST, _for_repair("RequestRepair", "repair-requested", fault), not_after)

    async def request_online_repair(self, machine: str, fault: str, not_after: datetime) -> None:
        if self.settings.rest is not None:
            await rest.ask_for_online_repair(self.settings.rest, machine, not_after, self._timeout, fault)
        else:
            alert = _for_repair("RequestOnlineRepair", ONLINE_REPAIR, fault, NO_DELETION)
            await self._report(machine, ONLINE_REPAIR, alert, not_after)

    async def _report(self, machine: str, source: str, alert: object, not_after: datetime | None = None) -> None:
        entry = {"mode": "Merge", "report": {"source": source, "alerts": [alert]}}
        request = {"machine_id": {"id": machine}, "health_report_entry": entry}
        await self._channel.call("InsertMachineHealthReport", request, not_after=not_after)

    async def lift(self, machine: str, source: str) -> None:
        request = {"machine_id": {"id": machine}, "source": _ours(source)}
        try:
            if not self.as_tenant:  # who can have put none there
                await self._channel.call("RemoveMachineHealthReport", request)
        except Permanent as error:
            if error.reason != "not_found":
                raise

    async def reboot(self, machine: str, not_after: datetime) -> None:
        await self._channel.call("AdminPowerControl", _power(machine, "ForceRestart"), not_after=not_after)

    async def reboot_instance(self, instance_id: str, not_after: datetime) -> None:
        assert self.as_tenant is not None
        await rest.reboot_instance(self.as_tenant, instance_id, not_after, self._timeout)

    async def power_cycle(self, machine: str, not_after: datetime) -> None:
        """Two calls: ForceOff and, after a pause, On. If the worker dies between them, `power_on` finishes the job.

        No single action will do. A restart leaves the DPUs running, and ACPowercycle is refused by many BMCs, and by
        others unless the host is already off.
        """
        doubt = None
        try:
            try:
                await self._channel.call("AdminPowerControl", _power(machine, "ForceOff"), not_after=not_after)
            except OutcomeUnknown as error:
                doubt = error
            await asyncio.sleep(self._seconds_off)
            await self._power_on_again(machine)
        except asyncio.CancelledError:
            with contextlib.suppress(AdapterError):
                await self.power_on(machine)
            raise
        if doubt:
            raise doubt

    async def _power_on_again(self, machine: str) -> None:
        for tries_left in reversed(range(_TRIES_TO_POWER_ON)):
            try:
                await self.power_on(machine)
                return
            except AdapterError as error:
                if not tries_left or not isinstance(error, Transient):
                    message = f"{machine} may be left off: it was told to power off, but not on again. {error.message}"
                    raise OutcomeUnknown("left_off", message, fix="Check its power, and turn it on.") from None
            await asyncio.sleep(self._seconds_off / 3)

    async def power_on(self, machine: str) -> None:
        """Safe to repeat, though some BMCs answer with an error when the host is on already."""
        await self._channel.call("AdminPowerControl", _power(machine, "On"))

    async def validate(self, machine: str, not_after: datetime) -> str:
        """Reboots the host into NICo's tests, and returns the id of that run."""
        request = {"machine_id": {"id": machine}, "action": "Start"}
        reply = await self._channel.call("OnDemandMachineValidation", request, not_after=not_after)
        return digests.bounded(reply.validation_id.value)

    @property
    def releases_by_rest(self) -> bool:
        return self.settings.rest is not None

    async def release(self, instance_id: str, not_after: datetime, fault: str | None = None) -> None:
        """Leads to a wipe of the instance's disks. With a `fault`, NICo then keeps the host for a repair."""
        if self.settings.rest is not None:
            await rest.delete_instance(self.settings.rest, instance_id, not_after, self._timeout, fault)
        else:
            issue = (
                {"issue": {"category": "HARDWARE", "summary": digests.bounded(fault), "details": fault}}
                if fault
                else {}
            )
            await self._channel.call("ReleaseInstance", {"id": {"value": instance_id}, **issue}, not_after=not_after)

    async def close(self) -> None:
        await self._channel.close()


def _each(field: str, digest: Callable[[Any], T]) -> Callable[[Any], Iterable[T]]:
    return lambda reply: map(digest, getattr(reply, field))


def _power(machine: str, action: str) -> dict[str, str]:
    return {"machine_id": machine, "action": action}


def _for_repair(name: str, target: str, fault: str, *more: str) -> dict[str, object]:
    """As NICo writes its own, which a site's automation reads."""
    message = json.dumps({"issue_category": "HARDWARE", "summary": digests.bounded(fault), "details": fault})
    classifications = [PREVENT_ALLOCATIONS, "SuppressExternalAlerting", *more]
    return {"id": name, "target": target, "message": message, "classifications": classifications}


def _ours(source: str) -> str:
    # NICo would overwrite or remove anyone's report.
    if source not in OUR_SOURCES:
        raise Permanent("not_our_report", f"The health report {source} is not fleetmend's.", fix="Ask its owner.")
    return source


class NicoClients:
    """One client per pool. None connects, or reads a file, before its first call."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._clients: dict[str, Nico] = {}

    def __getitem__(self, pool: str) -> Nico:
        if pool not in self._clients:
            settings = settings_of(self._config, pool).nico or NicoSettings()
            self._clients[pool] = Nico(settings, self._config.deadlines.request.total_seconds(), self._config.speedup)
        return self._clients[pool]

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()
