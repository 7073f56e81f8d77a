"""The map: machines by failure domain. A gateway has no inventory, so it has those that are out or have had a run."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

from fleetmend.contracts.guard import GuardStatus
from fleetmend.contracts.history import MachineEvent
from fleetmend.contracts.records import machine_key

_STATES = {"held": "held", "orphaned": "held", "active": "under_repair", "waiting": "waiting"}


@dataclass
class MappedMachine:
    key: str
    pool: str
    domain: str = ""
    state: str = "in_service"
    faults: set[object] = field(default_factory=set)


def by_domain(events: Iterable[MachineEvent], guard: GuardStatus | None) -> dict[tuple[str, str], list[MappedMachine]]:
    """By pool and domain, the most troubled first. `events` come newest first."""
    machines: dict[str, MappedMachine] = {}
    for holder in guard.holders if guard else ():
        key = machine_key(holder.machine, holder.pool)
        if key not in machines or holder.state != "waiting":
            machines[key] = MappedMachine(key, holder.pool, holder.domain or "", _STATES.get(holder.state, "held"))
    for event in (each for each in events if each.machine and (each.outage or each.is_a_fault)):
        machine = machines.setdefault(event.machine, MappedMachine(event.machine, event.pool or ""))
        machine.domain = machine.domain or (event.outage and event.outage.machine.domain) or ""
        machine.faults |= {event.first_started_at} if event.is_a_fault else set()
    domains = defaultdict[tuple[str, str], list[MappedMachine]](list)
    for machine in sorted(
        machines.values(), key=lambda each: (each.state == "in_service", -len(each.faults), each.key)
    ):
        domains[machine.pool, machine.domain].append(machine)

    def trouble(its: list[MappedMachine]) -> tuple[int, int]:
        return sum(each.state != "in_service" for each in its), sum(len(each.faults) for each in its)

    return dict(sorted(domains.items(), key=lambda pair: trouble(pair[1]), reverse=True))
