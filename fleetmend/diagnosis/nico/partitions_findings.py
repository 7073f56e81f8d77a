"""Readings of NVLink domains as findings and sentences, at a size that does not grow with the site."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from fleetmend.contracts.nico import NVLINK_SOURCE, Finding
from fleetmend.contracts.nvlink import Condition, DomainReading, Partition
from fleetmend.contracts.owners import Owner
from fleetmend.contracts.text import counted
from fleetmend.diagnosis.nico.partitions import condition_of, judge

MOST_PARTITIONS = 200
MOST_PARKED = 1000
_MOST_MACHINES = 20
_MOST_QUOTED = 3
_WORST_FIRST = (Condition.UNHEALTHY, Condition.DEGRADED, Condition.UNKNOWN, Condition.HEALTHY)


def gravity(partition: Partition) -> int:
    """Lower is worse."""
    return _WORST_FIRST.index(condition_of(partition))


def describe(partition: Partition) -> str:
    mode = f" in mode {partition.mode}" if partition.mode else ""
    hosts = counted(len({gpu.host for gpu in partition.parked}), "host")
    parked = f", with {counted(len(partition.parked), 'GPU')} parked on {hosts}" if partition.parked else ""
    return f"Partition {partition.number} of domain {partition.domain} is {partition.health}{mode}{parked}."


def sum_up(reading: DomainReading) -> str:
    if reading.blind:
        return f"The partition health of domain {reading.domain} is unknown. {reading.blind.summary}"
    troubled = sorted((p for p in reading.partitions if condition_of(p) is not Condition.HEALTHY), key=gravity)
    if not troubled:
        count = len(reading.partitions)
        return f"Domain {reading.domain} has {counted(count, 'partition')}{', and all is healthy' if count else ''}."
    meaning = judge(troubled[0].mode, troubled[0].health).meaning
    more = f" Not healthy either: {counted(len(troubled) - 1, 'other partition')}." if troubled[1:] else ""
    return f"{describe(troubled[0])} {meaning}{more}"


def findings_of(readings: Iterable[DomainReading]) -> tuple[Finding, ...]:
    """One for each cause, the gravest first."""
    by_kind: dict[str, list[Finding]] = defaultdict(list)
    ranked = [ranked for reading in readings for ranked in _findings(reading)]
    for _, finding in sorted(ranked, key=lambda pair: pair[0]):
        by_kind[finding.kind].append(finding)
    return tuple(map(_merged, by_kind.values()))


def listed(partitions: Iterable[Partition]) -> tuple[Partition, ...]:
    """The worst of them, without their hosts."""
    room, kept = MOST_PARKED, []
    for partition in sorted(partitions, key=gravity)[:MOST_PARTITIONS]:
        kept.append(partition.model_copy(update={"hosts": (), "parked": partition.parked[:room]}))
        room -= len(kept[-1].parked)
    return tuple(kept)


def stray_holds(hosts: Sequence[str]) -> Finding:
    return Finding(
        kind="nvlink_hold_without_domain",
        owner=Owner.NMX,
        evidence=f"NICo names no NVLink domain for {counted(len(hosts), 'host')} under {NVLINK_SOURCE}.",
        fix="Have the hosts' nvlink_info restored, or remove that health report yourself.",
        command=f"nico-admin-cli machine nvlink-info show {hosts[0]}",
        machines=tuple(hosts[:_MOST_MACHINES]),
        count=len(hosts),
    )


def _findings(reading: DomainReading) -> Iterator[tuple[int, Finding]]:
    def finding(kind: str, evidence: str, fix: str, hosts: Iterable[str | None]) -> Finding:
        machines = tuple(sorted(set(filter(None, hosts))))
        command = (
            f"nico-admin-cli machine nvlink-info show {machines[0]}"
            if machines
            else "nico-admin-cli nvl-partition show"
        )
        return Finding(kind=kind, owner=Owner.NMX, evidence=evidence, fix=fix, command=command, machines=machines)

    for partition in reading.partitions:
        verdict = judge(partition.mode, partition.health)
        if verdict.condition is not Condition.HEALTHY:
            parked = [gpu.host for gpu in partition.parked] if verdict.operational else []
            evidence = f"{describe(partition)} {verdict.meaning}"
            yield gravity(partition), finding(verdict.kind, evidence, verdict.fix, parked or partition.hosts)
    last = len(_WORST_FIRST)
    if reading.blind:
        yield last, finding(reading.blind.reason, sum_up(reading), reading.blind.fix, ())
    troubled = {host for p in reading.partitions if condition_of(p) is not Condition.HEALTHY for host in p.hosts}
    # On an older site this is all that can be seen.
    if ailing := [gpu for gpu in reading.ailing if gpu.host not in troubled]:
        states = ", ".join(sorted({gpu.health for gpu in ailing}))
        evidence = f"Domain {reading.domain} has {counted(len(ailing), 'GPU')} with health {states}."
        fix = "If these hosts are not booting, have their NVLink connections checked."
        yield last, finding("nvlink_gpus_ailing", evidence, fix, (gpu.host for gpu in ailing))


def _merged(alike: list[Finding]) -> Finding:
    more = f" And {len(alike) - _MOST_QUOTED} more." if len(alike) > _MOST_QUOTED else ""
    machines = [*dict.fromkeys(machine for finding in alike for machine in finding.machines)]
    evidence = " ".join(finding.evidence for finding in alike[:_MOST_QUOTED]) + more
    count = len(machines) or len(alike)
    return alike[0].model_copy(
        update={"evidence": evidence, "machines": tuple(machines[:_MOST_MACHINES]), "count": count}
    )
