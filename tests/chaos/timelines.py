"""When a machine was out of service or being disrupted, as its servers saw it."""

import math
from collections.abc import Iterator, Mapping

from tests.chaos.evidence import Change, Machine

Span = tuple[float, float]


def steps(machine: Machine) -> Iterator[tuple[Change, Change]]:
    """Each change, after the one before it on the same part."""
    last: dict[str, Change] = {}
    for change in machine.changes:
        yield last.get(change.part, Change(0, change.part, by_us=False, blocked=False, marked=False)), change
        last[change.part] = change


def out_of_service(machine: Machine) -> list[Span]:
    spans, since = [], {}
    for change in machine.changes:
        if change.blocked and change.marked:
            since.setdefault(change.part, change.at)
        elif change.part in since:
            spans.append((since.pop(change.part), change.at))
    return spans + [(at, math.inf) for at in since.values()]


def disrupted(machine: Machine) -> list[Span]:
    isolations = [c.at for before, c in steps(machine) if c.part == "npu" and c.blocked and not before.blocked]
    spans = [(at, at) for at in (*machine.evictions, *isolations)]
    for act in machine.acts:
        # One execution keeps its turn from the drain to the act. Two each take their own, as do two rungs.
        drains = [
            at
            for run in machine.executions
            for at in machine.evictions
            if run.started <= at <= act.at <= run.closed
            and not any(at < other.started < act.at for other in machine.executions)
            and not any(at < rung.at < act.at for rung in machine.acts if rung.lower_rung)
        ]
        spans.append((min([act.at, *drains]), act.until))
    return spans


def most_at_once(spans: Mapping[str, list[Span]]) -> list[str]:
    crowds = (
        sorted(name for name, own in spans.items() if any(start <= moment <= end for start, end in own))
        for some in spans.values()
        for moment, _ in some
    )
    return max(crowds, key=len, default=[])
