"""Lines the nodes' rounds up, newest with newest, and turns addresses into nodes and physical ids.

Rounds are lined up by count and not by time: clocks differ, and every node keeps its own beat.
"""

from collections.abc import Mapping

from fleetmend.diagnosis.pingmesh.causes import FailureWindow, Losses, Npu
from fleetmend.diagnosis.pingmesh.results import Address, NodeResults, PingRound
from fleetmend.diagnosis.pingmesh.topology import Topology, npu_of


class Places(dict[Address, Npu]):
    """Who is who in a SuperPoD, by its topology where there is one, and by its results."""

    def __init__(self, results: Mapping[str, NodeResults], topology: Topology | None) -> None:
        listed = topology.nodes if topology else {}
        self._servers = {node: each.server for node, each in results.items()}
        self._names = {node.server: name for name, node in listed.items()}
        # What a node says of itself is newer than any topology.
        self._names |= {server: node for node, server in self._servers.items() if server is not None}
        self._numbers = {name: {npu_of(sdid): n for n, sdid in node.npus.items()} for name, node in listed.items()}
        self.npus = {name: set(node.npus) for name, node in listed.items()}
        """By node: every physical id that is listed or was seen."""
        for node in results:
            self.npus.setdefault(node, set())

    def __missing__(self, address: Address) -> Npu:
        self[address] = self.on(self._names.get(address.server) or f"server-{address.server}", address.device)
        return self[address]

    def on(self, node: str, device: int) -> Npu:
        number = self._numbers.get(node, {}).get(device, device)
        self.npus.setdefault(node, set()).add(number)
        return Npu(node, number)

    def window(self, rounds: Mapping[str, PingRound], down: frozenset[str], behind: frozenset[str]) -> FailureWindow:
        inside: dict[str, Losses] = {}
        between: Losses = {}
        absent: set[Npu] = set()
        for node, round_ in rounds.items():
            if not round_.losses:
                continue
            pairs = inside[node] = {}
            server = self._servers[node]
            sources = {device: self.on(node, device) for device in round_.losses}
            for device, targets in round_.losses.items():
                source = sources[device]
                for target, loss in targets.items():
                    if target.server != server:
                        between[source, self[target]] = loss
                    elif target.device != device:
                        pairs[source, sources.get(target.device) or self.on(node, target.device)] = loss
            absent |= {Npu(node, number) for number in self.npus[node]}.difference(sources.values())
        sizes = {node: len(self.npus[node]) for node in inside}
        return FailureWindow(inside, between, frozenset(absent), sizes, down, behind)
