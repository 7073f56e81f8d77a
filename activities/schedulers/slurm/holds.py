"""Holding a node with a drain and our note, and giving it back."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

from fleetmend.activities.errors import AdapterError, Permanent
from fleetmend.activities.schedulers.protocol import require_ours
from fleetmend.activities.schedulers.slurm.changes import next_note, to_give_back, to_hold
from fleetmend.activities.schedulers.slurm.controller import Controller
from fleetmend.activities.schedulers.slurm.nodes import SlurmNode
from fleetmend.activities.schedulers.slurm.notes import Note
from fleetmend.activities.schedulers.slurm.power import needs_sparing, start_sparing, stop_sparing
from fleetmend.activities.schedulers.slurm.site import read_site
from fleetmend.activities.schedulers.slurm.suspensions import end_suspensions
from fleetmend.contracts.nodes import Claim, Mark, NodePhase

_log = logging.getLogger(__name__)


async def hold(
    slurm: Controller,
    claim: Claim,
    phase: NodePhase,
    *,
    afresh: bool = False,
    suspending: Sequence[str] = (),
    ready: bool = False,
) -> SlurmNode:
    """Brings the node's drain, our note and SuspendExcNodes up to date."""
    site = await read_site(slurm.client)
    spare = await needs_sparing(slurm, site, claim.node)
    node = await slurm.read(claim.node)
    mark = Mark(hold_id=claim.hold_id, run_id=claim.run_id, phase=phase, since=datetime.now(UTC))
    if afresh and node and not (node.mark and node.mark.hold_id == claim.hold_id):
        _require_free(slurm, claim, node, mark)
        ours = node.foreign_cordon is None
    else:
        node = slurm.ours(claim, node)
        ours = node.under_our_drain
    if old := note_of(claim.hold_id, node):
        mark = mark.model_copy(update={"since": old.mark.since})
    note = next_note(node, mark, ours=ours, spare=spare, pin=site.revives_down_nodes)
    if suspending:
        note = replace(note, suspended=tuple(sorted({*note.suspended, *suspending})), boot=node.boot_id)
    if ready:
        note = replace(note, ready=True)
    if changes := to_hold(node, note):
        await slurm.update(node.name, *changes)
    if spare:
        await start_sparing(slurm, node.name)
    # Someone's reason may have followed ours already. The caller then sees it as a foreign cordon.
    return await slurm.read_ours(claim.model_copy(update={"unmarked": True})) if changes else node


def _require_free(slurm: Controller, claim: Claim, node: SlurmNode, mark: Mark) -> None:
    # Judged as it would be once marked, which leaves the other grounds: its identity and an opt-out.
    require_ours(claim, slurm.describe(node).model_copy(update={"cordoned": True, "mark": mark}))
    if node.has_foreign_reason and not node.foreign_cordon:
        raise Permanent(
            "foreign_reason",
            f'Node {node.name} is in service, but a drain would replace its reason "{node.reason[:200]}".',
            fix="Drain the node yourself or have that reason cleared, then run this again.",
        )


async def give_back(slurm: Controller, name: str, hold_id: str, *, only_in_service: bool = False) -> SlurmNode | None:
    def note_on(node: SlurmNode) -> Note | None:
        return None if only_in_service and node.cordoned else note_of(hold_id, node)

    node = await slurm.read(name)
    # The note goes last, so that a retry finds whatever is left to undo.
    if node and (note := note_on(node)) and (note.spared or note.suspended):
        _giving_back(node, note)  # a node that has to stay held keeps all of it
        await _undo(slurm, node, note)
        node = await slurm.read(name)
    if node and (note := note_on(node)):
        await slurm.update(name, *_giving_back(node, note))
        noted, node = node, await slurm.read(name)
        if node and not node.note:
            # While our note stood, another node's run may have left a job to us, or a watch have spared the node.
            await _undo(slurm, noted, note)
    return node


async def clear_leftovers(slurm: Controller, node: SlurmNode) -> None:
    """A person's resume takes only our reason away, and not the rest of what we did to the node."""
    if node.mark and not node.cordoned:
        try:
            await give_back(slurm, node.name, node.mark.hold_id, only_in_service=True)
        except AdapterError as error:
            _log.warning("Node %s is in service, but still has our note: %s", node.name, error)


async def _undo(slurm: Controller, node: SlurmNode, note: Note) -> None:
    await end_suspensions(slurm, node, note)
    if note.spared:
        await stop_sparing(slurm, node.name)


def note_of(hold_id: str, node: SlurmNode) -> Note | None:
    return node.note if node.note and node.note.mark.hold_id == hold_id else None


def _giving_back(node: SlurmNode, note: Note) -> list[str]:
    changes = to_give_back(node, note)
    if "INVALID_REG" in node.state and {"State=RESUME", "State=UNDRAIN"} & set(changes):
        raise Permanent(
            "node_invalid",
            f"Node {node.name} registered with less than slurm.conf gives it, so Slurm cannot resume it.",
            fix="Compare its GPUs, CPUs and memory with slurm.conf, restart slurmd, and release it again.",
        )
    return changes
