"""Compute Engine: reads are tried, and writes are asked about."""

from collections.abc import Sequence

from fleetmend.activities.errors import AdapterError
from fleetmend.config.kubernetes import ReportVia
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.text import counted, some
from fleetmend.diagnosis.gce.repair_verdict import repairs_in_place
from fleetmend.diagnosis.ledger.slots import confirmed_cap
from fleetmend.workers.doctor.checks import Check, Checks, failed, failure, ok, unchecked, warning
from fleetmend.workers.doctor.permissions import FOLLOW, ON_A_VM, needed_on_a_vm
from fleetmend.workers.doctor.pool import Pool

_CHECK_PLACE = "Check the pool's gce.project, gce.zones and gce.names."
# The lower published rate, 2.34 faults in 1,000 node-days, times 8.5 days for each.
_USUALLY_AWAY = 0.02


def _grant(permissions: Sequence[str], pool: Pool) -> str:
    return (
        f"Grant this Google identity {', '.join(permissions)} on the project {pool.settings.gce.project}. "
        "docs/setup/google-access.md has the least roles."
    )


def _refused(name: str, error: AdapterError, permission: str, pool: Pool) -> Check:
    if error.reason != "permission_denied":
        return failure(name, error, _CHECK_PLACE)
    # The adapter's own fix is a role that can also delete VMs, which observing has no need of.
    others = "" if permission in error.message else " Check too that the project exists and has the API enabled."
    return failed(name, error.message, _grant([permission], pool) + others)


async def inventory(pool: Pool) -> Checks:
    gce = pool.settings.gce
    where = f"{gce.project} ({some(gce.zones) or 'every zone'})"
    try:
        vms = await pool.vms()
    except AdapterError as error:
        if error.reason in ("not_found", "google_error"):
            yield failed("compute", error.message, _CHECK_PLACE)
        else:
            yield _refused("compute", error, "compute.instances.list", pool)
        return
    if not vms:
        named = "" if tuple(gce.names) == ("*",) else f" whose name fits the shell pattern {' or '.join(gce.names)}"
        yield warning("compute", f"The pool has no VM in {where}{named}.", _CHECK_PLACE)
    elif repairable := pool.repairable(vms):
        yield ok("compute", f"{counted(len(vms), 'VM')} in {where}; {len(repairable):,} of a reportable machine type.")
    else:
        types = some({vm.machine_type for vm in vms})
        fix = f"{_CHECK_PLACE} If Google takes reports for such a type, add it to repair.machine_types."
        yield warning("compute", f"No VM in {where} has a reportable machine type; they are {types}.", fix)
    scheduled = [vm for vm in await pool.subjects() if vm.scheduler]
    if scheduled and not (pool.settings.has_scheduler or pool.settings.no_drain):
        summary = f"Nothing can drain {some(vm.name for vm in scheduled)}, of {scheduled[0].scheduler}."
        yield pool.for_acting(failed("compute.drain", summary, "Give the pool `kubernetes` or `slurm`, or no_drain."))


async def reads(pool: Pool) -> Checks:
    if not (vms := await pool.subjects()):
        yield unchecked("compute.read", "There is no VM to read.")
        return
    vm, refusals = vms[0], []
    for permission, read in (
        ("compute.instances.get", pool.compute.refresh),
        ("compute.zoneOperations.list", pool.compute.operations),
    ):
        try:
            await read(vm)
        except AdapterError as error:
            refusals.append(_refused("compute.read", error, permission, pool))
    for check in refusals or [ok("compute.read", f"Read {vm.name} and its operations.")]:
        yield check


async def reservation(pool: Pool) -> Checks:
    if vm := next((vm for vm in await pool.subjects() if vm.reservation), None):
        if mode := await pool.compute.reservation_mode(vm):
            yield ok("compute.reservation", f"The reservation of {vm.name} is in mode {mode}.")
            if repairs_in_place(vm, mode):
                yield _room_for_repairs(pool, len(await pool.subjects()))
        else:
            summary = f"The mode of {vm.name}'s reservation is not shown, so plans cannot tell how long a repair takes."
            fix = "Grant compute.reservations.get on the project that owns the reservation."
            yield warning("compute.reservation", summary, fix)
    elif await pool.subjects() and pool.settings.repair.require_reservation:
        fix = "Ask your Google account team, or set repair.require_reservation to false to let Google decide."
        yield warning("compute.reservation", "No VM uses a reservation, so every report would be refused.", fix)


def _room_for_repairs(pool: Pool, vms: int) -> Check:
    caps = (pool.config.budget.out_of_service, pool.settings.budget.out_of_service)
    cap, usual = min(cap for cap in caps if cap is not None), round(vms * _USUALLY_AWAY)
    share = pool.config.budget.confirmed_share_of(pool.settings.budget)
    if pool.settings.probe and pool.settings.reaches_guests:
        cap += confirmed_cap(share, vms)
    if cap >= usual:
        return ok("compute.budget", f"The budget lets {cap:,} of {counted(vms, 'VM')} be away for repair.")
    summary = (
        f"Repairs in this reservation take 3 to 14 days, so at published failure rates {usual:,} or more of "
        f"{vms:,} VMs are away at a time. The budget allows {cap:,}, and the rest would wait in service."
    )
    fix = "Let fleetmend probe the pool's guests, with budget.confirmed_share at 0.1. See docs/setup/sizing.md."
    return warning("compute.budget", summary, fix)


async def writes(pool: Pool) -> Checks:
    name = "compute.act"
    if not (vms := await pool.subjects()):
        yield unchecked(name, "There is no VM on which to test the permissions.")
        return
    vm, recreates = vms[0], pool.enters_guests and any(vm.instance_group for vm in vms)
    wanted = needed_on_a_vm(pool.settings, reports_by_label=await _reports_by_label(pool, vms), recreates=recreates)
    try:
        held = await pool.compute.permissions_among(vm, wanted)
        lacking = {permission: ON_A_VM[permission] for permission in wanted if permission not in held}
        if not await _may_follow(pool, vm):
            lacking[FOLLOW] = "follow an operation"
    except AdapterError as error:
        yield unchecked(name, error.message, error.fix)
        return
    if lacking:
        summary = f"This identity may not {', or '.join(lacking.values())}."
        yield pool.for_acting(failed(name, summary, _grant(list(lacking), pool)))
    else:
        yield ok(name, f"Has every permission that a repair of {vm.name} needs.")


async def _reports_by_label(pool: Pool, vms: Sequence[Vm]) -> bool:
    if pool.settings.kubernetes is None:
        return False
    labelled = {node.vm for node in await pool.known_nodes() if node.gke}
    return pool.settings.kubernetes.report_via is ReportVia.LABEL or all(vm.path in labelled for vm in vms)


async def _may_follow(pool: Pool, vm: Vm) -> bool:
    """It is no permission on a VM, so it is tried: only who has it is told that an operation does not exist."""
    try:
        await pool.compute.get_operation(vm, "fleetmend-doctor")
    except AdapterError as error:
        if error.reason != "permission_denied":
            raise
        return False
    return True
