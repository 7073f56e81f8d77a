"""Every activity heartbeats, so that a killed worker is noticed in seconds rather than at a long timeout."""

import asyncio
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from typing import Any

from temporalio import activity
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput

from fleetmend.activities.errors import AdapterError

_note: ContextVar[list[Any]] = ContextVar("note")
"""What an attempt passes to the next: its own note, and since when they have been failing."""


def noted() -> Any:
    """What the previous attempt noted, if that reached the server."""
    return _note.get()[0]


def note(value: Any) -> None:
    _note.get()[0] = value
    activity.heartbeat(*_note.get())


def as_details(value: Any) -> list[Any]:
    """The heartbeat of an attempt that noted this, and met no error."""
    return [value, None]


class Heartbeating(ActivityInboundInterceptor):
    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info = activity.info()
        _note.set([*info.heartbeat_details, None, None][:2])
        if not info.heartbeat_timeout:
            return await super().execute_activity(input)
        beating = asyncio.create_task(_beat(info.heartbeat_timeout / 4))
        try:
            return await super().execute_activity(input)
        except AdapterError as error:
            _date(error)
            raise
        finally:
            beating.cancel()


def _date(error: AdapterError) -> None:
    """Says since when the attempts have been failing. Temporal keeps only the last failure."""
    carried = _note.get()
    since = None if error.benign else carried[1] or datetime.now(UTC).isoformat()
    if since != carried[1]:
        carried[1] = since
        activity.heartbeat(*carried)
    if since:
        error.details[0]["since"] = since


async def _beat(interval: timedelta) -> None:
    while True:
        await asyncio.sleep(interval.total_seconds())
        activity.heartbeat(*_note.get())
