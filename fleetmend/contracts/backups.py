"""What a workflow knows about a Local SSD backup: where it is and its totals, never its file list."""

from datetime import datetime, timedelta

from fleetmend.contracts.base import Record
from fleetmend.contracts.machines import Vm


class BackupSpec(Record):
    """One backup. Asking twice for the same spec resumes or finds that backup; it never makes a second."""

    paths: tuple[str, ...]
    """Absolute directories in the guest."""
    location: str
    """The backup's own folder: an absolute directory in the guest, or `gs://bucket/prefix`."""
    destination: str
    """The configured root that `location` lies under. A directory must exist already."""
    require_mount: bool = True
    """Whether the paths and a directory destination must be on mounts apart from each other and from `/`."""


class Backup(Record):
    """A backup whose every file, and whose manifest, has been verified by checksum."""

    spec: BackupSpec
    manifest_sha256: str
    files: int
    bytes: int
    warnings: tuple[str, ...] = ()
    """What the backup leaves out, such as sockets or a Local SSD mount that no path covers."""


class Restored(Record):
    """A backup is back in place, and every file has been verified by checksum."""

    files: int
    bytes: int


class Progress(Record):
    """A job in the guest is still working."""

    step: str
    """Such as `copying` or `verifying`."""
    bytes_done: int = 0
    bytes_total: int = 0


class SourceCheck(Record):
    """Whether the source still matches a backup's manifest."""

    changed: int
    examples: tuple[str, ...] = ()
    """At most five of the paths that were added, changed or removed."""


class CheckResult(Record):
    """How the site's own check ended."""

    passed: bool
    summary: str
    """The exit status or the timeout, and the last few lines of output: at most 500 characters."""


class GuestJob(Record):
    pool: str
    vm: Vm
    node: str | None
    spec: BackupSpec
    patience: timedelta
    """How long the guest may stay out of reach."""
    backup: Backup | None = None
    check_id: str = ""


class SiteCheck(Record):
    pool: str
    vm: Vm
    node: str | None
    check_id: str
    patience: timedelta


class CheckedSource(SourceCheck):
    at: datetime
