"""Google's faulty-host procedure, for any runbook that decides that a host must be repaired."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from temporalio import workflow

from fleetmend.contracts.acts import Act, Inspection, Trace
from fleetmend.contracts.machines import Action, Operation, Vm
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.repairs import Repair
from fleetmend.contracts.requests import Behavior, FaultReason
from fleetmend.diagnosis import eligibility
from fleetmend.diagnosis.repair_progress import may_be_wiped
from fleetmend.diagnosis.repair_verdict import Verdict, judge_repair, repairs_in_place
from fleetmend.diagnosis.sending import difference
from fleetmend.workflows.ends import CallFailed, End, NeedsHuman, NothingToDo, Refused, Stopped
from fleetmend.workflows.plans import Plan
from fleetmend.workflows.state import current_run
from fleetmend.workflows.steps.act_once import act_on, act_once, note_operation
from fleetmend.workflows.steps.approval import Question, approved_if_needed, needs_approval, require_leave_to_act
from fleetmend.workflows.steps.following import Follower
from fleetmend.workflows.steps.local_ssd import LocalSsd
from fleetmend.workflows.steps.service import drain_blockers


@dataclass(frozen=True, kw_only=True)
class RepairPlan(Plan):
    seen: Inspection
    action: Action
    reasons: tuple[FaultReason, ...]
    under_way: eligibility.UnderWay | None


def plan_host_repair(seen: Inspection, reasons: tuple[FaultReason, ...], *, report_anyway: bool = False) -> RepairPlan:
    run, vm = current_run(), seen.vm
    under_way = eligibility.repair_under_way(seen, run.evidence_at)
    if trail := eligibility.interrupted_repair(seen, workflow.info().workflow_start_time):
        seen, vm = seen.model_copy(update={"vm": trail.vm}), trail.vm
        under_way = eligibility.UnderWay(trail.intents[0].action, trail.intents[0].operation, resumed=True)
        run.board.details["before"] = vm
    if under_way is not None:
        action = under_way.action
        summary = f"Google is already at work on {vm.name}; the run would follow that repair and send no report."
    else:
        action = Action.START_REPAIR if eligibility.has_startable_repair(vm) and not report_anyway else Action.REPORT
        if obstacle := eligibility.why_not_reportable(vm, run.policy.repair, action):
            raise Refused(obstacle.reason, obstacle.summary, obstacle.next_step)
        if obstacle := eligibility.why_stale(seen, run.evidence_at):
            raise NothingToDo(obstacle.reason, obstacle.summary, obstacle.next_step)
        summary = f"The host of {vm.name} would be reported as faulty."
        if action is Action.START_REPAIR:
            summary = f"Google has a repair pending for {vm.name}, which would be started instead of a report."
    return RepairPlan(
        summary=summary,
        steps=_steps(seen, action, reasons, adopted=under_way is not None),
        blockers=() if under_way else LocalSsd(vm).blockers() + drain_blockers(vm),
        seen=seen,
        action=action,
        reasons=reasons,
        under_way=under_way,
    )


async def repair_host(plan: RepairPlan, later_reasons: Callable[[], Sequence[FaultReason]] = tuple) -> Verdict:
    """`later_reasons` gives the evidence that has come in since the plan was made."""
    run, before = current_run(), plan.seen.vm
    ssd = LocalSsd(before)
    in_place = repairs_in_place(before, plan.seen.reservation_mode)

    def reasons() -> tuple[FaultReason, ...]:
        return tuple(dict.fromkeys([*plan.reasons, *later_reasons()]))

    try:
        operation = await (_adopt(plan.under_way, before, ssd) if plan.under_way else _request(plan, ssd, reasons))
        repair, after = await Follower(_repair(plan, operation), in_place=in_place).follow()
        verdict = judge_repair(repair, after, in_place, run.policy.waits.shortest_repair_in_place)
        try:
            if may_be_wiped(repair):
                await ssd.restore(after, corruption=_suspects_corruption(reasons()))
            else:
                ssd.skip_restore("the VM never stopped, so its Local SSD is as it was")
        except NeedsHuman as failure:
            raise NeedsHuman(failure.reason, f"{verdict.summary} {failure.summary}", failure.next_step) from None
        run.leave_trail(finished=True)
    except CallFailed:
        if run.committed:
            run.board.notes.append("Google's repair goes on, and nobody follows it now.")
        raise
    finally:
        ssd.say_what_became_of_the_data()
    if not verdict.worked:
        raise NeedsHuman(verdict.reason, verdict.summary, verdict.next_step)
    return verdict


async def _request(plan: RepairPlan, ssd: LocalSsd, reasons: Callable[[], tuple[FaultReason, ...]]) -> Operation | None:
    run, vm = current_run(), plan.seen.vm
    question = Question(_describe(vm, plan.action, plan.reasons), vm.identity, ssd.data_at_risk())

    async def prepare(act: Act) -> tuple[Act, datetime]:
        while True:
            await approved_if_needed(question)
            checked_at = await ssd.secure()
            await require_leave_to_act()
            if not needs_approval(question):  # the mode may have fallen, or the approval lapsed
                return act.model_copy(update={"reasons": reasons()}), checked_at

    act = act_on(vm, plan.action, run.evidence_at).model_copy(
        update={"last_failure": eligibility.last_failure(plan.seen.operations, plan.action)}
    )
    summary = f"Report the host of {vm.name}" if plan.action is Action.REPORT else f"Start Google's repair of {vm.name}"
    sighting = await act_once(act, summary, prepare)
    if sighting.trace is Trace.CHANGED:
        raise _changed(vm, sighting.vm)
    run.board.details |= {"action": plan.action, "adopted": sighting.trace is Trace.FOUND, "reasons": reasons()}
    return sighting.operation


async def _adopt(under_way: eligibility.UnderWay, vm: Vm, ssd: LocalSsd) -> Operation | None:
    run = current_run()
    run.committed = True
    run.board.details |= {"action": under_way.action, "adopted": True}
    run.board.notes.append("The repair was under way already, so this run sent no report.")
    note_operation(under_way.action, under_way.operation)
    if vm.running and not under_way.resumed:
        await ssd.secure()
    return under_way.operation


def _repair(plan: RepairPlan, operation: Operation | None) -> Repair:
    run, before = current_run(), plan.seen.vm
    began = operation.inserted_at if operation else None
    return Repair(
        pool=run.policy.pool,
        action=Action(operation.type) if operation and operation.type in tuple(Action) else plan.action,
        before=before,
        since=began or min((intent.at for intent in run.intents), default=run.evidence_at),
        operation=operation,
        went_down=not before.running,
    )


def _changed(assessed: Vm, now: Vm | None) -> End:
    reason, name = difference(assessed, now) or "repair_withdrawn", assessed.name
    end, fact = {
        "vm_deleted": (Stopped, f"{name} was deleted"),
        "vm_replaced": (Stopped, f"{name} was replaced by a new VM of the same name"),
        "host_changed": (NothingToDo, f"{name} moved to another host"),
        "status_changed": (Stopped, f"{name} became {now.status if now else ''}"),
        "vm_restarted": (Stopped, f"{name} was restarted"),
        "host_unknown": (NeedsHuman, f"Google stopped showing the physical host of {name}"),
        "repair_withdrawn": (NeedsHuman, f"Google's pending repair of {name} could no longer be started"),
    }[reason]
    return end(
        reason, f"{fact} while the run waited, so nothing was sent.", "Start a new run if the fault is still there."
    )


def _suspects_corruption(reasons: Sequence[FaultReason]) -> bool:
    return any(reason.behavior is Behavior.SILENT_DATA_CORRUPTION for reason in reasons)


def _describe(vm: Vm, action: Action, reasons: Sequence[FaultReason]) -> str:
    if action is Action.START_REPAIR and vm.maintenance is not None:
        found = ", ".join(vm.maintenance.reasons)
        return f"Start the repair that Google has pending for {vm.name} ({found}), instead of reporting its host."
    return f"Report the host of {vm.name} as faulty ({'; '.join(map(str, reasons))}). This cannot be undone."


def _steps(seen: Inspection, action: Action, reasons: Sequence[FaultReason], *, adopted: bool) -> tuple[str, ...]:
    policy, vm, ssd = current_run().policy, seen.vm, LocalSsd(seen.vm)
    if repairs_in_place(vm, seen.reservation_mode):
        wait, check = "repair the host, which takes 3 to 14 days", "Check that the VM is back on its repaired host."
    else:
        wait, check = "move the VM to a healthy host", f"Check that the VM has left host {vm.host}."
    if vm.host is None:
        check = "Call a person: Google shows no physical host, so the repair cannot be verified."
    asks = not adopted and policy.mode is not Mode.AUTO
    steps = [
        asks and "Ask for approval, unless the mode is auto.",
        ssd.describe_backup(),
        "Adopt the repair that is under way." if adopted else _describe(vm, action, reasons),
        f"Wait for Google to {wait}.",
        not vm.automatic_restart and "Start the VM, since its automaticRestart is off.",
        check,
        ssd.will_restore(corruption=_suspects_corruption(reasons)) and "Restore the backup, and verify it.",
    ]
    return tuple(step for step in steps if isinstance(step, str))
