"""Restarting a VM that has hung, so that it can be drained and backed up before its host is repaired."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime, timedelta

from temporalio import workflow

from fleetmend.contracts.acts import Observation
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.machines import Action
from fleetmend.contracts.nodes import DrainHow
from fleetmend.contracts.results import Phase
from fleetmend.diagnosis.actions import resets
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import NothingToDo, OutOfServiceNode, Place, disrupt, locate
from fleetmend.workflows.maintenance.local_ssd import plan_backup
from fleetmend.workflows.maintenance.restart import wait_for_restart
from fleetmend.workflows.runbooks.host import steps
from fleetmend.workflows.runbooks.host.plan import RepairPlan

_LOOKS = 20


class _Answers(NothingToDo):
    """It has come back by itself."""


class _Revival(steps.RepairRequest):
    def __init__(self, plan: RepairPlan, node: OutOfServiceNode, probed: Callable[[], object]) -> None:
        action = f"Restart {plan.vm.name} with a hard reset, since it does not answer. Its host's repair comes next."
        super().__init__(replace(plan, action=Action.RESET), node, lambda: plan.reasons, probed=probed, action=action)
        # Nothing can confirm an eviction, and an evicted pod's emptyDir would go as soon as the kubelet is back.
        self.drain = None

    async def act(self, checked_at: datetime) -> Observation | None:
        if not _is_down(await locate(self._vm, needs_node=False)):
            return await self.despite(_Answers("answers", f"{self._vm.name} is Ready again."))
        return await super().act(checked_at)


async def revive_if_hung(plan: RepairPlan, node: OutOfServiceNode, probed: Callable[[], object]) -> None:
    """Once for a fault. If it does not help, the drain or the backup says what is in the way."""
    run, vm = current_run(), plan.vm
    was_reset = node.checkpoints.intents or any(reset.since(run.evidence_at) for reset in resets(plan.seen))
    if was_reset or not plan.may_need_reviving:
        return
    restart, waits = _Revival(plan, node, probed), run.policy.waits
    await restart.cordon()
    if not _stands_in_the_way(plan.place, node):
        return
    doing = f"The node of {vm.name} is not Ready. It has {spoken(waits.dead_kubelet)} to come back by itself."
    run.display.show(Phase.WATCHING, doing)
    place = await run.unless_cancelled(_once_it_is_up(plan, waits.dead_kubelet))
    if not (_is_down(place) and _stands_in_the_way(place, node)):
        return
    node.checkpoints.note(revived=True)
    with contextlib.suppress(_Answers):
        await wait_for_restart(node, vm, await restart.accepted(await disrupt(restart)), repairs=False)
        run.display.notes.append("It did not answer, so it was restarted first.")
        place = await _once_it_is_up(plan, waits.guest)
        node.note_restart(place.node)


def _is_down(place: Place) -> bool:
    return place.node is not None and not place.node.ready


def _stands_in_the_way(place: Place, node: OutOfServiceNode) -> bool:
    """A login that is refused is no hang, and no restart would help with it."""
    policy, failure = current_run().policy, node.checkup.failure
    has_work = place.located is not None and place.located.workloads.total > 0
    if has_work and policy.drain.how is DrainHow.WAIT:
        return False  # its jobs may be running behind a broken network, and this pool never stops one
    is_silent = failure is not None and failure.reason == "guest_unreachable"
    blocks_drain = has_work and policy.scheduler == "kubernetes" and not policy.drain.past_dead_kubelet
    return blocks_drain or (is_silent and plan_backup(place.vm).backs_up)


async def _once_it_is_up(plan: RepairPlan, limit: timedelta) -> Place:
    """Or as it is at the limit."""
    ends_at = workflow.now() + limit
    while _is_down(place := await locate(plan.vm, needs_node=False)) and workflow.now() < ends_at:
        await workflow.sleep(limit / _LOOKS, summary="Wait for the node to be Ready")
    return place
