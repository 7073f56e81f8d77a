"""A pool: some machines, how to reach them, and what may be done to them."""

import posixpath
import re
from datetime import timedelta
from fnmatch import fnmatchcase
from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from fleetmend.config.ascend import AscendSettings
from fleetmend.config.budget import Count, PoolBudget
from fleetmend.config.kubernetes import KubernetesSettings
from fleetmend.config.nico import NicoSettings
from fleetmend.config.patterns import GoogleNames
from fleetmend.config.redfish import RedfishSettings
from fleetmend.config.slurm import SlurmSettings
from fleetmend.config.ssh import SshSettings
from fleetmend.config.stragglers import StragglerSettings
from fleetmend.contracts.base import Input, Several
from fleetmend.contracts.durations import Duration
from fleetmend.contracts.modes import Mode, Word
from fleetmend.contracts.nodes import DrainHow
from fleetmend.contracts.policy import BackupNeed, EmptyDirs, RestoreRule, WhenDepleted
from fleetmend.contracts.requests import GCE, PoolKind
from fleetmend.contracts.targets import PROJECT, ZONE, VmName
from fleetmend.contracts.xids import XidRule

SCHEDULERS = ("kubernetes", "slurm")
"""Each is a key of a pool."""

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,62}$", coerce_numbers_to_str=True)]


class Credentials(Word):
    DEFAULT = "default"
    ANONYMOUS = "anonymous"


class GceSettings(Input):
    project: Annotated[str, Field(pattern=f"^{PROJECT}$", coerce_numbers_to_str=True)] | None = None
    zones: Annotated[tuple[Annotated[str, Field(pattern=f"^{ZONE}$")], ...], Several] = ()
    """Empty: every zone."""
    names: GoogleNames = ("*",)
    """Shell patterns for the names of the pool's VMs."""
    endpoint: str | None = None
    logging_endpoint: str | None = None
    """Absent: `endpoint` if that is set, so that no other Google host is called."""
    credentials: Credentials = Credentials.DEFAULT

    @field_validator("zones")
    @classmethod
    def _no_regions(cls, zones: tuple[str, ...]) -> tuple[str, ...]:
        if region := next((zone for zone in zones if re.fullmatch(r"[a-z]+-[a-z]+[0-9]+", zone)), None):
            raise ValueError(f"{region} is a region; list its zones, like {region}-b, or remove the key for all zones")
        return zones

    @field_validator("names")
    @classmethod
    def _some(cls, names: tuple[str, ...]) -> tuple[str, ...]:
        if not names:
            raise ValueError("an empty list matches no VM; remove the key for all of them")
        return names

    @field_validator("endpoint", "logging_endpoint")
    @classmethod
    def _origin(cls, endpoint: str | None) -> str | None:
        if endpoint is None:
            return None
        if not re.match(r"https?://[^/@\s]+(/|$)", endpoint):
            raise ValueError("expected a URL without a password, like https://compute.example.com")
        return endpoint.rstrip("/").removesuffix("/compute/v1")

    def may_hold(self, vm: VmName) -> bool:
        """Whether `vm` belongs here, as far as the parts of its name that are known can tell."""
        return (
            (vm.project is None or self.project in (None, vm.project))
            and (vm.zone is None or not self.zones or vm.zone in self.zones)
            and (vm.name.isdigit() or "." in vm.name or any(fnmatchcase(vm.name, pattern) for pattern in self.names))
        )


