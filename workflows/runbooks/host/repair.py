"""Google's faulty-host procedure, for any runbook that decides that a host must be repaired."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NoReturn

from temporalio import workflow

from fleetmend.activities.schedulers.kubernetes.gke import GKE_AT_WORK
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.machines import Action, Operation
from fleetmend.contracts.nodes import NodePhase
from fleetmend.contracts.repairs import SOON, Repair
from fleetmend.contracts.requests import FaultReason
from fleetmend.contracts.text import inert
from fleetmend.diagnosis.gce.eligibility import Objection, UnderWay, describe_pending
from fleetmend.diagnosis.gce.repair_progress import may_be_wiped
from fleetmend.diagnosis.gce.repair_verdict import RepairVerdict, judge_repair, repairs_in_place
from fleetmend.workflows.engine.alerts import await_ruling
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallFailed, End, NeedsHuman, Stopped
from fleetmend.workflows.maintenance.act_once import note_operation
from fleetmend.workflows.maintenance.empty_dirs import EmptyDirSaver
from fleetmend.workflows.maintenance.inspection import require_unchanged
from fleetmend.workflows.maintenance.local_ssd import LocalSsd
from fleetmend.workflows.maintenance.out_of_service import OutOfServiceNode
from fleetmend.workflows.runbooks.host.following import Follower
from fleetmend.workflows.runbooks.host.plan import RepairPlan
from fleetmend.workflows.runbooks.host.repair_request import RepairRequest

# Each may have erased the Local SSD, with no act of ours.
_VM_CHANGED = ("vm_changed", "vm_restarted", "vm_replaced", "vm_deleted", "host_changed", "status_changed")


async def repair_host(
    plan: RepairPlan, service: OutOfServiceNode, later_reasons: Callable[[], Sequence[FaultReason]] = tuple
) -> RepairVerdict:
    """Returns once the machine is repaired and validated. `later_reasons` gives evidence that came after the plan."""
    run, before = current_run(), plan.place.vm
    if plan.action is Action.REPORT and not plan.under_way and (pending := describe_pending(before)):
        run.board.notes.append(f"When the run began: {pending}")
    if plan.unreportable:
        await _hold_for_a_person(plan, plan.unreportable, service)
    in_place = repairs_in_place(before, plan.seen.reservation_mode)

    def reasons() -> tuple[FaultReason, ...]:
        return tuple(dict.fromkeys([*plan.reasons, *later_reasons()]))

    ssd, follower = LocalSsd(before, service.guarded, reasons), None
    run.leave_trail(vm=before)
    try:
        if plan.under_way:
            operation = await _adopt(plan, plan.under_way, service, ssd)
        else:
            operation = await RepairRequest(plan, service, ssd, reasons).send()
        if service.marks is not None:
            service.marks.show(NodePhase.REPAIRING)
        await ssd.stop_copying()
        # An intent with no request id is someone else's call, which may have come before any approval or drain.
        drained = plan.under_way.drained if plan.under_way else any(intent.request_id for intent in run.intents)
        follower = Follower(
            _repair(plan, operation),
            service.guarded,
            in_place=in_place,
            drained=drained,
            back_up=ssd.secure,
            displaced=lambda: service.marks is not None and service.marks.displaced,
        )
        repair, after = await follower.follow()
    except End as end:
        await ssd.stop_copying()
        may_come = run.committed or end.reason in ("outcome_unknown", GKE_AT_WORK)
        changed = end.reason in _VM_CHANGED or (ssd.tried and not may_come and await _went_with_its_node(before, end))
        if (follower and follower.was_refused) or not (may_come or changed):
            await ssd.was_not_erased()
        else:
            await ssd.may_be_erased(already=not may_come)
        if run.committed and isinstance(end, CallFailed):
            run.board.notes.append("Google's repair goes on, and nobody follows it now.")
        raise
    else:
        wiped = may_be_wiped(repair)
        service.back_at = after.last_start if after.last_start != before.last_start else workflow.now()
        verdict = judge_repair(repair, after, in_place, run.policy.waits.shortest_repair_in_place)
        with _after(verdict):
            if wiped:
                await ssd.restore(after)
            else:
                await ssd.skip_restore("the VM never stopped, so its Local SSD is as it was")
    finally:
        ssd.say_what_became_of_the_data()
    run.leave_trail(finished=True)
    if not verdict.worked:
        raise NeedsHuman(verdict.reason, verdict.summary, verdict.next_step)
    with _after(verdict):
        # A run that was reset may have seen its node only after the new boot.
        rebooted = wiped and not (plan.under_way and plan.under_way.resumed)
        await service.validate(after, rebooted=rebooted, accelerators=plan.accelerators)
    return verdict


async def _went_with_its_node(vm: Vm, end: End) -> bool:
    """When GKE's auto-repair or an upgrade recreates a VM, the change in its node can be the first sign."""
    if end.reason not in ("node_deleted", "node_replaced") or not workflow.patched("vm-went-with-its-node"):
        return False
    try:
        await require_unchanged(vm, "", "")
    except (Stopped, CallFailed):
        return True
    return False


async def _hold_for_a_person(plan: RepairPlan, obstacle: Objection, service: OutOfServiceNode) -> NoReturn:
    await service.cordon(NodePhase.DRAINING)
    await await_ruling()
    current_run().stop_if_cancelled()
    fault = "; ".join(inert(reason.description or str(reason), 200) for reason in plan.reasons)
    raise NeedsHuman(
        obstacle.reason,
        f"{plan.place.vm.name} has a fault that calls for a new host ({fault}), but nothing was drained or reported. "
        f"{obstacle.summary}",
        f"Move its work off. {obstacle.next_step} Or save its Local SSD and replace the VM yourself, "
        "if you can get the capacity again.",
    )


@contextlib.contextmanager
def _after(verdict: RepairVerdict) -> Iterator[None]:
    """Whatever fails now, the message first says how the repair itself went."""
    try:
        yield
    except NeedsHuman as failure:
        raise NeedsHuman(failure.reason, f"{verdict.summary} {failure.summary}", failure.next_step) from None


async def _adopt(plan: RepairPlan, under_way: UnderWay, service: OutOfServiceNode, ssd: LocalSsd) -> Operation | None:
    run = current_run()
    await service.cordon(NodePhase.REPAIRING)
    run.committed = True
    run.board.details |= {"action": under_way.action, "adopted": True}
    run.board.notes.append("The repair was under way already, so this run sent no report.")
    note_operation(under_way.action, under_way.operation)
    if plan.place.vm.running and not under_way.resumed:
        await ssd.secure()
        await _rescue_empty_dirs(plan, service)
    return under_way.operation


async def _rescue_empty_dirs(plan: RepairPlan, service: OutOfServiceNode) -> None:
    located = plan.place.located
    if service.marks and located and any(pod.scratch for pod in located.workloads.listed):
        await EmptyDirSaver(service.marks, plan.place.vm).rescue()


def _repair(plan: RepairPlan, operation: Operation | None) -> Repair:
    run, before = current_run(), plan.place.vm
    began = operation.inserted_at if operation else None
    return Repair(
        pool=run.policy.pool,
        action=Action(operation.type) if operation and operation.type in tuple(Action) else plan.action,
        before=before,
        since=began or min((intent.at for intent in run.intents), default=run.evidence_at),
        gke_node=plan.gke_node,
        after_report=plan.after_report,
        soon=SOON / run.policy.speedup,
        operation=operation,
        went_down=not before.running,
    )
