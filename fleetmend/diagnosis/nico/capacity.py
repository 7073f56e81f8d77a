"""Which hosts can be allocated, why the rest cannot, and whether tenants can have what they were promised."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from fleetmend.contracts.diagnoses import Allocation, Capacity, GpuCounts, TypeCapacity
from fleetmend.contracts.nico import PREVENT_ALLOCATIONS, Host
from fleetmend.contracts.owners import Owner
from fleetmend.contracts.text import counted
from fleetmend.diagnosis.nico.causes import NicoCause, clipped
from fleetmend.diagnosis.nico.facts import Facts
from fleetmend.diagnosis.nico.grouping import Gravity, Lead
from fleetmend.diagnosis.nico.steps import ReleaseStage, step_of

MOST_LISTED = 50
_MOST_REASONS = 15
_USABLE, _IN_USE = "usable", "in use"

_NONE_USABLE = NicoCause(
    "no_usable_gpu_hosts",
    Owner.CAPACITY,
    "Mend what keeps the free hosts out, which the other findings name. If all are in use, release or add some.",
    "managed-host show --all",
)
_SHORT = NicoCause(
    "allocation_unfillable",
    Owner.CAPACITY,
    "Return hosts of that type to the pool, or lower the allocation.",
    "compute-allocation show --id {allocation}",
)
_EXCEEDED = NicoCause(
    "allocation_exceeded",
    Owner.CAPACITY,
    "By default NICo only warns of this. Raise the allocation, or have the tenant release hosts.",
    _SHORT.shown_by,
)


def standing(host: Host, facts: Facts) -> str:
    """Usable, in use, or why it is neither. This is the rule behind NICo's own gauges."""
    step = step_of(host.state)
    if facts.instance_on(host) or host.state.lower().startswith("assigned/"):
        return _IN_USE
    if step.stage is not ReleaseStage.READY:
        return clipped(host.state, 60) if step.stage is ReleaseStage.FAILED else f"in {step.name}"
    if host.alerts is None:
        return "health unknown"
    barring = next((alert for alert in host.alerts if PREVENT_ALLOCATIONS in alert.classifications), None)
    return f"alert {clipped(barring.id, 60)}" if barring else _USABLE


def gpu_counts(facts: Facts) -> GpuCounts:
    gpus = Counter[str]()
    for host in facts.hosts:
        gpus[standing(host, facts)] += host.gpus
    return GpuCounts(total=gpus.total(), usable=gpus[_USABLE], in_use=gpus[_IN_USE], source="grpc")


class Stock:
    """A whole site's hosts, counted."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._types: dict[str | None, Counter[str]] = defaultdict(Counter)
        self._gpu_types = {host.instance_type for host in facts.hosts if host.gpus}
        self._used = Counter[tuple[str, str | None]]()
        for host in facts.hosts:
            self._types[host.instance_type][standing(host, facts)] += 1
            if instance := facts.instance_on(host):
                self._used[instance.tenant, host.instance_type] += 1

    def capacity(self) -> Capacity:
        facts = self._facts
        types = [
            TypeCapacity(
                instance_type=name and clipped(name, 100), hosts=n.total(), usable=n[_USABLE], in_use=n[_IN_USE]
            )
            for name, n in self._types.items()
        ]
        allocations = sorted(facts.allocations or (), key=lambda allocation: -allocation.hosts)[:MOST_LISTED]
        if facts.instances is not None:
            allocations = [a.model_copy(update={"used": self._used[a.tenant, a.instance_type]}) for a in allocations]
        unusable = Counter[str]()
        for standings in self._types.values():
            unusable.update({why: n for why, n in standings.items() if why not in (_USABLE, _IN_USE)})
        return Capacity(
            gpus=facts.monitors.gpus or gpu_counts(facts),
            instance_types=tuple(sorted(types, key=lambda row: -row.hosts)[:MOST_LISTED]),
            unusable=_commonest(unusable),
            allocations=tuple(allocations),
        )

    def leads(self) -> Iterator[Lead]:
        # Hosts of no type matter only at a site that uses no types.
        for name in sorted(self._gpu_types - {None} or self._gpu_types, key=str):
            standings = self._types[name]
            if not standings[_USABLE]:
                why = ", ".join(f"{count:,} {reason}" for reason, count in _commonest(standings).items())
                evidence = f"No GPU host{f' of type {name}' if name else ''} is usable: {why}."
                yield Lead(_NONE_USABLE.found(evidence), Gravity.NOTE)
        if self._facts.instances is not None:
            yield from self._allocation_leads(self._facts.allocations or ())

    def _allocation_leads(self, allocations: Sequence[Allocation]) -> Iterator[Lead]:
        quotas: dict[tuple[str, str], list[Allocation]] = defaultdict(list)
        for allocation in allocations:
            quotas[allocation.tenant, allocation.instance_type].append(allocation)
        for (tenant, name), parts in quotas.items():
            quota, used = sum(part.hosts for part in parts), self._used[tenant, name]
            usable = self._types.get(name, Counter())[_USABLE]
            evidence = f"{tenant} is allocated {counted(quota, 'host')} of type {name} and uses {used:,}"
            if used > quota:
                yield Lead(_EXCEEDED.found(evidence, allocation=parts[0].id), Gravity.NOTE)
            elif quota - used > usable:
                yield Lead(_SHORT.found(f"{evidence}, with {usable:,} usable", allocation=parts[0].id), Gravity.NOTE)


def _commonest(counts: Counter[str]) -> dict[str, int]:
    listed = dict(counts.most_common(_MOST_REASONS))
    rest = counts.total() - sum(listed.values())
    return listed | ({"other": rest} if rest else {})
