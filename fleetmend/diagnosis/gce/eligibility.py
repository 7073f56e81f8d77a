"""Whether a VM's host can be reported, and whether Google is at work on it already."""

from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase

from fleetmend.contracts.acts import Checkpoint, Inspection
from fleetmend.contracts.durations import moment
from fleetmend.contracts.gce import Maintenance, Vm
from fleetmend.contracts.machines import RESTARTS, Action, Operation
from fleetmend.contracts.policy import RepairPolicy
from fleetmend.diagnosis.actions import Objection, accepted_request, resets

_MOVES = ("migrateOnHostMaintenance", "automaticRestart", "repair.recreateInstance")


@dataclass(frozen=True)
class UnderWay:
    action: Action
    operation: Operation | None
    resumed: bool = False
    """Whether this run began it, before a Reset."""
    drained: bool = False
    """Whether this run sent the call itself, and so had the node emptied for it."""


def why_not_reportable(vm: Vm, policy: RepairPolicy, action: Action) -> Objection | None:
    if not vm.running:
        return Objection(
            "not_running",
            f"{vm.name} is {vm.status}, and Google takes reports only for RUNNING VMs.",
            "Run this again if the fault is still there once the VM is running.",
        )
    if not any(fnmatchcase(vm.machine_type, pattern) for pattern in policy.machine_types):
        return Objection(
            "machine_type_not_supported",
            f"{vm.name} has machine type {vm.machine_type}, not one of {', '.join(policy.machine_types)}.",
            "If Google takes reports for this type, add it to the pool's repair.machine_types.",
        )
    if action is Action.START_REPAIR:
        return None
    if vm.provisioning_model == "SPOT":
        return Objection(
            "spot_not_supported",
            f"{vm.name} is a Spot VM, whose host cannot be reported through the API.",
            "Report it to Google Cloud support.",
        )
    if vm.reservation is None and policy.require_reservation:
        return Objection(
            "no_reservation",
            f"{vm.name} uses no reservation, which Google requires for a report.",
            "Ask your Google account team, or set repair.require_reservation to false to let Google decide.",
        )
    return None


def customer_reported(maintenance: Maintenance | None) -> bool:
    # The API spells it FAILURE_CUSTOMER_REPORTED; the guides, FAILURE_GPU_CUSTOMER_REPORTED.
    return maintenance is not None and any(r.endswith("CUSTOMER_REPORTED") for r in maintenance.reasons)


def _found_faulty(maintenance: Maintenance) -> bool:
    return any(reason.startswith("FAILURE") for reason in maintenance.reasons)


def pending_repair(vm: Vm) -> Maintenance | None:
    """The notice of a fault, whoever found it, whose repair has not begun."""
    notice = vm.maintenance
    return notice if notice is not None and notice.status == "PENDING" and _found_faulty(notice) else None


def may_be_started(vm: Vm) -> bool:
    return (pending := pending_repair(vm)) is not None and pending.can_reschedule


def has_startable_repair(vm: Vm) -> bool:
    """Whether Google found the fault first. Starting that repair spends none of the report allowance."""
    return may_be_started(vm) and not customer_reported(vm.maintenance)


def is_put_off(vm: Vm, beyond: datetime) -> bool:
    pending = pending_repair(vm)
    return pending is not None and pending.window_start is not None and pending.window_start > beyond


def report_awaits_a_start(seen: Inspection, under_way: UnderWay, beyond: datetime) -> bool:
    """Whether someone's report has only scheduled a repair, which may be started now."""
    vm, report = Vm.of(seen.vm), under_way.operation
    if under_way.action is not Action.REPORT or under_way.resumed:
        return False
    is_done = not report.unfinished if report else customer_reported(vm.maintenance)
    return is_done and vm.running and may_be_started(vm) and is_put_off(vm, beyond)


def describe_pending(vm: Vm) -> str | None:
    """Any maintenance that Google has announced, planned or not."""
    notice = vm.maintenance
    if notice is None or notice.status != "PENDING":
        return None
    why = f" ({', '.join(notice.reasons)})" if notice.reasons else ""
    when = f", from {moment(notice.window_start)}" if notice.window_start else ""
    early = "can" if notice.can_reschedule else "cannot"
    return f"Google has maintenance pending for {vm.name}{why}{when}, which {early} be started early."


def _last_move(seen: Inspection) -> datetime | None:
    """When the VM last came up or changed hosts, as far as can be told."""
    # An automatic restart is on record from its first attempt, while the VM is still down.
    moves = [op.ended_at for op in seen.operations if op.type in _MOVES and not op.failed and seen.vm.running]
    return max(filter(None, [seen.vm.last_start, *moves]), default=None)


