"""Moving off a node the DaemonSets that hold its GPUs open, by the labels that they follow, and bringing them back."""

import json
from collections.abc import Mapping

from pydantic import TypeAdapter, ValidationError

from fleetmend.activities.schedulers.kubernetes.client import Json

LABELS_BEFORE = "fleetmend/gpu-labels-were"
"""On the node, so that whoever gives it back can undo them, also after a run was terminated."""

_GPU_OPERATOR = {
    f"nvidia.com/gpu.deploy.{part}": "false"
    for part in ("device-plugin", "dcgm", "dcgm-exporter", "gpu-feature-discovery")
}
_GKE = {"gke-no-default-nvidia-gpu-device-plugin": "true", "cloud.google.com/gke-gpu-driver-version": "reset"}
_GKE_GPU_NODE = "cloud.google.com/gke-accelerator"
_PAUSED = _GPU_OPERATOR | _GKE
_STORED = TypeAdapter(dict[str, str | None])


def manager_of(raw: Json) -> str | None:
    labels = raw["metadata"].get("labels", {})
    return "gpu_operator" if _GPU_OPERATOR.keys() & labels else "gke" if _GKE_GPU_NODE in labels else None


def labels_before(raw: Json) -> dict[str, str | None]:
    """None for one that was absent."""
    try:
        before = _STORED.validate_json(raw["metadata"].get("annotations", {}).get(LABELS_BEFORE, "{}"))
    except ValidationError:
        return {}
    return {key: value for key, value in before.items() if key in _PAUSED}


def pausing(raw: Json) -> Json | None:
    labels = raw["metadata"].get("labels", {})
    if manager_of(raw) == "gke":
        changes = {key: value for key, value in _GKE.items() if labels.get(key) != value}
    else:
        changes = {key: value for key, value in _GPU_OPERATOR.items() if labels.get(key) == "true"}
    if not changes:
        return None
    before = {key: labels.get(key) for key in changes} | labels_before(raw)
    return {"metadata": {"labels": changes, "annotations": {LABELS_BEFORE: json.dumps(before, sort_keys=True)}}}


def resuming(raw: Json) -> Json | None:
    """A label that someone has changed since stays as they set it."""
    if LABELS_BEFORE not in raw["metadata"].get("annotations", {}):
        return None
    labels = raw["metadata"].get("labels", {})
    back = {key: value for key, value in labels_before(raw).items() if labels.get(key) == _PAUSED[key]}
    return {"metadata": {"labels": back, "annotations": {LABELS_BEFORE: None}}}


def must_leave(pod: Json, changed: Mapping[str, str | None]) -> bool:
    """Whether its DaemonSet follows one of these labels, and no longer fits the node."""
    spec = pod["spec"]
    if any(key in changed and value != _PAUSED[key] for key, value in spec.get("nodeSelector", {}).items()):
        return True
    required = (
        spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution", {})
    )
    terms = required.get("nodeSelectorTerms", ())
    return bool(terms) and all(any(_is_broken(rule, changed) for rule in t.get("matchExpressions", ())) for t in terms)


def _is_broken(rule: Json, changed: Mapping[str, str | None]) -> bool:
    if rule["key"] not in changed:
        return False
    is_in = _PAUSED[rule["key"]] in rule.get("values", ())
    return {"In": not is_in, "NotIn": is_in, "DoesNotExist": True}.get(rule["operator"], False)
