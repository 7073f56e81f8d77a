"""Which node and NPU stands behind each SDID of one SuperPoD. An SDID does not name its SuperPoD."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from fleetmend.contracts.errors import FleetmendError

ONLY_A3 = "Only the Atlas 900 A3 SuperPoD is supported."


class UnreadableResults(FleetmendError):
    """A file is not what pingmesh writes on an Atlas 900 A3 SuperPoD."""


class UnsupportedHardware(UnreadableResults):
    """It is pingmesh's, but of hardware whose addresses mean something else."""


@dataclass(frozen=True)
class TopologyNode:
    server: int
    npus: dict[int, int]
    """The SDID of each physical id."""


@dataclass(frozen=True)
class Topology:
    super_pod: str
    nodes: dict[str, TopologyNode]


def nodes_meant(typed: str, nodes: Collection[str]) -> list[str]:
    """Whatever the case, and with or without a domain. Only the best matches are returned."""
    name = typed.strip().lower().rstrip(".")
    host = name.partition(".")[0]
    known = {node: node.lower() for node in sorted(nodes)}
    return (
        [node for node in known if node == typed]
        or [node for node, low in known.items() if low == name]
        or [node for node, low in known.items() if name.startswith(f"{low}.") or low.startswith(f"{name}.")]
        # An address has no domain.
        or [node for node, low in known.items() if low.partition(".")[0] == host and not host.isdigit()]
    )


def number_in(value: object) -> int:
    """An SDID or a physical id. int() would also take true, 1.5 and -1, and the masks make an address of anything."""
    text = str(value).strip()
    if not (text.isdecimal() and len(text) <= 10 and int(text) < 2**32):
        raise ValueError(f"{text[:40]!r} is not a 32-bit number")
    return int(text)


def server_of(sdid: int) -> int:
    return (sdid >> 22) & 0x3FF


def npu_of(sdid: int) -> int:
    return sdid & 0xFFFF


def parse_topology(json_text: str | bytes) -> Topology:
    """Reads `superPodDevice` of a super-pod-<id> ConfigMap, or super-pod-<id>.json. Nodes without NPUs are left out."""
    try:
        document = json.loads(json_text.removeprefix("\ufeff") if isinstance(json_text, str) else json_text)
    except (ValueError, RecursionError) as error:
        raise UnreadableResults(f"The SuperPoD's topology is not JSON: {error}.") from None
    try:
        return _topology(document)
    except KeyError as error:
        raise UnreadableResults(f"The SuperPoD's topology has no {error.args[0]}.") from None
    except (AttributeError, TypeError, ValueError) as error:
        raise UnreadableResults(f"The SuperPoD's topology is not laid out as ClusterD writes it: {error}.") from None


def _topology(document: dict[str, Any]) -> Topology:
    entries = document.get("NodeDeviceMap") or {}
    looks_a5 = document.get("RackMap") or any(entry.get("NpuInfoMap") for entry in entries.values())
    version = document.get("Version") or ("A5" if looks_a5 else "A3")
    if version != "A3":
        raise UnsupportedHardware(f"The topology describes {version} hardware. {ONLY_A3}")
    if type(document.get("SuperPodID")) not in (str, int):
        raise KeyError("SuperPodID")
    if "NodeDeviceMap" not in document:
        raise KeyError("NodeDeviceMap")
    nodes = {}
    for name, entry in entries.items():
        npus = dict(sorted((number_in(npu), number_in(sdid)) for npu, sdid in (entry.get("DeviceMap") or {}).items()))
        if npus:
            # Results carry the SDIDs' server number, and 7.0 has no ServerID.
            nodes[name] = TopologyNode(server_of(next(iter(npus.values()))), npus)
    return Topology(str(document["SuperPodID"]), nodes)
