"""What the config and the request mean for a VM's Local SSD, and how a plan and a question say that."""

from collections.abc import Sequence

from fleetmend.contracts.backups import Backup, Survey
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.policy import BackupNeed, BackupPolicy, RestoreRule
from fleetmend.contracts.requests import Behavior, FaultReason, MayReport, Request
from fleetmend.contracts.sizes import spoken_files
from fleetmend.contracts.text import counted, inert, some
from fleetmend.diagnosis.actions import Objection


class BackupPlan:
    def __init__(self, vm: Machine, policy: BackupPolicy, request: Request | None, *, by_flags: bool) -> None:
        """`by_flags` says that the run is served by its own command."""
        self._vm, self._policy, self._by_flags = vm, policy, by_flags
        self.disks = vm.local_ssds
        self._wanted = self.disks > 0 and self._policy.need is not BackupNeed.SKIP
        self.backs_up = self._wanted and self._policy.destination is not None
        self.asks_for_none = self.disks > 0 and isinstance(request, MayReport) and request.no_backup
        self.declined = self.asks_for_none and self._wanted
        """Whether the request asks for no backup where the config wants one. Only a person can grant that."""

    def blockers(self) -> tuple[Objection, ...]:
        name = self._vm.name
        if self.asks_for_none and not self._policy.waivable:
            summary = f"The pool of {name} does not let a backup be waived (backup.waivable)."
            return (Objection("backup_not_waivable", summary, "Run this without --no-backup."),)
        if not self._wanted or self.backs_up or self.declined or self._policy.need is BackupNeed.BEST_EFFORT:
            return ()
        summary = f"The repair erases the Local SSD of {name}, and no backup destination is set."
        how = "Add --backup-to with" if self._by_flags else "Restart the workers with backup.destination set to"
        instead = " To give up the data instead, add --no-backup --mode approve." if self._policy.waivable else ""
        return (
            Objection("backup_not_configured", summary, f"{how} gs://BUCKET/PREFIX or a mounted directory.{instead}"),
        )

    def wants_restore(self, reasons: Sequence[FaultReason]) -> bool:
        corruption = any(reason.behavior is Behavior.SILENT_DATA_CORRUPTION for reason in reasons)
        return self._policy.restore is RestoreRule.ALWAYS or (
            self._policy.restore is RestoreRule.AUTO and not corruption
        )

    @property
    def _would_back_up(self) -> bool:
        return not self.declined and (self.backs_up or bool(self.blockers()))

    def describe_check(self) -> str | None:
        checks = "that the login can read all of it, and that the destination has room"
        return f"Find the data on Local SSD, and check {checks}." if self._would_back_up else None

    def describe_backup(self, built_in: Sequence[str]) -> str | None:
        if not self._would_back_up:
            return f"Give up the data on {counted(self.disks, 'Local SSD')}, with no backup." if self.disks else None
        what = ", ".join(self._filled(self._policy.paths)) or "every file system on Local SSD"
        destination = self._policy.destination or "a destination that is not set yet"
        return (
            f"Back up {what} to {destination}, and verify it by checksum. "
            f"The repair erases {counted(self.disks, 'Local SSD')}. "
            + _leaving_out(built_in, self._filled(self._policy.exclude))
        )

    def describe_restore(self, reasons: Sequence[FaultReason]) -> str | None:
        return "Restore the backup, and verify it." if self._would_back_up and self.wants_restore(reasons) else None

    def data_at_risk(self, found: Survey | None, waiver: str | None) -> str:
        if not self._vm.local_ssds:
            return "The VM has no Local SSD."
        # A question's id follows from its text, so what a release has asked must stay word for word.
        erased = "Its Local SSD is erased" if found and self.disks == 1 else f"{self.disks} Local SSDs are erased"
        if self.declined:
            return f"{erased}, with NO backup: approving waives it, under your name."
        if not self.backs_up or waiver:
            return f"{erased}, with NO backup{f': {waiver}' if waiver else ''}."
        proviso = "verified" if self._policy.need is BackupNeed.REQUIRED else "tried, and the run goes on if it fails"
        paths = self._filled(self._policy.paths) or (found.paths if found else ())
        if found is None:
            return (
                f"{erased}. First a backup of {', '.join(paths)} to "
                f"{self._policy.destination} is {proviso}; anything else on them is lost."
            )
        size = spoken_files(found.files, found.bytes)
        saved = f"First a backup of {size} in {some(paths, 8)} to {self._policy.destination} is {proviso}."
        if str(self._policy.destination).startswith("gs://"):
            saved += " Whoever can read that bucket can read it."
        told = [*(gap.message for gap in found.gaps), *found.warnings[:2]]
        facts = [saved if paths else "No file on them needs saving.", _leaving_out(found.left_out, self._lost(found))]
        return " ".join(filter(None, [f"{erased}.", *facts, *(inert(text, 400) for text in told)]))

    def _lost(self, found: Survey) -> tuple[str, ...]:
        """Devices that are used raw have no paths to meet, and go by their patterns."""
        return (*found.excluded, *(each for each in self._filled(self._policy.exclude) if each.startswith("/dev/")))

    def _filled(self, templates: Sequence[str]) -> tuple[str, ...]:
        return tuple(template.replace("{name}", self._vm.name) for template in templates)


def backup_details(backup: Backup, found: Survey | None) -> dict[str, object]:
    return {
        "location": backup.spec.location,
        "paths": backup.spec.paths,
        **backup.model_dump(exclude={"spec"}),
        **({"left_out": (*found.left_out, *found.excluded)} if found else {}),
        "warnings": (*dict.fromkeys((*(found.warnings if found else ()), *backup.warnings)),),
    }


def _leaving_out(built_in: Sequence[str], excluded: Sequence[str]) -> str:
    remade = f"Left out, since a boot makes them again: {inert('; '.join(built_in), 900)}." if built_in else ""
    return f"{remade} {f'LOST, by backup.exclude: {inert(some(excluded, 8), 900)}.' if excluded else ''}".strip()
