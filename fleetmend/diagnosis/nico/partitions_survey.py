"""One reading of every domain of a site, cut down to what a sweep reports and hands on."""

from collections.abc import Mapping, Sequence

from fleetmend.contracts.nvlink import Condition, Domain, DomainReading, SiteSurvey, SurveyOrder, Troubled
from fleetmend.diagnosis.nico.partitions import condition_of
from fleetmend.diagnosis.nico.partitions_findings import findings_of, listed, stray_holds

MOST_TROUBLED = 150


def survey_of(
    order: SurveyOrder, readings: Sequence[DomainReading], hosts: Mapping[str, tuple[str, ...]], strays: Sequence[str]
) -> SiteSurvey:
    urgent = [(urgency, r) for r in readings if (urgency := _urgency(r, r.domain in order.counted)) is not None]
    troubled = [
        Troubled(
            domain=Domain(pool=order.pool, id=r.domain, hosts=hosts[r.domain]), to_hold=r.free, held=tuple(r.held or ())
        )
        for _, r in sorted(urgent, key=lambda pair: pair[0])[:MOST_TROUBLED]
    ]
    partitions = [partition for reading in readings for partition in reading.partitions]
    return SiteSurvey(
        domains=len(readings),
        unread=sum(reading.blind is not None for reading in readings),
        partitions=listed(partitions),
        total=len(partitions),
        findings=(*findings_of(readings), *([stray_holds(strays)] if strays else [])),
        troubled=tuple(troubled),
        total_troubled=len(urgent),
    )


def _urgency(reading: DomainReading, counted: bool) -> int | None:
    """Lower comes first. None if the domain needs no run of its own."""
    conditions = set(map(condition_of, reading.partitions))
    if reading.held or counted:
        return 0  # the budget bounds these, and they may be waiting to be given back
    if Condition.UNHEALTHY in conditions:
        return 1
    return 2 if Condition.DEGRADED in conditions else None
