"""Takes the taint, or Slurm's extra weight, off a node whose run was terminated as it waited, and so could not."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from temporalio.client import Client

from fleetmend.client.guard import describe
from fleetmend.contracts.nodes import Claim

_RUNS_TO_A_PAUSE = 30
_log = logging.getLogger(__name__)


class Waiters:
    """The tainted nodes that this worker knows of: those that it tainted, and those that the guard's sweep found."""

    def __init__(self, untaint: Callable[[Claim], Awaitable[None]], seconds_between_looks: float) -> None:
        self._untaint, self._pause = untaint, seconds_between_looks
        self._claims: dict[tuple[str, str], Claim] = {}
        self._task: asyncio.Task[None] | None = None

    def add(self, claim: Claim, temporal: Client) -> None:
        self._claims[claim.node, claim.hold_id] = claim
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._look_after(temporal))

    def forget(self, claim: Claim) -> None:
        self._claims.pop((claim.node, claim.hold_id), None)

    async def close(self) -> None:
        if self._task is not None:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _look_after(self, temporal: Client) -> None:
        while self._claims:
            await asyncio.sleep(self._pause * max(1, len(self._claims) / _RUNS_TO_A_PAUSE))
            for claim in list(self._claims.values()):
                try:
                    run = await describe(temporal, claim.run_id) if claim.run_id else None
                    if run is None or run.close_time is not None:
                        await self._untaint(claim)
                        self.forget(claim)
                except Exception as error:
                    _log.warning("Node %s may still have the taint of run %s: %s", claim.node, claim.run_id, error)
