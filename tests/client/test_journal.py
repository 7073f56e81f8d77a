import asyncio
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from fleetmend.client import journal
from fleetmend.contracts.history import AuditEntry, JournalEntry
from tests.drill import eventually

pytestmark = pytest.mark.slow


async def test_full_or_terminated_page_is_followed_by_another_and_old_pages_are_not_read(connection, monkeypatch):
    monkeypatch.setattr(journal, "MOST_ENTRIES", 4)
    book, temporal, now = journal.Journal(uuid.uuid4().hex, "%Y-%m-%d"), connection.temporal, datetime.now(UTC)

    async def write(by, at):
        await book.write(temporal, JournalEntry(audit=[AuditEntry(at=at, by=by, action="paused")]), at)

    async def has(names, since):
        return "".join(each.by for each in (await book.read(temporal, since)).audit) == names

    await write("a", now - timedelta(days=400))
    for by in "bcd":
        await write(by, now)
    await temporal.get_workflow_handle(f"{book.name}.{now:%Y-%m-%d}.002").terminate()
    await write("e", now)

    await eventually(lambda: has("abcde", None))
    assert await has("bcde", now - timedelta(days=30))


async def test_crowd_of_writers_shares_a_few_calls_and_loses_nothing(connection):
    book, temporal, now = journal.Journal(uuid.uuid4().hex, "%Y"), connection.temporal, datetime.now(UTC)
    deeds = [AuditEntry(at=now, by=str(number), action="paused") for number in range(200)]

    await asyncio.gather(*(book.write(temporal, JournalEntry(audit=[deed])) for deed in deeds))

    assert [*(await book.read(temporal, None)).audit] == deeds
    assert (await temporal.get_workflow_handle(f"{book.name}.{now:%Y}.001").describe()).history_length < 10
