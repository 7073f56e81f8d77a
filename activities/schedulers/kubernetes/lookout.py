"""One watch on a cluster's nodes, for all the runs that hold one. If it is refused, each run polls its own."""

import asyncio
import contextlib
import itertools
import logging
from collections import defaultdict

from fleetmend.activities.errors import AdapterError
from fleetmend.activities.lookouts import Bell, Lookout
from fleetmend.activities.schedulers.kubernetes.arrivals import Arrivals
from fleetmend.activities.schedulers.kubernetes.scheduler import KubernetesScheduler
from fleetmend.contracts.node_work import Marking
from fleetmend.contracts.nodes import Claim, Node
from fleetmend.diagnosis.ownership import why_not_ours

_log = logging.getLogger(__name__)
_IDLE_SECONDS = 60
_RETRY_SECONDS = 300


class NodeLookout(Lookout[Claim]):
    def __init__(self, scheduler: KubernetesScheduler) -> None:
        super().__init__()
        self._scheduler, self._arrivals = scheduler, Arrivals(scheduler)
        self._by_name: dict[str, set[Bell[Claim]]] = defaultdict(set)
        self._meeting: dict[str, Node | None] = {}
        """The nodes that `Arrivals` has in hand, each with a later version if one has come."""

    def expect(self, marking: Marking) -> None:
        """From an activity, whose way to the guard the watch keeps."""
        self._arrivals.expect(marking)
        self._start()

    def _add(self, bell: Bell[Claim]) -> None:
        self._by_name[bell.subject.node].add(bell)
        super()._add(bell)

    def _remove(self, bell: Bell[Claim]) -> None:
        super()._remove(bell)
        (others := self._by_name[bell.subject.node]).remove(bell)
        if not others:
            del self._by_name[bell.subject.node]

    async def _keep_watch(self) -> None:
        watching = self._spawn(self._watch())
        try:
            while self._bells or self._arrivals.awaits_any():
                await asyncio.sleep(_IDLE_SECONDS)
        finally:
            watching.cancel()

    async def _watch(self) -> None:
        gaps = itertools.count()

        def on_a_gap() -> None:
            # The first is only the watch's start. After any other, a node that looks new may be one that is going back.
            if next(gaps):
                self._arrivals.forget_all()
            self._ring_all()

        while True:
            try:
                changes = self._scheduler.changes(self._is_wanted, self._deleted, on_a_gap)
                async with contextlib.aclosing(changes):
                    async for node in changes:
                        self._changed(node)
            except AdapterError as error:
                _log.warning("Nodes are only polled, not watched. %s %s", error.message, error.fix)
            except Exception:
                _log.exception("The watch on the nodes failed.")
            self.is_blind = True
            try:
                on_a_gap()
                await asyncio.sleep(_RETRY_SECONDS)
            finally:
                self.is_blind = False

    def _is_wanted(self, name: str) -> bool:
        return name in self._by_name or self._arrivals.awaits(name)

    def _deleted(self, uid: str) -> None:
        for bell in self._bells:
            if bell.subject.uid == uid:
                bell.rung.set()

    def _changed(self, node: Node) -> None:
        for bell in self._by_name.get(node.name, ()):
            if why_not_ours(bell.subject, node):
                bell.rung.set()
        if self._arrivals.awaits(node.name):
            if node.name not in self._meeting:
                self._spawn(self._meet(node.name))
            self._meeting[node.name] = node

    async def _meet(self, name: str) -> None:
        """Beside the watch, since the guard may be slow to answer."""
        try:
            while node := self._meeting[name]:
                self._meeting[name] = None
                await self._arrivals.meet(node)
        finally:
            del self._meeting[name]
