"""Deciding what a host's repair takes, and saying it in steps that a person can check."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace

from temporalio import workflow

from fleetmend.activities.guest.agent.exclusions import BUILT_IN
from fleetmend.contracts.acts import Checkpoint, Inspection, SharedAct
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.machines import RESTARTS, Action
from fleetmend.contracts.repairs import SOON, Repair
from fleetmend.contracts.requests import FaultReason, GpuFault, ReportRequest
from fleetmend.diagnosis import actions
from fleetmend.diagnosis.drain_plan import would_stop
from fleetmend.diagnosis.gce import eligibility, maintenance
from fleetmend.diagnosis.gce.repair_steps import describe_action, describe_following, describe_rivals, sum_up_repair
from fleetmend.diagnosis.gce.repair_verdict import RepairVerdict, judge_repair, repairs_in_place
from fleetmend.diagnosis.gce.sub_blocks import describe_report
from fleetmend.diagnosis.gpus.display import describe_probe
from fleetmend.diagnosis.gpus.ladder import describe_restart
from fleetmend.diagnosis.readiness import describe_validation
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import (
    NeedsHuman,
    NothingToDo,
    OutOfServiceNode,
    Place,
    Plan,
    Purpose,
    Refused,
    backup_blockers,
    locate,
)
from fleetmend.workflows.maintenance.confirming import Confirmation
from fleetmend.workflows.maintenance.disrupt import describe_disruption
from fleetmend.workflows.maintenance.lease import GuardHold
from fleetmend.workflows.maintenance.local_ssd import plan_backup
from fleetmend.workflows.maintenance.out_of_service import OutOfServiceBlock
from fleetmend.workflows.maintenance.place import guards_objection


@dataclass(frozen=True, kw_only=True)
class RepairPlan(Plan):
    seen: Inspection
    place: Place
    action: Action
    reasons: tuple[FaultReason, ...]
    by_hand: bool
    under_way: eligibility.UnderWay | None = None
    after_report: bool = False
    """Whether the repair to be started is one that someone's report has scheduled."""
    unreportable: actions.Objection | None = None
    """If set, the machine is only held for a person."""
    planned: bool = False
    """Whether it is Google's maintenance that is to be started, for no fault that we know of."""
    sub_block: str | None = None
    """Set if it is the VM's whole sub-block that is reported."""
    shared: SharedAct | None = None
    """That report, unless it has been sent."""

    @property
    def vm(self) -> Vm:
        """For the steps that only Google's have."""
        return Vm.of(self.place.vm)

    @property
    def in_place(self) -> bool:
        return repairs_in_place(self.vm, self.seen.reservation_mode)

    @property
    def resumed(self) -> bool:
        """Then this execution may have seen the node only after its new boot."""
        return self.under_way is not None and self.under_way.resumed

    @property
    def may_need_reviving(self) -> bool:
        run, node = current_run(), self.place.node
        # With no node to go by there is only the guest's silence, which a report by hand may owe to a typo.
        may_be_down = not node.ready if node else isinstance(run.request, GpuFault) and run.policy.reaches_guests
        is_ours_to_send = not (self.under_way or self.planned or self.action in RESTARTS)
        return may_be_down and self.place.vm.running and is_ours_to_send and run.policy.probes

    @property
    def purpose(self) -> Purpose:
        return Purpose.FOLLOW if self.under_way else Purpose.DISRUPT

    @property
    def may_be_confirmed(self) -> bool:
        return current_run().policy.confirms and not (self.planned or self.under_way)

    def hold(self, led_by: str | None = None) -> GuardHold:
        return GuardHold(
            (self.place.machine,),
            self.purpose,
            by_hand=self.by_hand,
            follows_call=bool(self.under_way),
            planned=self.planned,
            led_by=led_by,
        )

    def out_of_service(self, led_by: str | None = None) -> AbstractAsyncContextManager[OutOfServiceNode]:
        run, node = current_run(), OutOfServiceNode(self.place.node, self.hold(led_by))
        if self.may_be_confirmed and not led_by:
            told = run.request.xid if isinstance(run.request, GpuFault) else ()
            node.confirmation = Confirmation(node.hold, self.place.vm, told)
        return OutOfServiceBlock(node, self.place.node)

    @property
    def accelerators(self) -> int | None:
        return self.place.accelerators

    @property
    def description(self) -> str:
        if self.action in RESTARTS:
            return describe_restart(self.place.vm.name, self.action, self.reasons)
        if self.shared:
            return describe_report(self.shared, self.reasons)
        return (
            maintenance.describe_start(self.vm) if self.planned else describe_action(self.vm, self.action, self.reasons)
        )

    def judge(self, repair: Repair, after: Vm) -> RepairVerdict:
        if self.planned:
            return maintenance.judge_maintenance(repair, after)
        may_stay = self.in_place or self.sub_block is not None  # a switch is mended without moving anyone
        return judge_repair(repair, after, may_stay, current_run().policy.waits.shortest_repair_in_place)

    @property
    def gke_node(self) -> str | None:
        """Set where the report goes through GKE's label, and so never through the API."""
        node = self.place.node
        return node.name if node and node.gke and self.action is Action.REPORT and not self.sub_block else None

    @property
    def caveats(self) -> str:
        is_settled = self.under_way or self.action is Action.START_REPAIR
        return "" if is_settled or not isinstance(self.place.vm, Vm) else describe_rivals(self.vm, self.place.node)


