"""Backup and restore as polled activities: each attempt looks once at a job that runs in the guest."""

import shlex
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from temporalio import activity

from fleetmend.activities.errors import NotYet, Permanent
from fleetmend.activities.guest.base import Move
from fleetmend.activities.guest.polling import PinnedGuests, finished
from fleetmend.activities.kinds import outwaited, write
from fleetmend.activities.policy import settings_of
from fleetmend.config.settings import Config
from fleetmend.contracts.backups import (
    Backup,
    CheckedSource,
    CheckResult,
    GuestCommand,
    GuestJob,
    Restored,
    SiteCheck,
    Survey,
)
from fleetmend.contracts.names import QUIET

_BETWEEN_EARLY_COPIES = timedelta(minutes=30)


class GuestActivities:
    def __init__(self, config: Config, guests: PinnedGuests, commands: Mapping[str, Mapping[str, str]]) -> None:
        """`commands` has each runbook's `guest_commands`."""
        self._commands = commands
        self._config = config
        self._guests = guests

    @write
    async def survey(self, job: GuestJob) -> Survey:
        return await finished(job, (await self._guests.of(job)).survey(job.spec, job.check_id))

    @write
    @outwaited
    async def copy_early(self, job: GuestJob) -> None:
        """Goes on until it is cancelled, with a pass now and then, so that little is left to copy after the drain."""
        if progress := await (await self._guests.of(job)).copy_early(job.spec):
            raise NotYet(f"backing up meanwhile: {progress}")
        raise NotYet(QUIET, after=max(_BETWEEN_EARLY_COPIES / self._config.speedup, timedelta(seconds=1)))

    @write
    @outwaited
    async def back_up(self, job: GuestJob) -> Backup:
        return await finished(job, (await self._guests.of(job)).back_up(job.spec))

    @write
    async def check_source(self, job: GuestJob) -> CheckedSource:
        assert job.backup is not None
        # Every disk of the VM, whatever the run knew when it made the backup.
        backup = job.backup.model_copy(update={"spec": job.spec.model_copy(update={"local_ssds": job.vm.local_ssds})})
        check = await finished(job, (await self._guests.of(job)).check_source(backup, job.check_id))
        return CheckedSource(**check.model_dump(), at=datetime.now(UTC))

    @write
    async def restore(self, job: GuestJob) -> Restored:
        checksum = job.backup.manifest_sha256 if job.backup else None
        return await finished(job, (await self._guests.of(job)).restore(job.spec, checksum, job.check_id), booting=True)

    @write
    async def describe_backup(self, job: GuestJob) -> Backup:
        return await finished(job, (await self._guests.of(job)).describe(job.spec, job.manifest_sha256))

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
        await finished(job, (await self._guests.of(job)).stop(job.spec))

    @write
    async def run_site_check(self, job: SiteCheck) -> CheckResult:
        # The command comes from this worker's config, never from a payload.
        settings = settings_of(self._config, job.pool).validation
        if not settings.command:
            raise Permanent("site_check_removed", "this worker's config has no validation.command")
        checking = (await self._guests.of(job)).validate(
            settings.command, job.check_id, settings.timeout.total_seconds()
        )
        return await finished(job, checking, booting=True)

    @write
    async def run_guest_command(self, job: GuestCommand) -> CheckResult:
        if (command := self._commands.get(activity.info().workflow_type or "", {}).get(job.name)) is None:
            raise Permanent("unknown_command", f"The runbook's guest_commands has no {job.name}.", fix="Add it there.")
        line = shlex.join(["sh", "-c", command, job.name, *job.arguments])
        running = (await self._guests.of(job)).validate(line, job.check_id, job.timeout.total_seconds())
        return await finished(job, running, booting=True)

    async def _move(self, move: Move, job: GuestJob) -> bool:
        return await finished(job, (await self._guests.of(job)).move(move, job.spec, job.places, job.check_id))
