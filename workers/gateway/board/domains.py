"""The map: machines by failure domain. A gateway has no inventory, so it has those that are out or have had a run."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from fleetmend.contracts.guard_status import GuardStatus
from fleetmend.contracts.history import MachineEvent
from fleetmend.contracts.records import machine_key

_STATES = {"held": "held", "orphaned": "held", "active": "under_repair", "waiting": "waiting"}


@dataclass
class MappedMachine:
    key: str
    pool: str
    domain: str = ""
    state: str = "in_service"
    faults: int = 0


def by_domain(events: Iterable[MachineEvent], guard: GuardStatus | None) -> dict[tuple[str, str], list[MappedMachine]]:
    """By pool and domain, the most troubled first."""
    # A repair can move a VM to another domain, and each fault belongs where it happened.
    machines: dict[tuple[str, str], MappedMachine] = {}
    for holder in guard.holders if guard else ():
        key, domain = machine_key(holder.machine, holder.pool), holder.domain or ""
        if (key, domain) not in machines or holder.state != "waiting":
            machines[key, domain] = MappedMachine(key, holder.pool, domain, _STATES.get(holder.state, "held"))
    for event in (each for each in events if each.machine and (each.outage or each.is_a_fault)):
        domain = (event.outage and event.outage.machine.domain) or ""
        machine = machines.setdefault((event.machine, domain), MappedMachine(event.machine, event.pool or "", domain))
        machine.faults += event.is_a_fault and not event.goes_on
    domains = defaultdict[tuple[str, str], list[MappedMachine]](list)
    for machine in sorted(machines.values(), key=lambda each: (each.state == "in_service", -each.faults, each.key)):
        domains[machine.pool, machine.domain].append(machine)

    def trouble(its: list[MappedMachine]) -> tuple[int, int]:
        return sum(each.state != "in_service" for each in its), sum(each.faults for each in its)

    return dict(sorted(domains.items(), key=lambda pair: trouble(pair[1]), reverse=True))
