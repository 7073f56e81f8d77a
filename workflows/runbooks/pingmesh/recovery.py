"""Giving an Ascend node back, at the end of its run or by a person's release."""

import contextlib

from temporalio import workflow

from fleetmend.activities.ascend.activities import PingmeshActivities
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.guard import MachineRef
from fleetmend.contracts.node_work import NodeQuery
from fleetmend.contracts.nodes import Node
from fleetmend.contracts.pingmesh_runs import Aftermath, Recovering, Spot
from fleetmend.contracts.requests import BY_FORCE
from fleetmend.diagnosis.pingmesh.wording import evidence_of, not_ours
from fleetmend.workflows.engine.calls import PollRate
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import CallFailed, NeedsHuman, Overdue, Refused, call, poll
from fleetmend.workflows.runbooks.pingmesh.results import shown


async def recover(spot: Spot, npus: tuple[int, ...] | None = None) -> None:
    """Publishes the recover for each of our faults on the node, and sees ClusterD drop them."""
    patience = current_run().policy.waits.clusterd
    try:
        await poll(
            PingmeshActivities.recover_npus,
            Recovering(spot=spot, npus=npus),
            "Recover our faults",
            patience,
            pace=PollRate.FAST,
        )
    except Overdue as late:
        summary = f"{spot.node} stays isolated: after {spoken(patience)} the run was still {late.summary}."
        raise NeedsHuman("recovery_unconfirmed", summary, "Check that ClusterD is running.") from None


async def what_stays_out(spot: Spot, awaited: tuple[int, ...] = ()) -> dict[int, str] | None:
    """After a recover. NodeD's fault on an `awaited` NPU is given time to end too."""
    if not workflow.patched("look-after-recovery"):
        return None
    run, look, summary = current_run(), PingmeshActivities.see_what_stays_out, "Look at ClusterD again"
    try:
        out = await poll(
            look, Aftermath(spot=spot, awaited=awaited), summary, run.policy.waits.clusterd, pace=PollRate.FAST
        )
    except Overdue:
        out = await call(look, Aftermath(spot=spot, at_once=True), summary)
    run.display.details["isolated_by_others"] = sorted(out)
    return out


async def spot_to_release(machine: MachineRef, node: Node | None, *, force: bool) -> Spot | None:
    """None if it is gone, and no fault of ours is left on it."""
    query = NodeQuery(pool=machine.pool, name=machine.name)
    super_pod = await call(PingmeshActivities.find_our_faults, query, "Find our faults")
    if super_pod is None:
        with contextlib.suppress(CallFailed):
            (super_pod,) = (await call(PingmeshActivities.find_super_pods, query, "Find its SuperPoD")).super_pods
    spot = Spot(super_pod=super_pod, node=machine.name, uid=node.uid if node else "") if super_pod else None
    if force:
        return spot
    if spot is None or node is None:
        raise Refused("node_not_found", f"{machine.name} is in no SuperPoD now, so it cannot be checked.", BY_FORCE)
    await _require_clean(spot)
    return spot


async def give_back(spot: Spot, *, force: bool) -> None:
    if force:
        # Or the next sweep would take it out again.
        await call(PingmeshActivities.note_dismissal, spot, "Note that a person wants it in service")
    await recover(spot)
    notes = current_run().display.notes
    try:
        notes += [not_ours(out)] if (out := await what_stays_out(spot)) else []
    except CallFailed as failure:
        notes.append(f"Whether other faults keep its NPUs out is unknown: {failure.summary}")


async def _require_clean(spot: Spot) -> None:
    sight = shown(await call(PingmeshActivities.look_at_npus, spot, "Read the pingmesh results"))
    if not sight.all_clean:
        why = evidence_of(sight.findings) or " ".join(sight.not_measured[:3])
        raise Refused("not_clean", f"{spot.node} is not seen to be fit. {why}", f"Repair it first. {BY_FORCE}")
    current_run().display.details["validation"] = {"clean_npus": sight.clean}
