"""Restarting a VM that has hung, so that it can be drained and backed up before its host is repaired."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta

from temporalio import workflow

from fleetmend.contracts.durations import spoken
from fleetmend.contracts.machines import Action
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.nodes import DrainHow
from fleetmend.contracts.results import Phase
from fleetmend.diagnosis.actions import resets
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import CallFailed, NothingToDo, OutOfServiceNode, Place, disrupt, locate
from fleetmend.workflows.maintenance.local_ssd import plan_backup
from fleetmend.workflows.maintenance.probing import probe
from fleetmend.workflows.maintenance.restart import wait_for_restart
from fleetmend.workflows.runbooks.host import steps
from fleetmend.workflows.runbooks.host.plan import RepairPlan

_LOOKS = 20


class _Answers(NothingToDo):
    """It has come back by itself."""


class _Revival(steps.RepairRequest):
    def __init__(self, plan: RepairPlan, node: OutOfServiceNode, probed: Callable[[], object]) -> None:
        action = f"Restart {plan.vm.name} with a hard reset, since it does not answer. Its host's repair comes next."
        super().__init__(
            replace(plan, action=Action.RESET, shared=None), node, lambda: plan.reasons, probed=probed, action=action
        )
        # Nothing can confirm an eviction, and an evicted pod's emptyDir would go as soon as the kubelet is back.
        self.drain = None
        self.always_asks = current_run().mode is not Mode.AUTO  # an approval that was handed down names no reset

    async def save_evidence(self) -> None:
        # The last step before the send's window opens, which a look at a silent guest would use up.
        await super().save_evidence()
        if not (await _look_at(self._plan))[1]:
            raise _Answers("answers", f"{self._vm.name} answers again.")


async def revive_if_hung(plan: RepairPlan, node: OutOfServiceNode, probed: Callable[[], object]) -> None:
    """Once for a fault. If it does not help, the drain or the backup says what is in the way."""
    run, vm = current_run(), plan.vm
    was_reset = node.checkpoints.intents or any(reset.since(run.evidence_at) for reset in resets(plan.seen))
    if was_reset or not plan.may_need_reviving:
        return
    restart, waits = _Revival(plan, node, probed), run.policy.waits
    try:
        await restart.cordon()
    except CallFailed as failure:
        if failure.reason == "vm_changed":
            return  # the repair's own request meets the same again, and knows what it means
        raise
    if not _stands_in_the_way(plan.place, node):
        return
    sign = f"The node of {vm.name} is not Ready" if plan.place.node else f"{vm.name} does not answer"
    run.display.show(Phase.WATCHING, f"{sign}. It has {spoken(waits.dead_kubelet)} to come back by itself.")
    place, is_down = await run.unless_cancelled(_once_it_is_up(plan, waits.dead_kubelet))
    if not (is_down and _stands_in_the_way(place, node)):
        return
    node.checkpoints.note(revived=True)
    with contextlib.suppress(_Answers):
        await wait_for_restart(node, vm, await restart.accepted(await disrupt(restart)), repairs=False)
        run.display.notes.append("It did not answer, so it was restarted first.")
        place, _ = await _once_it_is_up(plan, waits.guest)
        node.note_restart(place.node)


async def _look_at(plan: RepairPlan) -> tuple[Place, bool]:
    """Also whether it is down: by its node, or with no scheduler by its guest."""
    place = await locate(plan.vm, needs_node=False)
    if plan.place.node is not None:
        return place, place.node is not None and not place.node.ready
    try:
        await probe(plan.vm, None)
    except CallFailed as failure:
        return place, failure.reason == "guest_unreachable"
    return place, False


def _stands_in_the_way(place: Place, node: OutOfServiceNode) -> bool:
    """A login that is refused is no hang, and no restart would help with it."""
    policy, failure = current_run().policy, node.checkup.failure
    has_work = place.located is not None and place.located.workloads.total > 0
    if has_work and policy.drain.how is DrainHow.WAIT:
        return False  # its jobs may be running behind a broken network, and this pool never stops one
    is_silent = failure is not None and failure.reason == "guest_unreachable"
    blocks_drain = has_work and policy.scheduler == "kubernetes" and not policy.drain.past_dead_kubelet
    return blocks_drain or (is_silent and plan_backup(place.vm).backs_up)


async def _once_it_is_up(plan: RepairPlan, limit: timedelta) -> tuple[Place, bool]:
    """Or as it is at the limit."""
    ends_at = workflow.now() + limit
    while (seen := await _look_at(plan))[1] and workflow.now() < ends_at:
        await workflow.sleep(limit / _LOOKS, summary="Wait for it to answer")
    return seen
