"""The Events that tell a node's story in `kubectl describe node`. They are a courtesy, and never fail a step."""

import asyncio
import hashlib
import logging
from datetime import UTC, datetime

from fleetmend.activities.errors import AdapterError
from fleetmend.activities.kubernetes.client import FIELD_MANAGER, KubeApi
from fleetmend.contracts.nodes import Claim, Node, NodePhase

PATIENCE_SECONDS = 5
PHASES = {
    NodePhase.DRAINING: ("FleetmendDraining", "has cordoned this node to drain it"),
    NodePhase.REPAIRING: ("FleetmendRepairing", "is repairing this node"),
    NodePhase.VALIDATING: ("FleetmendValidating", "is checking this node before it returns to service"),
}

logger = logging.getLogger(__name__)


async def announce_phase(api: KubeApi, claim: Claim, node: Node, phase: NodePhase) -> None:
    await _announce(api, claim, node, *PHASES[phase])


async def announce_return(api: KubeApi, claim: Claim, before: Node) -> None:
    did = "has returned this node to service"
    if before.foreign_cordon:
        did = f"has finished with this node, which stays under {before.foreign_cordon}"
    await _announce(api, claim, before, "FleetmendReturned", did)


async def _announce(api: KubeApi, claim: Claim, node: Node, reason: str, did: str) -> None:
    # A retry arrives at the same name, which the server refuses.
    key = f"{node.uid} {claim.hold_id} {node.mark.since if node.mark else ''} {reason}"
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    event = {
        "metadata": {"name": f"{FIELD_MANAGER}.{hashlib.sha256(key.encode()).hexdigest()[:24]}"},
        # The name stands for the uid, as in the kubelet's Events: older kubectls look for no other.
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.name},
        "type": "Normal",
        "reason": reason,
        "message": f"Run {claim.run_id} {did}.",
        "source": {"component": FIELD_MANAGER},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            await api.create("/api/v1/namespaces/default/events", event)
    except (AdapterError, TimeoutError) as error:
        logger.warning("Event %s was not recorded for node %s: %s", reason, node.name, str(error) or "timed out")
