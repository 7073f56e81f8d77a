"""NMX-M, the REST manager above several NVLink domains. It does not show a partition's resiliency mode."""

import asyncio
import contextlib
import json
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlencode

from fleetmend.activities.credentials import load_secret
from fleetmend.activities.errors import AdapterError, Denied, Permanent, Transient
from fleetmend.activities.providers.nico.channel import GrpcChannel
from fleetmend.activities.providers.nico.digests import bounded
from fleetmend.activities.web import NoReply, session
from fleetmend.config.nico import NmxmSettings
from fleetmend.contracts.nico import LiveGpu, LivePartition

_PLACE = ("ChassisID", "SlotID", "HostID")


class _Lists(ABC):
    _where: str
    _what_to_check: str

    @abstractmethod
    async def _fetch(self, path: str) -> tuple[int, str | bytes]:
        """The status and the body."""

    async def gpus(self, domain: str) -> list[LiveGpu]:
        with self._understanding():
            return [
                LiveGpu(guid=_guid(gpu), health=_health(gpu), partition=gpu.get("PartitionID") or None)
                for gpu in await self._gpus(domain)
            ]

    async def partitions(self, domain: str) -> list[LivePartition]:
        """A partition names no domain, and its number is unique only within one, so its members place it."""
        with self._understanding():
            guids: dict[object, str] = {}
            for gpu in await self._gpus(domain):
                guids[gpu.get("ID")] = guids[_place(gpu.get("LocationInfo") or {}, gpu)] = _guid(gpu)
            found = []
            for partition in await self._get("partitions"):
                here = [
                    member if isinstance(member, str) else _place(member, member)
                    for member in partition["Members"] or ()
                    if (member in guids if isinstance(member, str) else member["DomainUUID"].lower() == domain)
                ]
                if here:
                    number, name = partition["PartitionID"], bounded(partition["Name"])
                    members = tuple(guids[member] for member in here if member in guids)
                    found.append(LivePartition(number=number, name=name, health=_health(partition), gpu_guids=members))
            return found

    async def count_partitions(self) -> int:
        """In all domains."""
        with self._understanding():
            return len(await self._get("partitions"))

    async def _gpus(self, domain: str) -> list[Any]:
        listed = await self._get("gpus", domain=domain)
        if gpus := [gpu for gpu in listed if (gpu.get("DomainUUID") or domain).lower() == domain]:
            return gpus
        message = f"NMX-M {self._where} knows no GPU in domain {domain}."
        raise Permanent("nmx_not_configured", message, fix="Add the domain's controller to NMX-M.")

    async def _get(self, what: str, **query: str) -> list[Any]:
        status, body = await self._fetch(f"nmx/v1/{what}?{urlencode(query)}".removesuffix("?"))
        if status != 200:
            raise self._unreachable(f"it answered {status}")
        if not isinstance(listed := await asyncio.to_thread(json.loads, body), list):
            raise TypeError
        return listed

    @contextlib.contextmanager
    def _understanding(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, LookupError, TypeError, AttributeError):
            raise self._unreachable("its reply is not in the form that we know") from None

    def _unreachable(self, why: str) -> Transient:
        fix = f"Check NMX-M, {self._what_to_check}."
        return Transient("nmx_unreachable", f"Cannot read NMX-M {self._where}: {why}.", fix=fix)


class Nmxm(_Lists):
    _what_to_check = "nico.nmxm.url and ca_file, and the worker's route to it"

    def __init__(self, settings: NmxmSettings, timeout: float) -> None:
        self._settings = settings
        self._timeout = timeout
        self._where = f"at {settings.url}"

    async def _fetch(self, path: str) -> tuple[int, bytes]:
        settings = self._settings
        password = await asyncio.to_thread(load_secret, settings.password_file, "the password for NMX-M")
        url = f"{settings.url.removesuffix('/nmx/v1')}/{path}"
        try:
            async with session(url, settings.ca_file, self._timeout) as client:
                reply = await client.get(url, auth=(settings.user, password))
        except NoReply as error:
            raise self._unreachable(str(error)) from None
        if reply.status_code in (401, 403):
            message = f"NMX-M at {settings.url} refused user {settings.user} ({reply.status_code})."
            raise Denied("nmx_unreachable", message, fix="Check nico.nmxm.user and password_file.")
        return reply.status_code, reply.content


class RelayedNmxm(_Lists):
    """Up to v0.9 NICo works with NMX-M, and relays reads to it with its own credentials."""

    _where = "through NICo"
    _what_to_check = "and NICo's endpoint, credentials and route to it"

    def __init__(self, channel: GrpcChannel) -> None:
        self._channel = channel

    async def _fetch(self, path: str) -> tuple[int, str]:
        try:
            reply = await self._channel.call("NmxmBrowse", {"path": path})
        except AdapterError as error:
            if "nvlink config not enabled" in error.message:
                fix = "If the site has NVLink domains, enable nvlink_config in NICo, or set nico.nmxm."
                raise Permanent("nmx_not_configured", "NICo knows no NMX-M.", fix=fix) from None
            if error.reason in ("nico_error", "nico_timeout"):
                raise self._unreachable(error.message.rstrip(".")) from None
            raise
        return reply.code, reply.body


def _guid(gpu: Any) -> str:
    return str(int(gpu["DeviceUID"]))


def _health(item: Any) -> str:
    return bounded(item.get("Health") or "UNKNOWN")


def _place(location: Any, device: Any) -> tuple[object, ...]:
    return (*map(location.get, _PLACE), device.get("DeviceID"))
