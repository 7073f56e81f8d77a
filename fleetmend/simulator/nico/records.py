"""The site's plain records. Their fields may be set directly."""

import time
import uuid
from dataclasses import dataclass, field

from fleetmend.simulator.nico.states import Reason


def new_id() -> str:
    return str(uuid.uuid4())


@dataclass(eq=False)
class IbPartition:
    tenant: str
    pkey: str
    name: str
    state: str = "READY"
    """Or PROVISIONING, TERMINATING, FAILED."""
    reason: Reason | None = None
    above_sla: bool = False
    id: str = field(default_factory=new_id)


@dataclass(eq=False)
class LogicalPartition:
    tenant: str
    name: str
    state: str = "READY"
    id: str = field(default_factory=new_id)


@dataclass(eq=False)
class Allocation:
    """A tenant's quota of hosts of one instance type."""

    tenant: str
    instance_type: str
    count: int
    id: str = field(default_factory=new_id)


@dataclass(frozen=True)
class Port:
    """An InfiniBand port as it is in the fabric, whatever NICo can see of it."""

    guid: str
    lid: int
    active: bool = True
    pkeys: frozenset[str] = frozenset()


@dataclass(eq=False)
class ValidationRun:
    context: str
    """Discovery, Cleanup or OnDemand."""
    results: dict[str, int] = field(default_factory=dict)
    """Exit codes by test name."""
    started: float = field(default_factory=time.time)
    ended: float | None = None
    skipped: bool = False
    id: str = field(default_factory=new_id)

    @property
    def passed(self) -> bool:
        return self.ended is not None and not any(self.results.values())
