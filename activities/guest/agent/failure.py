"""How the agent says that it cannot go on."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress

FIXES = {
    "agent_failed": "Report a bug, with the pod's log or the one under ~/.local/state/fleetmend in the guest.",
    "backup_corrupt": "Do not rely on this backup. Check its storage.",
    "backup_mismatch": "Use the paths that the backup was made with, or another location.",
    "backup_missing": "See what `fleetmend backups` lists, and whether something has moved or deleted it.",
    "backup_unreadable": "Let the SSH user read the backup, or run sudo without a password.",
    "bucket_failed": "Try `gcloud storage ls` on the destination from the guest.",
    "destination_full": "Make room there (`fleetmend backups` lists ours), or choose a larger backup.destination.",
    "destination_missing": "Create or mount the destination, or correct backup.destination.",
    "destination_not_mounted": "Mount durable storage there, or set backup.require_mount to false.",
    "destination_not_private": "Choose a destination that can keep a file from other users.",
    "destination_on_local_ssd": "Choose a bucket, a Persistent Disk or a network file system instead.",
    "destination_unwritable": "Let the SSH user write there, or root if it uses sudo.",
    "disk_not_mounted": "Wait for the VM to boot, or mount the disk as it was before.",
    "gcloud_missing": "Install the Google Cloud CLI on the guest's PATH, or back up to a directory.",
    "job_keeps_dying": "Look for what kills it: the OOM killer in `dmesg`, or logind's KillUserProcesses.",
    "job_not_stopped": "Look for a hung mount in the guest.",
    "restore_conflict": "Move those files away. The backup's own then take their place.",
    "restore_full": "Give the disk as much room as it had before.",
    "restore_unwritable": "Let the SSH user write to the disk, or run sudo without a password.",
    "source_changing": "Stop whatever writes there, or add it to backup.exclude if it may be lost.",
    "source_missing": "Correct backup.paths, or remove it to have Local SSD found in the guest.",
    "source_not_mounted": "Mount the Local SSD there, or remove backup.paths to have it found in the guest.",
    "source_unreadable": "Let the SSH user run sudo without a password; after an I/O error, see `dmesg`.",
    "source_wiped": "Rescue what the unfinished backup holds, and back up to a new location.",
    "spec_invalid": "Correct backup.paths and backup.destination.",
    "state_unusable": "Point the guest's XDG_STATE_HOME at a writable directory that is not on Local SSD.",
}
TRANSIENT = frozenset({"disk_not_mounted", "job_not_stopped"})
_LONGEST_MESSAGE = 600


class Failure(Exception):
    def __init__(self, reason: str, message: str, fix: str = "", denied: bool = False) -> None:
        """`denied` says that root might have succeeded."""
        super().__init__(message)
        self.reason = reason
        self.fix = fix or FIXES[reason]
        self.denied = denied

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.reason, str(self), self.fix, self.denied)

    def told(self) -> dict[str, object]:
        return {"reason": self.reason, "message": printable(str(self), _LONGEST_MESSAGE), "fix": self.fix}

    def reply(self) -> dict[str, object]:
        return {"error": {**self.told(), "transient": self.reason in TRANSIENT, "denied": self.denied}}


def printable(text: str, limit: int = 200) -> str:
    """One short line of valid Unicode, whatever bytes a file's name holds."""
    with suppress(UnicodeEncodeError):  # JSON can spell a surrogate that stands for no byte
        text = text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return text if len(text) <= limit else f"{text[: limit // 2]}...{text[-limit // 2 :]}"


def some(names: list[str], count: int) -> str:
    """The first few of `count` names."""
    shown = [printable(name, 160) for name in names[:3]]
    return ", ".join(shown) + (f" and {count - len(shown):,} more" if count > len(shown) else "")


def failure_of(error: OSError, reason: str, action: str) -> Failure:
    return Failure(reason, f"Cannot {action}: {error.strerror or error}.", denied=isinstance(error, PermissionError))


@contextmanager
def blame(reason: str, action: str, full: str = "") -> Iterator[None]:
    """Turn an OSError into a Failure, with the reason `full` if the cause is a lack of space."""
    try:
        yield
    except OSError as error:
        no_room = full and error.errno in (errno.ENOSPC, errno.EDQUOT)
        raise failure_of(error, full if no_room else reason, action) from error


@contextmanager
def unless(reason: str) -> Iterator[None]:
    try:
        yield
    except Failure as failure:
        if failure.reason != reason:
            raise
