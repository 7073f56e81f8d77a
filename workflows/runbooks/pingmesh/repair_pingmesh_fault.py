"""The runbook `repair-pingmesh-fault`: find the NPU or node that explains failed probes, isolate it, and recover it."""

import contextlib
from dataclasses import dataclass
from typing import Any

from temporalio import workflow

from fleetmend.activities.ascend.activities import PingmeshActivities
from fleetmend.contracts.alerts import Disposition
from fleetmend.contracts.guard import MachineRef, Purpose
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.nodes import Node
from fleetmend.contracts.pingmesh import FaultKind
from fleetmend.contracts.pingmesh_runs import Move, NodeProgress, PingmeshFault, Sight, Spot
from fleetmend.contracts.results import NodeState, Outcome, Result
from fleetmend.diagnosis.pingmesh.acting import confirmed, named, next_move, to_drain, to_isolate
from fleetmend.workflows.engine.base import Runbook
from fleetmend.workflows.engine.calls import call
from fleetmend.workflows.engine.ends import CallFailed, End, NeedsHuman, NothingToDo, Stopped
from fleetmend.workflows.engine.plans import Plan
from fleetmend.workflows.maintenance.keeping_out import despite_a_cancel, is_to_be_kept_out
from fleetmend.workflows.maintenance.lease import GuardHold
from fleetmend.workflows.maintenance.out_of_service import out_of_service
from fleetmend.workflows.maintenance.place import guards_objection
from fleetmend.workflows.runbooks.pingmesh.node_fault import NodeFault
from fleetmend.workflows.runbooks.pingmesh.recovery import not_ours, what_stays_out
from fleetmend.workflows.runbooks.pingmesh.results import (
    evidence_of,
    find_target,
    first_look,
    held_for_people,
    missing_prerequisites,
    pin,
    tell_of_troubles,
)
from fleetmend.workflows.runbooks.pingmesh.sweep import Sweeping


@dataclass(frozen=True, kw_only=True)
class NodePlan(Plan):
    spot: Spot
    node: Node
    sight: Sight
    again: bool
    purpose: Purpose | None
    """None if there is only something to tell."""

    @property
    def machine(self) -> MachineRef:
        return self.spot.super_pod.machine(self.spot.node, self.node.accelerators)


@dataclass(frozen=True, kw_only=True)
class SuperPodPlan(Plan):
    sweeping: Sweeping


