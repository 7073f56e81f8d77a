"""How the agent says that it cannot go on."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager

FIXES = {
    "agent_failed": "Report a bug, with the pod's log or the one under ~/.local/state/fleetmend in the guest.",
    "backup_corrupt": "Do not rely on this backup. Check its storage, and back up to a new location.",
    "backup_mismatch": "Use the paths that the backup was made with, or another location.",
    "backup_missing": "Check the location, and that nothing has moved or deleted the backup.",
    "backup_unreadable": "Let the SSH user read the backup, or set backup.ssh.sudo.",
    "bucket_failed": "Try `gcloud storage ls` on the destination from the guest, then run this again.",
    "destination_full": "Free some space there, or choose a larger backup.destination.",
    "destination_missing": "Create or mount the destination, or correct backup.destination.",
    "destination_not_mounted": "Mount durable storage there, or set backup.require_mount to false.",
    "destination_on_local_ssd": "Choose a bucket, a Persistent Disk or a network file system instead.",
    "destination_unwritable": "Let the SSH user write there, or set backup.ssh.sudo.",
    "disk_not_mounted": "Wait for the VM to boot, or mount the disk as it was before.",
    "gcloud_missing": "Install the Google Cloud CLI on the guest's PATH, or back up to a directory.",
    "job_keeps_dying": "Look for what kills it: the OOM killer in `dmesg`, or logind's KillUserProcesses.",
    "job_not_stopped": "Look for a hung mount in the guest.",
    "restore_conflict": "Move those files away and run this again, or restore by hand.",
    "restore_full": "Give the disk as much room as it had before.",
    "restore_unwritable": "Let the SSH user write to the disk, or set backup.ssh.sudo.",
    "source_changing": "Stop whatever writes there, and run this again.",
    "source_missing": "Correct backup.paths, or mount the Local SSD.",
    "source_not_mounted": "Mount the Local SSD there, or set backup.require_mount to false.",
    "source_unreadable": "Set backup.ssh.sudo to read every user's files; after an I/O error, see `dmesg`.",
    "source_wiped": "Rescue what the unfinished backup holds, and back up to a new location.",
    "spec_invalid": "Correct backup.paths and backup.destination.",
    "state_unusable": "Point the guest's XDG_STATE_HOME at a writable directory outside backup.paths.",
}
TRANSIENT = frozenset({"disk_not_mounted", "job_not_stopped"})
_LONGEST_MESSAGE = 600


class Failure(Exception):
    def __init__(self, reason: str, message: str, fix: str = "") -> None:
        super().__init__(message)
        self.reason = reason
        self.fix = fix or FIXES[reason]

    def reply(self) -> dict[str, object]:
        message = printable(str(self), _LONGEST_MESSAGE)
        transient = self.reason in TRANSIENT
        return {"error": {"reason": self.reason, "message": message, "fix": self.fix, "transient": transient}}


def printable(text: str, limit: int = 200) -> str:
    """One short line of valid Unicode, whatever bytes a file's name holds."""
    text = text.encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")
    text = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
    return text if len(text) <= limit else f"{text[: limit // 2]}...{text[-limit // 2 :]}"


@contextmanager
def blame(reason: str, action: str, full: str = "") -> Iterator[None]:
    """Turn an OSError into a Failure, with the reason `full` if the cause is a lack of space."""
    try:
        yield
    except OSError as error:
        if full and error.errno in (errno.ENOSPC, errno.EDQUOT):
            reason = full
        raise Failure(reason, f"Cannot {action}: {error.strerror or error}.") from error
