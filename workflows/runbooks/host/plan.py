"""Deciding what a host's repair takes, and saying it in steps that a person can check."""

from collections.abc import Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace

from temporalio import workflow

from fleetmend.contracts.acts import Checkpoint, Inspection
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.guard import Purpose
from fleetmend.contracts.machines import Action
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.repairs import SOON
from fleetmend.contracts.requests import FaultReason, FaultReport
from fleetmend.contracts.text import inert
from fleetmend.diagnosis import actions
from fleetmend.diagnosis.gce import eligibility
from fleetmend.diagnosis.gce.repair_verdict import repairs_in_place
from fleetmend.diagnosis.readiness import expected_accelerators
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import NothingToDo, Refused
from fleetmend.workflows.engine.plans import Plan
from fleetmend.workflows.maintenance.backup_plan import BackupPlan
from fleetmend.workflows.maintenance.draining import would_stop
from fleetmend.workflows.maintenance.lease import GuardHold
from fleetmend.workflows.maintenance.out_of_service import OutOfServiceNode, out_of_service
from fleetmend.workflows.maintenance.place import Place, guards_objection, locate
from fleetmend.workflows.maintenance.validation import describe_validation


@dataclass(frozen=True, kw_only=True)
class RepairPlan(Plan):
    seen: Inspection
    place: Place
    action: Action
    reasons: tuple[FaultReason, ...]
    under_way: eligibility.UnderWay | None
    by_hand: bool
    after_report: bool = False
    """Whether the repair to be started is one that someone's report has scheduled."""
    unreportable: eligibility.Objection | None = None
    """If set, the machine is only held for a person."""

    @property
    def purpose(self) -> Purpose:
        return Purpose.FOLLOW if self.under_way else Purpose.DISRUPT

    def out_of_service(self) -> AbstractAsyncContextManager[OutOfServiceNode]:
        machine, node = self.place.machine, self.place.node
        return out_of_service(machine, node, self.purpose, by_hand=self.by_hand, follows_call=bool(self.under_way))

    @property
    def accelerators(self) -> int | None:
        return expected_accelerators(current_run().policy.validation.accelerators, self.place.vm, self.place.node)

    @property
    def gke_node(self) -> str | None:
        """Set where the report goes through GKE's label, and so never through the API."""
        node = self.place.node
        return node.name if node and node.gke and self.action is Action.REPORT else None

    @property
    def caveats(self) -> str:
        """What else Google may do to the VM, for whoever decides."""
        vm, node = self.place.vm, self.place.node
        if self.under_way or self.action is Action.START_REPAIR:
            return ""
        said = [eligibility.describe_pending(vm)]
        if vm.scheduler == "GKE" and node is not None and not node.ready:
            said.append(
                f"Node {node.name} is not Ready. After about 10 min of that, GKE's auto-repair may recreate the VM, "
                "which erases its Local SSD and reports no host."
            )
        return " ".join(filter(None, said))


async def plan_host_repair(
    seen: Inspection, reasons: tuple[FaultReason, ...], *, report_anyway: bool = False, by_hand: bool = False
) -> RepairPlan:
    run = current_run()
    under_way = eligibility.repair_under_way(seen, run.evidence_at)
    trail = actions.interrupted_repair(seen, workflow.info().workflow_start_time)
    if trail := trail or eligibility.abandoned_repair(seen, under_way):
        seen = seen.model_copy(update={"vm": trail.vm})
        first = trail.intents[0]
        drained = bool(first.request_id) and trail.run_started_at == workflow.info().workflow_start_time
        under_way = eligibility.UnderWay(first.action, first.operation, resumed=True, drained=drained)
        run.board.details["before"] = trail.vm
    vm = seen.vm
    action, unreportable = (under_way.action, None) if under_way else _choose_action(seen, report_anyway=report_anyway)
    place = await locate(vm)
    if unreportable:
        return await _plan_hold(seen, place, reasons, unreportable, by_hand=by_hand)
    if not under_way and place.node and place.node.gke and place.node.gke.requested:
        action, under_way = Action.REPORT, eligibility.UnderWay(Action.REPORT, None)
    if not under_way and place.node and place.node.reported_by_toolkit:
        summary = f"{vm.name} is under {place.node.foreign_cordon}, on which Cluster Toolkit reports the host itself."
        raise Refused(
            "reported_by_toolkit", summary, "Leave it to the Toolkit, or change that reason and run this again."
        )
    if after_report := under_way is not None and _starts_what_was_reported(seen, place, under_way):
        action, under_way = Action.START_REPAIR, None
    summary = f"The host of {vm.name} would be reported as faulty."
    if under_way:
        summary = f"Google is already at work on {vm.name}; the run would follow that repair and send no report."
    elif action is Action.START_REPAIR:
        summary = f"Google has a repair pending for {vm.name}, which would be started instead of a report."
    plan = RepairPlan(
        summary=summary,
        steps=(),
        blockers=() if under_way else BackupPlan(vm).blockers() + place.blockers(),
        seen=seen,
        place=place,
        action=action,
        reasons=reasons,
        under_way=under_way,
        by_hand=by_hand,
        after_report=after_report,
    )
    return await _spelt_out(plan, _steps(plan))


def _starts_what_was_reported(seen: Inspection, place: Place, under_way: eligibility.UnderWay) -> bool:
    """That takes an approval, a drain and a backup like any repair. Where they cannot be had, it is only followed."""
    return (
        eligibility.report_awaits_a_start(seen, under_way, workflow.now() + SOON / current_run().policy.speedup)
        and not (BackupPlan(seen.vm).blockers() or place.blockers() or (place.node and place.node.reported_by_toolkit))
        and workflow.patched("start-scheduled-repair")
    )


