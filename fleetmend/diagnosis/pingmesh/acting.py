"""From a verdict and what is isolated to the next thing to do for a node."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from fleetmend.config.ascend import AscendSettings
from fleetmend.contracts.pingmesh import FaultKind, NodeRounds, PingFinding, Verdict
from fleetmend.contracts.pingmesh_runs import Move, NodeProgress, Sight, Sweep
from fleetmend.diagnosis.pingmesh.book import OUR_PREFIX, Book, NpuState
from fleetmend.diagnosis.pingmesh.faults import SEPARATE, Devices, Isolation

TO_ISOLATE = (FaultKind.DEAD_NPU, FaultKind.DEGRADED_NPU)
_OF_A_NODE = (FaultKind.NODE_FABRIC, FaultKind.UPLINK, FaultKind.DEAD_PEER)
_MOST_FINDINGS = 100
_MOST_SENTENCES = 20


@dataclass(frozen=True)
class Isolations:
    """In one SuperPoD."""

    book: Book
    listed: Sequence[Isolation] | None
    """ClusterD's open public faults. None if it has published no summary."""
    devices: Mapping[str, Devices]
    """By node. On one that is missing, a public fault keeps no work off."""

    def unhealthy(self, node: str) -> set[int]:
        """For whatever cause."""
        return set(self.devices[node].unhealthy if node in self.devices else ())


def confirmed(findings: Iterable[PingFinding], kinds: Iterable[FaultKind]) -> list[PingFinding]:
    return [finding for finding in findings if finding.confirmed and finding.kind in kinds]


def to_drain(findings: Iterable[PingFinding]) -> list[PingFinding]:
    """NotReady with no results to show for it may be only a kubelet, under jobs that still run."""
    return [finding for finding in confirmed(findings, _OF_A_NODE) if finding.rounds]


def to_tell(findings: Sequence[PingFinding]) -> list[PingFinding]:
    kinds = (FaultKind.SHARED_FABRIC, FaultKind.SILENT, FaultKind.DEAD_PEER)
    # A path with NPUs is several faults that cannot be told apart.
    suspects = [finding for finding in confirmed(findings, [FaultKind.PATH]) if finding.npus]
    return [finding for finding in confirmed(findings, kinds) if not to_drain([finding])] + suspects


def shares_a_fault(findings: Iterable[PingFinding]) -> bool:
    return any(finding.kind is FaultKind.SHARED_FABRIC for finding in findings)


def sight_of(node: str, verdict: Verdict, out: Isolations, settings: AscendSettings, *, ready: bool) -> Sight:
    rounds, episodes = verdict.nodes.get(node, NodeRounds(stale=True)), out.book.open_on(node)
    findings = [f for f in verdict.findings if f.node == node or f.kind is FaultKind.SHARED_FABRIC]
    faulty = {npu for finding in confirmed(findings, TO_ISOLATE) for npu in finding.npus}
    flapping = set(() if rounds.stale else rounds.flapping)
    clean = _clean(rounds, settings.rounds)
    ours, isolated = {e.npu for e in episodes}, [e for e in episodes if e.state is NpuState.ISOLATED]
    listed = {fault.fault_id for fault in out.listed or ()}
    others = {npu for fault in _separated(out, node) if not fault.fault_id.startswith(OUR_PREFIX) for npu in fault.npus}
    others |= out.unhealthy(node) - ours
    can_isolate = node in out.devices
    return Sight(
        findings=tuple(findings[:_MOST_FINDINGS]),
        not_measured=verdict.not_measured[:_MOST_SENTENCES],
        measured=_is_measured(rounds),
        faulty=sorted(faulty),
        flapping=sorted(flapping),
        recurring=out.book.recurring(node, settings.flaps.episodes, settings.flaps.window),
        clean=sorted(clean),
        all_clean=ready and _is_all_clean(rounds, settings.rounds),
        ours=sorted(ours),
        isolated=sorted(e.npu for e in isolated if can_isolate),
        lifted=sorted(e.npu for e in isolated if out.listed is not None and e.fault_id not in listed),
        by_others=sorted(others),
        resettable=sorted(e.npu for e in isolated if e.npu in faulty and e.reset_at is None),
        has_reset_command=bool(settings.reset_command),
        no_room=out.book.why_no_room(node, faulty | flapping, out.listed or (), settings.most_isolated),
        dismissed=node in out.book.dismissed,
        can_isolate=can_isolate,
    )


def why_no_effect(node: str, npus: Iterable[int], devices: Mapping[str, Devices]) -> str | None:
    """Of faults that ClusterD has taken."""
    if node not in devices:
        return f"waiting for ClusterD to show the NPUs of {node}: without Ascend Device Plugin a fault has no effect"
    missing = sorted(set(npus) - devices[node].unhealthy.keys())
    return f"waiting for ClusterD to show {named(missing)} to Volcano as unhealthy" if missing else None