def repair_to_resume(seen: Inspection) -> Checkpoint | None:
    """This run's own from before a Reset, or that of the run which it takes up."""
    retry = current_run().retry
    own = actions.interrupted_repair(seen, workflow.info().workflow_start_time)
    sent = own or (actions.repair_to_retry(seen, retry.first_started_at) if retry else None)
    return None if sent and sent.revived and sent.request.action is Action.RESET else sent


def _what_is_under_way(seen: Inspection) -> tuple[Inspection, eligibility.UnderWay | None]:
    """With the VM as it was before, if that is an earlier execution's doing."""
    run = current_run()
    under_way = eligibility.repair_under_way(seen, run.evidence_at)
    checkpoint = repair_to_resume(seen) or eligibility.abandoned_repair(seen, under_way)
    # A restart that did not cure is a rung below this one.
    if checkpoint and checkpoint.request.action is not Action.RESET:
        seen = seen.model_copy(update={"vm": checkpoint.vm})
        first = checkpoint.request
        drained = bool(first.request_id) and checkpoint.run_started_at == workflow.info().workflow_start_time
        under_way = eligibility.UnderWay(first.action, first.operation, resumed=True, drained=drained)
        run.display.details["before"] = checkpoint.vm
    return seen, under_way


async def plan_host_repair(
    seen: Inspection,
    reasons: tuple[FaultReason, ...],
    *,
    report_anyway: bool = False,
    by_hand: bool = False,
    shared: SharedAct | None = None,
) -> RepairPlan:
    seen, under_way = _what_is_under_way(seen)
    vm = seen.vm
    action, unreportable = (under_way.action, None) if under_way else _choose_action(seen, report_anyway=report_anyway)
    place = await locate(vm)
    plan = RepairPlan(summary="", steps=(), seen=seen, place=place, action=action, reasons=reasons, by_hand=by_hand)
    if unreportable:
        summary = f"{unreportable.summary} It would be held out of service for a person."
        blockers = place.blockers() if place.node else ()
        return await _spelt_out(replace(plan, blockers=blockers, unreportable=unreportable), summary)
    if not under_way and place.node and place.node.gke and place.node.gke.requested:
        action, under_way = Action.REPORT, eligibility.UnderWay(Action.REPORT, None)
    if not under_way and place.node and place.node.reported_by_toolkit:
        summary = f"{vm.name} is under {place.node.foreign_cordon}, on which Cluster Toolkit reports the host itself."
        raise Refused(
            "reported_by_toolkit", summary, "Leave it to the Toolkit, or change that reason and run this again."
        )
    if after_report := under_way is not None and _starts_what_was_reported(seen, place, under_way):
        action, under_way = Action.START_REPAIR, None
    blockers = () if under_way else backup_blockers(vm) + place.blockers()
    plan = replace(plan, action=action, under_way=under_way, after_report=after_report, blockers=blockers)
    if shared and action is Action.REPORT and not under_way:
        plan = replace(plan, sub_block=shared.path, shared=shared)
        return await _spelt_out(plan, f"The sub-block of {vm.name} would be reported.")
    return await _spelt_out(plan, sum_up_repair(vm.name, action, under_way=under_way is not None))


