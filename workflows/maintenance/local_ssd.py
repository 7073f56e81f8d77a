"""Keeping what is on a VM's Local SSD, which Google erases when the VM stops."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from datetime import datetime

from temporalio import workflow

from fleetmend.activities.guest.activities import GuestActivities
from fleetmend.activities.other_runs import find_earlier_backup
from fleetmend.contracts.backups import Backup, BackupSpec, CheckedSource, Gap, Survey
from fleetmend.contracts.guard import Owed, boot_of
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.policy import BackupNeed, RestoreRule
from fleetmend.contracts.requests import FaultReason
from fleetmend.contracts.results import Phase
from fleetmend.workflows.engine import commands
from fleetmend.workflows.engine.calls import PollRate, call, poll
from fleetmend.workflows.engine.context import abandon, current_run
from fleetmend.workflows.engine.ends import CallFailed, NeedsHuman, Overdue, Stopped
from fleetmend.workflows.maintenance.backup_plan import BackupPlan
from fleetmend.workflows.maintenance.guest import backup_spec, guest_job, wait_for_guest
from fleetmend.workflows.maintenance.lease import GuardHold
from fleetmend.workflows.maintenance.restoring import restore

MOST_BACKUPS = 3


class LocalSsd:
    def __init__(
        self,
        vm: Machine,
        guarded: GuardHold,
        reasons: Callable[[], Sequence[FaultReason]] = tuple,
        *,
        erased: bool = True,
    ) -> None:
        self._run = current_run()
        self._policy = self._run.policy.backup
        self._vm, self._guarded, self._reasons = vm, guarded, reasons
        self.plan = BackupPlan(vm, erased=erased)
        self._survey: Survey | None = None
        self._surveyed_at = workflow.now()
        self._early_copy: asyncio.Task[None] | None = None
        self._unfinished: BackupSpec | None = None
        self._backup: Backup | None = None
        self._copies = 0
        self._waiver: str | None = None

    @property
    def tried(self) -> bool:
        return self._copies > 0 or self._waiver is not None

    @property
    def may_be_waived(self) -> bool:
        return self._policy.waivable and self._saves

    @property
    def _saves(self) -> bool:
        return self.plan.backs_up and self._waiver is None and self._waived_by is None

    @property
    def _waived_by(self) -> str | None:
        """Whoever last approved the action, if it was one with no backup."""
        last = next((answer for answer in reversed(self._run.gatekeeper.answers) if answer.approved), None)
        return last.by if last and self.plan.disks and (last.no_backup or self.plan.asks_for_none) else None

    def data_at_risk(self) -> str:
        at_risk = self.plan.data_at_risk(self._survey, self._waiver)
        if self._survey is not None and (earlier := [o for o in self._guarded.owed if o.erased]):
            at_risk += f" An earlier backup, {earlier[-1].location}, is still owed, and this run does not restore it."
        return at_risk

    async def check_first(self) -> None:
        """Before anyone is asked or evicted: the login, the data, the destination and its room."""
        if self._saves and not self.plan.declined and workflow.patched("survey"):
            await self._check()

    @property
    def survey_is_stale(self) -> bool:
        """Approval and the queue may have taken days."""
        waited = self._run.gatekeeper.answers or self._guarded.waited
        stale = waited or workflow.now() - self._surveyed_at > self._run.policy.waits.send_window
        return self._saves and self._survey is not None and self._backup is None and bool(stale)

    async def check_again(self) -> None:
        if self.survey_is_stale:
            await self._check()

    async def _check(self) -> None:
        self._run.board.show(Phase.ASSESSING, f"Checking that the Local SSD of {self._vm.name} can be backed up.")
        try:
            await self._look()
        except CallFailed as failure:
            self._failed(failure)

    async def _look(self) -> None:
        job = guest_job(self._vm, backup_spec(self._vm, str(self._copies + 1)))
        self._survey = await wait_for_guest(GuestActivities.survey, job, "Find the data, and try the destination")
        self._surveyed_at = workflow.now()
        self._mind(self._survey.gaps)

    def _next_spec(self) -> BackupSpec:
        spec, found = backup_spec(self._vm, str(self._copies + 1)), self._survey
        return spec.model_copy(update={"paths": spec.paths or found.paths, "mounts": found.mounts}) if found else spec

    def copy_meanwhile(self) -> None:
        """While the run waits for its turn and for the node to empty."""
        ready = self._survey is not None and self._next_spec().paths and not self._copies
        if self._saves and ready and self._early_copy is None:
            self._early_copy = asyncio.create_task(self._copy_early(self._next_spec()))

    async def _copy_early(self, spec: BackupSpec) -> None:
        waits = self._run.policy.waits
        await workflow.sleep(waits.request / 4, summary="Wait to see whether there is a wait")
        self._unfinished = spec
        # Whatever goes wrong here, the backup itself finds and tells.
        with contextlib.suppress(CallFailed, Overdue):
            job, limit = guest_job(self._vm, spec), waits.queue + waits.jobs + waits.drain
            await poll(GuestActivities.copy_early, job, "Back up ahead of the drain", limit, pace=PollRate.WATCHFUL)

    async def stop_copying(self) -> None:
        if self._early_copy is not None:
            await abandon(self._early_copy)
        if (spec := self._unfinished) is not None:
            self._unfinished = None
            with contextlib.suppress(CallFailed):
                await call(GuestActivities.stop_backup, guest_job(self._vm, spec), "Stop the copy")
            self._run.board.notes.append(f"An unfinished backup may be left at {spec.location}.")

    async def secure(self) -> datetime:
        """Backs up until the source matches the manifest, and returns when it was seen to.

        If that fails, the run ends, or goes on with a recorded waiver where the policy allows.
        """
        if self._early_copy is not None:
            await abandon(self._early_copy)
        if self._waived_by is not None:
            self._waive(f"{self._waived_by} waived it", by=self._waived_by)
        elif self.plan.disks and not self.plan.backs_up:
            lacks = "" if self._policy.need is BackupNeed.SKIP else ", with no destination"
            self._waive(f"the backup policy is {self._policy.need}{lacks}")
        while self._saves:
            try:
                if checked_at := await self._back_up_unless_current():
                    return checked_at
            except CallFailed as failure:
                self._failed(failure)
        await self.stop_copying()
        return workflow.now()

    async def _back_up_unless_current(self) -> datetime | None:
        if not self._next_spec().paths:
            await self._look()
            if not self._next_spec().paths:
                return self._surveyed_at  # the disks are blank, or the site lets all that is on them go
        if self._backup is None:
            await self._back_up()
        check = await self._check_source()
        self._mind(check.gaps)
        if not check.changed:
            return check.at
        if self._copies >= MOST_BACKUPS:
            cause = f"Files kept changing through {MOST_BACKUPS} backups, such as {', '.join(check.examples)}."
            fix = "Stop whatever writes there, or add it to backup.exclude if it may be lost."
            raise CallFailed("source_changing", cause, fix)
        await self._back_up()
        return None

    async def _back_up(self) -> None:
        spec = self._next_spec()
        self._copies, self._unfinished = self._copies + 1, None
        self._run.board.show(Phase.BACKING_UP, f"Backing up {', '.join(spec.paths)} to {spec.location}.")
        try:
            self._keep(await wait_for_guest(GuestActivities.back_up, guest_job(self._vm, spec), "Back up Local SSD"))
        except (Stopped, CallFailed) as end:
            if isinstance(end, Stopped) or end.reason == "guest_overdue":
                self._unfinished = spec
                await self.stop_copying()
            raise
        await self._note_debt(self._vm if self._wants_restore else None)

    async def _check_source(self) -> CheckedSource:
        assert self._backup is not None
        job = guest_job(self._vm, self._backup.spec, self._backup)
        return await wait_for_guest(GuestActivities.check_source, job, "Check that the source still matches the backup")

    @property
    def _wants_restore(self) -> bool:
        return self.plan.wants_restore(self._reasons())

    async def _note_debt(self, to: Machine | None, *, erased: bool = False, patch: str = "owed-restores") -> None:
        """Tells the guard that the backup is owed `to` this VM, or to none. No earlier one of the same files is."""
        earlier = [o.location for o in self._guarded.owed if o.boot == boot_of(self._vm) and not o.erased]
        backup, owed = self._backup, None
        if (backup is None and not earlier) or not workflow.patched(patch):
            return
        if backup is not None and to is not None:
            owed = Owed.of(backup, self._guarded.machine, self._vm, workflow.info().workflow_id, workflow.now())
            owed = owed.model_copy(update={"vm": to.path, "erased": erased})
        await self._guarded.owe(owed, settled=[*earlier, *([backup.spec.location] if backup else [])])

    async def was_not_erased(self) -> None:
        if self._backup is not None:
            await self._note_debt(None)

    async def may_be_erased(self, *, already: bool, vm: Machine | None = None) -> None:
        """The run is ending without a restore."""
        if self._backup is not None and self._wants_restore:
            # A patch of its own, so that it holds too for a run that made its backup under the first release.
            await self._note_debt(vm or self._vm, erased=already, patch="owed-at-the-end")

    async def restore(self, vm: Machine) -> None:
        if self._backup is None and self.plan.disks and await self._restored_by_an_earlier_execution():
            return
        if self._backup is None:
            return
        if not self._wants_restore:
            auto = self._policy.restore is RestoreRule.AUTO
            await self.skip_restore(
                "the faulty host may have corrupted the data" if auto else "backup.restore is never"
            )
            return
        try:
            await restore(vm, self._backup)
        except NeedsHuman:
            await self.may_be_erased(already=True, vm=vm)
            raise
        await self._note_debt(None)

    async def _restored_by_an_earlier_execution(self) -> bool:
        """Takes over the backup of a run that was reset or terminated, unless that run saw it through."""
        trail = await call(find_earlier_backup, self._vm, "Look for an earlier backup")
        if trail is not None and trail.backup is not None:
            if not trail.finished:
                self._keep(trail.backup)
            return trail.finished
        if self._waiver is None:
            self._waive("the VM had stopped before this run could save its files")
        return False

    def _keep(self, backup: Backup) -> None:
        self._backup = backup
        self._run.leave_trail(backup=backup.model_copy(update={"warnings": ()}), wants_restore=self._wants_restore)
        where = {"location": backup.spec.location, "paths": backup.spec.paths}
        found = self._survey
        left_out = {"left_out": (*found.left_out, *found.excluded)} if found else {}
        warnings = {"warnings": (*dict.fromkeys((*(found.warnings if found else ()), *backup.warnings)),)}
        self._run.board.details["backup"] = where | backup.model_dump(exclude={"spec"}) | left_out | warnings

    async def skip_restore(self, why: str) -> None:
        if self._backup is not None:
            self._run.board.details["restore"] = {"restored": False, "why": why}
            self._run.board.notes.append(f"The backup was not restored: {why}.")
        await self._note_debt(None)

    def say_what_became_of_the_data(self) -> None:
        board = self._run.board
        if self._waiver is not None and self._run.committed:
            board.notes.append(f"The Local SSD had no up-to-date backup: {self._waiver}.")
        restore = board.details.get("restore", {})
        unsound = restore.get("reason") in ("backup_missing", "backup_corrupt")
        if self._backup is not None and not restore.get("restored") and not unsound:
            board.notes.append(f"A verified backup is at {self._backup.spec.location}.")

    def _mind(self, gaps: Sequence[Gap]) -> None:
        """Where the run need not stop for what the backup leaves out, the rest is still saved."""
        if gaps and self._must_have_a_backup:
            raise CallFailed(gaps[0].reason, " ".join(gap.message for gap in gaps), " ".join(gap.fix for gap in gaps))
        if gaps:
            why = " ".join(gap.message for gap in gaps)
            self._run.board.details["backup_waiver"] = {"policy": self._policy.need, "why": why.rstrip(".")}
            self._run.board.notes.append(why)

    @property
    def _must_have_a_backup(self) -> bool:
        return self._policy.need is BackupNeed.REQUIRED and not self._run.committed

    def _failed(self, failure: CallFailed) -> None:
        if failure.reason == "vm_changed" and not self._run.committed:
            raise failure
        if self._must_have_a_backup:
            summary = f"{self._vm.name} was not reported, because it has no verified backup. {failure.summary}"
            without = commands.report_without_backup(self._vm, self._reasons())
            instead = f" To give up the data instead: {without}." if self._policy.waivable else ""
            raise NeedsHuman(failure.reason, summary, f"{failure.next_step} {commands.then_again()}{instead}")
        self._waive(failure.summary.rstrip("."))

    def _waive(self, why: str, **who: str) -> None:
        self._waiver = why
        self._run.board.details["backup_waiver"] = {"policy": self._policy.need, "why": why, **who}
