"""Steering new work away from the nodes whose runs wait for the budget."""

import logging

from fleetmend.activities.errors import AdapterError, Permanent
from fleetmend.activities.schedulers.slurm.changes import to_steer, to_stop_steering
from fleetmend.activities.schedulers.slurm.controller import Controller
from fleetmend.activities.schedulers.slurm.nodes import SlurmNode
from fleetmend.activities.schedulers.slurm.steering import Waiter, steering_weight
from fleetmend.contracts.nodes import Claim

_log = logging.getLogger(__name__)


async def steer(slurm: Controller, node: SlurmNode, waiter: Waiter) -> None:
    # Any update of a node in service would clear its reason.
    if node.cordoned or node.reason or slurm.opt_out_feature in node.features:
        return
    if (weight := steering_weight(node.weight)) is None:
        raise Permanent(
            "weight_too_high",
            f"Node {node.name} has Weight={node.weight}, which is too high to add to.",
            fix="Drain it yourself if it must take no more jobs.",
        )
    if changes := to_steer(node, waiter, weight):
        await slurm.update(node.name, *changes)


async def steer_again(slurm: Controller, node: SlurmNode) -> None:
    if node.waiter and node.weight != steering_weight(node.weight):
        try:
            if (now := await slurm.read(node.name)) and now.waiter:
                await steer(slurm, now, now.waiter)
        except AdapterError as error:
            _log.warning("New work is no longer steered away from node %s: %s", node.name, error)


async def stop_steering(slurm: Controller, claim: Claim) -> None:
    for _ in range(2):  # the second look finds what a cordon at the same moment has lost
        if not ((node := await slurm.read(claim.node)) and (changes := to_stop_steering(node, claim.hold_id))):
            return
        await slurm.update(node.name, *changes)
