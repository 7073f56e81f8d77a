"""Whether a repair that has ended worked."""

from dataclasses import dataclass
from datetime import timedelta

from fleetmend.contracts.durations import spoken
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.machines import Action
from fleetmend.contracts.repairs import Repair
from fleetmend.diagnosis.actions import Objection
from fleetmend.diagnosis.gce.google_errors import STOCKOUT, meaning_of
from fleetmend.diagnosis.gce.repair_progress import has_moved, may_be_wiped

# Google's guides have said both "a replacement host" and "the same host, repaired" for these.
_SOMETIMES_IN_PLACE = ("a3-highgpu-8g", "a3-megagpu-8g")
BY_HAND = "Follow the VM in the Google Cloud console, and ask Google's support if it stays so."
_ASK_GOOGLE = "Keep the node out of service and open a case with Google, quoting the operations in this result."


@dataclass(frozen=True)
class RepairVerdict:
    worked: bool
    reason: str
    summary: str
    next_step: str = ""


def repairs_in_place(vm: Vm, reservation_mode: str | None) -> bool:
    if reservation_mode is None:
        return vm.machine_type.startswith("a4x-")
    return reservation_mode == "ALL_CAPACITY"


def failure_of(repair: Repair) -> RepairVerdict | None:
    op = repair.operation
    if op is None or not op.failed:
        return None
    meaning = meaning_of(op.error)
    summary = f"Google's {op.type} operation for {repair.before.name} failed with {op.error.rstrip('.')}."
    return RepairVerdict(False, meaning.reason, summary, meaning.fix)


def judge_repair(repair: Repair, after: Vm, in_place: bool, shortest_repair_in_place: timedelta) -> RepairVerdict:
    before = repair.before
    if failure := failure_of(repair):
        return failure
    if has_moved(repair):
        how = "moved" if may_be_wiped(repair) else "was migrated live"
        how = "was recreated by its instance group and moved" if after.id != before.id else how
        return RepairVerdict(True, "moved_to_new_host", f"{after.name} {how} from host {before.host} to {after.host}.")
    if before.host is None or after.host is None:
        when = "before the repair" if before.host is None else "now"
        return RepairVerdict(
            False,
            "host_unknown",
            f"{after.name} is running again, but Google shows no physical host {when}, so nothing proves that "
            "it left the faulty one.",
            "Test the node before you return it to service.",
        )
    if repair.forestalled:
        return RepairVerdict(
            False,
            "recreated_unreported",
            f"{after.name} was recreated on its faulty host {after.host}, as by GKE's auto-repair or an upgrade, "
            "and nothing shows that GKE had reported that host.",
            "Run this again with --again, to report it.",
        )
    away = after.last_start - repair.since if after.last_start else timedelta(0)
    took_days = before.machine_type in _SOMETIMES_IN_PLACE and away >= shortest_repair_in_place
    if in_place or took_days or (repair.action is Action.START_REPAIR and not repair.after_report):
        return RepairVerdict(True, "repaired_in_place", f"{after.name} is back on its repaired host {after.host}.")
    return RepairVerdict(
        False,
        "same_host",
        f"{after.name} came back on the reported host {after.host}, though its reservation should move it.",
        _ASK_GOOGLE,
    )


def nothing_happened(repair: Repair, waited: str) -> RepairVerdict:
    return failure_of(repair) or RepairVerdict(
        False,
        "nothing_happened",
        f"Google accepted the request for {repair.before.name}, but {waited} later the VM has not been stopped "
        "or moved. It may still be at any time, which would erase its Local SSD.",
        _ASK_GOOGLE,
    )


def stuck(repair: Repair, why: str) -> Objection:
    operation = repair.operation
    summary = f"Google's operation {operation.name if operation else ''} for {repair.before.name} is stuck. {why}"
    return Objection("operation_stuck", f"{summary} The VM may still be stopped at any time.", BY_HAND)


def overdue(repair: Repair, limit: timedelta) -> Objection:
    summary = f"{repair.before.name} is still {(repair.vm or repair.before).status} after {spoken(limit)} of repair."
    failure = failure_of(repair)
    return Objection("repair_overdue", f"{summary} {failure.summary if failure else ''}".strip(), BY_HAND)


def depleted(vm: Vm, waited: timedelta) -> Objection:
    summary = (
        f"No healthy host was free for {vm.name} after {spoken(waited)}, so it was told to stop, "
        f"as repair.when_depleted asks. It is {vm.status}."
    )
    return Objection("block_depleted", summary, STOCKOUT.fix)


def stockout_in(repair: Repair, limit: timedelta) -> Objection | None:
    """By Google's own record: a deadline can fall while a start is under way, which then says nothing."""
    failed = [op for op in repair.operations if op.type == "start" and op.failed]
    if not failed or meaning_of(failed[-1].error) is not STOCKOUT:
        return None
    summary = f"{repair.before.name} could not be started within {spoken(limit)} ({failed[-1].error_code})."
    return Objection(STOCKOUT.reason, summary, STOCKOUT.fix)


def deleted(repair: Repair) -> Objection:
    failure, operation = failure_of(repair), repair.operation
    summary = f"{repair.before.name} was deleted during the repair. {failure.summary if failure else ''}".strip()
    if repair.before.scheduler == "Slurm" and operation and not (operation.unfinished or operation.failed):
        return Objection("vm_deleted", f"{summary} Google has the report.", "Slurm makes a new VM for the next job.")
    return Objection("vm_deleted", summary, "Google may not have marked the host as faulty; tell its support.")


def how_to_start_by_hand(vm: Vm) -> str:
    return (
        f"Once its work has been moved off, `gcloud compute instances perform-maintenance {vm.name} "
        f"--zone {vm.zone} --project {vm.project}` starts it now, and loses what was written to Local SSD since "
        "the run's backup. The run follows it either way."
    )
