"""Putting a backup back, and finding out which are still owed."""

from fleetmend.activities.guest.activities import GuestActivities
from fleetmend.activities.other_runs import find_unrestored
from fleetmend.contracts.backups import Backup
from fleetmend.contracts.guard import MachineRef, Owed
from fleetmend.contracts.guard_status import GuardStatus
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.results import Phase
from fleetmend.contracts.sizes import spoken_files
from fleetmend.workflows.engine.calls import call
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallFailed, NeedsHuman
from fleetmend.workflows.maintenance.guest import guest_job, wait_for_guest


async def restore(vm: Machine, node: str | None, backup: Backup) -> None:
    display = current_run().display
    display.show(Phase.RESTORING, f"Restoring {backup.spec.location} to {vm.name}.")
    try:
        restored = await wait_for_guest(
            GuestActivities.restore, guest_job(vm, node, backup.spec, backup), "Restore Local SSD"
        )
    except CallFailed as failure:
        display.details["restore"] = {"restored": False, "reason": failure.reason, "why": failure.summary}
        raise NeedsHuman(failure.reason, f"Its files are not all back. {failure.summary}", failure.next_step) from None
    display.details["restore"] = {"restored": True, "files": restored.files, "bytes": restored.bytes}
    display.notes += [f"Restored and verified {spoken_files(restored.files, restored.bytes)}.", *restored.notes]


async def owed_to(machine: MachineRef, guard: GuardStatus | None) -> list[Owed]:
    """Oldest first. The run that left it held may know of one that the guard does not."""
    if guard is None:
        return []
    owed = [each for each in guard.owed if each.machine.is_same_as(machine)]
    for holder in [] if owed else guard.holders:
        if holder.as_machine.is_same_as(machine) and holder.state != "waiting":
            owed += filter(None, [await call(find_unrestored, holder, "Look for a backup that was not restored")])
    return owed
