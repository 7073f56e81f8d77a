"""The fleet's journal: a copy of every run's last line, and of what people did, for questions about all machines.

A page is a workflow that no worker ever runs, and its entries are the signals in its history. So it has no code to
replay, needs no worker to write or read, and stays open, which outlasts retention. No repair decides anything by it.
"""

import asyncio
import itertools
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache, partial

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from fleetmend.client.batching import SharedCall
from fleetmend.client.connection import TIMEOUT
from fleetmend.client.guard import describe
from fleetmend.contracts.converter import data_converter
from fleetmend.contracts.history import JournalEntry
from fleetmend.contracts.names import JOURNAL, JOURNAL_QUEUE, quoted

_log = logging.getLogger(__name__)

_WRITE = "write"
# Temporal takes 10,000 signals and 50 MB. The rest is for writers that have all just found room.
MOST_ENTRIES, _MOST_BYTES = 2_000, 8_000_000
_AT_ONCE = 8


@dataclass(frozen=True)
class Journal:
    name: str
    period: str
    """How a page's id spells the time of writing, such that a later one sorts later."""

    async def write(self, temporal: Client, entry: JournalEntry, at: datetime | None = None) -> None:
        prefix = self._prefix(at or datetime.now(UTC))
        await _calls_to(temporal, prefix).send(entry, partial(self._write_all, temporal, prefix))

    async def _write_all(self, temporal: Client, prefix: str, entries: Sequence[JournalEntry]) -> None:
        for number in itertools.count(1):
            page = await describe(temporal, page_id := f"{prefix}.{number:03}")
            has_room = page and page.history_length < MOST_ENTRIES and page.raw_info.history_size_bytes < _MOST_BYTES
            if page is None or (has_room and page.close_time is None):
                break
        await temporal.start_workflow(
            JOURNAL,
            id=page_id,
            task_queue=JOURNAL_QUEUE,
            start_signal=_WRITE,
            start_signal_args=[_together(entries).model_dump(mode="json", exclude_defaults=True)],
            static_summary="A page of the fleet's history and audit log. It needs no worker. Leave it open.",
            rpc_timeout=TIMEOUT,
        )

    async def read(self, temporal: Client, since: datetime | None) -> JournalEntry:
        """All that was written since then, and a little more. An entry that was written twice is there twice."""
        query = f"WorkflowId STARTS_WITH {quoted(f'{self.name}.')}"
        listed = {each.id async for each in temporal.list_workflows(query, rpc_timeout=TIMEOUT)}
        listed.add(f"{self._prefix(datetime.now(UTC))}.001")  # a list lags
        first = self._prefix(max(since, datetime(2000, 1, 1, tzinfo=UTC))) if since else ""
        room = asyncio.Semaphore(_AT_ONCE)

        async def one(page_id: str) -> list[JournalEntry]:
            async with room:
                return await _page(temporal, page_id)

        pages = await asyncio.gather(*(one(each) for each in sorted(listed) if each >= first))
        return _together([entry for page in pages for entry in page])

    def _prefix(self, at: datetime) -> str:
        return f"{self.name}.{at.astimezone(UTC).strftime(self.period)}"


FLEET = Journal(JOURNAL, "%Y-%m-%d")
DISMISSALS = Journal("fleetmend-dismissals", "%Y-%m")
"""Apart from the rest, since the board reads it at every refresh."""


@lru_cache(maxsize=16)
def _calls_to(temporal: Client, prefix: str) -> SharedCall[JournalEntry]:
    return SharedCall(most=50)


def _together(entries: Sequence[JournalEntry]) -> JournalEntry:
    return JournalEntry(
        events=tuple(event for entry in entries for event in entry.events),
        audit=tuple(deed for entry in entries for deed in entry.audit),
    )


async def _page(temporal: Client, page_id: str) -> list[JournalEntry]:
    entries = list[JournalEntry]()
    try:
        async for event in temporal.get_workflow_handle(page_id).fetch_history_events(rpc_timeout=TIMEOUT):
            signal = event.workflow_execution_signaled_event_attributes
            for payload in signal.input.payloads if signal.signal_name == _WRITE else ():
                try:
                    entries.append(data_converter.payload_converter.from_payload(payload, JournalEntry))
                except (KeyError, RuntimeError, ValueError):
                    _log.warning("Entry %s of %s cannot be read, and is left out.", event.event_id, page_id)
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
    return entries
