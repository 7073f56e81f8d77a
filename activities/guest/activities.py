"""Backup and restore as polled activities: each attempt looks once at a job that runs in the guest."""

import time
from collections.abc import Awaitable
from datetime import UTC, datetime
from typing import TypeVar

from fleetmend.activities.errors import NotYet, Permanent, Transient
from fleetmend.activities.gce.client import ComputeClients
from fleetmend.activities.guest.protocol import Guest
from fleetmend.activities.guest.ssh import SshGuest
from fleetmend.activities.heartbeats import note, noted
from fleetmend.activities.kinds import write
from fleetmend.activities.kubernetes.job_guest import JobGuest
from fleetmend.activities.policy import settings_of
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.config.settings import Config
from fleetmend.contracts.backups import Backup, CheckedSource, CheckResult, GuestJob, Progress, Restored, SiteCheck
from fleetmend.contracts.sizes import spoken_size

T = TypeVar("T")


class GuestActivities:
    def __init__(self, config: Config, clients: ComputeClients, schedulers: Schedulers) -> None:
        self._config = config
        self._clients = clients
        self._schedulers = schedulers

    @write
    async def back_up(self, job: GuestJob) -> Backup:
        return await _finished(job, (await self._guest(job)).back_up(job.spec))

    @write
    async def check_source(self, job: GuestJob) -> CheckedSource:
        assert job.backup is not None
        check = await _finished(job, (await self._guest(job)).check_source(job.backup, job.check_id))
        return CheckedSource(**check.model_dump(), at=datetime.now(UTC))

    @write
    async def restore(self, job: GuestJob) -> Restored:
        checksum = job.backup.manifest_sha256 if job.backup else None
        return await _finished(job, (await self._guest(job)).restore(job.spec, checksum), booting=True)

    @write
    async def stop_backup(self, job: GuestJob) -> None:
        await _finished(job, (await self._guest(job)).stop(job.spec))

    @write
    async def run_site_check(self, job: SiteCheck) -> CheckResult:
        # The command comes from this worker's config, never from a payload.
        settings = settings_of(self._config, job.pool).validation
        if not settings.command:
            raise Permanent("site_check_removed", "this worker's config has no validation.command")
        checking = (await self._guest(job)).validate(settings.command, job.check_id, settings.timeout.total_seconds())
        return await _finished(job, checking, booting=True)

    async def _guest(self, job: GuestJob | SiteCheck) -> Guest:
        # Otherwise a VM that restarted between two looks would have its wiped disk taken for the source.
        vm = await self._clients[job.pool].refresh(job.vm)
        if vm is None or not vm.has_run_since(job.vm):
            message = f"{job.vm.name} was stopped, restarted or replaced while its files were being handled."
            raise Permanent("vm_changed", message, fix="Look at the VM's operations.")
        if job.node is not None and settings_of(self._config, job.pool).uses_jobs:
            return JobGuest(self._schedulers.kube_api(job.pool), self._schedulers.kube_settings(job.pool).job, job.node)
        names = vm.model_dump(include={"name", "zone", "project", "id", "internal_ip", "external_ip"})
        return SshGuest(
            settings_of(self._config, job.pool).backup.ssh,
            {key: value or "" for key, value in names.items()},
            2 * self._config.deadlines.request.total_seconds(),
        )


async def _finished(job: GuestJob | SiteCheck, look: Awaitable[T | Progress], *, booting: bool = False) -> T:
    try:
        seen = await look
    except (Transient, Permanent) as error:
        # A VM that is booting answers SSH before its keys are installed.
        if isinstance(error, Permanent) and not (booting and error.reason == "ssh_auth_failed"):
            raise
        # A copy may take hours; a guest that does not answer gets only minutes.
        failing_since = noted() or time.time()
        note(failing_since)
        if time.time() - failing_since > job.patience.total_seconds():
            raise Permanent(error.reason, error.message, fix=error.fix) from None
        raise Transient(error.reason, error.message, fix=error.fix, after=job.patience / 30) from None
    note(None)
    if isinstance(seen, Progress):
        amounts = f", {spoken_size(seen.bytes_done)} of {spoken_size(seen.bytes_total)}"
        raise NotYet(seen.step + (amounts if seen.bytes_total else ""))
    return seen
