"""Cordons a node the moment that it registers afresh during its repair, without a round through its run."""

import logging
import time
from dataclasses import dataclass

from fleetmend.activities.errors import AdapterError, Permanent
from fleetmend.activities.guard.leases import confirm
from fleetmend.activities.lookouts import LONGEST_ATTEMPT
from fleetmend.activities.schedulers.kubernetes.scheduler import KubernetesScheduler
from fleetmend.contracts.node_work import Marking
from fleetmend.contracts.nodes import Node
from fleetmend.diagnosis.ownership import why_not_ours

_log = logging.getLogger(__name__)


@dataclass
class _Order:
    marking: Marking
    until: float


class Arrivals:
    def __init__(self, scheduler: KubernetesScheduler) -> None:
        self._scheduler = scheduler
        self._orders: dict[str, _Order] = {}

    def expect(self, marking: Marking) -> None:
        """Each of the run's own looks renews it. It does nothing once the guard no longer has the run's hold."""
        self._orders[marking.claim.node] = _Order(marking, time.monotonic() + LONGEST_ATTEMPT.total_seconds())

    def forget_all(self) -> None:
        self._orders.clear()

    def awaits(self, name: str) -> bool:
        return name in self._orders

    def awaits_any(self) -> bool:
        self._orders = {name: order for name, order in self._orders.items() if order.until > time.monotonic()}
        return bool(self._orders)

    async def meet(self, node: Node) -> None:
        if (order := self._orders.get(node.name)) is None:
            return
        marking = order.marking
        claim = marking.claim.model_copy(update={"uid": node.uid})
        try:
            if node.uid != marking.claim.uid and node.mark is None:
                await confirm(marking.lease, disrupts=False)
                node = await self._scheduler.cordon(claim, marking.phase)
        except Permanent:
            self._forget(order)
        except AdapterError as error:
            _log.warning("Node %s has registered afresh, and is not cordoned yet. %s", node.name, error.message)
        else:
            order.marking = marking.model_copy(update={"claim": claim})
            if why_not_ours(claim, node):
                self._forget(order)

    def _forget(self, order: _Order) -> None:
        if self._orders.get(order.marking.claim.node) is order:
            del self._orders[order.marking.claim.node]