def _starts_what_was_reported(seen: Inspection, place: Place, under_way: eligibility.UnderWay) -> bool:
    """That takes an approval, a drain and a backup like any repair. Where they cannot be had, it is only followed."""
    return (
        eligibility.report_awaits_a_start(seen, under_way, workflow.now() + SOON / current_run().policy.speedup)
        and not (backup_blockers(seen.vm) or place.blockers() or (place.node and place.node.reported_by_toolkit))
        and workflow.patched("start-scheduled-repair")
    )


async def plan_maintenance(seen: Inspection) -> RepairPlan:
    seen, under_way = _what_is_under_way(seen)
    vm = Vm.of(seen.vm)
    if under_way and under_way.action is not Action.START_REPAIR:
        summary = f"The host of {vm.name} has been reported as faulty."
        raise Refused("under_repair", summary, "Run report-faulty-host on it, which follows the repair.")
    if not (under_way or maintenance.is_pending(vm)):
        raise NothingToDo("no_maintenance", f"Google has no maintenance pending for {vm.name}, which is {vm.status}.")
    if not (under_way or maintenance.can_be_started(vm)):
        raise NeedsHuman(*maintenance.left_to_people(vm))
    place = await locate(vm)
    plan = RepairPlan(
        summary="", steps=(), seen=seen, place=place, action=Action.START_REPAIR, reasons=(), by_hand=False
    )
    blockers = () if under_way else backup_blockers(vm) + place.blockers()
    plan = replace(plan, planned=True, under_way=under_way, blockers=blockers)
    return await _spelt_out(plan, f"The maintenance of {vm.name} would be {'followed' if under_way else 'started'}.")


async def plan_restart(
    seen: Inspection, reasons: tuple[FaultReason, ...], *, by_hand: bool = False, resuming: Checkpoint | None = None
) -> RepairPlan:
    """`resuming` is from `repair_to_resume`."""
    vm = seen.vm
    if not (vm.running or resuming):
        summary = f"{vm.name} is {vm.status}, so it cannot be restarted."
        raise Refused(
            "not_running", summary, f"Run this again if the fault is still there once the {vm.noun} is running."
        )
    place = await locate(vm)
    plan = RepairPlan(
        summary="", steps=(), seen=seen, place=place, action=Action.RESET, reasons=reasons, by_hand=by_hand
    )
    sent = resuming.request if resuming else None
    under_way = eligibility.UnderWay(sent.action, sent.operation, resumed=True) if sent else None
    plan = replace(plan, under_way=under_way, blockers=() if resuming else place.blockers())
    return await _spelt_out(plan, f"{vm.name} would be restarted.")


async def plan_power_cycle(seen: Inspection, reasons: tuple[FaultReason, ...], *, by_hand: bool) -> RepairPlan:
    """It is a restart's plan, as a cordon's is."""
    plan = await plan_restart(seen, reasons, by_hand=by_hand)
    spelt = await _spelt_out(replace(plan, action=Action.POWER_CYCLE), f"{seen.vm.name} would be power-cycled.")
    return replace(spelt, action=plan.action)


