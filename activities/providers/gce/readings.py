"""One answer that takes Google many calls, such as the pages of a listing."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from fleetmend.activities.errors import Transient

T = TypeVar("T")

# Together longer than a minute, which is how long a spent quota lasts.
_PAUSES = (0.25, 1, 4, 16, 45)
_AT_ONCE = 6


class SharedReading:
    """Repeats the call that failed: under steady throttling, a reading that starts over never ends.

    A failure of the very first call loses nothing, and is raised at once so that an outage shows.
    """

    def __init__(self) -> None:
        self._has_begun = False

    async def call(self, ask: Callable[[], Awaitable[T]]) -> T:
        for pause in _PAUSES if self._has_begun else ():
            with contextlib.suppress(Transient):
                return await ask()
            await asyncio.sleep(pause)
        answer = await ask()
        self._has_begun = True
        return answer

    async def each(self, asks: Sequence[Callable[[], Awaitable[T]]]) -> list[T]:
        """A few at a time, since the threads that they take are those of every other call too."""
        room = asyncio.Semaphore(_AT_ONCE)

        async def in_turn(ask: Callable[[], Awaitable[T]]) -> T:
            async with room:
                return await self.call(ask)

        first = [await self.call(ask) for ask in asks[:1]]
        rest = [asyncio.create_task(in_turn(ask)) for ask in asks[1:]]
        try:
            return [*first, *await asyncio.gather(*rest)]
        finally:
            for task in rest:
                task.cancel()
