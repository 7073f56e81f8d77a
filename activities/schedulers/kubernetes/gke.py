"""The labels through which GKE takes a faulty-host report, and answers it."""

import re
from collections.abc import Sequence

from fleetmend.activities.errors import Permanent
from fleetmend.activities.schedulers.kubernetes.client import Json, KubeApi
from fleetmend.config.kubernetes import ReportVia
from fleetmend.contracts.nodes import GkeReport
from fleetmend.contracts.requests import Behavior, FaultReason

FAULT_LABEL = "cloud.google.com/fault-behavior"
STATUS_LABEL = "cloud.google.com/report-and-replace-status"
OPERATION_LABEL = "node.gke.io/report-and-replace-operation"
EARLIER_OPERATION_LABEL = "cloud.google.com/report-and-replace-operation"
GKES_OWN_WORK_LABEL = "operation.gke.io/type"
GKE_AT_WORK = "gke_at_work"
DESCRIPTION_ANNOTATION = "cloud.google.com/fault-description"
REQUEST_ANNOTATION = "fleetmend/report-request-id"
FIRST_VERSION = (1, 32, 3, 1057001)

# The label holds one word, so the first that applies wins.
WORDS = {
    Behavior.SILENT_DATA_CORRUPTION: "SDC",
    Behavior.UNRECOVERABLE_GPU_ERROR: "XID",
    Behavior.CHIP_ERROR: "XID",
    Behavior.PERFORMANCE: "PERFORMANCE",
    Behavior.STRAGGLER: "PERFORMANCE",
}


def takes_label(version: str, via: ReportVia) -> bool:
    if via is not ReportVia.AUTO:
        return via is ReportVia.LABEL
    found = re.match(r"v?(\d+)\.(\d+)\.(\d+)-gke\.(\d+)", version)
    return found is not None and tuple(map(int, found.groups())) >= FIRST_VERSION


def report_of(raw: Json, via: ReportVia) -> GkeReport | None:
    if not takes_label(raw.get("status", {}).get("nodeInfo", {}).get("kubeletVersion", ""), via):
        return None
    labels = raw["metadata"].get("labels", {})
    return GkeReport(
        requested=FAULT_LABEL in labels,
        request_id=raw["metadata"].get("annotations", {}).get(REQUEST_ANNOTATION),
        status=labels.get(STATUS_LABEL),
        operation=labels.get(OPERATION_LABEL) or labels.get(EARLIER_OPERATION_LABEL),
    )


async def require_no_rival(api: KubeApi, node: str) -> None:
    """GKE labels a node that it is about to drain and delete. A report that loses its VM marks no host."""
    raw = await api.get(f"/api/v1/nodes/{node}")
    if raw and raw["metadata"].get("labels", {}).get(GKES_OWN_WORK_LABEL) == "drain":
        message = f"GKE is about to delete node {node}, as for an upgrade or a resize, so nothing was sent."
        fix = "Let GKE finish. If the node is still there, or a new one has the same physical host, run this on it."
        raise Permanent(GKE_AT_WORK, message, fix=fix)


def reporting(reasons: Sequence[FaultReason], request_id: str) -> Json:
    behaviors = {reason.behavior for reason in reasons}
    word = next((word for behavior, word in WORDS.items() if behavior in behaviors), "unspecified")
    description = reasons[0].description if len(reasons) == 1 else "; ".join(map(str, reasons))
    # None removes an earlier report's description, which GKE would send with this one.
    annotations = {DESCRIPTION_ANNOTATION: description or None, REQUEST_ANNOTATION: request_id}
    return {"metadata": {"labels": {FAULT_LABEL: word}, "annotations": annotations}}


def spent_annotations(raw: Json) -> tuple[str, ...]:
    """Those of a report of ours that GKE has finished with."""
    metadata = raw["metadata"]
    if REQUEST_ANNOTATION not in metadata.get("annotations", ()) or FAULT_LABEL in metadata.get("labels", ()):
        return ()
    return REQUEST_ANNOTATION, DESCRIPTION_ANNOTATION
