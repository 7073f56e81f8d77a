"""What runbooks need done inside a VM, whichever way the VM is reached.

Every method but `probe` looks once and returns within seconds. The first call starts a job in the guest that outlives
the worker; later calls report on it, and resume it if it has died. All are safe to repeat, and each new
`check_id` has the work done afresh.
"""

from collections.abc import Mapping, Sequence
from typing import Protocol

from fleetmend.activities.guest.base import Move
from fleetmend.contracts.backups import (
    Backup,
    BackupSpec,
    CheckResult,
    Progress,
    Restored,
    SourceCheck,
    Stored,
    Survey,
)
from fleetmend.contracts.probes import EvidenceOrder, GpuResetOrder, GpuResetReport, GpuTest, GpuTestOutput, Probe


class Guest(Protocol):
    async def survey(self, spec: BackupSpec, check_id: str, seconds: float | None = None) -> Survey | Progress:
        """Find the data, and raise what a backup of it would. After `seconds` it looks at no more files."""

    async def copy_early(self, spec: BackupSpec) -> Progress | None:
        """One pass over a source that is still in use, so that `back_up` has only the changes to copy."""

    async def back_up(self, spec: BackupSpec) -> Backup | Progress:
        """Copy and verify. A finished backup at this location is returned, and never overwritten."""

    async def check_source(self, backup: Backup, check_id: str) -> SourceCheck | Progress:
        """Compare the source with the manifest."""

    async def describe(self, spec: BackupSpec, manifest_sha256: str | None) -> Backup | Progress:
        """The backup at a location, with the paths that it holds."""

    async def restore(self, spec: BackupSpec, manifest_sha256: str | None, check_id: str = "") -> Restored | Progress:
        """Put a backup back and verify it, overwriting nothing."""

    async def move(self, move: Move, spec: BackupSpec, places: Mapping[str, str], check_id: str) -> bool | Progress:
        """Move emptyDir volumes under the kubelet's directory, which is the one path. Whether any is left aside."""

    async def list_backups(
        self, spec: BackupSpec, vm: str, after: str, check_id: str
    ) -> tuple[list[Stored], bool] | Progress:
        """Those at the destination whose locations sort `after` that, of one VM or all; and whether there are more."""

    async def delete(self, spec: BackupSpec) -> Progress | None: ...

    async def validate(self, command: str, check_id: str, timeout: float) -> CheckResult | Progress:
        """Run the site's check, a shell command from the config, once for each `check_id`."""

    async def probe(self, check_id: str, seconds: float) -> Probe | Progress:
        """Read the GPUs, ports and disks. An nvidia-smi that takes longer than `seconds` has hung."""

    async def save_evidence(self, order: EvidenceOrder, events: str = "") -> list[str] | Progress:
        """Returns what could not be collected."""

    async def reset_gpus(self, order: GpuResetOrder, services: Sequence[str]) -> GpuResetReport | Progress:
        """Stop those of the services that run, reset once for each `check_id`, and start them again."""

    async def test_gpus(self, test: GpuTest, nccl_program: str) -> GpuTestOutput | Progress: ...

    async def stop(self, spec: BackupSpec) -> None:
        """End this backup's copy if it is running. What has been copied stays."""
