"""What the guest says of its GPUs, ports and disks, and the work on them. None always means unknown, never "no"."""

import hashlib
from datetime import timedelta

from fleetmend.contracts.backups import BackupSpec, SiteCheck
from fleetmend.contracts.base import Record
from fleetmend.contracts.guard import Lease
from fleetmend.contracts.machines import MachineQuery
from fleetmend.contracts.symptoms import Symptom

NO_PROGRAM = 127
NOT_ASKED = (0, 2, 3, 4, 125, 126, NO_PROGRAM)
"""nvidia-smi's exit codes that are no fault of a GPU's, such as for its arguments or our permissions."""


class ProbedGpu(Record):
    """In nvidia-smi's words, which may be prose."""

    bus: str | None = None
    uuid: str | None = None
    serial: str | None = None
    name: str | None = None
    architecture: str | None = None
    persistence: str | None = None
    virtualization: str | None = None
    recovery_action: str | None = None
    reset_required: str | None = None
    drain_and_reset: str | None = None
    remap_pending: str | None = None
    remap_failed: str | None = None
    sram_threshold: str | None = None
    channel_repair: str | None = None
    tpc_repair: str | None = None
    uncorrectable: int | None = None
    """Memory errors since the driver was loaded or the GPU reset."""
    thermal_slowdown: str | None = None
    power_brake: str | None = None
    fabric_state: str | None = None
    fabric_status: str | None = None
    fabric_health: str | None = None

    @property
    def id(self) -> str | None:
        return self.uuid if self.uuid and self.uuid.startswith("GPU-") else None


class LoggedXid(Record):
    line: str
    """The latest of its kind. It has its time, so a later one differs."""
    buses: tuple[str, ...] = ()

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.line.encode()).hexdigest()[:10]


class Port(Record):
    name: str
    state: str | None = None
    phys_state: str | None = None
    link_layer: str | None = None
    rate: str | None = None
    downed: int | None = None
    """How often its link has gone down in this boot."""

    @property
    def is_up(self) -> bool:
        return (self.state or "").endswith("ACTIVE")


class Ssd(Record):
    name: str
    state: str | None = None
    io_errors: int | None = None


class Probe(Record):
    boot_id: str | None = None
    uptime: float | None = None
    as_root: bool = False
    has_dcgmi: bool | None = None
    smi_status: int | None
    """None if nvidia-smi hung."""
    smi_said: str = ""
    driver: str | None = None
    gpus: tuple[ProbedGpu, ...] | None = None
    xids: tuple[LoggedXid, ...] | None = None
    ports: tuple[Port, ...] | None = None
    disks: tuple[Ssd, ...] | None = None

    @property
    def has_smi(self) -> bool:
        return self.smi_status != NO_PROGRAM

    @property
    def tells_of_gpus(self) -> bool:
        """By a report, a hang or a failure."""
        return self.gpus is not None or self.smi_status not in NOT_ASKED

    def without(self, digests: set[str]) -> "Probe":
        """Less these lines of its kernel log."""
        return self.model_copy(update={"xids": self.xids and tuple(x for x in self.xids if x.digest not in digests)})


class Nameplate(Record):
    """Which boot a guest is in, and what its firmware says that the machine is. Only root may read the latter."""

    boot_id: str | None = None
    uptime: float | None = None
    uuid: str | None = None
    serials: tuple[str, ...] = ()


class NodeFinding(Record):
    kind: Symptom
    evidence: str
    gpu: str | None = None
    """Its UUID."""
    xid: int | None = None
    recovery: str | None = None


class Expected(Record):
    gpus: int | None = None
    ports: int | None = None
    """How many are up."""
    local_ssds: int = 0
    has_smi: bool = True


class Probing(SiteCheck):
    seconds: float
    """How long nvidia-smi may take."""
    coming_up_to: Expected | None = None
    """If set, a machine that may only be starting is looked at again."""
    old_boot_id: str | None = None


class EvidenceOrder(SiteCheck):
    spec: BackupSpec
    case: str
    """The probe, and whose it is, as JSON."""
    hangs: bool
    seconds: float


class CaseOrder(MachineQuery):
    case: str | None
    """As in an EvidenceOrder. None if the guest has saved that, with the provider's log."""
    folder: str


class CaseFile(Record):
    location: str | None
    events: tuple[str, ...]
    """The provider's latest warnings."""


class GpuResetOrder(SiteCheck):
    lease: Lease
    boot_id: str | None
    gpus: tuple[str, ...]
    """Empty: all."""
    persistent: tuple[str, ...]
    """Those whose persistence mode is turned off meanwhile."""
    timeout: timedelta


class GpuResetReport(Record):
    failure: str | None = None
    stopped: tuple[str, ...] = ()
    not_restarted: tuple[str, ...] = ()
    xids: tuple[LoggedXid, ...] = ()
    """What the kernel log had just before the reset."""


class GpuTest(SiteCheck):
    level: int | None
    """DCGM's. None for NCCL's test."""
    gpus: int
    timeout: timedelta


class DcgmWarning(Record):
    text: str
    severity: int | None = None


class DcgmTest(Record):
    name: str
    statuses: tuple[str, ...]
    """Each that any GPU has."""
    warnings: tuple[DcgmWarning, ...] = ()


class GpuTestOutput(Record):
    status: int | None
    said: str = ""
    """Its last words, if its output could not be read."""
    error: str | None = None
    tests: tuple[DcgmTest, ...] = ()
    wrong: int | None = None
    bandwidth: float | None = None
