"""Our mark on a Node object, whose cordon it carries, and the patches that change both."""

from datetime import UTC, datetime

from pydantic import AwareDatetime, ValidationError

from fleetmend.activities.kubernetes import gke
from fleetmend.activities.kubernetes.client import FIELD_MANAGER, Json
from fleetmend.contracts.base import Record
from fleetmend.contracts.nodes import Claim, Mark, Node, NodePhase

PHASE_LABEL = "fleetmend/phase"
HOLD_ANNOTATION = "fleetmend/hold"


class Hold(Record):
    """The annotation's value."""

    hold_id: str
    run_id: str
    since: AwareDatetime
    was_cordoned: bool


def mark_of(raw: Json) -> Mark | None:
    """None unless both halves are there: removing either is how a person takes a node from us."""
    hold, phase = _hold_of(raw), raw["metadata"].get("labels", {}).get(PHASE_LABEL)
    if hold is None or phase not in tuple(NodePhase):
        return None
    return Mark(hold_id=hold.hold_id, run_id=hold.run_id, phase=phase, since=hold.since)


def foreign_cordon(raw: Json) -> str | None:
    if not raw["spec"].get("unschedulable"):
        return None
    # Whoever last changed the field owns it, which tells a person's new cordon from the one that we set.
    others = [
        entry.get("manager", "an unnamed client")
        for entry in raw["metadata"].get("managedFields", ())
        if entry.get("manager") != FIELD_MANAGER and "f:unschedulable" in entry.get("fieldsV1", {}).get("f:spec", {})
    ]
    if others:
        return f"a cordon set with {others[0]}"
    hold = _hold_of(raw)
    return "an earlier cordon" if hold is None or hold.was_cordoned or mark_of(raw) is None else None


def marking(node: Node, claim: Claim, phase: NodePhase) -> Json | None:
    """The patch that cordons and marks, or None if there is nothing to change."""
    kept = node.mark if node.cordoned else None
    if kept and (kept.hold_id, kept.run_id, kept.phase) == (claim.hold_id, claim.run_id, phase):
        return None
    hold = Hold(
        hold_id=claim.hold_id,
        run_id=claim.run_id,
        since=kept.since if kept and kept.since else datetime.now(UTC),
        was_cordoned=node.foreign_cordon is not None,
    )
    metadata = {"labels": {PHASE_LABEL: phase.value}, "annotations": {HOLD_ANNOTATION: hold.model_dump_json()}}
    return {"metadata": metadata, "spec": {"unschedulable": True}}


def unmarking(raw: Json, claim: Claim) -> Json | None:
    """The patch that undoes this hold, or what a person left of it. None if there is nothing to undo."""
    metadata, hold = raw["metadata"], _hold_of(raw)
    if metadata["uid"] != claim.uid or (hold is not None and hold.hold_id != claim.hold_id):
        return None
    labels = {PHASE_LABEL} & set(metadata.get("labels", ()))
    annotations = {HOLD_ANNOTATION, *gke.spent_annotations(raw)} & set(metadata.get("annotations", ()))
    if not labels and not annotations:
        return None
    patch: Json = {"metadata": {"labels": dict.fromkeys(labels), "annotations": dict.fromkeys(annotations)}}
    if raw["spec"].get("unschedulable") and foreign_cordon(raw) is None:
        patch["spec"] = {"unschedulable": None}
    return patch


def _hold_of(raw: Json) -> Hold | None:
    try:
        return Hold.model_validate_json(raw["metadata"].get("annotations", {}).get(HOLD_ANNOTATION, ""))
    except ValidationError:
        return None
