"""What to write to a node to hold it and to give it back. Each list is one `scontrol update`, so all of it or none."""

from dataclasses import replace

from fleetmend.activities.schedulers.slurm.nodes import SlurmNode
from fleetmend.activities.schedulers.slurm.notes import Note
from fleetmend.activities.schedulers.slurm.reasons import (
    RETURNED,
    SEEN,
    TOOLKIT_REPORTS,
    gist,
    is_slurms_drain,
)
from fleetmend.activities.schedulers.slurm.steering import Waiter, own_weight
from fleetmend.contracts.nodes import Mark, NodePhase
from fleetmend.contracts.routine_requests import GpuTestRequest, HoldRequest, RebootRequest


def next_note(node: SlurmNode, mark: Mark, *, ours: bool, spare: bool, pin: bool) -> Note:
    """Whatever an earlier note has still to undo is carried on, even from another hold."""
    old = node.note or Note(mark)
    ready = old.ready and old.mark.hold_id == mark.hold_id
    note = replace(old, mark=mark, was="", theirs=None, pinned=False, spared=old.spared or spare, ready=ready)
    if not ours:
        pinned = old.pinned and old.theirs == node.meant_reason if node.drained else pin
        return replace(note, theirs=node.meant_reason, pinned=pinned)
    if node.under_our_drain and not node.is_a_programs_drain(node.reason):
        return replace(note, was=old.was)
    return replace(note, was=node.reason if node.is_automatic else "")


def to_hold(node: SlurmNode, note: Note) -> list[str]:
    """Every write risks someone else's reason, so none is made without need."""
    changes = [] if node.note_in_comment == note and not node.waiter else [f"Comment={note.after(node.comment)}"]
    changes += _own_weight(node)
    if note.theirs is None and not (node.drained and node.note_in_reason == note):
        changes += _drain(note.text)
    elif note.theirs and note.pinned and not node.drained:
        changes += _drain(note.theirs)
    return changes


def to_give_back(node: SlurmNode, note: Note) -> list[str]:
    comment = [f"Comment={node.comment}"] if node.note_in_comment else []
    if node.under_our_drain:
        return comment + _instead_of_our_drain(node, note)
    if node.note_in_reason:
        return [*comment, "State=UNDRAIN", _reason(RETURNED)]  # a power-down ends a drain, but leaves its reason
    if note.theirs and node.drained and node.meant_reason == note.theirs:
        if note.pinned and "DOWN" in node.state:
            return [*comment, "State=UNDRAIN", _reason(note.theirs)]
        return comment + ([_reason(note.theirs)] if node.was_overwritten() else [])
    # Any other update of a node in service would clear its reason.
    return comment + ([_reason(node.reason)] if node.reason and not node.cordoned else [])


def to_steer(node: SlurmNode, waiter: Waiter, weight: int) -> list[str]:
    if (node.waiter, node.weight) == (waiter, weight):
        return []
    comment = waiter.after(node.comment)
    return [f"Comment={node.note.after(comment) if node.note else comment}", f"Weight={weight}"]


def to_stop_steering(node: SlurmNode, hold_id: str) -> list[str]:
    """The run's cordon comes at the same time, so this also writes the copy of its note if that was overwritten."""
    if node.waiter and node.waiter.hold_id != hold_id:
        return []
    changes, note = _own_weight(node), node.note
    if node.waiter or (note and note.mark.hold_id == hold_id and not node.note_in_comment):
        changes.append(f"Comment={note.after(node.comment) if note else node.comment}")
    return changes + ([_reason(node.reason)] if changes and node.reason and not node.cordoned else [])


def _own_weight(node: SlurmNode) -> list[str]:
    return [] if (own := own_weight(node.weight)) == node.weight else [f"Weight={own}"]


def _instead_of_our_drain(node: SlurmNode, note: Note) -> list[str]:
    # What Slurm held against the node stands, unless the node has been put to the test since.
    # Routine work tests only its GPUs, and a health check may have failed on anything.
    is_routine = any(f".{model.runbook}." in note.mark.run_id for model in (GpuTestRequest, HoldRequest, RebootRequest))
    if note.mark.phase is not NodePhase.VALIDATING or (is_routine and node.is_a_checks(note.was)):
        if node.is_a_programs_drain(node.reason):
            return []
        if node.is_a_checks(note.was):
            return _drain(gist(note.was).removesuffix(SEEN) + SEEN)
        if is_slurms_drain(note.was):
            return _drain(note.was)
        if note.was and "DOWN" in node.state:
            return ["State=UNDRAIN", _reason(note.was)]
    # A reboot can leave it down, which only RESUME ends. But RESUME also cuts short a power-down.
    return ["State=RESUME" if "DOWN" in node.state else "State=UNDRAIN", _reason(RETURNED)]


def _drain(reason: str) -> list[str]:
    return ["State=DRAIN", _reason(reason)]


def _reason(reason: str) -> str:
    if reason.partition("[")[0].strip() in TOOLKIT_REPORTS:
        reason = f"was {reason}"  # or the Toolkit would report the host a second time
    return f'Reason="{reason}"'  # scontrol takes a quote off each end, which would otherwise be the reason's own
