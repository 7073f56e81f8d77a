"""The Events that tell a node's story, and a pod's. They are a courtesy, and never fail a step."""

import asyncio
import hashlib
import logging
from datetime import UTC, datetime

from fleetmend.activities.errors import AdapterError
from fleetmend.activities.schedulers.kubernetes.client import FIELD_MANAGER, Json, KubeApi
from fleetmend.contracts.nodes import Claim, Node, NodePhase, Workload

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
    key = f"{node.uid} {claim.hold_id} {node.mark.since if node.mark else ''} {reason}"
    # The name stands for the uid, as in the kubelet's Events: older kubectls look for no other.
    subject = {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.name}
    await _record(api, "default", subject, key, reason, f"Run {claim.run_id} {did}.")


async def announce_saved(api: KubeApi, pod: Workload, message: str) -> bool:
    """In the pod's own namespace, where its owner may look. False if that is not allowed."""
    namespace, _, name = pod.name.removeprefix("pod ").partition("/")
    subject = {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": name, "uid": pod.uid}
    return await _record(api, namespace, subject, f"{pod.uid} {message}", "FleetmendEmptyDirSaved", message)


async def _record(api: KubeApi, namespace: str, subject: Json, key: str, reason: str, message: str) -> bool:
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    event = {
        # A retry arrives at the same name, which the server refuses.
        "metadata": {"name": f"{FIELD_MANAGER}.{hashlib.sha256(key.encode()).hexdigest()[:24]}"},
        "involvedObject": subject,
        "type": "Normal",
        "reason": reason,
        "message": message,
        "source": {"component": FIELD_MANAGER},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            await api.create(f"/api/v1/namespaces/{namespace}/events", event)
    except (AdapterError, TimeoutError) as error:
        logger.warning("Event %s was not recorded for %s: %s", reason, subject["name"], str(error) or "timed out")
        return False
    return True
