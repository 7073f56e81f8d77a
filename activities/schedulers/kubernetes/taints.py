"""The taint that steers work away from a node while its run waits for the budget."""

from fleetmend.activities.schedulers.kubernetes.client import Json
from fleetmend.contracts.nodes import Claim

WAITING = "fleetmend/waiting"
"""The taint's key. Taints cannot be selected, so a label has the hold's id too, and an annotation has the run's."""
_EFFECT = "PreferNoSchedule"
_CORDON = "node.kubernetes.io/unschedulable"


def repelling(raw: Json) -> tuple[str, ...]:
    """The keys of the taints that keep pods off, a cordon's aside."""
    taints = raw["spec"].get("taints") or ()
    return tuple(taint["key"] for taint in taints if taint["effect"] != _EFFECT and taint["key"] != _CORDON)


def waiter_of(raw: Json, pool: str) -> Claim | None:
    metadata = raw["metadata"]
    if (hold_id := metadata.get("labels", {}).get(WAITING)) is None:
        return None
    run_id = metadata.get("annotations", {}).get(WAITING, "")
    return Claim(pool=pool, node=metadata["name"], uid=metadata["uid"], hold_id=hold_id, run_id=run_id)


def steering(raw: Json, claim: Claim) -> Json | None:
    if raw["metadata"].get("labels", {}).get(WAITING) == claim.hold_id:
        return None
    taint = {"key": WAITING, "value": claim.hold_id, "effect": _EFFECT}
    metadata = {"labels": {WAITING: claim.hold_id}, "annotations": {WAITING: claim.run_id}}
    return {"metadata": metadata, "spec": {"taints": [*_others(raw), taint]}}


def unsteering(raw: Json, hold_id: str | None = None) -> Json | None:
    """The patch that takes off that hold's taint, or any hold's. None if there is nothing to take off."""
    ours = [taint for taint in raw["spec"].get("taints") or () if _is_ours(taint)]
    holds = {raw["metadata"].get("labels", {}).get(WAITING), *(taint.get("value") for taint in ours)} - {None}
    if not holds or (hold_id is not None and hold_id not in holds):
        return None
    spec = {"taints": _others(raw) or None} if ours else {}
    return {"metadata": {"labels": {WAITING: None}, "annotations": {WAITING: None}}, "spec": spec}


def _others(raw: Json) -> list[Json]:
    # A patch replaces the whole list. Its resourceVersion keeps it from dropping one that was added meanwhile.
    return [taint for taint in raw["spec"].get("taints") or () if not _is_ours(taint)]


def _is_ours(taint: Json) -> bool:
    return (taint["key"], taint["effect"]) == (WAITING, _EFFECT)
