"""Steering new work away from a node for as long as its run waits for a place in the budget."""

import asyncio
import contextlib

from temporalio import workflow

from fleetmend.activities.schedulers.activities import SchedulerActivities
from fleetmend.contracts.nodes import Claim
from fleetmend.workflows.engine.calls import call
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallFailed


class Steering:
    """In the background, so that a scheduler which is slow cannot delay the cordon."""

    def __init__(self, claim: Claim) -> None:
        self._claim, self._wanted = claim, False
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        if workflow.patched("steer-while-waiting"):
            self._wanted = True
            if self._task is None or self._task.done():
                self._task = asyncio.create_task(self._steer())

    def stop(self) -> None:
        self._wanted = False

    async def stopped(self) -> None:
        if self._task is not None:
            await self._task

    async def _steer(self) -> None:
        node = self._claim.node
        while self._wanted:
            try:
                await call(SchedulerActivities.steer_away, self._claim, f"Steer new work away from {node}")
            except CallFailed as failure:
                current_run().display.notes.append(f"New work was not steered away while it waited: {failure.summary}")
            await workflow.wait_condition(lambda: not self._wanted)
            # If this fails, the cordon takes the taint off, or else a worker does once the run has ended.
            with contextlib.suppress(CallFailed):
                await call(SchedulerActivities.stop_steering, self._claim, f"Take the taint off {node}")
