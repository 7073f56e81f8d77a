"""What a node's results call for, and the diagnosis where that is nothing."""

from dataclasses import dataclass

from fleetmend.contracts.alerts import Disposition
from fleetmend.contracts.guard import MachineRef
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.nodes import Node
from fleetmend.contracts.pingmesh import FaultKind
from fleetmend.contracts.pingmesh_runs import Move, NodeProgress, PingmeshFault, Sight, Spot
from fleetmend.diagnosis.pingmesh.acting import confirmed, next_move
from fleetmend.diagnosis.pingmesh.wording import describe_steps, evidence_of, why_nothing_is_isolated
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import Diagnosed, End, NeedsHuman, NothingToDo, Plan, Purpose
from fleetmend.workflows.maintenance.lease import GuardHold
from fleetmend.workflows.maintenance.place import guards_objection
from fleetmend.workflows.runbooks.pingmesh.results import first_look, held_for_people, missing_prerequisites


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


async def plan_node(spot: Spot, node: Node, *, again: bool) -> NodePlan:
    machine, sight = spot.super_pod.machine(spot.node), await first_look(spot)
    move, begun = next_move(sight, NodeProgress()), bool(sight.ours or node.mark)
    evidence = evidence_of(sight.findings)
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
    if current_run().mode is Mode.OBSERVE and purpose is None:
        raise ending_for(*await nothing_to_isolate(spot, sight))
    steps = describe_steps(node.name, sight)
    if purpose is not None and (
        objection := await guards_objection(GuardHold((machine,), purpose), of_repeats=move is Move.DRAIN)
    ):
        steps.insert(0, objection)
    summary = evidence or f"An earlier run took {node.name} out of service."
    return NodePlan(
        summary=summary, steps=tuple(steps), spot=spot, node=node, sight=sight, again=again, purpose=purpose
    )


async def nothing_to_isolate(spot: Spot, sight: Sight) -> tuple[str, str, str]:
    """The reason, the summary and the next step."""
    missing = "" if sight.measured else await missing_prerequisites(spot.super_pod)
    return why_nothing_is_isolated(spot.node, sight, missing)


def ending_for(reason: str, summary: str, next_step: str) -> End:
    calls_a_person = reason == Disposition.SHARED_FAULT and current_run().mode is not Mode.OBSERVE
    end = NeedsHuman if calls_a_person else NothingToDo if reason == "healthy" else Diagnosed
    return end(reason, summary, next_step)