async def _plan_hold(
    seen: Inspection, place: Place, reasons: tuple[FaultReason, ...], obstacle: eligibility.Objection, *, by_hand: bool
) -> RepairPlan:
    plan = RepairPlan(
        summary=f"{obstacle.summary} It would be held out of service for a person.",
        steps=(),
        blockers=place.blockers() if place.node else (),
        seen=seen,
        place=place,
        action=Action.REPORT,
        reasons=reasons,
        under_way=None,
        by_hand=by_hand,
        unreportable=obstacle,
    )
    return await _spelt_out(plan, [*filter(None, [place.describe_cordon()]), "Call a person."])


async def plan_restart(
    seen: Inspection, reasons: tuple[FaultReason, ...], *, by_hand: bool = False, resuming: Checkpoint | None = None
) -> RepairPlan:
    """`resuming` is this run's own trail, if a Reset came after its call."""
    vm = seen.vm
    if not (vm.running or resuming):
        summary = f"{vm.name} is {vm.status}, so it cannot be restarted."
        raise Refused("not_running", summary, "Run this again if the fault is still there once the VM is running.")
    place = await locate(vm)
    plan = RepairPlan(
        summary=f"{vm.name} would be restarted.",
        steps=(),
        blockers=() if resuming else place.blockers(),
        seen=seen,
        place=place,
        action=Action.RESET,
        reasons=reasons,
        under_way=eligibility.UnderWay(Action.RESET, resuming.intents[0].operation, resumed=True) if resuming else None,
        by_hand=by_hand,
    )
    steps = [*_first_steps(plan), describe_action(vm, plan.action, reasons)]
    return await _spelt_out(plan, [*steps, describe_validation(place.node, plan.accelerators)])


async def _spelt_out(plan: RepairPlan, steps: list[str]) -> RepairPlan:
    place = plan.place
    objection = await guards_objection(GuardHold((place.machine,), plan.purpose, by_hand=plan.by_hand))
    drains = not (plan.under_way or plan.unreportable)
    stops = drains and place.located is not None and would_stop(place.located.workloads)
    caveats = [plan.caveats or None, objection, stops and "As things stand, the run would stop at the drain."]
    return replace(
        plan,
        summary=" ".join([plan.summary, *(caveat for caveat in caveats if isinstance(caveat, str))]),
        steps=(objection or "Ask the guard for a place in the budget.", *steps),
    )


def _choose_action(seen: Inspection, *, report_anyway: bool) -> tuple[Action, eligibility.Objection | None]:
    """Also why Google would not take it, where the fault keeps the VM out of service all the same."""
    run = current_run()
    action = Action.START_REPAIR if eligibility.has_startable_repair(seen.vm) and not report_anyway else Action.REPORT
    if obstacle := eligibility.why_not_reportable(seen.vm, run.policy.repair, action):
        # Whoever asks for the report itself is there to read the refusal.
        only_asked_to_report = isinstance(run.request, FaultReport) and run.alerted is None
        if only_asked_to_report or not seen.vm.running or not workflow.patched("hold-unreportable"):
            raise Refused(obstacle.reason, obstacle.summary, obstacle.next_step)
    if stale := eligibility.why_stale(seen, run.evidence_at):
        raise NothingToDo(stale.reason, stale.summary, stale.next_step)
    return action, obstacle


def describe_action(vm: Vm, action: Action, reasons: Sequence[FaultReason]) -> str:
    said = "; ".join(inert(reason.description if action is Action.RESET else str(reason), 500) for reason in reasons)
    if action is Action.RESET:
        return f"Restart {vm.name} with a hard reset, for {said}."
    if action is Action.START_REPAIR and vm.maintenance is not None:
        found = ", ".join(vm.maintenance.reasons)
        return f"Start the repair that Google has pending for {vm.name} ({found}), instead of reporting its host."
    return f"Report the host of {vm.name} as faulty ({said}). This cannot be undone."


def _first_steps(plan: RepairPlan) -> list[str]:
    steps, ssd = [plan.place.describe_cordon()], BackupPlan(plan.place.vm, erased=plan.action is not Action.RESET)
    if plan.under_way is None:
        ask = "Ask for approval, unless the mode is auto." if current_run().policy.mode is not Mode.AUTO else None
        ask = "Ask a person to approve, and to waive the backup." if ssd.declined else ask
        steps += [ssd.describe_check(), ask, plan.place.describe_drain()]
    return [step for step in steps if step]


def _steps(plan: RepairPlan) -> list[str]:
    place, vm, adopted = plan.place, plan.place.vm, plan.under_way is not None
    ssd = BackupPlan(vm)
    if repairs_in_place(vm, plan.seen.reservation_mode):
        wait, check = "repair the host, which takes 3 to 14 days", "Check that the VM is back on its repaired host."
    else:
        wait, check = "move the VM to a healthy host", f"Check that the VM has left host {vm.host}."
    if vm.host is None:
        check = "Call a person: Google shows no physical host, so the repair cannot be verified."
    route = " GKE does it, when the node is given its fault label." if plan.gke_node else ""
    steps = [
        *_first_steps(plan),
        ssd.describe_backup(),
        "Adopt the repair that is under way." if adopted else describe_action(vm, plan.action, plan.reasons) + route,
        f"Wait for Google to {wait}.",
        not vm.automatic_restart and "Start the VM, since its automaticRestart is off.",
        check,
        ssd.describe_restore(plan.reasons),
        describe_validation(place.node, plan.accelerators),
    ]
    return [step for step in steps if isinstance(step, str)]
