"""Backups and the site's check: the settings, and one login to see what a backup would meet."""

import uuid
from functools import partial

from fleetmend.activities.errors import AdapterError
from fleetmend.activities.guest.access import Guests, seen_through
from fleetmend.config.policy import policy_for
from fleetmend.contracts.backups import BackupSpec, Survey
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.names import TASK_QUEUE
from fleetmend.contracts.policy import BackupNeed, EmptyDirs
from fleetmend.contracts.sizes import spoken_files
from fleetmend.contracts.text import some
from fleetmend.workers.doctor.checks import Check, Checks, failed, failure, ok, unchecked, warning
from fleetmend.workers.doctor.pool import Pool

_TRY_WRITES = "`fleetmend doctor --try-writes` does that."
_SET_DESTINATION = "Set backup.destination to gs://BUCKET/PREFIX or to a directory that the guests mount."


async def backups(pool: Pool) -> Checks:
    vms = await pool.subjects()
    yield pool.for_acting(_settings(pool, vms))
    if not pool.enters_guests:
        return
    running = sorted((vm for vm in vms if vm.running and not vm.opted_out), key=lambda vm: not vm.local_ssds)
    name = "backup.guest" if pool.settings.uses_jobs else "backup.ssh"
    if not running:
        yield unchecked(name, "There is no running VM to try.")
    elif pool.settings.uses_jobs and not (pool.try_writes and _spec(pool, running[0])):
        yield unchecked(name, "The data, the destination and the image cannot be tried without a Job.", _TRY_WRITES)
    else:
        yield pool.for_acting(await _enter(name, pool, running[0]))
    if (destination := pool.settings.backup.destination or "").startswith("gs://") and not pool.try_writes:
        why = f"Only a write would show whether guests can write to {destination}, and that it is not public."
        readers = "Also see who can read it: every user of a VM can use the VM's service account."
        yield unchecked("backup.bucket", why, f"{_TRY_WRITES} {readers}")


def _settings(pool: Pool, vms: list[Vm]) -> Check:
    backup = pool.settings.backup
    if backup.destination is None and pool.settings.drain.empty_dirs is EmptyDirs.SAVE:
        return failed("backup", "drain.empty_dirs is save, and there is nowhere to save to.", _SET_DESTINATION)
    if pool.backs_up:
        return ok(
            "backup",
            f"Set to copy {', '.join(backup.paths) or 'all Local SSD'} to {backup.destination} ({backup.policy}).",
        )
    if backup.policy is BackupNeed.SKIP:
        return ok("backup", "backup.policy is skip: a repair discards Local SSD.")
    if not vms:
        why = "There is no destination, and no VM to show whether one is needed."
        return unchecked("backup", why, f"For VMs with Local SSD: {_SET_DESTINATION}")
    if not any(vm.local_ssds for vm in vms):
        return ok("backup", "No VM has Local SSD, so none is needed.")
    fix = f"{_SET_DESTINATION} If Local SSD holds nothing of value, set backup.policy to skip."
    if backup.policy is BackupNeed.REQUIRED:
        return failed("backup", "There is no destination, so repairs of VMs with Local SSD are refused.", fix)
    return warning("backup", "There is no destination, so a repair discards Local SSD.", fix)


def _spec(pool: Pool, vm: Vm) -> BackupSpec | None:
    policy = policy_for(pool.config, pool.name, TASK_QUEUE).backup
    return policy.spec_for(vm, "doctor") if pool.backs_up and vm.local_ssds else None


async def _enter(name: str, pool: Pool, vm: Vm) -> Check:
    try:
        found = await _survey(pool, vm, _spec(pool, vm))
    except AdapterError as error:
        return failure(name, error)
    if found is None:
        return ok(name, f"Logged in to {vm.name} and ran Python.")
    if found.gaps:
        grade = failed if pool.settings.backup.policy is BackupNeed.REQUIRED else warning
        said, fixes = zip(*((gap.message, gap.fix) for gap in found.gaps), strict=True)
        return grade(name, f"On {vm.name}: {' '.join(said)}", " ".join(fixes))
    size = f"{'' if found.whole else 'at least '}{spoken_files(found.files, found.bytes)}"
    where = some(found.paths or pool.settings.backup.paths) or "no mount"
    summary = f"On {vm.name}, {size} in {where} can be read, and the destination has room."
    if pool.settings.backup.exclude:
        summary += f" backup.exclude lets go of {some(found.excluded) or 'no file that was seen'}."
    if found.warnings:
        return warning(name, f"{summary} {' '.join(found.warnings[:3])}", "See that this is acceptable.")
    return ok(name, summary)


async def _survey(pool: Pool, vm: Vm, spec: BackupSpec | None) -> Survey | None:
    guests = Guests(pool.config, pool.schedulers)
    if spec is None or not pool.try_writes:
        return await guests.over_ssh(pool.name, pool.compute, vm).examine(spec)
    node = await pool.schedulers[pool.name].find_node(vm) if pool.settings.uses_jobs else None
    guest = guests.reach(pool.name, pool.compute, vm, node.name if node else None)
    return await seen_through(partial(guest.survey, spec, uuid.uuid4().hex, pool.timeout))
