"""Judges one SuperPoD: what is wrong in its newest round, for how long it has been, and which NPUs are clean.

Machines are isolated, drained and given back on this verdict, so every doubt goes against acting.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import takewhile

from fleetmend.contracts.pingmesh import FaultKind, NodeRounds, PingFinding, Verdict
from fleetmend.contracts.text import some
from fleetmend.diagnosis.pingmesh import advice
from fleetmend.diagnosis.pingmesh.causes import Cause, FailureWindow, Npu, Pair, explain
from fleetmend.diagnosis.pingmesh.freshness import behind, freshness
from fleetmend.diagnosis.pingmesh.results import NodeResults, PingRound
from fleetmend.diagnosis.pingmesh.topology import Topology
from fleetmend.diagnosis.pingmesh.windows import Places

_GRAVEST_FIRST = (
    FaultKind.SHARED_FABRIC,
    FaultKind.DEAD_PEER,
    FaultKind.NODE_FABRIC,
    FaultKind.UPLINK,
    FaultKind.DEAD_NPU,
    FaultKind.DEGRADED_NPU,
    FaultKind.SILENT,
    FaultKind.PATH,
)
_OF_AN_NPU = (FaultKind.DEAD_NPU, FaultKind.DEGRADED_NPU)
_OF_A_NODE = (FaultKind.DEAD_PEER, FaultKind.NODE_FABRIC, FaultKind.UPLINK)
_LOOK_BACK = 30


def judge(
    results: Mapping[str, NodeResults],
    topology: Topology | None,
    *,
    ready: Mapping[str, bool] | None = None,
    now: datetime | None = None,
    interval: int | None = None,
    rounds: int = 3,
) -> Verdict:
    """With `now` the results are taken for all there are. Without it they are copies, aged by the newest of them."""
    return _Trial(results, topology, ready or {}, now, interval, rounds).verdict()


@dataclass(frozen=True)
class _NpuReading:
    """What one window comes to."""

    causes: list[Cause]
    blamed: set[Npu]
    clean: set[Npu]
    lossy: set[Npu]
    """With a lost packet that is not another's fault."""
    measured: set[Npu]
    restarted: set[Npu]
    between_nodes: bool
    answering: set[str]
    """The nodes that answer another's probes."""


