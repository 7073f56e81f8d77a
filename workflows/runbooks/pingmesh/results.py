"""Finding an Ascend target, reading its results, and telling people of what only they can mend."""

import contextlib
from collections.abc import Sequence

from temporalio import workflow

from fleetmend.activities.ascend.activities import PingmeshActivities
from fleetmend.activities.schedulers.activities import SchedulerActivities
from fleetmend.contracts.node_work import NodeQuery
from fleetmend.contracts.nodes import Node
from fleetmend.contracts.pingmesh import PingFinding
from fleetmend.contracts.pingmesh_runs import Found, Sight, Spot, SuperPod, Troubles
from fleetmend.diagnosis.pingmesh.wording import notices_of
from fleetmend.workflows.engine.calls import PollRate
from fleetmend.workflows.engine.children import announce
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.holders import ask_the_guard
from fleetmend.workflows.kit import CallFailed, Overdue, Refused, call, poll


async def find_target(target: str) -> Found:
    """Settles on the one pool that has it."""
    run, found, missing = current_run(), [], None
    for policy in run.candidates:
        query = NodeQuery(pool=policy.pool, name=target)
        try:
            found.append((policy, await call(PingmeshActivities.find_super_pods, query, "Find it", policy=policy)))
        except CallFailed as failure:
            if failure.reason != "not_found":
                raise
            missing = failure
    if missing is not None and not found:
        raise missing
    if len(found) > 1:
        pools = ", ".join(policy.pool for policy, _ in found)
        raise Refused("ambiguous_target", f"{target or 'The sweep'} could be in any of {pools}.", "Name the pool.")
    run.settle_on(found[0][0])
    return found[0][1]


async def pin(super_pod: SuperPod, name: str) -> tuple[Spot, Node]:
    located = await call(SchedulerActivities.locate_node, NodeQuery(pool=super_pod.pool, name=name), f"Look at {name}")
    if located is None:
        raise Refused("not_found", f"Node {name} is gone.", "`kubectl get nodes` lists them.")
    return Spot(super_pod=super_pod, node=name, uid=located.node.uid), located.node


async def held_for_people() -> list[str]:
    """Raises if the guard cannot say, since a run would take such a node over."""
    policy = current_run().policy
    guard = await ask_the_guard("Ask the guard who is held", pool=policy.pool, left_behind=True)
    return [h.node for h in (guard.holders if guard else ()) if h.node and (h.pool, h.state) == (policy.pool, "held")]


async def first_look(spot: Spot) -> Sight:
    """Waits for enough rounds to confirm or dismiss what has only begun to show."""
    patience, summary = current_run().policy.waits.validation, f"Read the pingmesh results of {spot.super_pod.name}"
    sight = await call(PingmeshActivities.look_at_npus, spot, summary)
    if not all(finding.confirmed for finding in sight.findings):
        with contextlib.suppress(Overdue):
            sight = await poll(
                PingmeshActivities.await_confirmation, spot, "Wait for more rounds", patience, pace=PollRate.STEADY
            )
    return shown(sight)


def shown(sight: Sight) -> Sight:
    """The findings stay in the result after the fault has gone."""
    details = current_run().display.details
    details["findings"] = sight.findings or details.get("findings", ())
    details |= {"not_measured": sight.not_measured, "isolated_by_others": sight.by_others}
    return sight


async def missing_prerequisites(super_pod: SuperPod) -> str:
    """Why there may be no results."""
    missing: list[str] = []
    with contextlib.suppress(CallFailed):
        missing = await call(PingmeshActivities.find_missing_prerequisites, super_pod, "Check the prerequisites")
    current_run().display.details.setdefault("missing_prerequisites", []).extend(missing)
    return " ".join(missing[:3])


async def tell_of_troubles(
    super_pod: SuperPod, findings: Sequence[PingFinding], measured: Sequence[str] = (), clean: Sequence[str] = ()
) -> None:
    """Once for as long as each stands, however many runs see it."""
    seen = Troubles(super_pod=super_pod, findings=tuple(findings), measured=tuple(measured), clean=tuple(clean))
    troubles = await call(PingmeshActivities.note_troubles, seen, "Note what only people can mend")
    for notice in notices_of(super_pod, troubles) if current_run().policy.notifies else ():
        await announce(notice.model_copy(update={"run_id": workflow.info().workflow_id}))
