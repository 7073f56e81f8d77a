"""Sorts copied results into SuperPoDs. Server numbers repeat between SuperPoDs, so each is judged by itself."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from fleetmend.contracts.pingmesh import Generation
from fleetmend.diagnosis.pingmesh.results import NodeResults
from fleetmend.diagnosis.pingmesh.topology import Topology


@dataclass(frozen=True)
class CopiedCsv:
    """A CSV's name holds only a server number."""

    path: str
    results: NodeResults
    super_pod: str | None
    """Known when it lies in a folder super-pod-<id>."""


@dataclass
class SuperPodLogs:
    id: str | None
    topology: Topology | None = None
    results: dict[str, NodeResults] = field(default_factory=dict)


def sort_results(
    logs: Sequence[NodeResults], csvs: Sequence[CopiedCsv], topologies: Mapping[str, Topology]
) -> tuple[list[SuperPodLogs], dict[str, str]]:
    """The SuperPoDs that have results, and by path why a file belongs to none."""
    pods = {key: SuperPodLogs(key, topology) for key, topology in sorted(topologies.items())}
    homes = {node: pods[key] for key, topology in topologies.items() for node in topology.nodes}
    for log in logs:
        if log.node in homes:
            homes[log.node].results[log.node] = log
    strays, unplaced = [], {}
    for log in (log for log in logs if log.node not in homes):
        if (home := _by_contents(log, pods.values())) is None:
            strays.append(log)
        elif home[1] in home[0].results:
            unplaced[f"{log.node}.log"] = f"It is a log of {home[1]}, which has one already."
        else:
            home[0].results[home[1]] = replace(log, node=home[1])
    inferred = _infer(strays)
    for csv in csvs:
        places = _places(csv, [*pods.values(), *inferred])
        if len(places) > 1:
            unplaced[csv.path] = (
                f"Several SuperPoDs have a server {csv.results.server}. Put the file in a folder super-pod-<id>."
            )
            continue
        if not places:
            key = csv.super_pod or ""
            places = [(pods.setdefault(key, SuperPodLogs(csv.super_pod)), csv.results.node)]
        _add_csv(*places[0], csv.results)
    return [pod for pod in (*pods.values(), *inferred) if pod.results], unplaced


def _by_contents(log: NodeResults, pods: Iterable[SuperPodLogs]) -> tuple[SuperPodLogs, str] | None:
    """A mesh's log says which server wrote it, and shares its `uid` with the others of its SuperPoD."""
    places = [
        (pod, name)
        for pod in pods
        if pod.topology and log.uid and any(other.uid == log.uid for other in pod.results.values())
        for name, node in pod.topology.nodes.items()
        if node.server == log.server
    ]
    return places[0] if log.generation is Generation.MESH and len(places) == 1 else None


def _infer(logs: Sequence[NodeResults]) -> list[SuperPodLogs]:
    """Rings never meet, so all go together. Meshes whose server numbers clash differ in `uid`."""
    meshes = [log for log in logs if log.generation is Generation.MESH]
    clash = len({log.server for log in meshes}) < len(meshes)
    groups: dict[object, dict[str, NodeResults]] = defaultdict(dict)
    for log in sorted(logs, key=lambda log: log.generation is None):
        key: object = (log.generation, log.uid if clash and log.generation is Generation.MESH else None)
        groups[key if log.generation else next(iter(groups), None)][log.node] = log
    return [SuperPodLogs(None, results=results) for results in groups.values()]


def _places(csv: CopiedCsv, pods: Sequence[SuperPodLogs]) -> list[tuple[SuperPodLogs, str]]:
    if csv.super_pod is not None:
        named = [pod for pod in pods if pod.id == csv.super_pod and pod.topology]
        pods = named or [pod for pod in pods if pod.id is None]
    server = csv.results.server
    places = [
        (pod, name)
        for pod in pods
        for name, node in (pod.topology.nodes if pod.topology else pod.results).items()
        if node.server == server
    ]
    # Of several, only those that have rings can be meant: a mesh writes no CSV.
    rings = [
        (pod, name) for pod, name in places if all(r.generation is not Generation.MESH for r in pod.results.values())
    ]
    return rings if len(places) > 1 or not (places and places[0][0].topology) else places


def _add_csv(pod: SuperPodLogs, node: str, csv: NodeResults) -> None:
    """A log says more than a CSV, unless it has no round."""
    other = pod.results.get(node)
    csv_at = csv.rounds[-1].at if csv.rounds else None
    if other and other.rounds and not other.zoned:
        pod.results[node] = replace(other, csv_at=csv_at)
    elif not (other and other.rounds) or (csv_at and csv_at > other.rounds[-1].at):
        pod.results[node] = replace(csv, node=node)
