"""Waiting on the server for a run's next step, in place of asking again and again."""

import asyncio
import contextlib
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Self

from temporalio.client import Client, WorkflowHistoryEventFilterType
from temporalio.service import RPCError

from fleetmend.contracts.errors import TemporalUnavailable
from fleetmend.contracts.results import RunStatus

_SOONEST, _LATEST = 0.25, 10.0
"""Seconds between two looks. A step's progress and errors make no event, and nor does an outage."""
_LATEST_FOR_AN_END = 30.0
_LONGEST_OUTAGE = 120.0


async def follow(
    temporal: Client, read: Callable[[str], Awaitable[RunStatus]], run_id: str, *, only_its_end: bool = False
) -> AsyncGenerator[RunStatus, None]:
    """A run that gave way to another is followed into that one."""
    last, answered_at = None, time.monotonic()
    async with _RunEvents(temporal, only_its_end=only_its_end) as events:
        while True:
            try:
                status = await read(run_id)
            except TemporalUnavailable:
                if time.monotonic() - answered_at > _LONGEST_OUTAGE:
                    raise
                await asyncio.sleep(_SOONEST)
                continue
            answered_at = time.monotonic()
            if status.reason == "already_running" and "first_run_id" in status.details:
                run_id = status.details["first_run_id"]
                continue
            if has_changed := status != last:
                yield (last := status)
            if status.outcome is not None:
                return
            await events.wait(status.run_id, status.execution or "", has_changed=has_changed)


class _RunEvents:
    def __init__(self, temporal: Client, *, only_its_end: bool) -> None:
        self._temporal, self._only_its_end = temporal, only_its_end
        self._news, self._pause = asyncio.Event(), _SOONEST
        self._execution, self._listening = "", asyncio.create_task(asyncio.sleep(0))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._listening.cancel()
        await asyncio.wait([self._listening])

    async def wait(self, run_id: str, execution: str, *, has_changed: bool) -> None:
        """Returns when its status is worth reading again."""
        if execution != self._execution or self._listening.done():
            self._listening.cancel()
            self._execution, self._listening = execution, asyncio.create_task(self._listen(run_id, execution))
        self._pause = _SOONEST if has_changed else min(1.2 * self._pause, _LATEST)
        if not self._only_its_end:
            await asyncio.sleep(_SOONEST)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LATEST_FOR_AN_END if self._only_its_end else self._pause - _SOONEST):
                await self._news.wait()
        self._news.clear()

    async def _listen(self, run_id: str, execution: str) -> None:
        kinds = WorkflowHistoryEventFilterType
        events = self._temporal.get_workflow_handle(run_id, run_id=execution or None).fetch_history_events(
            wait_new_event=True, event_filter_type=kinds.CLOSE_EVENT if self._only_its_end else kinds.ALL_EVENT
        )
        try:
            async for _ in events:
                self._news.set()
        except RPCError:
            await asyncio.sleep(_SOONEST)
            self._news.set()  # the next look says what is wrong
