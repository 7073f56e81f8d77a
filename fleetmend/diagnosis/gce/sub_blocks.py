"""Whether a sub-block can be reported, and what to tell whoever approves."""

from collections.abc import Collection, Sequence

from fleetmend.contracts.acts import SharedAct
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.policy import BackupNeed, BackupPolicy
from fleetmend.contracts.requests import FaultReason
from fleetmend.contracts.sub_blocks import Component, SubBlock
from fleetmend.contracts.text import counted, inert, some
from fleetmend.diagnosis.actions import Objection, request_id
from fleetmend.diagnosis.gce.eligibility import customer_reported, pending_repair

_MOST_NAMED = 20


def report_of(sub_block: SubBlock, leader: Vm, component: Component) -> SharedAct:
    last_failure = next((op for op in reversed(sub_block.reports) if op.failed), None)
    return SharedAct(
        path=sub_block.path,
        id=sub_block.id,
        request_id=request_id(f"reportFaulty {sub_block.id}", leader, last_failure),
        component=component,
        machines=tuple(vm.id for vm in sub_block.running),
    )


def who_is_unprepared(sub_block: SubBlock, prepared: Collection[str]) -> Objection | None:
    """The report would stop them too, with no drain and no backup. `prepared` are ids."""
    if sub_block.strangers or sub_block.unseen:
        who = some(sub_block.strangers) or f"{counted(sub_block.unseen, 'VM')} that the project does not list"
        return Objection(
            "others_in_sub_block",
            f"The sub-block also runs what is not in this pool, and could be neither drained nor backed up: {who}.",
            "Stop those VMs, or report the faulty hosts one by one.",
        )
    if newcomers := [vm.name for vm in sub_block.running if vm.id not in prepared]:
        summary = f"{some(newcomers)} came up in the sub-block while the run waited, so nothing was sent."
        return Objection("sub_block_changed", summary, "Run this again.")
    return None


def objections(sub_block: SubBlock, others: Sequence[Vm], with_runs: Collection[str]) -> list[Objection]:
    """`with_runs` are the paths of the machines that have an open run."""
    found = [who_is_unprepared(sub_block, [vm.id for vm in sub_block.running])]
    if any(op.unfinished for op in sub_block.reports):
        next_step = "Once a VM of it is REPAIRING, and no sooner, report-faulty-host follows that VM's repair."
        found.append(Objection("under_repair", "The sub-block has been reported already.", next_step))
    elif reported := [vm.name for vm in others if customer_reported(vm.maintenance) and pending_repair(vm)]:
        summary = f"The host of {some(reported)} has been reported, and its repair has not begun."
        found.append(Objection("under_repair", summary, "Run this again once that VM has stopped."))
    if opted_out := [vm.name for vm in others if vm.opted_out]:
        summary = f"The report would stop {some(opted_out)}, which opted out of fleetmend."
        found.append(Objection("opted_out", summary, "Remove that label to let fleetmend act."))
    if busy := [vm.name for vm in others if vm.path in with_runs]:
        summary = f"Another run is at work in the sub-block, on {some(busy)}."
        found.append(Objection("sub_block_busy", summary, "Wait for it or cancel it: `fleetmend status` lists it."))
    return [each for each in found if each]


def describe_report(shared: SharedAct, reasons: Sequence[FaultReason]) -> str:
    given = [inert(str(reason), 500) for reason in reasons if reason != FaultReason()]
    return (
        f"Report a whole sub-block as faulty: {shared.name} ({'; '.join([shared.component, *given])}). Google then "
        f"stops all of its {counted(len(shared.machines), 'running VM')} for a repair, which can take two weeks. "
        "This cannot be undone."
    )


def describe_others(others: Sequence[Vm], backup: BackupPolicy) -> str:
    if not others:
        return "No other VM runs in the sub-block."
    saved = {
        BackupNeed.REQUIRED: "Each is drained and backed up first, or nothing is sent. No waiver here covers them.",
        BackupNeed.SKIP: "Each is first drained, but NONE IS BACKED UP.",
    }.get(backup.need, "Each is first drained, but one whose backup fails LOSES ITS FILES.")
    return (
        f"The report also stops {some((vm.name for vm in others), _MOST_NAMED)}, and erases "
        f"{counted(sum(vm.local_ssds for vm in others), 'Local SSD')} of theirs. {saved}"
    )
