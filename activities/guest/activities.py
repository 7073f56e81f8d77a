"""Backup and restore as polled activities: each attempt looks once at a job that runs in the guest."""

import shlex
import time
from collections.abc import Awaitable, Mapping
from datetime import UTC, datetime, timedelta
from typing import TypeVar

from temporalio import activity

from fleetmend.activities.errors import NotYet, Permanent, Transient
from fleetmend.activities.guest.access import Guests
from fleetmend.activities.guest.base import Move
from fleetmend.activities.guest.protocol import Guest
from fleetmend.activities.heartbeats import note, noted
from fleetmend.activities.kinds import write
from fleetmend.activities.policy import settings_of
from fleetmend.activities.providers.protocol import Providers
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.config.settings import Config
from fleetmend.contracts.backups import (
    Backup,
    CheckedSource,
    CheckResult,
    GuestCommand,
    GuestJob,
    Progress,
    Restored,
    SiteCheck,
    Survey,
)
from fleetmend.contracts.names import QUIET

T = TypeVar("T")

_BETWEEN_EARLY_COPIES = timedelta(minutes=30)
# A VM that is booting answers SSH before its users' keys are installed, and before it has published its own.
_WHILE_BOOTING = ("ssh_auth_failed", "ssh_host_key_unknown")


class GuestActivities:
    def __init__(
        self, config: Config, providers: Providers, schedulers: Schedulers, commands: Mapping[str, Mapping[str, str]]
    ) -> None:
        """`commands` has each runbook's `guest_commands`."""
        self._commands = commands
        self._config = config
        self._providers = providers
        self._guests = Guests(config, schedulers)

    @write
    async def survey(self, job: GuestJob) -> Survey:
        return await _finished(job, (await self._guest(job)).survey(job.spec, job.check_id))

    @write
    async def copy_early(self, job: GuestJob) -> None:
        """Goes on until it is cancelled, with a pass now and then, so that little is left to copy after the drain."""
        if progress := await (await self._guest(job)).copy_early(job.spec):
            raise NotYet(f"backing up meanwhile: {progress}")
        raise NotYet(QUIET, after=max(_BETWEEN_EARLY_COPIES / self._config.speedup, timedelta(seconds=1)))

    @write
    async def back_up(self, job: GuestJob) -> Backup:
        return await _finished(job, (await self._guest(job)).back_up(job.spec))

    @write
    async def check_source(self, job: GuestJob) -> CheckedSource:
        assert job.backup is not None
        # Every disk of the VM, whatever the run knew when it made the backup.
        backup = job.backup.model_copy(update={"spec": job.spec.model_copy(update={"local_ssds": job.vm.local_ssds})})
        check = await _finished(job, (await self._guest(job)).check_source(backup, job.check_id))
        return CheckedSource(**check.model_dump(), at=datetime.now(UTC))

    @write
    async def restore(self, job: GuestJob) -> Restored:
        checksum = job.backup.manifest_sha256 if job.backup else None
        return await _finished(job, (await self._guest(job)).restore(job.spec, checksum, job.check_id), booting=True)

    @write
    async def describe_backup(self, job: GuestJob) -> Backup:
        return await _finished(job, (await self._guest(job)).describe(job.spec, job.manifest_sha256))

    @write
    async def set_empty_dirs_aside(self, job: GuestJob) -> bool:
        return await self._move("set_aside", job)

    @write
    async def put_empty_dirs_back(self, job: GuestJob) -> bool:
        return await self._move("put_back", job)

    @write
    async def clear_empty_dirs(self, job: GuestJob) -> bool:
        return await self._move("clear", job)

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

    @write
    async def run_guest_command(self, job: GuestCommand) -> CheckResult:
        if (command := self._commands.get(activity.info().workflow_type or "", {}).get(job.name)) is None:
            raise Permanent("unknown_command", f"The runbook's guest_commands has no {job.name}.", fix="Add it there.")
        line = shlex.join(["sh", "-c", command, job.name, *job.arguments])
        running = (await self._guest(job)).validate(line, job.check_id, job.timeout.total_seconds())
        return await _finished(job, running, booting=True)

    async def _move(self, move: Move, job: GuestJob) -> bool:
        return await _finished(job, (await self._guest(job)).move(move, job.spec, job.places, job.check_id))

    async def _guest(self, job: GuestJob | SiteCheck) -> Guest:
        # Otherwise a VM that restarted between two looks would have its wiped disk taken for the source.
        vm = await self._providers[job.pool].refresh(job.vm)
        if vm is None or not vm.is_same_boot_as(job.vm):
            message = f"{job.vm.name} was stopped, restarted or replaced while its files were being handled."
            raise Permanent("vm_changed", message, fix="Look at the VM's operations.")
        return self._guests.reach(job.pool, self._providers[job.pool], vm, job.node)


async def _finished(job: GuestJob | SiteCheck, look: Awaitable[T | Progress], *, booting: bool = False) -> T:
    try:
        seen = await look
    except (Transient, Permanent) as error:
        if isinstance(error, Permanent) and not (booting and error.reason in _WHILE_BOOTING):
            raise
        # A copy may take hours; a guest that does not answer gets only minutes.
        failing_since = noted() or time.time()
        note(failing_since)
        if time.time() - failing_since > job.patience.total_seconds():
            raise Permanent(error.reason, error.message, fix=error.fix) from None
        raise Transient(error.reason, error.message, fix=error.fix, after=job.patience / 30) from None
    note(None)
    if isinstance(seen, Progress):
        raise NotYet(str(seen))
    return seen
