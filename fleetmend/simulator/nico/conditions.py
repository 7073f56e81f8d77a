"""What the hosts and domains of a simulated site live under: its time, what is blocked, and tenants' partitions."""

import time
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Literal, Protocol

from fleetmend.simulator.clock import Clock
from fleetmend.simulator.nico.records import IbPartition, LogicalPartition
from fleetmend.simulator.timeline import Timeline, Wait

Dependency = Literal[
    "bmc", "dpu", "dpu_services", "dpa", "health", "ufm", "scout",
    "wipe", "attestation", "sku", "validation", "nmx", "nvlink_detach",
]  # fmt: skip

# Real seconds. At a high speedup a state would otherwise be over before anyone could read it.
VISIBLE = 0.05


@dataclass(kw_only=True)
class Block:
    """How a dependency is broken. `NicoSite.block` explains the fields, which may be changed midway."""

    step: int
    keys: Literal["seen", "unknown"]
    mended_by_power_cycle: bool
    heartbeat_lost: bool
    passes_on_demand: bool
    fails: bool
    mended: set[str] = field(default_factory=set)
    """The hosts that it no longer applies to."""


class InDomain(Protocol):
    id: str

    @property
    def domain(self) -> object: ...


class Conditions:
    def __init__(self, speedup: float) -> None:
        self.clock = Clock(speedup)
        self.timeline = Timeline(self.clock)
        self.lock = self.timeline.lock
        self.ib_partitions: list[IbPartition] = []
        self.logical_partitions: list[LogicalPartition] = []
        self.blocks: dict[tuple[Dependency, object], Block] = {}
        """By dependency, and by a host, a domain, or None for the whole site."""

    def block_on(self, dependency: Dependency, host: InDomain, step: int | None = None) -> Block | None:
        if not self.blocks:
            return None
        for scope in (host, host.domain, None):
            block = self.blocks.get((dependency, scope))
            if block and host.id not in block.mended and (step is None or step >= block.step):
                return block
        return None

    @property
    def ufm_is_down(self) -> bool:
        return ("ufm", None) in self.blocks

    def after(self, minutes: float) -> Wait:
        end = time.monotonic() + max(VISIBLE, self.clock.real(timedelta(minutes=minutes)))
        return lambda: end - time.monotonic()

    def add_ib_partition(self, tenant: str, name: str | None = None) -> IbPartition:
        pkey = hex(0x2A + len(self.ib_partitions))
        self.ib_partitions.append(IbPartition(tenant, pkey, name or f"{tenant}-ib"))
        return self.ib_partitions[-1]

    def ib_partition_of(self, tenant: str) -> IbPartition:
        return next((p for p in self.ib_partitions if p.tenant == tenant), None) or self.add_ib_partition(tenant)

    def add_logical_partition(self, tenant: str, name: str | None = None) -> LogicalPartition:
        self.logical_partitions.append(LogicalPartition(tenant, name or f"{tenant}-nvlink"))
        return self.logical_partitions[-1]

    def logical_partition_of(self, tenant: str) -> LogicalPartition:
        found = next((p for p in self.logical_partitions if p.tenant == tenant), None)
        return found or self.add_logical_partition(tenant)
