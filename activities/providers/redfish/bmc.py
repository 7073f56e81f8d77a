"""One machine's BMC, read by following the service's own links."""

import asyncio
from collections.abc import Iterable
from typing import Any

from fleetmend.activities.errors import Permanent
from fleetmend.activities.providers.redfish.transport import BmcTransport, Json
from fleetmend.config.redfish import BmcSettings
from fleetmend.contracts.machines import LogEntry
from fleetmend.contracts.text import inert, shortened, some
from fleetmend.diagnosis.redfish import RedfishSystem, hosts_among

_ROOT = "/redfish/v1/"
_MOST_MEMBERS = 64
# The vendors' logs of hardware events, by id. The others hold logins, dumps or the BMC's own journal.
_EVENT_LOGS = ("sel", "iml", "iel", "eventlog", "platformlog", "lclog", "log1")
_MOST_PAGES, _MOST_OF_A_LOG, _MOST_ENTRIES = 100, 200, 500
_SECONDS_FOR_LOGS = 60


class Bmc:
    def __init__(self, name: str, settings: BmcSettings, transport: BmcTransport) -> None:
        self._name, self._settings, self.transport = name, settings, transport
        self._system = None if settings.url == settings.origin else settings.url

    async def system(self) -> RedfishSystem:
        if self._system is not None:
            return await self._read(self._system)
        hosts = hosts_among(await self._all_systems(), self._name, self._settings.serial)
        if len(hosts) != 1:
            found = some(host.url for host in hosts) or "no system"
            message = f"The BMC of {self._name} at {self.transport.origin} has {found}."
            raise Permanent("ambiguous_system", message, fix="Give its system's URL in redfish.machines.")
        self._system = hosts[0].url
        return hosts[0]

    async def _all_systems(self) -> list[RedfishSystem]:
        listed = await self._members(_link((await self.transport.get(_ROOT)).get("Systems")))
        return [await self._read(link) for link in listed]

    async def reset_types(self, system: RedfishSystem) -> tuple[str, ...] | None:
        """None if the BMC does not say."""
        if system.reset_types is not None or system.action_info is None:
            return system.reset_types
        parameters = _objects((await self.transport.get(system.action_info)).get("Parameters"))
        return next(
            (_words(each.get("AllowableValues")) for each in parameters if each.get("Name") == "ResetType"), None
        )

    async def event_log(self) -> list[LogEntry]:
        """Oldest first. What has been read when the time is up is kept."""
        system, entries = await self.system(), list[LogEntry]()
        try:
            async with asyncio.timeout(_SECONDS_FOR_LOGS):
                managers = [await self._if_there(link) for link in system.managers]
                homes = dict.fromkeys([system.log_services, *(_link(each.get("LogServices")) for each in managers)])
                # An HGX baseboard is a system of its own, with the GPUs' events.
                homes |= {each.log_services: None for each in await self._all_systems() if not each.reset_url}
                for link in [link for home in homes for link in await self._members(home)]:
                    if (name := link.rstrip("/").rpartition("/")[2]).lower() in _EVENT_LOGS:
                        entries += await self._entries(name, _link((await self._if_there(link)).get("Entries")))
        except TimeoutError:
            entries.append(
                LogEntry(
                    log="fleetmend", at="?", severity="Warning", message="The BMC was too slow to give all its logs."
                )
            )
        return sorted(entries, key=lambda entry: entry.at)[-_MOST_ENTRIES:]

    async def _entries(self, log: str, link: str | None) -> list[LogEntry]:
        found: list[LogEntry] = []
        for _ in range(_MOST_PAGES):
            # Dell's begin with the newest, and the others' end with it.
            if link is None or (len(found) >= _MOST_OF_A_LOG and found[0].at > found[-1].at):
                break
            page = await self._if_there(link)
            found += [_entry(log, raw) for raw in _objects(page.get("Members")) if raw.get("Message")]
            link = _text(page.get("Members@odata.nextLink")) or None
        return found[:_MOST_OF_A_LOG][::-1] if found and found[0].at > found[-1].at else found[-_MOST_OF_A_LOG:]

    async def _members(self, link: str | None) -> list[str]:
        found: list[str] = []
        while link is not None and len(found) < _MOST_MEMBERS:
            page = await self._if_there(link)
            found += (members := _links(page.get("Members")))
            link = (_text(page.get("Members@odata.nextLink")) or None) if members else None
        return found[:_MOST_MEMBERS]

    async def _if_there(self, link: str) -> Json:
        try:
            return await self.transport.get(link)
        except Permanent as error:
            if error.reason != "not_found":
                raise
        return {}

    async def _read(self, link: str) -> RedfishSystem:
        raw = await self.transport.get(link)
        reset = _object(_object(raw.get("Actions")).get("#ComputerSystem.Reset"))
        last_reset = _shown(raw.get("LastResetTime"))
        return RedfishSystem(
            url=self.transport.url_of(link).rstrip("/"),
            power=_shown(raw.get("PowerState")) or "unknown",
            model=_shown(raw.get("Model")),
            uuid=_shown(raw.get("UUID")),
            serial=_shown(raw.get("SerialNumber")),
            sku=_shown(raw.get("SKU")),
            names=tuple(filter(None, (_shown(raw.get(key)) for key in ("HostName", "Name")))),
            last_reset=None if last_reset.startswith(("0000", "1970")) else last_reset or None,
            reset_url=_text(reset.get("target")) or None,
            reset_types=_words(reset.get("ResetType@Redfish.AllowableValues")),
            action_info=_text(reset.get("@Redfish.ActionInfo")) or None,
            log_services=_link(raw.get("LogServices")),
            managers=tuple(_links(_object(raw.get("Links")).get("ManagedBy"))),
        )


def _entry(log: str, raw: Json) -> LogEntry:
    message = shortened(_text(raw.get("Message")), 200)
    return LogEntry(
        log=inert(log, 20), at=_shown(raw.get("Created")), severity=_shown(raw.get("Severity")), message=message
    )


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _shown(value: Any) -> str:
    return inert(_text(value), 80)


def _object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def _objects(value: Any) -> Iterable[Json]:
    return map(_object, value if isinstance(value, list) else ())


def _words(value: Any) -> tuple[str, ...] | None:
    return tuple(map(_text, value)) if isinstance(value, list) else None


def _link(value: Any) -> str | None:
    return _text(_object(value).get("@odata.id")) or None


def _links(value: Any) -> list[str]:
    return [link for each in _objects(value) if (link := _link(each))]
