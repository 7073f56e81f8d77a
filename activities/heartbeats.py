"""Every activity heartbeats, so that a killed worker is noticed in seconds rather than at a long timeout."""

import asyncio
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

from temporalio import activity
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput

_note: ContextVar[list[Any]] = ContextVar("note")


def noted() -> Any:
    """What the previous attempt noted, if that reached the server."""
    return next(iter(_note.get()), None)


def note(value: Any) -> None:
    _note.get()[:] = [value]
    activity.heartbeat(value)


class Heartbeating(ActivityInboundInterceptor):
    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info = activity.info()
        _note.set(list(info.heartbeat_details))
        if not info.heartbeat_timeout:
            return await super().execute_activity(input)
        beating = asyncio.create_task(_beat(info.heartbeat_timeout / 4))
        try:
            return await super().execute_activity(input)
        finally:
            beating.cancel()


async def _beat(interval: timedelta) -> None:
    while True:
        await asyncio.sleep(interval.total_seconds())
        activity.heartbeat(*_note.get())
