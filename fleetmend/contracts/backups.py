"""What a workflow knows about a Local SSD backup: where it is and its totals, never its file list."""

from datetime import datetime, timedelta

from pydantic import Field

from fleetmend.contracts.base import Record
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.machines import AnyMachine
from fleetmend.contracts.sizes import spoken_size


class BackupSpec(Record):
    """One backup. Asking twice for the same spec resumes or finds that backup; it never makes a second."""

    paths: tuple[str, ...]
    """Absolute directories in the guest. With none, a survey finds them."""
    location: str
    """The backup's own folder: an absolute directory in the guest, or `gs://bucket/prefix`."""
    destination: str
    """The configured root that `location` lies under. A directory must exist already."""
    require_mount: bool = True
    """Whether the paths and a directory destination must be on mounts apart from each other and from `/`."""
    exclude: tuple[str, ...] = ()
    local_ssds: int = 0
    """How many disks it must account for."""
    mounts: tuple[str, ...] = ()
    """Where the guest has those mounted, so that a container can be given them."""


class Gap(Record):
    """Something that the action would erase, and that the backup does not hold."""

    reason: str
    message: str
    fix: str


class Survey(Record):
    """The login works, it can read the files, and the destination has room for them."""

    paths: tuple[str, ...]
    """Those that it found, if it was given none."""
    mounts: tuple[str, ...]
    files: int
    bytes: int
    whole: bool = True
    """False if it ran out of time, and there is more."""
    left_out: tuple[str, ...] = ()
    """What it met of the things that a boot makes again."""
    excluded: tuple[str, ...] = ()
    """The first few paths that `backup.exclude` lets go."""
    gaps: tuple[Gap, ...] = ()
    warnings: tuple[str, ...] = ()


class Backup(Record):
    """A backup whose every file, and whose manifest, has been verified by checksum."""

    spec: BackupSpec
    manifest_sha256: str
    files: int
    bytes: int
    warnings: tuple[str, ...] = ()
    """What the backup leaves out, such as sockets."""

    @property
    def order(self) -> tuple[str, int, str]:
        """Greater for a later one of the same machine: its folder is named for the run's start, then numbered."""
        started, _, number = self.spec.location.rpartition("/")[2].rpartition("-")
        return started, len(number), number


class Stored(Record):
    """A folder at a destination."""

    location: str
    machine: str
    started_at: datetime
    """When the run that made it started."""
    bytes: int
    finished: bool
    empty_dirs: bool
    restored: bool = False


class Restored(Record):
    """A backup is back in place, and every file has been verified by checksum."""

    files: int
    bytes: int
    notes: tuple[str, ...] = ()


class Progress(Record):
    """A job in the guest is still working."""

    step: str
    """Such as `copying` or `verifying`."""
    bytes_done: int = 0
    bytes_total: int = 0
    rate: int = 0
    """In bytes a second."""

    def __str__(self) -> str:
        parts = [self.step]
        if self.bytes_total:
            parts.append(f"{spoken_size(self.bytes_done)} of {spoken_size(self.bytes_total)}")
        if self.bytes_total and self.rate:
            left = min((self.bytes_total - self.bytes_done) / self.rate, timedelta(days=999).total_seconds())
            parts += [f"{spoken_size(self.rate)}/s", f"about {spoken(timedelta(seconds=round(left)))} left"]
        return ", ".join(parts)


class SourceCheck(Record):
    """Whether the source still matches a backup's manifest."""

    changed: int
    examples: tuple[str, ...] = ()
    """At most five of the paths that were added, changed or removed."""
    gaps: tuple[Gap, ...] = ()


class CheckResult(Record):
    """How the site's own check ended."""

    passed: bool
    summary: str
    """The exit status or the timeout, and the last few lines of output: at most 500 characters."""


class GuestJob(Record):
    pool: str
    vm: AnyMachine
    node: str | None
    spec: BackupSpec
    patience: timedelta
    """How long the guest may stay out of reach."""
    manifest_sha256: str | None = None
    """Of a backup that is known only by its location."""
    backup: Backup | None = None
    check_id: str = ""
    places: dict[str, str] = Field(default_factory=dict)
    """Where each emptyDir volume is kept through its pod's eviction."""


class SiteCheck(Record):
    pool: str
    vm: AnyMachine
    node: str | None
    check_id: str
    patience: timedelta


class GuestCommand(SiteCheck):
    name: str
    """A key of the runbook's `guest_commands`."""
    arguments: tuple[str, ...]
    timeout: timedelta


class CheckedSource(SourceCheck):
    at: datetime
