"""Explains one round of a whole SuperPoD. The widest causes come first, and each takes away the pairs it explains.

Nothing here knows of time or of other rounds; `judging` decides what has lasted long enough to be believed.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from fleetmend.contracts.pingmesh import FaultKind
from fleetmend.diagnosis.pingmesh.fewest import certain_causes, connected

NOISE = 0.02
"""A pair fails when it loses more than this: two packets of a usual round's hundred."""
NEARLY_ALL = 0.8
"""What counts as every pair. Light loss spares a few, and nodes do not end their rounds together."""
MOST_NPUS = 4
"""More bad NPUs than this on one node are the node's fault."""
MANY_NODES = 3
MANY_PAIRS = 6


class Npu(NamedTuple):
    node: str
    number: int


Pair = tuple[Npu, Npu]
Losses = dict[Pair, float]


@dataclass(frozen=True)
class FailureWindow:
    """One round from each node that has one."""

    inside: dict[str, Losses]
    """By node that measured something: the pairs that stay on it."""
    between: Losses
    absent: frozenset[Npu]
    """On those nodes, the NPUs that measured nothing."""
    sizes: dict[str, int]
    """How many NPUs each of those nodes has."""
    down: frozenset[str]
    """Nodes whose results have stopped, or that are NotReady."""
    behind: frozenset[str]
    """Nodes that have missed a round, but too few to be stale."""


@dataclass(frozen=True)
class Cause:
    kind: FaultKind
    node: str | None
    npus: tuple[int, ...]
    pairs: Losses
    """The failed pairs that it explains."""
    absent: bool = False
    """Whether the NPU measured nothing itself."""
    suspects: tuple[int, ...] = ()
    """Of a path: NPUs all of whose pairs fail, though the others' faults could explain that."""


def explain(window: FailureWindow) -> list[Cause]:
    everything = (window.between, *window.inside.values())
    if all(max(pairs.values(), default=0) <= NOISE for pairs in everything):
        return []
    search = _Search(window)
    return [*search.dead_peers(), *search.node_fabrics(), *search.uplinks(), *search.npus(), *search.leftovers()]


def _failed(pairs: Losses) -> Losses:
    return {pair: loss for pair, loss in pairs.items() if loss > NOISE}


def _nearly_all(losses: Collection[float], *, total: bool = False) -> bool:
    failing = sum(loss == 1 if total else loss > NOISE for loss in losses)
    return bool(losses) and failing >= NEARLY_ALL * len(losses)


def _by_npu(pairs: Losses) -> dict[Npu, list[float]]:
    losses = defaultdict(list)
    for (source, target), loss in pairs.items():
        losses[source].append(loss)
        losses[target].append(loss)
    return losses


def _hubs(pairs: Iterable[Pair]) -> set[str]:
    """The nodes that are an end of every one of the pairs."""
    hubs: set[str] | None = None
    for source, target in pairs:
        hubs = {source.node, target.node} if hubs is None else hubs & {source.node, target.node}
        if not hubs:
            break
    return hubs or set()