def still_out(node: str, out: Isolations) -> dict[int, str]:
    """By NPU, what keeps work off it."""
    devices = out.devices.get(node, Devices({}, frozenset()))
    causes = {npu: [f"fault {code}" for code in codes] for npu, codes in devices.unhealthy.items()}
    for npu, codes in devices.cut_off.items():
        causes.setdefault(npu, []).append(" ".join(["network fault", *codes]))
    for npu in lagging(node, out) & causes.keys():
        causes[npu].append("a public fault that has ended, but that Volcano is still shown")
    for fault in _separated(out, node):
        for npu in fault.npus:
            causes.setdefault(npu, []).append(f"public fault {fault.code} from {fault.sender}")
    return {npu: ", ".join(dict.fromkeys(said)) or "unhealthy" for npu, said in sorted(causes.items())}


def lagging(node: str, out: Isolations) -> set[int]:
    """The NPUs that Volcano is still shown under a public fault that ClusterD has dropped."""
    listed = {npu for fault in out.listed or () if fault.node == node for npu in fault.npus}
    return set(out.devices[node].public if node in out.devices else ()) - listed


def to_isolate(sight: Sight) -> tuple[int, ...]:
    return tuple(sorted({*sight.faulty, *sight.flapping} - set(sight.isolated)))


def taking_on(sight: Sight, progress: NodeProgress) -> NodeProgress:
    """What was once blamed must be seen clean: a fault that stops showing may only have stopped being measured."""
    if progress.was_reset:
        return progress  # a reset silences up to four NPUs for minutes, and the node is drained anyway
    npus = tuple(sorted({*progress.npus, *sight.ours, *to_isolate(sight)}))
    whole_node = progress.whole_node or bool(to_drain(sight.findings))
    return progress.model_copy(update={"npus": npus, "whole_node": whole_node})


def to_reset(sight: Sight, progress: NodeProgress) -> tuple[int, ...]:
    return tuple(npu for npu in sight.resettable if sight.has_reset_command and npu not in progress.offered)


def next_move(sight: Sight, progress: NodeProgress) -> Move:
    progress = taking_on(sight, progress)
    is_fit = sight.all_clean if progress.whole_node or not progress.npus else set(progress.npus) <= set(sight.clean)
    if progress.was_reset:
        return Move.RETURN if is_fit else Move.WAIT_FOR_REPAIR
    drain, isolate = to_drain(sight.findings) and not progress.drained, to_isolate(sight)
    unsteady = {*sight.flapping, *sight.recurring} & set(sight.isolated)
    moves = (
        (Move.LIFTED, lost(sight)),
        (Move.WAIT_FOR_FABRIC, shares_a_fault(sight.findings) and (drain or isolate or to_reset(sight, progress))),
        (Move.DRAIN, drain),
        (Move.WAIT_FOR_ROOM if sight.no_room else Move.ISOLATE, isolate),
        (Move.FLAPPING, unsteady and not progress.again),
        (Move.RESET, to_reset(sight, progress)),
        (Move.RETURN, is_fit),
    )
    return next((move for move, called_for in moves if called_for), Move.WAIT_FOR_REPAIR)


def lost(sight: Sight) -> tuple[int, ...]:
    return tuple(npu for npu in sight.lifted if npu not in sight.clean)


def sweep_of(verdict: Verdict, out: Isolations, marked: Iterable[str], needed: int) -> Sweep:
    """`marked` are the nodes that carry our cordon."""
    blamed = [f.node for f in confirmed(verdict.findings, TO_ISOLATE) + to_drain(verdict.findings) if f.node]
    blamed += [node for node, rounds in verdict.nodes.items() if rounds.flapping and not rounds.stale]
    new = [] if shares_a_fault(verdict.findings) else [node for node in blamed if node not in out.book.dismissed]
    begun = [node for node in verdict.nodes if out.book.open_on(node) or node in marked]
    isolated = {node: sorted({npu for f in _separated(out, node) for npu in f.npus}) for node in verdict.nodes}
    return Sweep(
        findings=verdict.findings[:_MOST_FINDINGS],
        not_measured=verdict.not_measured[:_MOST_SENTENCES],
        isolated={node: npus for node, npus in isolated.items() if npus},
        to_run=tuple(dict.fromkeys(new + begun)),
        dismissed=tuple(node for node in dict.fromkeys(blamed) if node in out.book.dismissed),
        measured=tuple(node for node, rounds in verdict.nodes.items() if _is_measured(rounds)),
        clean=tuple(node for node, rounds in verdict.nodes.items() if _is_all_clean(rounds, needed)),
    )


def named(npus: Sequence[int]) -> str:
    return f"NPU {npus[0]}" if len(npus) == 1 else f"NPUs {', '.join(map(str, npus))}"


def subject_of(finding: PingFinding) -> str:
    return (finding.node or "The shared fabric") + (f" {named(finding.npus)}" if finding.npus else "")


def _clean(rounds: NodeRounds, needed: int) -> set[int]:
    return {npu for npu, count in rounds.clean.items() if count >= needed and not rounds.stale} - set(rounds.flapping)


def _is_all_clean(rounds: NodeRounds, needed: int) -> bool:
    return bool(rounds.clean) and _clean(rounds, needed) == set(rounds.clean)


def _is_measured(rounds: NodeRounds) -> bool:
    return rounds.newest_at is not None and not rounds.stale


def _separated(out: Isolations, node: str) -> list[Isolation]:
    return [fault for fault in out.listed or () if fault.node == node and SEPARATE in fault.level]
