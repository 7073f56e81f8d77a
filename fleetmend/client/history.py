"""Finding machines' records by the names that people type. It needs no worker."""

import asyncio
import contextlib
import re
from collections.abc import Iterable
from datetime import UTC, datetime

from temporalio.client import Client

from fleetmend.client.connection import TIMEOUT
from fleetmend.client.events import events_of
from fleetmend.client.journal import FLEET
from fleetmend.client.lines import key_of
from fleetmend.client.records import news, record_at, stored_record
from fleetmend.contracts.errors import NotAccepted, RunNotFound
from fleetmend.contracts.history import History, MachineEvent
from fleetmend.contracts.names import NOT_RUNBOOKS, RECORD, quoted
from fleetmend.contracts.records import MachineRecord, record_id
from fleetmend.contracts.results import RunStatus
from fleetmend.contracts.targets import may_mean, node_target, one_spelling
from fleetmend.contracts.text import inert, some

_MOST_NAMESAKES = 50


async def history_of(temporal: Client, typed: str, since: datetime | None) -> History:
    records = await _named(temporal, canonical(typed))
    if not records:
        raise RunNotFound(
            f"No machine named {inert(typed, 200)} has a record. One begins with its first run that may act."
        )
    if records[1:]:
        raise NotAccepted(f"{inert(typed, 200)} could mean {some(each.key for each in records)}. Give one of those.")
    record = records[0].with_lines(await news(temporal, records[0]))
    events = _newest_first(events_of(record.key, record.lines), since)
    return History(machine=record.key, node_state=record.node_state, events=events)


async def history_of_all(temporal: Client, since: datetime | None, open_runs: Iterable[RunStatus]) -> History:
    events = [*(MachineEvent(**dict(run)) for run in open_runs), *(await FLEET.read(temporal, since)).events]
    return History(events=_newest_first({event.execution: event for event in events}.values(), since))


def _newest_first(events: Iterable[MachineEvent], since: datetime | None) -> tuple[MachineEvent, ...]:
    kept = (event for event in events if not since or (event.ended_at or since) >= since)
    return tuple(sorted(kept, key=lambda event: event.started_at or datetime.now(UTC), reverse=True))


def canonical(typed: str) -> str:
    """As a request would keep it. Anything else is left as it is, since it may be a record's own key."""
    with contextlib.suppress(ValueError):
        return one_spelling(node_target(typed.strip()))
    return typed.strip()


async def _named(temporal: Client, name: str) -> list[MachineRecord]:
    if not re.fullmatch(r"[\w./:-]{1,300}", name, re.ASCII):
        return []
    if record := await stored_record(temporal, name):
        return [record]
    short = name.rpartition("/")[2].partition(".")[0][:63]
    ids = {each for spelt in {short, short.lower()} for each in await _record_ids(temporal, f"{spelt}.")}
    alike = filter(None, await asyncio.gather(*(record_at(temporal, each) for each in sorted(ids))))
    found = [each for each in alike if may_mean(name, each.key) or each.key.lower().endswith(f"/{name.lower()}")]
    if found or "/" in name:
        return found
    # A node's name or an instance's id, by which a run was started.
    query = f"WorkflowId STARTS_WITH {quoted(f'{short.lower()}.')} AND WorkflowType NOT IN {NOT_RUNBOOKS}"
    keys = {
        await key_of(run) async for run in temporal.list_workflows(query, limit=_MOST_NAMESAKES, rpc_timeout=TIMEOUT)
    }
    if not any(keys):
        events = (await FLEET.read(temporal, None)).events
        keys = {event.machine for event in events if name.lower() in map(str.lower, event.aliases)}
    others = (record_at(temporal, each) for each in sorted({record_id(key) for key in keys if key} - ids))
    return [*filter(None, await asyncio.gather(*others))]


async def _record_ids(temporal: Client, beginning: str) -> set[str]:
    """A terminated record still has its lines."""
    query = f"WorkflowId STARTS_WITH {quoted(f'{RECORD}.{beginning}')} AND ExecutionStatus != 'ContinuedAsNew'"
    return {each.id async for each in temporal.list_workflows(query, limit=_MOST_NAMESAKES, rpc_timeout=TIMEOUT)}
