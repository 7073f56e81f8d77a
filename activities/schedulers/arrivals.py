"""Cordons a node the moment that it registers afresh during its repair.

A run looks at its node every few seconds, and each look renews a watch here. An activity that held the watch itself
would take one of the worker's slots for the days of a repair. If the watch fails, the run's next look does its work.
"""

import asyncio
import contextlib
import logging
import time
from dataclasses import dataclass

from fleetmend.activities.errors import AdapterError, Permanent
from fleetmend.activities.guard.leases import confirm
from fleetmend.activities.schedulers.kubernetes.scheduler import KubernetesScheduler
from fleetmend.contracts.node_work import Marking
from fleetmend.contracts.nodes import Node
from fleetmend.diagnosis.ownership import why_not_ours

_LASTS_SECONDS = 120
_RETRY_SECONDS = 300
_log = logging.getLogger(__name__)


@dataclass
class _Order:
    marking: Marking
    until: float


class Arrivals:
    def __init__(self, scheduler: KubernetesScheduler) -> None:
        self._scheduler = scheduler
        self._orders: dict[str, _Order] = {}
        self._watches: dict[str, asyncio.Task[None]] = {}

    def expect(self, marking: Marking) -> None:
        """From an activity, whose way to the guard the watch keeps."""
        name = marking.claim.node
        self._orders[name] = _Order(marking, time.monotonic() + _LASTS_SECONDS)
        if name not in self._watches:
            self._watches[name] = asyncio.create_task(self._while_expected(name))

    def forget(self, name: str) -> None:
        self._orders.pop(name, None)

    async def close(self) -> None:
        watches = list(self._watches.values())
        for watch in watches:
            watch.cancel()
        await asyncio.gather(*watches, return_exceptions=True)

    async def _while_expected(self, name: str) -> None:
        watching = asyncio.create_task(self._watch(name))
        try:
            while (order := self._orders.get(name)) and (left := order.until - time.monotonic()) > 0:
                await asyncio.sleep(left)
        finally:
            self.forget(name)
            del self._watches[name]
            watching.cancel()
            await asyncio.wait([watching])

    async def _watch(self, name: str) -> None:
        while True:
            try:
                async with contextlib.aclosing(self._scheduler.watch(name)) as changes:
                    async for node in changes:
                        if order := self._orders.get(name):
                            await self._meet(node, order)
            except AdapterError as error:
                _log.warning("Node %s is only polled, not watched. %s %s", name, error.message, error.fix)
            except Exception:
                _log.exception("The watch on node %s failed.", name)
            await asyncio.sleep(_RETRY_SECONDS)

    async def _meet(self, node: Node, order: _Order) -> None:
        marking = order.marking
        claim = marking.claim.model_copy(update={"uid": node.uid})
        try:
            if node.uid != marking.claim.uid and node.mark is None:
                await confirm(marking.lease, disrupts=False)
                node = await self._scheduler.cordon(claim, marking.phase)
        except Permanent:
            self.forget(node.name)
        except AdapterError as error:
            _log.warning("Node %s has registered afresh, and is not cordoned yet. %s", node.name, error.message)
        else:
            order.marking = marking.model_copy(update={"claim": claim})
            if why_not_ours(claim, node):
                self.forget(node.name)
