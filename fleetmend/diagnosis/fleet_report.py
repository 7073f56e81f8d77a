"""From the fleet's history to the figures of a period."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Any

from fleetmend.client.events import RUNG_SIGNS
from fleetmend.contracts.fleet_report import FleetReport, Lemon, PastFault, RungTally
from fleetmend.contracts.guard_status import GuardStatus
from fleetmend.contracts.history import MachineEvent
from fleetmend.contracts.records import machine_key
from fleetmend.contracts.requests import ReleaseRequest
from fleetmend.contracts.results import NodeState, Outcome, Phase
from fleetmend.diagnosis.history import csv_of

_STAGES = {
    "queue": (Phase.QUEUED, Phase.ASSESSING, Phase.AWAITING_BUDGET, Phase.CORRELATING),
    "approval": (Phase.AWAITING_APPROVAL,),
    "drain": (Phase.DRAINING,),
    "backup": (Phase.BACKING_UP, Phase.RESTORING),
    "provider": (Phase.ACTING, Phase.REPAIRING, Phase.WATCHING, Phase.BLOCKED, Phase.STARTING),
    "validation": (Phase.VALIDATING, Phase.MEASURING),
}
_MOST_LEMONS = 20
BEFORE = timedelta(days=365)


def ago(period: timedelta) -> datetime:
    return datetime.now(UTC) - period


@dataclass(frozen=True)
class _Repair:
    """A run, and those that went on with it, the first first."""

    runs: Sequence[MachineEvent]

    @property
    def fault(self) -> PastFault:
        first, last = self.runs[0], self.runs[-1]
        at, cause = first.first_started_at or _began(first), first.cause or last.cause or first.runbook
        return PastFault(at=at, machine=last.machine, cause=cause, outcome=str(last.outcome), run=last.name)

    @property
    def is_done(self) -> bool:
        return self.runs[-1].outcome is Outcome.REPAIRED

    @property
    def was_retried(self) -> bool:
        return "retried" in self.runs[0].asked or len(self.runs) > 1

    @property
    def seconds(self) -> float:
        return (_ended(self.runs[-1]) - self.fault.at).total_seconds()

    @property
    def rungs(self) -> list[str]:
        return [rung for rung in RUNG_SIGNS if any(rung in run.rungs for run in self.runs)]

    @property
    def host(self) -> str | None:
        return next((run.host for run in self.runs if run.host), None)


def fleet_report(
    events: Iterable[MachineEvent], guard: GuardStatus | None, since: datetime, now: datetime, pool: str | None = None
) -> FleetReport:
    """`events` begin `BEFORE` the period, since a machine may have been out all along."""
    runs = sorted((event for event in events if pool in (None, event.pool) and event.ended_at), key=_began)
    repairs = [each for each in _repairs(runs) if _ended(each.runs[-1]) >= since]
    told = [repair.fault for repair in repairs]
    done = [repair for repair in repairs if repair.is_done]
    seconds = sorted(repair.seconds for repair in done)
    tried = Counter(rung for repair in repairs for rung in repair.rungs)
    cured = Counter(rung for repair in done for rung in repair.rungs[-1:])
    return FleetReport(
        since=since,
        until=now,
        pool=pool,
        faults=len(repairs),
        by_outcome=_counted(fault.outcome for fault in told),
        by_cause=_counted(fault.cause for fault in told),
        by_pool=_counted(repair.runs[-1].pool or "" for repair in repairs),
        by_week=_by_week([max(fault.at, since) for fault in told], since, now),
        median_repair_seconds=statistics.median(seconds) if seconds else None,
        p90_repair_seconds=seconds[math.ceil(0.9 * len(seconds)) - 1] if seconds else None,
        repair_seconds_by_stage=_by_stage(done),
        accelerator_hours_lost=_hours_lost(runs, guard, since, now),
        rungs={rung: RungTally(tried=tried[rung], cured=cured[rung]) for rung in RUNG_SIGNS if tried[rung]},
        lemon_machines=_lemons((fault.machine, fault) for fault in told),
        lemon_hosts=_lemons(zip((repair.host for repair in repairs), told, strict=True)),
    )


def _repairs(runs: Iterable[MachineEvent]) -> list[_Repair]:
    """Until a machine is back in service, another run on it is no new fault."""
    found, unfinished = list[list[MachineEvent]](), dict[str, list[MachineEvent]]()
    for run in runs:
        if run.is_a_fault:
            if not (run.goes_on and run.machine in unfinished):
                found.append([])
                unfinished[run.machine] = found[-1]
            unfinished[run.machine].append(run)
        if run.node_state is NodeState.RETURNED:
            unfinished.pop(run.machine, None)
    return [*map(_Repair, found)]


def _began(run: MachineEvent) -> datetime:
    assert run.started_at is not None
    return run.started_at


def _ended(run: MachineEvent) -> datetime:
    return run.ended_at or _began(run)


def _grouped(runs: Iterable[MachineEvent], key: Callable[[MachineEvent], str]) -> dict[str, list[MachineEvent]]:
    groups = defaultdict[str, list[MachineEvent]](list)
    for run in runs:
        groups[key(run)].append(run)
    return groups


def _counted(words: Iterable[str]) -> dict[str, int]:
    return dict(Counter(words).most_common())


def _by_week(times: Sequence[datetime], since: datetime, now: datetime) -> dict[date, int]:
    def monday(time: datetime) -> date:
        return (day := time.astimezone(UTC).date()) - timedelta(days=day.weekday())

    counts, first = Counter(map(monday, times)), monday(since)
    weeks = (first + timedelta(weeks=n) for n in range((max([monday(now), *counts]) - first).days // 7 + 1))
    return {week: counts[week] for week in weeks} if times else {}


def _by_stage(done: Sequence[_Repair]) -> dict[str, float]:
    runs = [run for repair in done for run in repair.runs]
    totals = {
        stage: sum(run.phase_seconds.get(phase, 0) for run in runs for phase in phases)
        for stage, phases in _STAGES.items()
    }
    totals["before_retry"] = sum(max(each.seconds - _at_work(each), 0) for each in done if each.was_retried)
    return {stage: round(total / len(done), 3) for stage, total in totals.items()} if done else {}


def _at_work(repair: _Repair) -> float:
    return sum(sum(run.phase_seconds.values()) for run in repair.runs)


def _hours_lost(
    runs: Sequence[MachineEvent], guard: GuardStatus | None, since: datetime, now: datetime
) -> dict[str, float]:
    out_since = {machine_key(each.machine, each.pool): each.out_since for each in guard.holders} if guard else {}
    hours = defaultdict[str, float](float)
    for machine, its in _grouped(
        (run for run in runs if run.node_state is not NodeState.UNTOUCHED), lambda run: run.machine
    ).items():
        # If it was taken out later, a person had put it back.
        is_still_out = (out_since.get(machine) or now) <= _ended(its[-1])
        for first, until in _outages(its, now if is_still_out else None):
            began = max(first.outage.since if first.outage else _began(first), since)
            accelerators = (first.outage and first.outage.machine.accelerators) or len(first.gpu_serials)
            hours[first.pool or ""] += accelerators * max((until - began).total_seconds(), 0) / 3600
    return {pool: round(lost, 3) for pool, lost in sorted(hours.items()) if lost}


def _outages(runs: Sequence[MachineEvent], still_out_at: datetime | None) -> Iterator[tuple[MachineEvent, datetime]]:
    """Of one machine: each run that took it out for a fault, and when it was last known to be out."""
    first: MachineEvent | None = None
    for before, run in zip([runs[0], *runs], runs, strict=False):
        is_the_same = run.outage.took_over if run.outage else run.runbook in (before.runbook, ReleaseRequest.runbook)
        if first and not is_the_same:  # a person put it back, at a time that nobody noted
            yield first, _ended(before)
            first = None
        first = first or (run if run.is_a_fault else None)
        if first and run.node_state is NodeState.RETURNED:
            yield first, _ended(run)
            first = None
    if first:
        yield first, still_out_at or _ended(runs[-1])


def _lemons(faults: Iterable[tuple[str | None, PastFault]]) -> tuple[Lemon, ...]:
    found = defaultdict[str, list[PastFault]](list)
    for name, fault in faults:
        if name:
            found[name].append(fault)
    again = [(name, its[::-1]) for name, its in found.items() if its[1:]]
    ranked = sorted(again, key=lambda pair: (len(pair[1]), pair[1][0].at), reverse=True)
    return tuple(Lemon(name=name, faults=tuple(its)) for name, its in ranked[:_MOST_LEMONS])


def report_as_csv(report: FleetReport) -> str:
    figures: dict[str, Mapping[Any, object]] = {
        "period": {"since": report.since.isoformat(), "until": report.until.isoformat()},
        "faults": {"all": report.faults},
        **{f"faults_{by}": getattr(report, by) for by in ("by_outcome", "by_cause", "by_pool", "by_week")},
        "repair_seconds": {"median": report.median_repair_seconds, "p90": report.p90_repair_seconds},
        "repair_seconds_by_stage": report.repair_seconds_by_stage,
        "accelerator_hours_lost": report.accelerator_hours_lost,
        "rung_tried": {rung: tally.tried for rung, tally in report.rungs.items()},
        "rung_cured": {rung: tally.cured for rung, tally in report.rungs.items()},
        "lemon_machine_faults": {lemon.name: len(lemon.faults) for lemon in report.lemon_machines},
        "lemon_host_faults": {lemon.name: len(lemon.faults) for lemon in report.lemon_hosts},
    }
    rows = ({"figure": name, "of": of, "value": value} for name, each in figures.items() for of, value in each.items())
    return csv_of(("figure", "of", "value"), rows)
