"""A worker's one line to the guard.

Calls to one workflow take its lock in turn, and hundreds at once leave the guard itself no time to run. So a worker
makes one call of each kind at a time, on behalf of all its activities that are waiting.
"""

import asyncio
import time
from functools import cache, partial

from temporalio.client import Client

from fleetmend.client.batching import SharedCall
from fleetmend.client.guard import describe, inquire, post
from fleetmend.contracts.guard import GuardMessage, Leases
from fleetmend.contracts.names import LEASES_MEMO

_SECONDS_BETWEEN_CALLS = 0.1


class GuardLine:
    def __init__(self, temporal: Client, guard: str) -> None:
        self._temporal, self._guard = temporal, guard
        self._posting = SharedCall[GuardMessage](most=200, seconds_between=_SECONDS_BETWEEN_CALLS)
        self._reading, self._read_at = asyncio.Lock(), float("-inf")
        self._leases: Leases | None = None

    async def post(self, message: GuardMessage) -> None:
        await self._posting.send(message, partial(post, self._temporal, self._guard))

    async def leases(self) -> Leases | None:
        """As of this call or later. None unless they are a living execution's own: a Reset copies an old memo."""
        asked_at = time.monotonic()
        async with self._reading:
            if self._read_at < asked_at:
                await asyncio.sleep(max(0, self._read_at + _SECONDS_BETWEEN_CALLS - time.monotonic()))
                began = time.monotonic()
                self._leases, self._read_at = await self._read(), began
            return self._leases

    async def _read(self) -> Leases | None:
        if (described := await describe(self._temporal, self._guard)) is None:
            return None
        leases: Leases | None = await described.memo_value(LEASES_MEMO, None, type_hint=Leases)
        if leases and leases.unlisted and not described.close_time:
            leases = await inquire(self._temporal, self._guard, "leases", Leases, execution=described.run_id)
        return leases if leases and leases.execution == described.run_id and not described.close_time else None


@cache
def line_to(temporal: Client, guard: str) -> GuardLine:
    return GuardLine(temporal, guard)