class BackupSettings(Input):
    policy: BackupNeed = BackupNeed.REQUIRED
    waivable: bool = True
    """Whether a person may give up the backup for one run."""
    paths: Annotated[tuple[str, ...], Several] = ()
    """Absent: every file system that the guest has on Local SSD."""
    exclude: Annotated[tuple[str, ...], Several] = ()
    """Shell patterns for the files, directories and devices that may be lost. `*` matches `/` too."""
    destination: str | None = None
    require_mount: bool = True
    restore: RestoreRule = RestoreRule.AUTO
    ssh: SshSettings = SshSettings()

    @field_validator("paths")
    @classmethod
    def _absolute(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        if not all(path.startswith("/") for path in paths):
            raise ValueError("expected absolute directories in the guest")
        return tuple(dict.fromkeys(posixpath.normpath(path) for path in paths))

    @field_validator("exclude")
    @classmethod
    def _whole_paths(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        cleaned = [re.sub("/+", "/", pattern.strip()).rstrip("/") for pattern in patterns]
        for typed, pattern in zip(patterns, cleaned, strict=True):
            if not pattern.strip("/*"):
                raise ValueError(f"{typed!r} would leave out everything; to make no backup, set backup.policy to skip")
            # Whether a bare name means one directory or any of that name is not ours to guess: the data is lost.
            if not pattern.startswith(("/", "*")) or {".", ".."} & set(pattern.split("/")):
                name = pattern.strip("./")
                raise ValueError(f'{typed!r} is not a whole path; write /mnt/localssd/{name}, or "*/{name}" for any')
        return tuple(dict.fromkeys(cleaned))

    @field_validator("destination")
    @classmethod
    def _bucket_or_directory(cls, destination: str | None) -> str | None:
        if destination is None:
            return None
        if destination.startswith("/"):
            return posixpath.normpath(destination)
        if re.fullmatch(r"gs://[a-z0-9][a-z0-9._-]+(/[^*?#\[\]]*)?", destination):
            return destination.rstrip("/")
        raise ValueError(
            f"{destination!r} is neither gs://bucket/prefix, with the bucket in lower case, "
            "nor an absolute directory in the guest"
        )


class RepairSettings(Input):
    machine_types: GoogleNames = (
        "a3-highgpu-8g",
        "a3-megagpu-8g",
        "a3-ultragpu-8g",
        "a4-highgpu-8g",
        "a4x-highgpu-4g",
        "a4x-maxgpu-4g-metal",
        "a5x-*",
    )
    """Shell patterns."""
    require_reservation: bool = True
    when_depleted: WhenDepleted = WhenDepleted.WAIT
    gpu_reset: bool = True
    """Try a GPU reset before a restart."""
    gpu_services: Annotated[tuple[Annotated[str, Field(pattern=r"^\w[\w@:.-]*$")], ...], Several] = (
        "dcgm-exporter",
        "nvidia-dcgm-exporter",
        "google-cloud-ops-agent",
        "nvidia-dcgm",
        "nvidia-persistenced",
    )
    """The systemd units that hold a GPU open. Those that run are stopped in this order for a GPU reset."""


class DrainSettings(Input):
    how: DrainHow = DrainHow.EVICT
    bare: bool = False
    """Remove pods that no controller would recreate, and jobs that cannot be requeued."""
    empty_dirs: EmptyDirs = EmptyDirs.BLOCK
    past_dead_kubelet: bool = False
    """Go on when a dead kubelet cannot confirm that evicted pods have stopped."""


class ValidationSettings(Input):
    settle: Duration = timedelta(minutes=5)
    accelerators: Count | None = None
    """Absent: what the machine type has."""
    ports: Count | None = None
    """How many InfiniBand and RoCE ports should be up. Absent: as many as before the repair."""
    dcgm_level: Annotated[int, Field(ge=1, le=4)] | None = None
    """Run `dcgmi diag` at this level."""
    nccl_bandwidth: Annotated[float, Field(gt=0)] | None = None
    """Run NCCL's all-reduce over the machine's GPUs, which must reach this bus bandwidth, in GB/s."""
    nccl_program: Annotated[str, Field(pattern=r"^[\w/][^\x00]*$")] = "all_reduce_perf"
    command: str = ""
    timeout: Duration = timedelta(minutes=30)


class GuestAccess(Word):
    SSH = "ssh"
    JOB = "job"


class PoolSettings(Input):
    mode: Mode = Mode.AUTO
    """It can only lower the top level's."""
    site: Name = "default"
    no_drain: bool = False
    """Act on VMs that belong to GKE or Slurm without draining them."""
    gce: GceSettings = GceSettings()
    redfish: RedfishSettings | None = None
    """Makes the pool one of machines on bare metal, in place of Google's VMs."""
    backup: BackupSettings = BackupSettings()
    repair: RepairSettings = RepairSettings()
    kubernetes: KubernetesSettings | None = None
    slurm: SlurmSettings | None = None
    nico: NicoSettings | None = None
    """Makes the pool a NICo site, in place of VMs."""
    ascend: AscendSettings | None = None
    """Makes the pool's Kubernetes nodes Ascend SuperPoD nodes, in place of VMs."""
    drain: DrainSettings = DrainSettings()
    validation: ValidationSettings = ValidationSettings()
    stragglers: StragglerSettings = StragglerSettings()
    budget: PoolBudget = PoolBudget()
    xids: dict[int, XidRule] = Field(default_factory=dict)
    """In place of the rows of triage-gpu-fault's table."""
    guest: GuestAccess | None = None
    """Absent: Jobs in a Kubernetes pool that has no `backup.ssh`, and otherwise SSH."""
    probe: bool = True
    """Look at a machine's GPUs before a repair and after it."""

    @property
    def kind(self) -> PoolKind | None:
        """None for a pool of a provider's machines."""
        return next((kind for kind in PoolKind if getattr(self, kind) is not None), None)

    @property
    def provider(self) -> str | None:
        """The key that names it."""
        return None if self.kind else "redfish" if self.redfish is not None else GCE

    def may_hold(self, pool: str, target: str) -> bool:
        """`pool` is this one's name."""
        if self.redfish is not None:
            return bool(self.redfish.named(pool, target))
        try:
            return self.kind is None and self.gce.may_hold(VmName.parse(target))
        except ValueError:
            return False

    @property
    def scheduler(self) -> str | None:
        """The key that names it."""
        return next(iter(self._schedulers()), None)

    def _schedulers(self) -> list[str]:
        return [key for key in SCHEDULERS if getattr(self, key) is not None]

    @property
    def has_scheduler(self) -> bool:
        return self.nico is None and self.scheduler is not None

    @property
    def uses_jobs(self) -> bool:
        unreachable_otherwise = self.kubernetes is not None and "ssh" not in self.backup.model_fields_set
        return self.guest is GuestAccess.JOB or (self.guest is None and unreachable_otherwise)

    @property
    def reaches_guests(self) -> bool:
        """A backup or a site's check shows that SSH works with its defaults."""
        by_ssh = "ssh" in self.backup.model_fields_set or self.backup.destination or self.validation.command
        return self.kind is None and bool(self.uses_jobs or self.guest or by_ssh)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(named := self._schedulers()) > 1:
            raise ValueError(f"a pool has {named[0]} or {named[1]}, not both")
        if self.redfish is not None and self.kind is not None:
            raise ValueError(f"a pool has redfish or {self.kind}, not both")
        if self.ascend is not None and (self.kubernetes is None or self.nico is not None):
            raise ValueError("a pool with ascend needs kubernetes, and cannot have nico")
        if self.ascend is not None and (self.validation.command or self.drain.empty_dirs is EmptyDirs.SAVE):
            raise ValueError(
                "validation.command and drain.empty_dirs: save need a VM, so a pool with ascend has neither"
            )
        if self.slurm is not None and re.search(r"[\s,*?&|]", self.slurm.opt_out_feature):
            raise ValueError("slurm.opt_out_feature is one feature's exact name, like fleetmend-opt-out")
        if self.no_drain and self.has_scheduler:
            raise ValueError("no_drain (--no-drain) is only for a pool without kubernetes or slurm")
        return self
