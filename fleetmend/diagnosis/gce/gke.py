"""What a GKE node's labels say about a report that was asked for through its fault label."""

from fleetmend.contracts.acts import Act
from fleetmend.contracts.machines import Action, Operation
from fleetmend.contracts.nodes import Node
from fleetmend.diagnosis.actions import request_id

# In lower case, since Google's guide has spelt the first both Error and ERROR.
_FAILURES = {
    "error": "Compute Engine refused the call, for a requirement that is not met or a rate limit",
    "operationfailed": "quota, or Google's infrastructure",
}


def gke_request_id(act: Act) -> str:
    """One per run, and the same after a Reset. GKE's refusals leave no operation by which a new run could differ."""
    return request_id(f"{act.action} {act.run_started_at.timestamp()}", act.vm, None)


def gke_has_report(node: Node | None, ours: str) -> bool:
    return node is not None and node.gke is not None and (node.gke.requested or node.gke.request_id == ours)


def gke_failure(node: Node | None) -> Operation | None:
    """GKE takes the fault label off when it fails too, and until then the status may be an earlier report's."""
    gke = node.gke if node else None
    if gke is None or gke.requested or (cause := _FAILURES.get((gke.status or "").lower())) is None:
        return None
    return Operation(
        name=gke.operation or "gke-report-and-replace",
        type=Action.REPORT,
        status="DONE",
        error_code=f"GKE_STATUS {gke.status}",
        error_message=cause,
    )
