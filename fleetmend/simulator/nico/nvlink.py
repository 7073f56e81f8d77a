"""An NVLink domain as its controller, NMX-C, knows it. Health and modes are NMX-C's integers."""

from __future__ import annotations

from collections.abc import Iterable

from fleetmend.simulator.nico.conditions import Conditions
from fleetmend.simulator.nico.health import Reported
from fleetmend.simulator.nico.records import LogicalPartition, new_id

DEFAULT_PARTITION = 32766
HEALTHY, NO_NVLINK = 1, 3


class Tray(Reported):
    """A host, as far as NVLink knows it."""

    def __init__(self, id: str, gpu_guids: tuple[int, ...]) -> None:
        super().__init__()
        self.id, self.gpu_guids = id, gpu_guids
        self.domain: Domain | None = None
        self.slot = 0
        self.nvlink_observation: Partition | None = None
        """Where NICo last saw the GPUs, which can be stale."""

    @property
    def partition(self) -> Partition | None:
        """The NVLink partition that its GPUs are really in."""
        return self.domain.partition_of(self) if self.domain else None


class Partition:
    def __init__(
        self, domain: Domain, number: int, mode: int | None, health: int, logical: LogicalPartition | None
    ) -> None:
        self.domain, self.number = domain, number
        self.id = new_id()
        self.name = "Default Partition" if number == DEFAULT_PARTITION else f"p{number}"
        self.mode = mode
        """0 undefined, 1 full bandwidth, 2 adaptive, 3 user action required. None leaves `attr` null."""
        self.health = health
        """0 unknown, 1 healthy, 2 degraded bandwidth, 3 degraded, 4 unhealthy."""
        self.logical = logical
        """None if NICo has no record of this partition."""
        self.listed = True
        """False leaves it out of the lists of partitions, though its GPUs still name it."""
        self.hosts: list[Tray] = []

    @property
    def gpu_guids(self) -> list[int]:
        return [guid for host in self.hosts for guid in host.gpu_guids]

    def park(self, host: Tray, gpu_index: int = 0) -> None:
        """The GPU loses NVLink and stays a member. The partition's `health` is for the caller to set."""
        if host not in self.hosts:
            raise ValueError(f"{host.id} is not in partition {self.number}")
        self.domain.gpu_health[host.gpu_guids[gpu_index]] = NO_NVLINK

    def unpark(self) -> None:
        """Gives NVLink back to all of its GPUs."""
        for guid in self.gpu_guids:
            self.domain.gpu_health.pop(guid, None)


class Domain(Reported):
    """Only a newer site shows its reports, and those of its `rack`."""

    def __init__(self, conditions: Conditions, number: int) -> None:
        super().__init__()
        self._conditions, self.number = conditions, number
        self.uuid = new_id()
        self.chassis_serial = str(1_820_000_000_000 + self.number)
        self.rack_id, self.rack = f"rack-{self.number}", Reported()
        self.endpoint: str | None = f"https://nmxc-{self.number}.example:9370"
        """With None, only a newer site reaches the controller, and only by the rack's id."""
        self.return_code = 1
        """What NMX-C puts in its replies. Only 1 is success, and any other comes with empty lists."""
        self.hosts: list[Tray] = []
        self.gpu_health: dict[int, int] = {}
        """By GUID, where it is not 1: 0 unknown, 2 degraded, 3 no NVLink, 4 degraded bandwidth."""
        self.default = Partition(self, DEFAULT_PARTITION, 0, HEALTHY, None)
        self._partitions = [self.default]

    @property
    def partitions(self) -> list[Partition]:
        """Those that have GPUs."""
        return [partition for partition in self._partitions if partition.hosts]

    @property
    def reachable(self) -> bool:
        return not any(("nmx", scope) in self._conditions.blocks for scope in (self, None))

    def add_partition(
        self, hosts: Iterable[Tray], mode: int | None = 1, health: int = HEALTHY, tenant: str | None = None
    ) -> Partition:
        """Takes the hosts' GPUs from wherever they are. NICo has a record of it only if it has a `tenant`."""
        with self._conditions.lock:
            logical = self._conditions.logical_partition_of(tenant) if tenant else None
            partition = Partition(self, len(self._partitions), mode, health, logical)
            self._partitions.append(partition)
            for host in list(hosts):
                self.move(host, partition)
            return partition

    def partition_of(self, host: Tray) -> Partition | None:
        return next((partition for partition in self._partitions if host in partition.hosts), None)

    def move(self, host: Tray, to: Partition) -> None:
        if host.domain is not self:
            raise ValueError(f"{host.id} is not in domain {self.uuid}")
        with self._conditions.lock:
            if current := self.partition_of(host):
                current.hosts.remove(host)
            to.hosts.append(host)

    def join(self, host: Tray) -> None:
        self.hosts.append(host)
        host.domain, host.slot = self, len(self.hosts)
        self.move(host, self.default)

    def attach(self, host: Tray, logical: LogicalPartition) -> None:
        """Puts the GPUs with the tenant's others in this domain, unless they are in a partition of that tenant."""
        theirs = [partition for partition in self.partitions if partition.logical is logical]
        if not theirs:
            self.add_partition([host], tenant=logical.tenant)
        elif host.partition not in theirs:
            self.move(host, theirs[0])
        host.nvlink_observation = host.partition