async def plan_cordon(seen: Inspection, reasons: tuple[FaultReason, ...], fault: str, *, by_hand: bool) -> RepairPlan:
    """For a fault that no rung helps with. It is a restart's plan, since the probe may find that one does."""
    plan = await plan_restart(seen, reasons, by_hand=by_hand)
    policy = current_run().policy
    look = describe_probe(policy.backup.destination) if policy.probes and policy.reaches_guests else None
    steps = (plan.steps[0], *filter(None, [plan.place.describe_cordon(), look]), "Call a person.")
    return replace(plan, summary=f"{seen.vm.name} would be held out of service for a person, for {fault}.", steps=steps)


async def _spelt_out(plan: RepairPlan, summary: str) -> RepairPlan:
    place = plan.place
    objection = await guards_objection(plan.hold(), confirms=plan.may_be_confirmed)
    drains = not (plan.under_way or plan.unreportable)
    stops = drains and place.located is not None and would_stop(place.located.workloads, current_run().policy.drain)
    caveats = [plan.caveats or None, objection, stops and "As things stand, the run would stop at the drain."]
    return replace(
        plan,
        summary=" ".join([summary, *(caveat for caveat in caveats if isinstance(caveat, str))]),
        steps=(objection or "Ask the guard for a place in the budget.", *filter(None, _steps(plan))),
    )


def _choose_action(seen: Inspection, *, report_anyway: bool) -> tuple[Action, actions.Objection | None]:
    """Also why Google would not take it, where the fault keeps the VM out of service all the same."""
    run, vm = current_run(), Vm.of(seen.vm)
    action = Action.START_REPAIR if eligibility.has_startable_repair(vm) and not report_anyway else Action.REPORT
    if objection := eligibility.why_not_reportable(vm, run.policy.repair, action):
        # Whoever asks for the report itself is there to read the refusal.
        only_asked_to_report = isinstance(run.request, ReportRequest) and run.alerts.first is None
        if only_asked_to_report or not seen.vm.running or not workflow.patched("hold-unreportable"):
            raise Refused(*objection)
    if stale := eligibility.why_stale(seen, run.evidence_at):
        raise NothingToDo(*stale)
    return action, objection


def _steps(plan: RepairPlan) -> list[str | None]:
    vm, place, policy = plan.place.vm, plan.place, current_run().policy
    if plan.unreportable:
        return [place.describe_cordon(), "Call a person."]
    ssd = plan_backup(vm) if vm.actions[plan.action].erases_local_ssd else None
    action = plan.description
    action += " GKE does it, when the node is given its fault label." if plan.gke_node else ""
    probes = policy.probes and policy.reaches_guests
    before = [describe_probe(policy.backup.destination) if probes else None]
    if plan.may_need_reviving:
        hung = "Its node is not Ready. If that lasts, and" if place.node else "If it has hung, and that"
        before.append(f"{hung} stops the drain or the backup, restart the VM first.")
    before += describe_disruption(place, ssd, always_asks=plan.shared is not None)
    steps = [place.describe_cordon(), *([] if plan.under_way else before)]
    if probes and plan.action is Action.RESET and policy.repair.gpu_reset and vm.can_reset_gpus and not plan.under_way:
        steps.append(
            "Reset the GPU, where the probe shows that it can help. Probe again, and go on unless it is cured."
        )
    if ssd is not None:
        steps += [ssd.describe_backup(BUILT_IN), "Adopt the repair that is under way." if plan.under_way else action]
        steps += (
            ["Wait for Google to bring the VM back."]
            if plan.planned
            else describe_following(plan.vm, in_place=plan.in_place)
        )
        steps += [ssd.describe_restore(plan.reasons)]
    steps.append(None if ssd else action)
    if not vm.can_be_handed_over:
        steps.append("Wait for a new boot, and probe again. With no proof of one, call a person.")
        steps.append("Unless it is cured, power-cycle it." if plan.action is Action.RESET else None)
        steps.append("If that does not cure it, keep it out of service with a case file.")
    return [*steps, describe_validation(place.node, plan.accelerators, policy)]
