"""Keeping what is on a VM's Local SSD, which an action may erase."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Self

from temporalio import workflow

from fleetmend.activities.guest.activities import GuestActivities
from fleetmend.activities.other_runs import find_earlier_backup
from fleetmend.activities.providers.activities import ProviderActivities
from fleetmend.contracts.backups import Backup, BackupSpec, CheckedSource, Gap, Survey
from fleetmend.contracts.guard import Owed, boot_of
from fleetmend.contracts.machines import Machine, VmQuery
from fleetmend.contracts.policy import BackupNeed, RestoreRule
from fleetmend.contracts.requests import FaultReason
from fleetmend.contracts.results import Phase, Question
from fleetmend.diagnosis.actions import restarted_unseen
from fleetmend.diagnosis.backup_plan import BackupPlan, backup_details
from fleetmend.workflows.engine import commands
from fleetmend.workflows.engine.calls import PollRate, call, poll
from fleetmend.workflows.engine.children import has_own_worker
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallFailed, End, NeedsHuman, Overdue, Refused, Stopped
from fleetmend.workflows.engine.tasks import abandon
from fleetmend.workflows.maintenance.guest import backup_spec, guest_job, wait_for_guest
from fleetmend.workflows.maintenance.inspection import require_unchanged
from fleetmend.workflows.maintenance.next_steps import report_without_backup
from fleetmend.workflows.maintenance.out_of_service import OutOfServiceNode
from fleetmend.workflows.maintenance.restoring import restore

MOST_BACKUPS = 3
"""In a row, while files keep changing."""
# After each of these the disks may be erased with no act of ours: the first at any time, the rest already.
_MAY_COME = ("outcome_unknown", "gke_at_work")
_VM_CHANGED = ("vm_changed", "vm_restarted", "vm_replaced", "vm_deleted", "host_changed", "status_changed")


class NothingErased(NeedsHuman):
    """The provider turned the act down after all, and left the machine as it was."""


def plan_backup(vm: Machine) -> BackupPlan:
    run = current_run()
    return BackupPlan(vm, run.policy.backup, run.request, by_flags=has_own_worker())


def backup_blockers(vm: Machine) -> tuple[Refused, ...]:
    """For the plan of an act that erases Local SSD."""
    return tuple(Refused(*each) for each in plan_backup(vm).blockers())


class LocalSsd:
    """A block around an act that erases the disks. `disrupt` makes the backup, which is owed until `restore`."""

    def __init__(
        self, node: OutOfServiceNode, vm: Machine, reasons: Callable[[], Sequence[FaultReason]] = tuple
    ) -> None:
        self._run = current_run()
        self._policy, self.plan = self._run.policy.backup, plan_backup(vm)
        self._vm, self._reasons = vm, reasons
        self._hold, self._node, self._checkpoints = node.hold, node.hold.machine.node, node.checkpoints
        self._survey: Survey | None = None
        self._surveyed_at = workflow.now()
        self._early_copy: asyncio.Task[None] | None = None
        self._unfinished: BackupSpec | None = None
        self._backup: Backup | None = None
        self._copies, self._copied_at = 0, workflow.now()
        self._matched_under: int | None = None
        """The run's random seed, which a Reset changes, when the source was last seen to match the backup."""
        self._outdated: list[str] = []
        self._waiver: str | None = None
        self.erasure_is_coming = False
        """Set once the act may have been sent. From then on a backup that fails can stop nothing."""
        self._restore_began, self._is_worth_naming = False, True

    async def __aenter__(self) -> Self:
        self._checkpoints.note(vm=self._vm)
        return self

    async def __aexit__(self, kind: object, end: BaseException | None, traceback: object) -> None:
        if end is not None and not isinstance(end, End):
            return
        await self.stop_copying()
        if end is not None and not self._restore_began:
            await self._settle(end)
        if self._waiver is not None and self.erasure_is_coming:
            self._run.display.notes.append(f"The Local SSD had no up-to-date backup: {self._waiver}.")
        if self._backup is not None and self._is_worth_naming:
            self._run.display.notes.append(f"A verified backup is at {self._backup.spec.location}.")

    async def _settle(self, end: End) -> None:
        """The run is ending without a restore."""
        with contextlib.suppress(CallFailed):  # the guard still knows that a later one is owed
            await self._recall_a_later_backup()
        may_come = self.erasure_is_coming or end.reason in _MAY_COME
        changed = end.reason in _VM_CHANGED or (self.tried and not may_come and await self._went_with_its_node(end))
        if (may_come or changed) and not isinstance(end, NothingErased):
            await self._may_be_erased(self._vm, already=not may_come)
        elif self._backup is not None:
            await self._note_owed(None)

    async def _went_with_its_node(self, end: End) -> bool:
        """When a cluster's auto-repair or upgrade recreates a VM, the change in its node can be the first sign."""
        if end.reason not in ("node_deleted", "node_replaced") or not workflow.patched("vm-went-with-its-node"):
            return False
        try:
            await require_unchanged(self._vm, "", "")
        except (Stopped, CallFailed):
            return True
        return False

    @property
    def tried(self) -> bool:
        return self._copies > 0 or self._waiver is not None

    @property
    def _saves(self) -> bool:
        return self.plan.backs_up and self._waiver is None and self._waived_by is None

    @property
    def _waived_by(self) -> str | None:
        """Whoever last approved the action, if it was one with no backup."""
        last = next((answer for answer in reversed(self._run.gates.answers) if answer.approved), None)
        return last.by if last and self.plan.disks and (last.no_backup or self.plan.asks_for_none) else None

    def added_to(self, question: Question) -> Question:
        at_risk = self.plan.data_at_risk(self._survey, self._waiver)
        if self._survey is not None and (earlier := [o for o in self._hold.owed if o.erased]):
            at_risk += f" An earlier backup, {earlier[-1].location}, is still owed, and this run does not restore it."
        return replace(
            question,
            data_at_risk=f"{at_risk} {question.data_at_risk}",
            always=question.always or self.plan.declined,
            may_waive_backup=self._policy.waivable and self._saves,
            waives_backup=self.plan.asks_for_none,
        )

    async def check_first(self) -> None:
        """Before anyone is asked or evicted: the login, the data, the destination and its room."""
        for blocker in backup_blockers(self._vm)[:1]:
            raise blocker
        if self._saves and not self.plan.declined and workflow.patched("survey"):
            await self._check()

    @property
    def survey_is_stale(self) -> bool:
        """Approval and the queue may have taken days."""
        waited = self._run.gates.answers or self._hold.waited
        stale = waited or workflow.now() - self._surveyed_at > self._run.policy.waits.send_window
        return self._saves and self._survey is not None and self._backup is None and bool(stale)

    async def check_again(self) -> None:
        if self.survey_is_stale:
            await self._check()

    async def _check(self) -> None:
        self._run.display.show(Phase.ASSESSING, f"Checking that the Local SSD of {self._vm.name} can be backed up.")
        try:
            await self._look()
        except CallFailed as failure:
            self._failed(failure)

    async def _look(self) -> None:
        job = guest_job(self._vm, self._node, backup_spec(self._vm, str(self._copies + 1)))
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
            job, limit = guest_job(self._vm, self._node, spec), waits.queue + waits.jobs + waits.drain
            await poll(GuestActivities.copy_early, job, "Back up ahead of the drain", limit, pace=PollRate.STEADY)

    async def stop_copying(self) -> None:
        if self._early_copy is not None:
            await abandon(self._early_copy)
        if (spec := self._unfinished) is not None:
            self._unfinished = None
            with contextlib.suppress(CallFailed):
                await call(GuestActivities.stop_backup, guest_job(self._vm, self._node, spec), "Stop the copy")
            self._run.display.notes.append(f"An unfinished backup may be left at {spec.location}.")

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
        most = MOST_BACKUPS + self._copies * self.erasure_is_coming
        while self._saves:
            try:
                if checked_at := await self._back_up_unless_current(most):
                    return checked_at
            except CallFailed as failure:
                self._failed(failure)
        await self.stop_copying()
        return workflow.now()

    async def renew(self) -> bool:
        """One more pass as the erasure draws near, whatever became of the last. False if the pool's rule is not met."""
        if self.plan.backs_up and self._waived_by is None:
            self._waiver = None
            self._run.display.details.pop("backup_waiver", None)
            try:
                if (
                    await self._back_up_unless_current(self._copies + MOST_BACKUPS) is None
                    and (await self._check_source()).changed
                ):
                    self._waive("files were still being written after the last one")
            except CallFailed as failure:
                self._failed(failure)
            return self._waiver is None or self._policy.need is not BackupNeed.REQUIRED
        return True

    async def _back_up_unless_current(self, most: int) -> datetime | None:
        if not self._next_spec().paths:
            await self._look()
            if not self._next_spec().paths:
                return self._surveyed_at  # the disks are blank, or the site lets all that is on them go
        if self._backup is None:
            await self._back_up()
        seed = workflow.random_seed()
        check = await self._check_source()
        self._mind(check.gaps)
        if not check.changed:
            self._matched_under = seed
            return check.at
        if self._copies >= most:
            cause = f"Files kept changing through {MOST_BACKUPS} backups, such as {', '.join(check.examples)}."
            fix = "Stop whatever writes there, or add it to backup.exclude if it may be lost."
            raise CallFailed("source_changing", cause, fix)
        await self._require_same_disks()
        await self._back_up()
        return None

    async def _require_same_disks(self) -> None:
        """What looks like changed files may be a wipe, and a backup of that would take the good one's place."""
        if workflow.patched("same-disks-before-another-backup"):
            query = VmQuery(pool=self._run.policy.pool, target=self._vm.path)
            found = await call(ProviderActivities.inspect_vms, query, "Check that the disks are still the same")
            # After a Reset, the backup that it found finished may be older than it thinks.
            since = workflow.info().workflow_start_time if self._run.may_have_been_reset else self._copied_at
            if not found or restarted_unseen(self._vm, found[0].operations, since):
                summary = f"{self._vm.name} was restarted or deleted while the run was at work in it."
                raise CallFailed("vm_changed", summary, "Look at the VM's operations.")

    async def _back_up(self) -> None:
        spec = self._next_spec()
        self._copies, self._copied_at, self._unfinished = self._copies + 1, workflow.now(), None
        self._run.display.show(Phase.BACKING_UP, f"Backing up {', '.join(spec.paths)} to {spec.location}.")
        try:
            self._keep(
                await wait_for_guest(
                    GuestActivities.back_up, guest_job(self._vm, self._node, spec), "Back up Local SSD"
                )
            )
        except (Stopped, CallFailed) as end:
            if isinstance(end, Stopped) or end.reason == "guest_overdue":
                self._unfinished = spec
                await self.stop_copying()
            raise
        await self._note_owed(self._vm if self._wants_restore else None)

    async def _check_source(self) -> CheckedSource:
        assert self._backup is not None
        job = guest_job(self._vm, self._node, self._backup.spec, self._backup)
        return await wait_for_guest(GuestActivities.check_source, job, "Check that the source still matches the backup")

    @property
    def _wants_restore(self) -> bool:
        return self.plan.wants_restore(self._reasons())

    async def _note_owed(self, to: Machine | None, *, erased: bool = False, patch: str = "owed-restores") -> None:
        """Tells the guard that the backup is owed `to` this VM, or to none. No earlier one of the same files is."""
        earlier = [o.location for o in self._hold.owed if o.boot == boot_of(self._vm) and not o.erased]
        earlier += self._outdated
        backup, owed = self._backup, None
        if (backup is None and not earlier) or not workflow.patched(patch):
            return
        if backup is not None and to is not None:
            owed = Owed.of(backup, self._hold.machine, self._vm, workflow.info().workflow_id, workflow.now())
            owed = owed.model_copy(update={"vm": to.path, "erased": erased})
        await self._hold.owe(
            owed, settled=[*earlier, *([backup.spec.location] if backup else [])], surely=not self.erasure_is_coming
        )

    async def _may_be_erased(self, vm: Machine, *, already: bool) -> None:
        if self._backup is not None and self._wants_restore:
            # A patch of its own, so that it holds too for a run that made its backup under the first release.
            await self._note_owed(vm, erased=already, patch="owed-at-the-end")

    async def restore(self, vm: Machine) -> None:
        """`vm` is the machine as it is now. Raises unless all its files are back and verified."""
        self._restore_began = True
        await self._recall_a_later_backup()
        await self._restore(vm)
        self._checkpoints.note(finished=True)

    async def _restore(self, vm: Machine) -> None:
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
            await restore(vm, self._node, self._backup)
        except NeedsHuman as failure:
            self._is_worth_naming = failure.reason not in ("backup_missing", "backup_corrupt")
            await self._may_be_erased(vm, already=True)
            raise
        self._is_worth_naming = False
        await self._note_owed(None)

    async def _recall_a_later_backup(self) -> None:
        """A Reset may have taken the run back to between two of its backups."""
        if self._backup is None or not self._run.must_look_back("look-for-a-forgotten-backup"):
            return
        found = await call(find_earlier_backup, self._vm, "Look for a backup from before the Reset")
        if found is None or found.backup is None or found.backup.order <= self._backup.order:
            return
        is_own = found.run_started_at == workflow.info().workflow_start_time
        if self._matched_under == workflow.random_seed():
            self._outdated += [found.backup.spec.location] * is_own
        elif is_own or (found.intents and not found.finished):  # a later run may have taken the repair over
            self._keep(found.backup)

    async def _restored_by_an_earlier_execution(self) -> bool:
        """Takes over the backup of a run that was reset or terminated, unless that run saw it through."""
        checkpoint = await call(find_earlier_backup, self._vm, "Look for an earlier backup")
        if checkpoint is not None and checkpoint.backup is not None:
            if checkpoint.finished:
                self._run.display.notes.append(f"An earlier execution saw to {checkpoint.backup.spec.location}.")
            else:
                self._keep(checkpoint.backup)
            return checkpoint.finished
        if self._run.retry is not None and self._hold.owed:
            raise NeedsHuman("restore_owed", f"The backup at {self._hold.owed[-1].location} is still to be restored.")
        if self._waiver is None:
            self._waive("the VM had stopped before this run could save its files")
        return False

    def _keep(self, backup: Backup) -> None:
        self._backup = backup
        self._checkpoints.note(backup=backup.model_copy(update={"warnings": ()}), wants_restore=self._wants_restore)
        self._run.display.details["backup"] = backup_details(backup, self._survey)

    async def skip_restore(self, why: str) -> None:
        if not self._restore_began:
            self._restore_began = True
            await self._recall_a_later_backup()
        if self._backup is not None:
            self._run.display.details["restore"] = {"restored": False, "why": why}
            self._run.display.notes.append(f"The backup was not restored: {why}.")
        await self._note_owed(None)
        self._checkpoints.note(finished=True)

    def _mind(self, gaps: Sequence[Gap]) -> None:
        """Where the run need not stop for what the backup leaves out, the rest is still saved."""
        if gaps and self._must_have_a_backup:
            raise CallFailed(gaps[0].reason, " ".join(gap.message for gap in gaps), " ".join(gap.fix for gap in gaps))
        if gaps:
            why = " ".join(gap.message for gap in gaps)
            self._run.display.details["backup_waiver"] = {"policy": self._policy.need, "why": why.rstrip(".")}
            self._run.display.notes.append(why)

    @property
    def _must_have_a_backup(self) -> bool:
        return self._policy.need is BackupNeed.REQUIRED and not self.erasure_is_coming

    def _failed(self, failure: CallFailed) -> None:
        if failure.reason == "vm_changed" and not self.erasure_is_coming:
            raise failure
        if self._must_have_a_backup:
            reports = bool(self._reasons())
            what = "reported" if reports else "disrupted"
            summary = f"{self._vm.name} was not {what}, because it has no verified backup. {failure.summary}"
            without = report_without_backup(self._vm, self._reasons())
            instead = f" To give up the data instead: {without}." if self._policy.waivable and reports else ""
            raise NeedsHuman(failure.reason, summary, f"{failure.next_step} {commands.then_again()}{instead}")
        self._waive(failure.summary.rstrip("."))

    def _waive(self, why: str, **who: str) -> None:
        self._waiver = why
        self._run.display.details["backup_waiver"] = {"policy": self._policy.need, "why": why, **who}