@workflow.defn(name=PingmeshFault.runbook)
class RepairPingmeshFault(Runbook[PingmeshFault, NodePlan | SuperPodPlan]):
    request_model = PingmeshFault

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: PingmeshFault) -> NodePlan | SuperPodPlan | Result:
        found = await find_target(request.target)
        if found.node is not None:
            return await self._plan_node(*await pin(found.super_pods[0], found.node), again=request.again)
        sweeping = Sweeping(found.super_pods, again=request.again)
        await sweeping.read()
        if self.mode is Mode.OBSERVE and not sweeping.to_run:
            return self.result(Outcome.DIAGNOSED, *sweeping.ending())
        steps = [f"Start a run for {node}, which isolates or drains, and later recovers." for node in sweeping.to_run]
        return SuperPodPlan(summary=sweeping.ending()[1], steps=tuple(steps), sweeping=sweeping)

    async def carry_out(self, plan: NodePlan | SuperPodPlan) -> Result:
        if isinstance(plan, SuperPodPlan):
            await plan.sweeping.act()
            return self._diagnosed(*plan.sweeping.ending())
        spot, sight = plan.spot, plan.sight
        await tell_of_troubles(
            spot.super_pod, sight.findings, [spot.node] * sight.measured, [spot.node] * sight.all_clean
        )
        if plan.purpose is None:
            return self._diagnosed(*await self._nothing_to_isolate(spot, sight))
        episode = None
        try:
            async with out_of_service(plan.machine, plan.node, plan.purpose) as service:
                episode = NodeFault(spot, sight, service, again=plan.again)
                try:
                    await episode.see_through()
                except End as end:
                    if is_to_be_kept_out(end):
                        await episode.keep_out()
                    raise
                if is_to_be_kept_out(None):  # it was asked for while our faults were being recovered
                    await episode.keep_out()
                    raise Stopped("kept_out", f"{spot.node} is clean, but a person asked to keep it out.")
        except End as end:
            if episode is None and is_to_be_kept_out(end):
                await despite_a_cancel(self._keep_out_unbudgeted(plan))
            await self._leave(spot, end)
            raise
        return await self._recovered(spot, episode)

    async def _keep_out_unbudgeted(self, plan: NodePlan) -> None:
        """The run was still waiting for the budget or a pause, neither of which a person's own order waits for."""
        async with out_of_service(plan.machine, plan.node, Purpose.FOLLOW) as service:
            service.success = "kept_out"
            await NodeFault(plan.spot, plan.sight, service, again=plan.again).keep_out()

    async def _plan_node(self, spot: Spot, node: Node, *, again: bool) -> NodePlan | Result:
        machine, sight = spot.super_pod.machine(spot.node), await first_look(spot)
        move, begun, evidence = (
            next_move(sight, NodeProgress()),
            bool(sight.ours or node.mark),
            evidence_of(sight.findings),
        )
        anew = f"`fleetmend run {PingmeshFault.runbook} {node.name} --again` takes it up again."
        is_held = node.name in await held_for_people()
        if is_held and not again:
            raise NothingToDo("held_for_a_person", f"{node.name} is held, and waits for a person. {evidence}", anew)
        calls_for_action = move in (Move.ISOLATE, Move.DRAIN, Move.WAIT_FOR_ROOM)
        if calls_for_action and sight.dismissed and not (again or begun):
            raise NothingToDo("dismissed", f"A person chose to leave {node.name} in service. {evidence}", anew)
        # A node that is down under someone's cordon is theirs.
        in_their_hands = node.foreign_cordon and confirmed(sight.findings, [FaultKind.DEAD_PEER])
        purpose = (
            Purpose.FOLLOW if begun or is_held else Purpose.DISRUPT if calls_for_action and not in_their_hands else None
        )
        if self.mode is Mode.OBSERVE and purpose is None:
            return self._diagnosed(*await self._nothing_to_isolate(spot, sight))
        steps = _steps(node.name, sight)
        if purpose is not None and (
            objection := await guards_objection(GuardHold((machine,), purpose), of_repeats=move is Move.DRAIN)
        ):
            steps.insert(0, objection)
        summary = evidence or f"An earlier run took {node.name} out of service."
        return NodePlan(
            summary=summary, steps=tuple(steps), spot=spot, node=node, sight=sight, again=again, purpose=purpose
        )

    async def _nothing_to_isolate(self, spot: Spot, sight: Sight) -> tuple[str, str, str]:
        """The reason, the summary and the next step."""
        missing = "" if sight.measured else await missing_prerequisites(spot.super_pod)
        unmeasured = " ".join(sight.not_measured[:3])
        if shared := confirmed(sight.findings, [FaultKind.SHARED_FABRIC]):
            return Disposition.SHARED_FAULT, f"{evidence_of(shared)} Nothing was isolated.", shared[0].next_step
        if first := next(iter(sight.findings), None):
            reason = first.kind if first.confirmed else "unconfirmed"
            return reason, f"{evidence_of(sight.findings)} Nothing was isolated.", missing or first.next_step
        if not sight.all_clean:
            summary = f"No fault shows on {spot.node}, but neither do enough clean rounds. {unmeasured}"
            return (
                "not_measured",
                summary,
                missing or "Run this again in a few rounds, or see `fleetmend pingmesh check`.",
            )
        return "healthy", f"Every NPU of {spot.node} is clean. {unmeasured}".strip(), ""

    def _diagnosed(self, reason: str, summary: str, next_step: str) -> Result:
        if reason == Disposition.SHARED_FAULT and self.mode is not Mode.OBSERVE:
            raise NeedsHuman(reason, summary, next_step)
        return self.result(
            Outcome.NOTHING_TO_DO if reason == "healthy" else Outcome.DIAGNOSED, reason, summary, next_step
        )

    async def _leave(self, spot: Spot, end: End) -> None:
        if self.board.status.node_state is NodeState.HELD:
            self.board.afterwards = (
                f"Once it is repaired, `fleetmend release {spot.node}` checks it and gives it back; "
                f"`fleetmend run {PingmeshFault.runbook} {spot.node} --again` goes on watching it."
            )
        elif end.outcome is Outcome.STOPPED and end.reason in ("rejected", "cancelled", "overridden"):
            # Or the next sweep would undo what they decided.
            with contextlib.suppress(CallFailed):
                await call(PingmeshActivities.note_dismissal, spot, "Note that a person wants it left in service")
                self.board.afterwards = "Until the fault has gone, only a run with --again takes the node up again."

    async def _recovered(self, spot: Spot, episode: NodeFault) -> Result:
        node = spot.node
        if not episode.acted:
            return self.result(
                Outcome.NOTHING_TO_DO, "recovered_by_itself", f"{node} was clean before anything was done."
            )
        npus = episode.progress.npus
        what = f"{named(npus)} of {node}" if npus else node
        clean = f"{what}: clean again{' after a reset' * episode.progress.was_reset}"
        out = await what_stays_out(spot, npus)
        if out and out.keys() & set(npus):
            fix = "Look those faults up in MindCluster's table, and have whoever raised them recover them."
            raise NeedsHuman("npu_still_isolated", f"{clean}, and our faults are gone. But {not_ours(out)}", fix)
        if out is None:
            out = dict.fromkeys(episode.sight.by_others, "someone else's fault")
        summary = f"{clean}, and back in service." + (f" {not_ours(out)}" if out else "")
        return self.result(Outcome.REPAIRED, "npu_recovered" if npus else "node_recovered", summary)


def _steps(node: str, sight: Sight) -> list[str]:
    npus = to_isolate(sight)
    already = f" Someone else's fault isolates {named(sight.by_others)} already, and stays." if sight.by_others else ""
    steps = (
        (to_drain(sight.findings), f"Cordon and drain {node}."),
        (npus and sight.no_room, f"Wait for room. {sight.no_room}"),
        (
            npus,
            npus and f"Isolate {named(npus)} of {node} with a public fault of ours, confirmed by ClusterD.{already}",
        ),
        (
            npus and not sight.can_isolate,
            f"ClusterD knows no devices of {node}, so that will have no effect: cordon it, and call a person.",
        ),
        (sight.flapping, "Leave it to a person, since it flaps."),
        (
            sight.faulty and sight.has_reset_command,
            "If a person approves, drain the node and run the reset command once.",
        ),
        (True, "After enough clean rounds, recover our faults and return the node."),
    )
    return [str(step) for due, step in steps if due]
