"""Which SuperPoDs a cluster has, and which nodes are in each.

Ascend Device Plugin's annotations say so. That plugin is optional, so a node without them counts if a
super-pod-<id> ConfigMap lists it.
"""

from dataclasses import dataclass
from functools import cached_property

from fleetmend.activities.errors import Permanent
from fleetmend.activities.schedulers.kubernetes.client import KubeApi
from fleetmend.contracts.mistakes import suggest
from fleetmend.diagnosis.pingmesh.daemons import Daemon, read_daemon
from fleetmend.diagnosis.pingmesh.faults import NAMESPACE
from fleetmend.diagnosis.pingmesh.hardware import (
    SUPPORTED,
    TOPOLOGY_KEY,
    AscendNode,
    listed_hardware,
    listed_nodes,
    read_node,
    super_pod_id,
)

CONFIG_MAPS = f"/api/v1/namespaces/{NAMESPACE}/configmaps"
DAEMONS_NAMESPACE = "mindx-dl"


@dataclass(frozen=True)
class AscendInventory:
    nodes: dict[str, AscendNode]
    topologies: dict[str, str]
    """The value of each super-pod-<id>, by id."""

    @cached_property
    def super_pods(self) -> dict[str, list[str]]:
        members: dict[str, list[str]] = {}
        listed = self._listed()
        for name, node in sorted(self.nodes.items()):
            super_pod = node.super_pod or listed.get(name)
            if super_pod and not self._other_hardware(node, super_pod):
                members.setdefault(super_pod, []).append(name)
        return dict(sorted(members.items(), key=lambda item: int(item[0])))

    def find(self, target: str) -> tuple[str, str | None]:
        """The SuperPoD, and the node if `target` names one."""
        node = self.nodes.get(target.strip().lower())
        if node is None:
            return self.require(target), None
        super_pod = node.super_pod or self._listed().get(node.name)
        other = self._other_hardware(node, super_pod)
        if other or super_pod is None:
            raise _unsupported(f"{node.name} is {other or _UNMARKED}")
        return super_pod, node.name

    def require(self, typed: str) -> str:
        """The id of a SuperPoD that has nodes."""
        super_pod, known = super_pod_id(typed), self.super_pods
        if super_pod in known:
            return super_pod
        if super_pod is None:
            hint = suggest(typed, self.nodes)
            fix = "Give a node's name, or a SuperPoD's id like 0 or super-pod-0."
            hint = f" ({hint})" if hint.startswith("did") else ""
            raise Permanent("not_found", f"{typed!r} is neither a node nor a SuperPoD{hint}.", fix=fix)
        claimants = [node.other_hardware for node in self.nodes.values() if node.claimed_super_pod == super_pod]
        if other := next(filter(None, [*claimants, listed_hardware(self.topologies.get(super_pod, ""))]), None):
            raise _unsupported(f"A node of SuperPoD {super_pod} is {other}")
        message = f"No node is in SuperPoD {super_pod} (the cluster's SuperPoDs: {', '.join(known) or 'none'})."
        raise Permanent("not_found", message, fix="Check the id against the nodes' annotation superPodID.")

    def refuse_other_hardware(self) -> None:
        """Raises if the cluster has no supported SuperPoD and its nodes say what they are instead."""
        other = next((node for node in self.nodes.values() if node.other_hardware), None)
        if other and not self.super_pods:
            raise _unsupported(f"The cluster has no {SUPPORTED}. {other.name} is {other.other_hardware}")

    def _listed(self) -> dict[str, str]:
        return {name: super_pod for super_pod, text in self.topologies.items() for name in listed_nodes(text)}

    def _other_hardware(self, node: AscendNode, super_pod: str | None) -> str | None:
        if node.super_pod or node.other_hardware:
            return node.other_hardware
        return listed_hardware(self.topologies.get(super_pod or "", ""))


_UNMARKED = "not known as an Ascend SuperPoD node: it has no annotation superPodID, and no super-pod-<id> lists it"


def _unsupported(what: str) -> Permanent:
    fix = f"Name a node or the id of an {SUPPORTED}; `fleetmend pingmesh show` lists them."
    return Permanent("unsupported_hardware", f"{what}. Only the {SUPPORTED} is supported.", fix=fix)


async def read_inventory(api: KubeApi) -> AscendInventory:
    nodes = {node["metadata"]["name"]: read_node(node) async for node in api.each("/api/v1/nodes")}
    topologies = {}
    # NodeD sees only those with this label.
    async for config_map in api.each(CONFIG_MAPS, labelSelector="app=pingmesh"):
        name = config_map["metadata"]["name"]
        if name == f"super-pod-{super_pod_id(name)}":
            topologies[name.removeprefix("super-pod-")] = (config_map.get("data") or {}).get(TOPOLOGY_KEY, "")
    return AscendInventory(nodes, topologies)


async def super_pods(api: KubeApi) -> dict[str, list[str]]:
    return (await read_inventory(api)).super_pods


async def find_super_pod(api: KubeApi, target: str) -> tuple[str, str | None]:
    """`target` is a node's name, `0` or `super-pod-0`. Returns the SuperPoD's id, and the node if one was named."""
    return (await read_inventory(api)).find(target)


async def daemons(api: KubeApi, app: str) -> list[Daemon]:
    """The pods of `noded` or `clusterd`."""
    pods = api.each(f"/api/v1/namespaces/{DAEMONS_NAMESPACE}/pods", labelSelector=f"app={app}")
    return [read_daemon(pod, app) async for pod in pods]