class _Trial:
    def __init__(
        self,
        results: Mapping[str, NodeResults],
        topology: Topology | None,
        ready: Mapping[str, bool],
        now: datetime | None,
        interval: int | None,
        rounds: int,
    ) -> None:
        self.results, self.topology, self.ready, self.rounds = results, topology, ready, rounds
        self.live = now is not None
        self.places = Places(results, topology)
        self.expected = sorted(self.places.npus)
        self.fresh = freshness(results, now, interval)
        self.stopped = {node for node in self.expected if self._has_stopped(node)}
        self.readings = list(self._read())

    def verdict(self) -> Verdict:
        findings = [*self._from_probes()]
        findings += self._from_silence({each.node for each in findings if each.kind is FaultKind.DEAD_PEER})
        findings.sort(
            key=lambda each: (not each.confirmed, _GRAVEST_FIRST.index(each.kind), each.node or "", each.npus)
        )
        generations = Counter(each.generation for each in self.results.values() if each.generation)
        return Verdict(
            generation=generations.most_common(1)[0][0] if generations else None,
            findings=tuple(findings),
            not_measured=tuple(self._not_measured()),
            nodes={node: self._node_rounds(node) for node in sorted(self.places.npus)},
        )

    def _has_stopped(self, node: str) -> bool:
        fresh = self.fresh.get(node)
        return self.live if fresh is None or fresh.age is None else fresh.stale

    def _rounds_of(self, node: str) -> tuple[PingRound, ...]:
        return self.fresh[node].rounds if node in self.fresh else ()

    def _read(self) -> Iterator[_NpuReading]:
        down = frozenset(self.stopped | {node for node, ready in self.ready.items() if not ready})
        late = behind(self.results, self.fresh)
        depth = max((len(each.rounds) for each in self.fresh.values()), default=0)
        seen, reading = None, None
        for back in range(max(min(depth, max(_LOOK_BACK, 2 * self.rounds)), 1)):
            rounds = {node: each.rounds[back] for node, each in self.fresh.items() if back < len(each.rounds)}
            content = {node: (each.losses, each.unsampled, each.restarted) for node, each in rounds.items()}
            # Most rounds say what the one before said, and a full mesh has 47,616 pairs.
            if reading is None or content != seen:
                seen, reading = content, self._reading(rounds, self.places.window(rounds, down, late))
            yield reading

    def _reading(self, rounds: Mapping[str, PingRound], window: FailureWindow) -> _NpuReading:
        causes = explain(window)
        blamed = {Npu(each.node, each.npus[0]) for each in causes if each.node and each.kind in _OF_AN_NPU}
        broken = {each.node for each in causes if each.kind in _OF_A_NODE}
        explained = {pair for each in causes if each.kind in _OF_AN_NPU + _OF_A_NODE for pair in each.pairs}
        lossy: set[Npu] = set()
        answered: set[Npu] = set()
        for pairs in (window.between, *window.inside.values()):
            for pair, loss in pairs.items():
                if not loss:
                    answered.update(pair)
                elif pair not in explained:
                    lossy.update(_to_doubt(pair, blamed))
        on = self.places.on
        restarted = {on(node, device) for node, each in rounds.items() for device in each.restarted}
        measured = {on(node, device) for node, each in rounds.items() for device in each.losses.keys() - each.unsampled}
        clean = {npu for npu in (measured & answered) - lossy - blamed - restarted if npu.node not in broken}
        answering = {target.node for (_, target), loss in window.between.items() if loss < 1}
        return _NpuReading(causes, blamed, clean, lossy, measured, restarted, bool(window.between), answering)

    def _from_probes(self) -> Iterator[PingFinding]:
        cards: dict[object, list[tuple[Cause, int, bool]]] = {}
        for index, cause in enumerate(self.readings[0].causes):
            streak = self._streak(cause)
            confirmed = streak >= self._needed(cause)
            confirmed |= cause.kind is FaultKind.DEAD_PEER and cause.node in self.stopped
            key = (cause.kind, cause.node, cause.npus[0] // 2, confirmed) if cause.kind in _OF_AN_NPU else index
            cards.setdefault(key, []).append((cause, streak, confirmed))
        for (cause, streak, confirmed), *other_die in cards.values():
            for other, its_streak, _ in other_die:
                both = cause.absent and other.absent
                cause = replace(cause, npus=cause.npus + other.npus, pairs=cause.pairs | other.pairs, absent=both)
                streak = min(streak, its_streak)
            evidence = ("These are the two dies of one card. " if other_die else "") + advice.evidence(cause)
            next_step = advice.TELL_APART if cause.suspects else advice.NEXT_STEPS[cause.kind]
            yield self._finding(cause.kind, cause.node, streak, confirmed, evidence, next_step, cause.npus)

    def _needed(self, cause: Cause) -> int:
        # A reset, too, shows as one failed pair and an absent block. It is given time to end.
        return 2 * self.rounds if cause.absent and len(cause.pairs) == 1 else self.rounds

    def _streak(self, cause: Cause) -> int:
        if cause.node and cause.kind in _OF_AN_NPU:
            npu = Npu(cause.node, cause.npus[0])
            return _leading(npu in each.blamed and npu not in each.restarted for each in self.readings)
        if cause.kind is not FaultKind.PATH:
            return _leading(
                any((other.kind, other.node) == (cause.kind, cause.node) for other in each.causes)
                for each in self.readings
            )
        lasting = set(cause.pairs)
        for count, each in enumerate(self.readings):
            lasting &= {pair for other in each.causes if other.node == cause.node for pair in other.pairs}
            if not lasting:
                return count
        return len(self.readings)

    def _from_silence(self, dead: set[str | None]) -> Iterator[PingFinding]:
        for node in self.expected:
            if node in dead:
                continue
            fresh = self.fresh.get(node)
            if node in self.stopped:
                down = self.ready.get(node) is False
                kind = FaultKind.DEAD_PEER if down and node not in self.readings[0].answering else FaultKind.SILENT
                evidence = advice.silence(fresh.age if fresh else None) + (" The Node is NotReady." if down else "")
                yield self._finding(kind, node, fresh.missed if fresh else 0, True, evidence, advice.NEXT_STEPS[kind])
            elif empty := _leading(not each.losses for each in self._rounds_of(node)):
                evidence = "Its rounds hold no sample, as when NodeD cannot open its CSV on the shared storage."
                yield self._finding(FaultKind.SILENT, node, empty, empty >= self.rounds, evidence, advice.CHECK_STORAGE)

    def _finding(
        self,
        kind: FaultKind,
        node: str | None,
        rounds: int,
        confirmed: bool,
        evidence: str,
        next_step: str,
        npus: tuple[int, ...] = (),
    ) -> PingFinding:
        return PingFinding(
            kind=kind,
            node=node,
            npus=npus,
            super_pod=self.topology.super_pod if self.topology else None,
            rounds=rounds,
            confirmed=confirmed,
            evidence=evidence,
            next_step=next_step,
        )

    def _node_rounds(self, node: str) -> NodeRounds:
        results = self.results.get(node, NodeResults(node))
        doubted = {self.places.on(node, device) for device in results.doubted}
        npus = [Npu(node, number) for number in sorted(self.places.npus[node])]
        return NodeRounds(
            newest_at=results.rounds[-1].at if results.rounds else None,
            stale=node in self.stopped,
            judged=min(len(self._rounds_of(node)), len(self.readings)),
            clean={
                npu.number: 0 if npu in doubted else _leading(npu in each.clean for each in self.readings)
                for npu in npus
            },
            lossy=tuple(npu.number for npu in npus if npu in self.readings[0].lossy),
            flapping=tuple(npu.number for npu in npus if self._flaps(npu)),
        )

    def _flaps(self, npu: Npu) -> bool:
        story = "".join("x" if npu in each.blamed else "." if npu in each.clean else "" for each in self.readings)
        # Two blips are not enough to take an NPU away.
        spells = re.findall("x+", story)
        return len(spells) > 2 or (len(spells) == 2 and max(map(len, spells)) >= self.rounds)

    def _not_measured(self) -> Iterator[str]:
        newest = self.readings[0]
        judged = [node for node in self.expected if self._rounds_of(node)]
        if not any(each.between_nodes for each in self.readings):
            yield "Paths between nodes: no probe in these results leaves its node."
        if stale := sorted(node for node in self.stopped if node in self.fresh and self.fresh[node].stale):
            yield f"{some(stale)}: the results are too old to judge by."
        if missing := sorted(self.places.npus.keys() - judged - set(stale)):
            yield f"{some(missing)}: no complete round of results."
        if short := [node for node in judged if len(self._rounds_of(node)) < self.rounds]:
            yield f"{some(short)}: fewer than the {self.rounds} complete rounds that confirm a fault."
        for node in judged:
            npus = {Npu(node, number) for number in self.places.npus[node]}
            if absent := npus - newest.measured:
                yield f"{node} {advice.npus(npu.number for npu in absent)}: no sample in the newest round."
            if restarted := npus & newest.restarted:
                yield f"{node} {advice.npus(npu.number for npu in restarted)}: probing has only just restarted."


def _to_doubt(pair: Pair, blamed: set[Npu]) -> Iterable[Npu]:
    """Even a loss too light to fail the pair is the blamed end's, if it has one."""
    return blamed.intersection(pair) or pair


def _leading(truths: Iterable[bool]) -> int:
    return sum(1 for _ in takewhile(bool, truths))
