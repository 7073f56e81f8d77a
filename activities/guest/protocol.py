"""What runbooks need done inside a VM, whichever way the VM is reached.

Every method looks once and returns within seconds. The first call starts a job in the guest that outlives
the worker; later calls report on it, and resume it if it has died. All are safe to repeat.
"""

from typing import Protocol

from fleetmend.contracts.backups import Backup, BackupSpec, CheckResult, Progress, Restored, SourceCheck


class Guest(Protocol):
    async def back_up(self, spec: BackupSpec) -> Backup | Progress:
        """Copy and verify. A finished backup at this location is returned, and never overwritten."""

    async def check_source(self, backup: Backup, check_id: str) -> SourceCheck | Progress:
        """Compare the source with the manifest. Each new `check_id` is a fresh comparison."""

    async def restore(self, spec: BackupSpec, manifest_sha256: str | None) -> Restored | Progress:
        """Put a backup onto a wiped disk and verify it, overwriting nothing."""

    async def validate(self, command: str, check_id: str, timeout: float) -> CheckResult | Progress:
        """Run the site's check, a shell command from the config, once for each `check_id`."""

    async def stop(self, spec: BackupSpec) -> None:
        """End this backup's copy if it is running. What has been copied stays."""
