"""What the worker's config allows one run: frozen, free of secrets, and with `speedup` already applied."""

from datetime import timedelta

from pydantic import Field

from fleetmend.contracts.backups import BackupSpec
from fleetmend.contracts.base import Record
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.modes import Mode, Word
from fleetmend.contracts.nodes import DrainHow
from fleetmend.contracts.requests import PoolKind
from fleetmend.contracts.workloads import StragglerPolicy
from fleetmend.contracts.xids import XidRule


class BackupNeed(Word):
    REQUIRED = "required"
    BEST_EFFORT = "best_effort"
    SKIP = "skip"


class RestoreRule(Word):
    AUTO = "auto"
    """Restore, except after silent data corruption."""
    ALWAYS = "always"
    NEVER = "never"


class WhenDepleted(Word):
    WAIT = "wait"
    STOP = "stop"


class EmptyDirs(Word):
    BLOCK = "block"
    SAVE = "save"
    DELETE = "delete"


class DrainPolicy(Record):
    how: DrainHow
    bare: bool
    empty_dirs: EmptyDirs
    past_dead_kubelet: bool


class ValidationPolicy(Record):
    accelerators: int | None
    has_command: bool
    ports: int | None = None
    dcgm_level: int | None = None
    nccl_bandwidth: float | None = None


class BackupPolicy(Record):
    need: BackupNeed
    restore: RestoreRule
    paths: tuple[str, ...]
    destination: str | None
    require_mount: bool
    exclude: tuple[str, ...] = ()
    waivable: bool = True

    def spec_for(self, vm: Machine, folder: str) -> BackupSpec:
        """Of the VM's Local SSD, in this folder under its own at the destination."""
        assert self.destination is not None
        return BackupSpec(
            paths=tuple(path.replace("{name}", vm.name) for path in self.paths),
            location=f"{self.destination}/{vm.name}-{vm.id}/{folder}",
            destination=self.destination,
            require_mount=self.require_mount,
            exclude=tuple(pattern.replace("{name}", vm.name) for pattern in self.exclude),
            local_ssds=vm.local_ssds,
        )


class RepairPolicy(Record):
    machine_types: tuple[str, ...]
    require_reservation: bool
    when_depleted: WhenDepleted
    gpu_reset: bool = False


class Waits(Record):
    """The config's deadlines (see `Deadlines`), and the intervals that follow from them."""

    approval: timedelta
    api: timedelta
    outage: timedelta
    guest: timedelta
    backup: timedelta
    stuck_operation: timedelta
    nothing_happened: timedelta
    replacement_host: timedelta
    automatic_restart: timedelta
    recreate: timedelta
    start: timedelta
    repair: timedelta
    queue: timedelta
    drain: timedelta
    jobs: timedelta
    dead_kubelet: timedelta
    validation: timedelta
    release: timedelta
    partition: timedelta
    clusterd: timedelta = timedelta(minutes=5)
    probe: timedelta = timedelta(seconds=40)
    evidence: timedelta = timedelta(minutes=5)
    gpu_reset: timedelta = timedelta(minutes=5)
    boot: timedelta = timedelta(minutes=30)
    settle: timedelta

    request: timedelta
    """The timeout of one network call."""
    first_look: timedelta
    longest_look: timedelta
    longest_start_backoff: timedelta
    quota_retry: timedelta
    reading: timedelta
    """Between two readings of a fabric."""
    approval_lasts: timedelta
    send_window: timedelta
    """How old the checks before a call that cannot be undone may be."""
    send_settling: timedelta
    """How long after a send of unknown outcome everyone only looks."""
    longest_blindness: timedelta
    """How long a watch may be interrupted before a finished operation could have expired unseen."""
    shortest_repair_in_place: timedelta


class Policy(Record):
    pool: str
    mode: Mode
    task_queue: str
    speedup: float
    no_drain: bool
    guard: str
    has_scheduler: bool
    is_nico: bool
    is_ascend: bool = False
    readings: int
    drain: DrainPolicy
    validation: ValidationPolicy
    backup: BackupPolicy
    repair: RepairPolicy
    waits: Waits
    xids: dict[int, XidRule] = Field(default_factory=dict)
    stragglers: StragglerPolicy
    most_out_of_service: int
    most_in_a_domain: int
    scheduler: str | None
    recurs_within: timedelta
    cooldown: timedelta
    notifies: bool
    probes: bool = False
    """The default is for a run that began before there was a probe, and goes on without."""
    reaches_guests: bool = False
    confirms: bool = False
    """Whether a fault that the probe bears out has a cap of its own."""
    is_served_here: bool = False
    """Whether the worker that read this also serves `task_queue`, so that it can make a short call itself."""


class PolicyQuery(Record):
    pool: str | None = None
    vm: str | None = None
    kind: PoolKind | None = None
    provider: str | None = None
