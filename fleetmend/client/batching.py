"""Writing to one workflow from many tasks. Calls to it take its lock in turn, and Temporal turns a crowd away."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")


class SharedCall(Generic[T]):
    """One call at a time, on behalf of all who are waiting."""

    def __init__(self, *, most: int, seconds_between: float = 0) -> None:
        self._most, self._between = most, seconds_between
        self._turn, self._unsent = asyncio.Lock(), dict[object, T]()
        self._sent_at = float("-inf")

    async def send(self, item: T, call: Callable[[list[T]], Awaitable[None]]) -> None:
        """Returns once a call that carried it has. If one fails, the next in line tries again with the rest."""
        self._unsent[ticket := object()] = item
        try:
            async with self._turn:
                while ticket in self._unsent:
                    await asyncio.sleep(max(0, self._sent_at + self._between - time.monotonic()))
                    batch, self._sent_at = dict(islice(self._unsent.items(), self._most)), time.monotonic()
                    await call([*batch.values()])
                    for sent in batch:
                        self._unsent.pop(sent, None)
        finally:
            self._unsent.pop(ticket, None)
