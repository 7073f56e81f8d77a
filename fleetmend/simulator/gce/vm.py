"""One simulated VM. The object follows its name: after a recreation it has the new id, host and zone."""

import itertools
import secrets
import time
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Literal

from fleetmend.simulator.gce.repair import Repair, RepairPath
from fleetmend.simulator.gpus import Gpus
from fleetmend.simulator.guest import Guest

ReservationMode = Literal["HIGHLY_AVAILABLE_CAPACITY", "ALL_CAPACITY"]
ProvisioningModel = Literal["FLEX_START", "RESERVATION_BOUND", "SPOT", "STANDARD"]
InstanceGroup = Literal["zonal", "regional"]
Status = Literal[
    "DEPROVISIONING", "PENDING", "PENDING_STOP", "PROVISIONING", "REPAIRING", "RUNNING",
    "STAGING", "STOPPED", "STOPPING", "SUSPENDED", "SUSPENDING", "TERMINATED",
]  # fmt: skip
MaintenanceReason = Literal[
    "FAILURE_CUSTOMER_REPORTED", "FAILURE_DISK", "FAILURE_GPU",
    "FAILURE_GPU_MULTIPLE_FAULTY_HOSTS_CUSTOMER_REPORTED", "FAILURE_GPU_NVLINK_SWITCH_CUSTOMER_REPORTED",
    "FAILURE_GPU_TEMPERATURE", "FAILURE_GPU_XID", "FAILURE_INFRA", "FAILURE_INTERFACE", "FAILURE_MEMORY",
    "FAILURE_NETWORK", "FAILURE_NVLINK", "FAILURE_REDUNDANT_HARDWARE_FAULT", "FAILURE_TPU",
    "INFRASTRUCTURE_RELOCATION", "MAINTENANCE_REASON_UNKNOWN", "PLANNED_NETWORK_UPDATE", "PLANNED_UPDATE",
]  # fmt: skip

DELETED = "DELETED"
"""The status of a VM that does not exist. It is never on the wire, where such a VM is a 404."""

_ids = itertools.count()


def new_id() -> str:
    """A uint64. Every other one is too large for a signed 64-bit integer."""
    return str((2**62 if next(_ids) % 2 else 2**63) + 1 + secrets.randbits(61))


def new_host(beside: str | None = None) -> str:
    """A physicalHost, /block/sub-block/host, in the same block as `beside`."""
    block = beside.split("/")[1] if beside else secrets.token_hex(16)
    return f"/{block}/{secrets.token_hex(16)}/{secrets.token_hex(16)}"


@dataclass
class Maintenance:
    reasons: tuple[str, ...]
    window_start: float
    window_end: float
    can_reschedule: bool = False
    ongoing: bool = False
    clears_at: float | None = None


@dataclass(eq=False, kw_only=True)
class Vm:
    name: str
    project: str
    zone: str
    machine_type: str
    status: str
    local_ssds: int
    reservation: ReservationMode | None
    provisioning_model: ProvisioningModel
    automatic_restart: bool | None
    labels: dict[str, str]
    metadata: dict[str, str]
    instance_group: InstanceGroup | None
    show_host: bool
    repair: Repair
    guest: Guest = field(repr=False)
    internal_ip: str
    created: float
    last_start: float
    last_stop: float | None = None
    id: str = field(default_factory=new_id)
    host: str = field(default_factory=new_host)
    maintenance: Maintenance | None = None
    ssh_up: bool = True
    host_keys: dict[str, str] = field(default_factory=dict, repr=False)
    """What its guest attributes show, by key type."""
    ssh_commands: list[str] = field(default_factory=list, repr=False)
    reported_hosts: list[str] = field(default_factory=list)
    restarts: int = 0
    xid: int = 0
    """What its first GPU shows. The fault is the host's, so it outlasts a reset."""
    under_repair: bool = False
    """From the report until the platform has nothing more to do."""
    host_withdrawn: bool = False
    """The next boot is on another host."""
    host_in_repair: bool = False
    """The VM is tied to a host that cannot run it yet."""
    paces: list[tuple[float, float]] = field(default_factory=list, repr=False)
    """Each change of `pace` with its time, oldest first."""

    @property
    def pace(self) -> float:
        """How fast its host computes, where 1 is healthy."""
        return self.paces[-1][1] if self.paces else 1.0

    @pace.setter
    def pace(self, pace: float) -> None:
        if not pace >= 0:
            raise ValueError(f"pace must be at least 0, not {pace}")
        if pace != self.pace:
            self.paces.append((time.time(), pace))

    def pace_at(self, moment: float) -> float:
        return next((pace for since, pace in reversed(self.paces) if since <= moment), 1.0)

    def backdate_pace(self, since: float) -> None:
        if self.paces:
            self.paces = [*(change for change in self.paces if change[0] < since), (since, self.pace)]

    def change_host(self) -> None:
        self.pace, self.xid = 1.0, 0
        self.host = new_host(beside=self.host)
        if self.guest.gpus:
            self.guest.gpus.repair(new_host=True)

    @property
    def gpus(self) -> Gpus:
        if self.guest.gpus is None:
            raise ValueError(f"{self.name} was added with no gpus.")
        return self.guest.gpus

    @property
    def path(self) -> str:
        return f"projects/{self.project}/zones/{self.zone}/instances/{self.name}"

    @property
    def ssd(self) -> Path:
        return self.guest.ssd

    def files(self, disk: int = 0) -> dict[str, bytes]:
        """What is on the Local SSD now."""
        top = self.guest.disks[disk]
        return {
            path.relative_to(top).as_posix(): path.read_bytes() for path in sorted(top.rglob("*")) if path.is_file()
        }

    @property
    def repair_path(self) -> RepairPath:
        if self.repair.path:
            return self.repair.path
        if self.instance_group:
            return "recreate"
        return "in_place" if self.reservation == "ALL_CAPACITY" else "move"

    @property
    def repair_takes(self) -> timedelta:
        if self.repair.repair_takes is not None:
            return self.repair.repair_takes
        return timedelta(days=14) if self.repair_path == "in_place" else timedelta(minutes=5)