def repair_under_way(seen: Inspection, evidence_at: datetime) -> UnderWay | None:
    vm, moved_at = seen.vm, _last_move(seen)
    for op in reversed(seen.operations):
        if op.type not in (Action.REPORT, Action.START_REPAIR) or op.failed:
            continue
        served = op.inserted_at is not None and moved_at is not None and op.inserted_at < moved_at
        # A VM that is stopped after an old report may have been left so on purpose.
        if op.unfinished or not (served or (vm.stopped and not op.since(evidence_at))):
            return UnderWay(Action(op.type), op)
    # The list lags, and forgets. A host stays reported for as long as the VM stays on it.
    failed = {op.name for op in seen.operations if op.failed}
    failed |= {i.operation.name for t in seen.trails for i in t.intents if i.operation and i.operation.failed}
    for checkpoint in seen.trails:
        if (
            (report := accepted_request(checkpoint))
            and report.type not in RESTARTS
            and report.name not in failed
            and vm.is_same_boot_as(checkpoint.vm)
            and vm.host
            and vm.host == checkpoint.vm.host
        ):
            return UnderWay(checkpoint.request.action, report)
    notice = vm.maintenance if isinstance(vm, Vm) else None
    if notice is None or vm.stopped:
        return None
    # The notice stays for hours after the VM is back.
    if notice.status == "ONGOING" and vm.running and moved_at and (notice.window_start or moved_at) < moved_at:
        return None
    if customer_reported(notice):
        return UnderWay(Action.REPORT, None)
    if notice.status == "ONGOING" and _found_faulty(notice):
        return UnderWay(Action.START_REPAIR, None)
    return None


def why_not_checkable(seen: Inspection, evidence_at: datetime) -> Objection | None:
    vm, under_way = seen.vm, repair_under_way(seen, evidence_at)
    if vm.stopped and not under_way:
        summary = f"{vm.name} is {vm.status}, so it cannot be checked."
        return Objection("not_running", summary, "Start it, then run this again.")
    if under_way or not vm.running:
        summary = f"{vm.name} is {vm.status}, and Google has not finished with it."
        return Objection("under_repair", summary, "Run report-faulty-host on it, which follows the repair.")
    return None


def abandoned_repair(seen: Inspection, under_way: UnderWay | None) -> Checkpoint | None:
    """Another run's checkpoint of the repair that has this VM down, which may now not show the host that it left."""
    if under_way is None or under_way.operation is None or seen.vm.running:
        return None
    checkpoints = (checkpoint for checkpoint in seen.trails if checkpoint.vm.id == seen.vm.id)
    return next(
        (t for t in checkpoints if (sent := accepted_request(t)) and sent.name == under_way.operation.name), None
    )


def why_stale(seen: Inspection, evidence_at: datetime) -> Objection | None:
    moved_at = _last_move(seen)
    # A live migration leaves no mark on the VM, and Google may forget its operation within the hour.
    elsewhere = [t.run_started_at for t in seen.trails if seen.vm.is_on_another_host_than(t.vm)]
    if (moved_at is None or moved_at <= evidence_at) and not any(time >= evidence_at for time in elsewhere):
        return None
    return Objection(
        "stale_evidence",
        f"{seen.vm.name} was started or moved after the fault was seen at "
        f"{moment(evidence_at)}. Its present host was not reported.",
        "Start a new run if the fault has come back since.",
    )


def google_will_repair(seen: Inspection, evidence_at: datetime) -> bool:
    return (isinstance(seen.vm, Vm) and has_startable_repair(seen.vm)) or repair_under_way(
        seen, evidence_at
    ) is not None


def last_restart(seen: Inspection) -> datetime | None:
    return max(filter(None, [_last_move(seen), *(op.ended_at for op in resets(seen) if not op.failed)]), default=None)


def has_booted_since(seen: Inspection, since: datetime) -> bool:
    """A live migration is no boot."""
    boots = [seen.vm.last_start, *(op.ended_at for op in resets(seen) if not op.failed)]
    return any(boot is not None and boot > since for boot in boots)


def why_restart_is_stale(seen: Inspection, evidence_at: datetime) -> Objection | None:
    if (restarted_at := last_restart(seen)) is None or restarted_at <= evidence_at:
        return None
    summary = (
        f"{seen.vm.name} was restarted at {moment(restarted_at)}, after the fault was seen at {moment(evidence_at)}."
    )
    return Objection("stale_evidence", summary, "Start a new run if the fault has come back since.")
