"""Waiting by pool, not by run.

A polled activity that has nothing to report leaves its attempt open with the pool's lookout, and gives its slot back.
When the lookout sees a change it fails that attempt, and Temporal starts the next at once. So a lookout only says when
to look: what a run decides by is always the activity's own look.
"""

import asyncio
import contextlib
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Hashable, Iterator, Sequence
from datetime import timedelta
from typing import Any, Generic, NoReturn, TypeVar

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError, AsyncActivityHandle
from temporalio.service import RPCError, RPCStatusCode

from fleetmend.activities.errors import AdapterError, NotYet
from fleetmend.activities.heartbeats import as_details, note, noted
from fleetmend.client.connection import TIMEOUT
from fleetmend.contracts.names import QUIET

T = TypeVar("T")
_log = logging.getLogger(__name__)

LONGEST_ATTEMPT = timedelta(hours=1)
"""A run looks for itself this often, whatever its lookout has seen."""
_AT_ONCE = timedelta(milliseconds=1)
_CALLS_AT_ONCE = 10


class Bell(Generic[T]):
    """One attempt's wait for news of its subject."""

    def __init__(self, subject: T) -> None:
        self.subject, self.rung = subject, asyncio.Event()
        self.is_parked = False
        self.looked_at = time.monotonic()


class Lookout(ABC, Generic[T]):
    def __init__(self) -> None:
        self.is_blind = False
        """Set while it could not ring, so that runs poll."""
        self._bells: dict[Bell[T], None] = {}
        self._watching: asyncio.Task[None] | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)

    @abstractmethod
    async def _keep_watch(self) -> None:
        """Rings the bells. It may return once there are none."""

    @contextlib.contextmanager
    def bell(self, subject: T) -> Iterator[Bell[T]]:
        """Set it before the look, so that no change falls between the two."""
        self._add(bell := Bell(subject))
        try:
            yield bell
        finally:
            if not bell.is_parked:
                self._remove(bell)

    def not_yet(self, bell: Bell[T], progress: str) -> NoReturn:
        """In place of raising NotYet."""
        info = activity.info()
        if self.is_blind or not (_is_polled(info) and info.heartbeat_timeout and info.start_to_close_timeout):
            raise NotYet(progress)
        # A run's status shows how the last attempt ended, so that must be up to date first.
        if noted() != [info.attempt - 1, progress] and (info.attempt, progress) != (1, QUIET):
            note([info.attempt, progress])
            raise NotYet(progress)
        handle, bell.is_parked = activity.client().get_async_activity_handle(task_token=info.task_token), True
        ends_at = time.monotonic() + 0.9 * info.start_to_close_timeout.total_seconds()
        beat, details = 0.6 * info.heartbeat_timeout.total_seconds(), as_details([info.attempt, progress])
        self._spawn(self._hold_open(bell, handle, ends_at, beat, NotYet(progress, after=_AT_ONCE), details))
        activity.raise_complete_async()

    async def close(self) -> None:
        """Hands every wait to whichever worker polls next."""
        if self._watching is not None:
            self._watching.cancel()
        self._ring_all()
        if tasks := [*self._tasks]:
            await asyncio.wait(tasks, timeout=TIMEOUT.total_seconds())
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def _add(self, bell: Bell[T]) -> None:
        self._bells[bell] = None
        self._start()

    def _remove(self, bell: Bell[T]) -> None:
        del self._bells[bell]

    def _start(self) -> None:
        if self._watching is None or self._watching.done():
            self._watching = self._spawn(self._keep_watch())
            self._watching.add_done_callback(lambda _: self._ring_all())

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def _ring_all(self) -> None:
        for bell in self._bells:
            bell.rung.set()

    async def _hold_open(
        self, bell: Bell[T], handle: AsyncActivityHandle, ends_at: float, beat: float, end: NotYet, details: list[Any]
    ) -> None:
        try:
            while (left := ends_at - time.monotonic()) > 0 and not await _rings_within(bell, min(beat, left)):
                await handle.heartbeat(rpc_timeout=TIMEOUT)
            async with self._calls:
                await handle.fail(end, last_heartbeat_details=details, rpc_timeout=TIMEOUT)
        except AsyncActivityCancelledError:
            with contextlib.suppress(RPCError):
                await handle.report_cancellation(rpc_timeout=TIMEOUT)
        except RPCError as error:
            # Either way nothing is lost: an attempt whose heartbeats stop is retried.
            if error.status is not RPCStatusCode.NOT_FOUND:
                _log.warning("A wait was given back to Temporal, which did not answer: %s", error.message)
        finally:
            self._remove(bell)


def _is_polled(info: activity.Info) -> bool:
    """Whether a NotYet would be followed by another attempt."""
    if (retry := info.retry_policy) is None:
        return False
    return retry.maximum_attempts != 1 and NotYet.__name__ not in (retry.non_retryable_error_types or ())


async def _rings_within(bell: Bell[Any], seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await bell.rung.wait()
    return bell.rung.is_set()


class PollingLookout(Lookout[T]):
    """For an API with no watch. It reads one batch at a time, so its calls do not grow with the runs that wait."""

    def __init__(
        self,
        have_news: Callable[[Sequence[T]], Awaitable[Sequence[bool]]],
        *,
        every: Callable[[T], float],
        pause: float,
        batch: int | None = None,
        together: Callable[[T], Hashable] = type,
    ) -> None:
        """A subject is due `every` so many seconds. A batch has only subjects for which `together` is the same."""
        super().__init__()
        self._have_news, self._every, self._pause = have_news, every, pause
        self._batch, self._together = batch, together

    async def _keep_watch(self) -> None:
        took = 0.0
        while self._bells:
            await asyncio.sleep(max(self._pause, 2 * took))
            began = time.monotonic()
            if due := self._most_overdue(began):
                await self._look_at(due, began)
            took = time.monotonic() - began

    def _most_overdue(self, now: float) -> list[Bell[T]]:
        waiting = (bell for bell in self._bells if bell.is_parked and not bell.rung.is_set())
        lateness = {bell: (now - bell.looked_at) / self._every(bell.subject) for bell in waiting}
        first = sorted(lateness, key=lateness.__getitem__, reverse=True)
        if not first or lateness[first[0]] < 1:
            return []
        group = self._together(first[0].subject)
        return [bell for bell in first if self._together(bell.subject) == group][: self._batch]

    async def _look_at(self, bells: Sequence[Bell[T]], now: float) -> None:
        try:
            news = await self._have_news([bell.subject for bell in bells])
        except AdapterError:
            news = [True] * len(bells)  # each run then meets the error itself, and shows it
        for bell, has_news in zip(bells, news, strict=True):
            bell.looked_at = now
            if has_news:
                bell.rung.set()
