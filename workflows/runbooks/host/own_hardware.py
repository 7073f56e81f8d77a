"""The ladder where no provider takes a faulty host: GPU reset → restart → power cycle → held with a case file."""

import contextlib
from dataclasses import replace

from fleetmend.contracts.machines import Action
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.xids import Remedy
from fleetmend.diagnosis.gpus.faults import GpuFaults
from fleetmend.diagnosis.gpus.ladder import had_a_power_cycle, may_lack_a_gpu
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import NeedsHuman, OutOfServiceNode, Stopped
from fleetmend.workflows.maintenance.out_of_service import GONE
from fleetmend.workflows.runbooks.host.plan import RepairPlan, plan_cordon, plan_power_cycle
from fleetmend.workflows.runbooks.host.rungs import Cure, LowerRungs
from fleetmend.workflows.runbooks.host.steps import Outgrown


async def plan_beyond_a_restart(faults: GpuFaults, *, by_hand: bool) -> RepairPlan:
    if _gets_a_power_cycle(faults):
        return await plan_power_cycle(faults.seen, faults.reasons(), by_hand=by_hand)
    return await plan_cordon(faults.seen, faults.reasons(), faults.judge().summary, by_hand=by_hand)


async def climb(plan: RepairPlan, node: OutOfServiceNode, faults: GpuFaults) -> Cure:
    try:
        return await _climb(plan, node, faults)
    except NeedsHuman as end:
        if end.reason == "wrong_bmc":  # its log is another machine's
            raise
        last_act = max((intent.at for intent in node.checkpoints.intents), default=None)
        await node.evidence.close_the_case(plan.place.vm, node.checkup, last_act)
        raise


async def _climb(plan: RepairPlan, node: OutOfServiceNode, faults: GpuFaults) -> Cure:
    cycling = plan.under_way if plan.under_way and plan.under_way.action is Action.POWER_CYCLE else None
    rungs, lost_a_gpu, cure = LowerRungs(plan, node, faults), faults.lost_a_gpu(), None
    if cycling is None:
        with contextlib.suppress(Outgrown):
            await rungs.look()
            lost_a_gpu |= faults.lost_a_gpu()
            cure = await rungs.reset_gpus() or await rungs.restart()
    if cure is None and (cycling or _gets_a_power_cycle(faults)):
        with contextlib.suppress(Outgrown):
            cure = await _power_cycle(replace(plan, under_way=cycling), node, faults)
    if cure is None:
        raise _beyond_repair(plan, node, faults)
    if lost_a_gpu:
        _require_every_gpu(plan, node)
    return cure


def _gets_a_power_cycle(faults: GpuFaults) -> bool:
    recently = faults.evidence_at - faults.policy.recurs_within
    return faults.may_need_a_power_cycle() and not had_a_power_cycle(faults.seen, recently)


async def _power_cycle(plan: RepairPlan, node: OutOfServiceNode, faults: GpuFaults) -> Cure:
    run = current_run()
    if faults.wants_approval():
        run.lower_mode(Mode.APPROVE)
    try:
        return await LowerRungs(
            replace(plan, action=Action.POWER_CYCLE, reasons=faults.reasons()), node, faults
        ).restart()
    except Stopped as stop:
        if isinstance(stop, Outgrown) or stop.reason in GONE or not run.committed:
            raise
        # A restart has shown it to be faulty, so it is not simply given back.
        raise NeedsHuman(stop.reason, stop.summary, stop.next_step) from None


def _beyond_repair(plan: RepairPlan, node: OutOfServiceNode, faults: GpuFaults) -> NeedsHuman:
    finding, name = faults.judge(), plan.place.vm.name
    was_cycled = any(intent.action is Action.POWER_CYCLE for intent in node.checkpoints.intents)
    if finding.remedy is Remedy.PERSON and not was_cycled:
        return NeedsHuman(*faults.for_a_person(finding, "fleetmend has no cure for that."))
    tried = "It has outlasted a power cycle too" if was_cycled else "Nothing that fleetmend can do is left"
    summary = f"{name} has {finding.summary}. {tried}, so its hardware needs a repair."
    empty = "" if node.checkpoints.intents else f" `fleetmend run hold-node {plan.place.vm.path}` empties it."
    next_step = f"Give the case file to a technician or to the vendor. The machine is {plan.place.vm.identity}."
    return NeedsHuman("needs_repair", summary, next_step + empty)


def _require_every_gpu(plan: RepairPlan, node: OutOfServiceNode) -> None:
    vm, now = plan.place.vm, node.checkup.latest
    if not (vm.accelerators or plan.accelerators) and now and now.gpus and may_lack_a_gpu(node.checkup.first, now):
        summary = f"{vm.name} had lost a GPU, and shows {len(now.gpus)} now. Nothing says that this is all."
        raise NeedsHuman("gpu_count_unknown", summary, "Count them, and set the pool's redfish.gpus.")
