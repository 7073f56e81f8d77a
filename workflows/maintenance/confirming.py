"""Telling the guard that a probe bears a fault out, so that the machine counts under the cap for those."""

import asyncio
import contextlib
from collections.abc import Sequence

from fleetmend.activities.providers.activities import ProviderActivities
from fleetmend.contracts.machines import Machine
from fleetmend.diagnosis.gpus.faults import confirms_a_fault
from fleetmend.diagnosis.gpus.findings import Reading, expected_of, judge_probe
from fleetmend.workflows.engine.calls import call
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallFailed
from fleetmend.workflows.engine.tasks import abandon
from fleetmend.workflows.maintenance.lease import GuardHold
from fleetmend.workflows.maintenance.probing import probe


class Confirmation:
    """In the background, since no repair waits for it. If anything fails, the fault stays unconfirmed."""

    def __init__(self, hold: GuardHold, vm: Machine, told_xids: Sequence[int]) -> None:
        self._policy, self._hold, self._vm, self._told_xids = current_run().policy, hold, vm, told_xids
        self._task: asyncio.Task[None] | None = None
        self._is_settled = False
        hold.on_a_full_budget = self._probe_meanwhile

    def _probe_meanwhile(self) -> None:
        self._task = self._task or asyncio.create_task(self._probe())

    async def _probe(self) -> None:
        """Not kept for the repair, which may begin days later."""
        with contextlib.suppress(CallFailed):
            found = await probe(self._vm, self._hold.machine.node)
            if found.has_smi:
                health = judge_probe(found, expected_of(self._vm, self._policy.validation), self._policy.xids)
                await self._tell(health)

    async def settle(self, health: Reading | None) -> None:
        """By the repair's own first probe."""
        if not self._is_settled:
            self._is_settled = True
            await self.stop()
            self._task = asyncio.create_task(self._tell(health)) if health else None

    async def _tell(self, health: Reading) -> None:
        with contextlib.suppress(CallFailed):
            if confirms_a_fault(health.findings, self._told_xids, self._policy.xids):
                size = await call(ProviderActivities.count_machines, self._policy.pool, "Count the pool's machines")
                current_run().display.details["confirmed"] = True
                self._hold.remark_on_the_wait("A probe has confirmed its fault.")
                await self._hold.confirm(size)
            else:
                self._hold.remark_on_the_wait("A probe did not confirm its fault.")

    async def stop(self, *, stays_out: bool = False) -> None:
        if self._task is not None and stays_out and self._is_settled:
            await self._task  # or a faulty machine would be held under the low cap
        elif self._task is not None:
            await abandon(self._task)
