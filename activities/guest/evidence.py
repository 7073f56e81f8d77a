"""Saving what a machine and its provider have logged."""

import asyncio
import socket
from collections.abc import Sequence
from pathlib import Path

from fleetmend.activities.errors import AdapterError, Permanent
from fleetmend.activities.guest.polling import PinnedGuests, finished
from fleetmend.activities.kinds import write
from fleetmend.activities.providers.protocol import Providers
from fleetmend.config.settings import Config
from fleetmend.contracts.machines import LogEntry, Machine
from fleetmend.contracts.probes import CaseFile, CaseOrder, EvidenceOrder

_MOST_SHOWN = 10
_MOST_REMEMBERED = 50


class EvidenceActivities:
    def __init__(self, config: Config, providers: Providers, guests: PinnedGuests) -> None:
        self._cases, self._providers, self._guests = config.state_dir / "cases", providers, guests
        self._logs: dict[str, tuple[Sequence[LogEntry], list[str]]] = {}
        """By location. The guest knows its job by the request, so each look must bring the same."""

    @write
    async def save_evidence(self, order: EvidenceOrder) -> list[str]:
        """It is polled, and returns what is missing."""
        if (where := order.spec.location) not in self._logs:
            self._logs = dict([*self._logs.items()][-_MOST_REMEMBERED:])
            self._logs[where] = await self._read(order.pool, order.vm)
        entries, unread = self._logs[where]
        return unread + await finished(order, (await self._guests.of(order)).save_evidence(order, _text(entries)))

    @write
    async def save_case_file(self, order: CaseOrder) -> CaseFile:
        """On this worker, for a guest that could not."""
        entries, unread = await self._read(order.pool, order.vm)
        warnings = [entry for entry in entries if entry.severity != "OK"] or entries
        events = tuple(unread or map(str, warnings[-_MOST_SHOWN:]))
        if order.case is None:
            return CaseFile(location=None, events=events)
        folder = self._cases / order.folder
        await asyncio.to_thread(_keep, folder, {"probe.json": order.case, "bmc.log": _text(entries) or "".join(unread)})
        return CaseFile(location=f"{socket.gethostname()}:{folder}", events=events)

    async def _read(self, pool: str, vm: Machine) -> tuple[Sequence[LogEntry], list[str]]:
        try:
            return await self._providers[pool].event_log(vm), []
        except AdapterError as error:
            return (), [f"the BMC's log could not be read ({error.message.rstrip('.')})"]


def _text(entries: Sequence[LogEntry]) -> str:
    return "".join(f"{entry}\n" for entry in entries)


def _keep(folder: Path, files: dict[str, str]) -> None:
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).touch(mode=0o600)
            (folder / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise Permanent("case_not_saved", f"Cannot write {folder}: {error.strerror}.") from None