class _Search:
    def __init__(self, window: FailureWindow) -> None:
        self.window = window
        self.inside = {node: pairs for node, pairs in window.inside.items() if _failed(pairs)}
        self.between = dict(window.between)
        self.failed_between = _failed(window.between)
        self.suspects = {
            npu for pairs in self.inside.values() for npu, losses in _by_npu(pairs).items() if _nearly_all(losses)
        }

    def dead_peers(self) -> list[Cause]:
        window = self.window
        targets = {target.node for _, target in self.failed_between}
        quiet = {node for node in targets if node not in window.inside or node in window.down | window.behind}
        if not quiet:
            return []
        into, out_of = self._by_node(skip_from=window.down)
        dead = {node for node in quiet if _nearly_all(into[node], total=True)}
        # A node that was still writing when its own probes failed was cut off, not dead.
        dead -= {node for node in window.behind - window.down if _nearly_all(out_of[node])}
        unheard = dead - window.down - window.behind
        if len(unheard) > 1 and len(self.failed_between) == len(self.between):
            # Observers that reach nobody say more of themselves than of nodes whose logs we do not have.
            dead -= unheard
        return [Cause(FaultKind.DEAD_PEER, node, (), self._take_node(node)) for node in sorted(dead)]

    def node_fabrics(self) -> list[Cause]:
        nodes = [node for node in sorted(self.inside) if self._is_broken(node)]
        causes = [Cause(FaultKind.NODE_FABRIC, node, (), self._take_node(node)) for node in nodes]
        if len(nodes) >= MANY_NODES and 2 * len(nodes) > len(self.window.inside):
            return [_shared(causes)]
        return causes

    def _is_broken(self, node: str) -> bool:
        pairs, size = self.inside[node], self.window.sizes[node]
        if 2 * len(_failed(pairs)) <= len(pairs) or 2 * len({source for source, _ in pairs}) <= size:
            return False
        suspects = {npu for npu in self.suspects if npu.node == node}
        others = {pair: loss for pair, loss in pairs.items() if suspects.isdisjoint(pair)}
        return len(suspects) > min(MOST_NPUS, size // 2) or 2 * len(_failed(others)) > len(others)

    def uplinks(self) -> list[Cause]:
        suspects = self.suspects
        telling = [pair for pair in self.failed_between if suspects.isdisjoint(pair)]
        if not telling:
            return []
        into, out_of = self._by_node(skip=suspects)
        cut = sorted(
            node
            for node, losses in out_of.items()
            if len(losses) > 1 and _nearly_all(losses) and (not into[node] or _nearly_all(into[node]))
        )
        if len(cut) == 1 and len(_hubs(telling)) > 1:
            return []  # With one peer only, either end may be at fault.
        nodes = set(cut)
        pairs = self._take_between(lambda source, target: source.node in nodes or target.node in nodes)
        others_talk = len(self.between) > len(self.failed_between)
        if len(cut) >= MANY_NODES or (len(cut) > 1 and not others_talk):
            return [Cause(FaultKind.SHARED_FABRIC, None, (), pairs)]
        return [
            Cause(FaultKind.UPLINK, node, (), {pair: pairs[pair] for pair in pairs if node in _hubs([pair])})
            for node in cut
        ]

    def npus(self) -> list[Cause]:
        unseen = {target for _, target in self.failed_between if target.node not in self.window.inside}
        suspects = {npu for npu in self.suspects if npu.node in self.inside}
        if not suspects and not unseen:
            return []
        outside = _by_npu(self.between)
        # An NPU that answers other nodes is alive.
        suspects = {npu for npu in suspects if not outside[npu] or _nearly_all(outside[npu])}
        witnesses = {npu for npu, losses in outside.items() if min(losses, default=1) <= NOISE}
        witnessed = Counter(target for source, target in self.failed_between if source in witnesses)
        suspects |= {npu for npu in unseen if witnessed[npu] > 1 and _nearly_all(outside[npu])}
        self.suspects = suspects

        own: dict[Npu, Losses] = {npu: {} for npu in suspects}
        symptoms = []
        for pairs in (self.failed_between, *map(_failed, self.inside.values())):
            for pair, loss in pairs.items():
                ends = frozenset(suspects.intersection(pair))
                symptoms.append(ends)
                for npu in ends:
                    own[npu][pair] = loss
        # In a ring, dead 0, 4 and 8 look exactly like dead 0, 2, 6 and 8. It takes a working NPU to accuse one.
        accused = {npu for ends in symptoms if len(ends) == 1 for npu in ends}
        absent = suspects & self.window.absent
        symptoms += [frozenset({npu}) for npu in absent if min(own[npu].values()) == 1]
        causes = [
            Cause(
                FaultKind.DEAD_NPU if _nearly_all(own[npu].values(), total=True) else FaultKind.DEGRADED_NPU,
                npu.node,
                (npu.number,),
                own[npu],
                absent=npu in absent,
            )
            for npu in sorted(certain_causes(symptoms) & accused)
        ]
        explained = {pair for cause in causes for pair in cause.pairs}
        self._take_between(lambda source, target: (source, target) in explained)
        for node, pairs in self.inside.items():
            self.inside[node] = {pair: loss for pair, loss in pairs.items() if pair not in explained}
        return self._merge_crowds(self._merge_numbers(causes))

    def _merge_numbers(self, causes: list[Cause]) -> list[Cause]:
        """One NPU number that fails everywhere is not that many NPUs."""
        nodes = len(self.window.inside)
        for npus, count in Counter(cause.npus for cause in causes).items():
            if 1 < nodes <= count or (count >= MANY_NODES and 2 * count > nodes):
                same = [cause for cause in causes if cause.npus == npus]
                causes = [*(cause for cause in causes if cause.npus != npus), replace(_shared(same), npus=npus)]
        return causes

    def _merge_crowds(self, causes: list[Cause]) -> list[Cause]:
        for node, count in Counter(cause.node for cause in causes if cause.node).items():
            if count > MOST_NPUS:
                kind = FaultKind.NODE_FABRIC if node in self.window.inside else FaultKind.PATH
                pairs = _shared([cause for cause in causes if cause.node == node]).pairs
                causes = [*(cause for cause in causes if cause.node != node), Cause(kind, node, (), pairs)]
        return causes

    def leftovers(self) -> list[Cause]:
        causes = self._planes()
        failed = self.failed_between
        if len(failed) >= MANY_PAIRS and not _hubs(failed):
            causes.append(Cause(FaultKind.SHARED_FABRIC, None, (), failed))
        elif failed and (hubs := _hubs(failed)):
            causes.append(self._path(failed, min(hubs & {source.node for source, _ in failed} or hubs)))
        else:
            causes += self._paths(failed)
        for pairs in self.inside.values():
            causes += self._paths(_failed(pairs))
        return causes

    def _planes(self) -> list[Cause]:
        if len(self.failed_between) < MANY_NODES:
            return []
        measured = Counter(source.number for source, _ in self.between)
        failed: dict[int, Losses] = defaultdict(dict)
        for pair, loss in self.failed_between.items():
            failed[pair[0].number][pair] = loss
        numbers = sorted(n for n, pairs in failed.items() if 2 * len(pairs) > measured[n] and not _hubs(pairs))
        if not numbers:
            return []
        pairs = self._take_between(lambda source, _: source.number in numbers)
        return [Cause(FaultKind.SHARED_FABRIC, None, tuple(numbers) if len(numbers) < len(measured) else (), pairs)]

    def _paths(self, failed: Losses) -> list[Cause]:
        groups = [{pair: loss for pair, loss in failed.items() if pair[0] in group} for group in connected(failed)]
        return [self._path(pairs, min(pairs)[0].node) for pairs in groups]

    def _path(self, pairs: Losses, node: str) -> Cause:
        ends = sorted({npu for pair in pairs for npu in pair if npu.node == node})
        suspects = tuple(npu.number for npu in ends if npu in self.suspects)
        return Cause(FaultKind.PATH, node, tuple(npu.number for npu in ends), pairs, suspects=suspects)

    def _by_node(
        self, *, skip: Collection[Npu] = (), skip_from: Collection[str] = ()
    ) -> tuple[dict[str, list[float]], dict[str, list[float]]]:
        into, out_of = defaultdict(list), defaultdict(list)
        for (source, target), loss in self.between.items():
            if source not in skip and target not in skip and source.node not in skip_from:
                into[target.node].append(loss)
                out_of[source.node].append(loss)
        return into, out_of

    def _take_node(self, node: str) -> Losses:
        outside = self._take_between(lambda source, target: source.node == node or target.node == node)
        return _failed(self.inside.pop(node, {})) | outside

    def _take_between(self, explained: Callable[[Npu, Npu], bool]) -> Losses:
        taken = {pair: loss for pair, loss in self.failed_between.items() if explained(*pair)}
        for pair in taken:
            del self.between[pair], self.failed_between[pair]
        return taken


def _shared(causes: list[Cause]) -> Cause:
    pairs = {pair: loss for cause in causes for pair, loss in cause.pairs.items()}
    return Cause(FaultKind.SHARED_FABRIC, None, (), pairs)
