"""Our mark on a Node object, whose cordon it carries, and the patches that change both."""

from collections.abc import Mapping
from datetime import UTC, datetime

from pydantic import AwareDatetime, ValidationError

from fleetmend.activities.schedulers.kubernetes import gke, gpu_agents, taints
from fleetmend.activities.schedulers.kubernetes.client import FIELD_MANAGER, Json
from fleetmend.contracts.base import Record
from fleetmend.contracts.nodes import Claim, Mark, Node, NodePhase

PHASE_LABEL = "fleetmend/phase"
HOLD_ANNOTATION = "fleetmend/hold"
EVICTED_ANNOTATION = "fleetmend/evicted"
NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
NO_SCALE_DOWN_BEFORE = "fleetmend/scale-down-disabled-was"
"""Not part of the hold's annotation, which a person may remove."""
_ABSENT = "(absent)"


class NodeHold(Record):
    """The annotation's value."""

    hold_id: str
    run_id: str
    since: AwareDatetime
    was_cordoned: bool
    devices: dict[str, int] | None = None


class Evicted(Record):
    """By controller whose pods get past the cordon: those that it had on the node when the first was evicted."""

    hold_id: str
    owners: dict[str, list[str]]


def mark_of(raw: Json) -> Mark | None:
    """None unless both halves are there: removing either is how a person takes a node from us."""
    hold, phase = _hold_of(raw), raw["metadata"].get("labels", {}).get(PHASE_LABEL)
    if hold is None or phase not in tuple(NodePhase):
        return None
    return Mark(hold_id=hold.hold_id, run_id=hold.run_id, phase=phase, since=hold.since)


def devices_due(raw: Json) -> dict[str, int] | None:
    hold = _hold_of(raw)
    return hold.devices if hold and raw["spec"].get("unschedulable") else None


def evicted_by(raw: Json, claim: Claim) -> dict[str, list[str]]:
    try:
        evicted = Evicted.model_validate_json(raw["metadata"].get("annotations", {}).get(EVICTED_ANNOTATION, ""))
    except ValidationError:
        return {}
    return evicted.owners if evicted.hold_id == claim.hold_id else {}


def noting_evicted(claim: Claim, owners: Mapping[str, list[str]]) -> Json:
    evicted = Evicted(hold_id=claim.hold_id, owners=dict(owners))
    return {"metadata": {"annotations": {EVICTED_ANNOTATION: evicted.model_dump_json()}}}


def foreign_cordon(raw: Json) -> str | None:
    if not raw["spec"].get("unschedulable"):
        return None
    if others := _other_managers(raw, "spec", "unschedulable"):
        return f"a cordon set with {others[0]}"
    hold = _hold_of(raw)
    return "an earlier cordon" if hold is None or hold.was_cordoned or mark_of(raw) is None else None


def marking(raw: Json, node: Node, claim: Claim, phase: NodePhase) -> Json | None:
    """The patch that cordons and marks, or None if there is nothing to change."""
    kept = node.mark if node.cordoned else None
    if kept and (kept.hold_id, kept.run_id, kept.phase) == (claim.hold_id, claim.run_id, phase):
        return None
    hold = NodeHold(
        hold_id=claim.hold_id,
        run_id=claim.run_id,
        since=kept.since if kept and kept.since else datetime.now(UTC),
        was_cordoned=node.foreign_cordon is not None,
        devices=claim.devices_due or devices_due(raw),
    )
    patch = taints.unsteering(raw) or {"metadata": {"labels": {}, "annotations": {}}, "spec": {}}
    patch["metadata"]["labels"][PHASE_LABEL] = phase.value
    patch["metadata"]["annotations"] |= {
        HOLD_ANNOTATION: hold.model_dump_json(exclude_none=True),
        **_no_scale_down(raw),
    }
    patch["spec"]["unschedulable"] = True
    return patch if kept and kept.hold_id == claim.hold_id else _with_gpu_agents_back(patch, raw)


def unmarking(raw: Json, claim: Claim) -> Json | None:
    """The patch that undoes this hold, or what a person left of it. None if there is nothing to undo."""
    metadata, hold = raw["metadata"], _hold_of(raw)
    if metadata["uid"] != claim.uid or (hold is not None and hold.hold_id != claim.hold_id):
        return None
    labels = {PHASE_LABEL} & set(metadata.get("labels", ()))
    ours = {HOLD_ANNOTATION, EVICTED_ANNOTATION, NO_SCALE_DOWN_BEFORE, *gke.spent_annotations(raw)}
    annotations = ours & set(metadata.get("annotations", ()))
    if not labels and not annotations:
        return gpu_agents.resuming(raw)
    patch: Json = {"metadata": {"labels": dict.fromkeys(labels), "annotations": dict.fromkeys(annotations)}}
    patch["metadata"]["annotations"] |= _scale_down_as_it_was(raw)
    if raw["spec"].get("unschedulable") and foreign_cordon(raw) is None:
        patch["spec"] = {"unschedulable": None}
    return _with_gpu_agents_back(patch, raw)


def _with_gpu_agents_back(patch: Json, raw: Json) -> Json:
    """The run that moved them off may have been terminated."""
    for part, changes in (gpu_agents.resuming(raw) or {"metadata": {}})["metadata"].items():
        patch["metadata"][part] |= changes
    return patch


def _no_scale_down(raw: Json) -> Json:
    """An autoscaler would delete the node once we have emptied it. Set once, so that a person's change stands."""
    annotations = raw["metadata"].get("annotations", {})
    if NO_SCALE_DOWN_BEFORE in annotations or annotations.get(NO_SCALE_DOWN) == "true":
        return {}
    return {NO_SCALE_DOWN: "true", NO_SCALE_DOWN_BEFORE: annotations.get(NO_SCALE_DOWN, _ABSENT)}


def _scale_down_as_it_was(raw: Json) -> Json:
    annotations = raw["metadata"].get("annotations", {})
    before, now = annotations.get(NO_SCALE_DOWN_BEFORE), annotations.get(NO_SCALE_DOWN)
    if before is None or now != "true" or _other_managers(raw, "metadata", "annotations", NO_SCALE_DOWN):
        return {}
    return {NO_SCALE_DOWN: None if before == _ABSENT else before}


def _other_managers(raw: Json, *path: str) -> list[str]:
    """Whoever last changed a field owns it, which tells a person's new value from the same one that we set."""
    found = []
    for entry in raw["metadata"].get("managedFields", ()):
        fields = entry.get("fieldsV1", {})
        for key in path[:-1]:
            fields = fields.get(f"f:{key}", {})
        if entry.get("manager") != FIELD_MANAGER and f"f:{path[-1]}" in fields:
            found.append(entry.get("manager", "an unnamed client"))
    return found


def _hold_of(raw: Json) -> NodeHold | None:
    try:
        return NodeHold.model_validate_json(raw["metadata"].get("annotations", {}).get(HOLD_ANNOTATION, ""))
    except ValidationError:
        return None
