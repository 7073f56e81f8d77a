"""Waiters, each lined up behind what stopped it, so that a round passes over those for whom nothing has changed."""

import bisect
import heapq
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from fleetmend.diagnosis.ledger.usage import FLEET, Scope


class Rank(NamedTuple):
    routine: bool
    since: datetime
    order: int
    hold_id: str


class Bottleneck(NamedTuple):
    kind: str
    """`cap`, `confirmed` or `rate`."""
    scope: Scope = FLEET
    routine: bool = False


class Lines:
    def __init__(self) -> None:
        self._due: set[str] = set()
        self._lines: dict[Bottleneck, list[Rank]] = {}
        self._places: dict[str, tuple[Rank, list[Bottleneck]]] = {}

    def wake(self, hold_id: str) -> None:
        """It is judged in the next round."""
        self._leave(hold_id)
        self._due.add(hold_id)

    def line_up(self, rank: Rank, behind: Iterable[Bottleneck]) -> None:
        """It is judged again once any of these has room for it, or it is woken."""
        if rank.hold_id not in self._due:
            self._places[rank.hold_id] = (rank, bottlenecks := [*behind])
            for bottleneck in bottlenecks:
                bisect.insort(self._lines.setdefault(bottleneck, []), rank)

    def in_turn(self, rank_of: Callable[[str], Rank | None], has_room: Callable[[Bottleneck], bool]) -> Iterator[Rank]:
        """Those that are due, and the heads of the lines for as long as there is room. Room only shrinks meanwhile."""
        queue: list[tuple[Rank, Bottleneck | None]] = [(r, None) for i in self._due if (r := rank_of(i))]
        queue += [(line[0], bottleneck) for bottleneck, line in self._lines.items() if has_room(bottleneck)]
        heap = [(rank, number, bottleneck) for number, (rank, bottleneck) in enumerate(queue)]
        heapq.heapify(heap)
        self._due, last = set(), None
        while heap:
            rank, number, bottleneck = heapq.heappop(heap)
            if bottleneck is not None and not has_room(bottleneck):
                continue
            if rank != last:  # one that stands in two lines comes up twice
                self._leave(rank.hold_id)
                yield (last := rank)
            line = self._lines.get(bottleneck, []) if bottleneck else []
            if (at := bisect.bisect(line, rank)) < len(line):
                heapq.heappush(heap, (line[at], number, bottleneck))

    def _leave(self, hold_id: str) -> None:
        if hold_id in self._places:
            rank, bottlenecks = self._places.pop(hold_id)
            for bottleneck in bottlenecks:
                line = self._lines[bottleneck]
                del line[bisect.bisect_left(line, rank)]
                if not line:
                    del self._lines[bottleneck]
