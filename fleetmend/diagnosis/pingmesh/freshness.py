"""Which results still speak of the present. This is the only use of task_interval."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import pairwise
from statistics import median

from fleetmend.diagnosis.pingmesh.results import NodeResults, PingRound

MISSED_ROUNDS = 3
_ROUND = timedelta(seconds=10)
"""At task_interval 1."""
_SLOWEST = 60
_OUTAGE = 30
"""Rounds this many periods apart are not in a row. A hung NPU alone can hold up each round for a minute."""


@dataclass(frozen=True)
class Freshness:
    age: timedelta | None
    """Of the newest complete round, or else of the last line."""
    period: timedelta
    rounds: tuple[PingRound, ...]
    """Those that can be judged, the newest first."""

    @property
    def missed(self) -> int:
        return abs(self.age) // self.period if self.age else 0

    @property
    def stale(self) -> bool:
        return self.age is not None and abs(self.age) > MISSED_ROUNDS * self.period


def freshness(results: Mapping[str, NodeResults], now: datetime | None, interval: int | None) -> dict[str, Freshness]:
    # Without `now`, local times are only compared with local times, and UTC with UTC.
    newest: dict[bool, datetime] = {}
    for each in results.values():
        for zoned, at in ((each.zoned, _newest(each)), (True, each.csv_at)):
            if at:
                newest[zoned] = max(at, newest.get(zoned, at))
    usual = _usual_period(results)
    found = {}
    for node, each in results.items():
        stated = interval or each.interval
        period = stated * _ROUND if stated else usual
        at = _newest(each)
        age = (now or newest[each.zoned]) - at if at else None
        if age and each.zoned:
            # A clock may run ahead. A local time in the future, though, may be any age.
            age = max(age, timedelta())
        stale = Freshness(age, period, ()).stale
        found[node] = Freshness(age, period, () if stale else _in_a_row(each.rounds, period))
    return found


def behind(results: Mapping[str, NodeResults], fresh: Mapping[str, Freshness]) -> frozenset[str]:
    """The nodes since whose newest round another has written two."""
    second_newest: dict[bool, datetime] = {}
    for node, each in fresh.items():
        if len(each.rounds) > 1:
            zoned, at = results[node].zoned, each.rounds[1].at
            second_newest[zoned] = max(at, second_newest.get(zoned, at))
    return frozenset(
        node
        for node, each in fresh.items()
        if each.rounds and each.rounds[0].at < second_newest.get(results[node].zoned, each.rounds[0].at)
    )


def _newest(results: NodeResults) -> datetime | None:
    return results.rounds[-1].at if results.rounds else results.last_line_at


def _usual_period(results: Mapping[str, NodeResults]) -> timedelta:
    if stated := [each.interval for each in results.values() if each.interval]:
        return max(stated) * _ROUND
    gaps = [(b.at - a.at) / _ROUND for each in results.values() for a, b in pairwise(each.rounds)]
    return (min(max(round(median(gaps)), 1), _SLOWEST) if gaps else _SLOWEST) * _ROUND


def _in_a_row(rounds: tuple[PingRound, ...], period: timedelta) -> tuple[PingRound, ...]:
    newest_first = rounds[::-1]
    for count, (later, earlier) in enumerate(pairwise(newest_first), 1):
        if later.at - earlier.at > _OUTAGE * period:
            return newest_first[:count]
    return newest_first
