"""What a row of readings proves about a domain, and what that calls for."""

from dataclasses import dataclass

from fleetmend.contracts.nvlink import ByHost, Condition, DomainIncident, DomainReading, DomainState
from fleetmend.diagnosis.nico.partitions import OPERATIONAL, condition_of

OLDER_SITE = "older_site"
_TROUBLED = (Condition.DEGRADED, Condition.UNHEALTHY)
_SHORTEST_GAP_SECONDS = 60


@dataclass(frozen=True)
class DomainMove:
    tell: Condition | None
    hold: ByHost
    lift: ByHost
    done: bool


def advance(watch: DomainState, reading: DomainReading, now: float) -> DomainState:
    # Two readings say nothing of an outage between them.
    unbroken = now - watch.read_at <= max(5 * watch.interval.total_seconds(), _SHORTEST_GAP_SECONDS)
    held = watch.held if reading.held is None else reading.held
    waived = _without(watch.waived | watch.held, held)
    seen = {partition.number: condition_of(partition) for partition in reading.partitions}
    absent = Condition.UNKNOWN if reading.blind else Condition.GONE
    remembered = {*watch.troubles, *(number for number in (held | waived).values() if number is not None)}
    rows, troubles = {}, {}
    for number in sorted({*seen, *remembered}):
        earlier = watch.rows.get(number, ()) if unbroken else ()
        rows[number] = (*earlier, seen.get(number, absent))[-watch.needed :]
        if (belief := _believed(rows[number], watch.needed, watch.troubles.get(number))) is not None:
            troubles[number] = belief
    down = {number for number, belief in troubles.items() if belief is Condition.UNHEALTHY}
    suspects = {host: number for host, number in watch.suspects.items() if number in down}
    suspects |= {host: p.number for p in reading.partitions if p.number in down for host in p.hosts}
    watch = watch.model_copy(
        update={
            "taken": watch.taken + 1,
            "read_at": now,
            "rows": rows,
            "troubles": troubles,
            "suspects": suspects,
            "held": held,
            "was_down": watch.was_down or bool(down),
        }
    )
    still_waived = {host: number for host, number in waived.items() if not _recovered(watch, reading, host, number)}
    return watch.model_copy(update={"waived": still_waived})


def _believed(row: tuple[Condition, ...], needed: int, before: Condition | None) -> Condition | None:
    """None if the partition is in no trouble."""
    proven = set(row) if len(row) == needed else {Condition.UNKNOWN}
    if proven in ({Condition.HEALTHY}, {Condition.GONE}):
        return None
    if proven == {Condition.UNHEALTHY}:
        return Condition.UNHEALTHY
    if proven <= set(OPERATIONAL if before is Condition.UNHEALTHY else _TROUBLED):
        return Condition.DEGRADED
    return before or (Condition.UNKNOWN if row[-1] in _TROUBLED else None)


def inherit(watch: DomainState, episode: DomainIncident) -> DomainState:
    """A hold that an earlier run placed, and that is gone, was removed by a person."""
    return watch.model_copy(update={"waived": _without(watch.waived | episode.waived | episode.held, watch.held)})


def next_move(watch: DomainState, reading: DomainReading) -> DomainMove:
    return DomainMove(
        tell=_news(watch),
        hold={
            host: number
            for host, number in _without(watch.suspects, watch.held | watch.waived).items()
            if host in reading.free and _always(watch, number, Condition.UNHEALTHY)
        },
        lift={host: number for host, number in watch.held.items() if _recovered(watch, reading, host, number)},
        done=not watch.held and _at_rest(watch, reading),
    )


def worst(watch: DomainState) -> Condition | None:
    ranked = (Condition.UNHEALTHY, Condition.DEGRADED, Condition.UNKNOWN)
    return next((condition for condition in ranked if condition in watch.troubles.values()), None)


def is_clear(reading: DomainReading) -> bool:
    return reading.blind is None and all(partition.operational is not None for partition in reading.partitions)


def _news(watch: DomainState) -> Condition | None:
    belief = worst(watch)
    if belief not in _TROUBLED or belief in watch.told or (watch.was_down and belief is Condition.DEGRADED):
        return None
    # Only at a reading that bears it out, since the notice quotes that reading.
    return belief if any(watch.rows[n][-1] is belief is b for n, b in watch.troubles.items()) else None


def _at_rest(watch: DomainState, reading: DomainReading) -> bool:
    if watch.was_down:
        return all(_always(watch, number, *OPERATIONAL) for number in watch.troubles)
    for_good = reading.blind is not None and reading.blind.reason == OLDER_SITE
    return not watch.troubles and (is_clear(reading) or for_good or watch.taken >= watch.needed)


def _recovered(watch: DomainState, reading: DomainReading, host: str, number: int | None) -> bool:
    now_in = [partition.number for partition in reading.partitions if host in partition.hosts]
    if not all(_always(watch, other, *OPERATIONAL) for other in now_in):
        return False
    if number is not None and _always(watch, number, *OPERATIONAL):
        return True
    # A partition is deleted with its last instance. That proves nothing, so the host is judged by where it is now.
    gone = watch.taken >= watch.needed if number is None else _always(watch, number, Condition.GONE)
    return gone and (bool(now_in) or host in reading.sound)


def _always(watch: DomainState, number: int | None, *conditions: Condition) -> bool:
    row = () if number is None else watch.rows.get(number, ())
    return len(row) == watch.needed and set(row) <= set(conditions)


def _without(hosts: ByHost, others: ByHost) -> ByHost:
    return {host: number for host, number in hosts.items() if host not in others}
