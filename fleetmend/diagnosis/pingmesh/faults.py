"""Public faults: who has isolated what, by the ConfigMaps of NodeD and ClusterD."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

NAMESPACE = "cluster-system"
PUBLIC_FAULT_LABEL = "mc-consumer-publicfault"
PUBLIC_FAULT_KEY = "PublicFault"
NODED_PREFIX = "pingmesh-fault-"
SUMMARY = "statistic-fault-info"
DEVICES_PREFIX = "cluster-info-device"
SEPARATE = "SeparateNPU"
NODED_CODE = "220001001"
_DEVICE_INFO = "mindx-dl-deviceinfo-"


@dataclass(frozen=True)
class Isolation:
    node: str
    npus: tuple[int, ...]
    sender: str
    fault_id: str = ""
    code: str = ""
    level: str = SEPARATE
    since: datetime | None = None


@dataclass(frozen=True)
class Devices:
    """A node in the summary that Volcano reads. ClusterD has only the nodes that Ascend Device Plugin reports."""

    unhealthy: dict[int, list[str]]
    """By NPU: the codes of its faults, but for public ones."""
    public: frozenset[int]
    """The NPUs that it shows under a public fault."""
    cut_off: dict[int, list[str]] = field(default_factory=dict)
    """By NPU: the codes of its RoCE link's faults. Volcano keeps only the jobs that need that network off it."""


def devices_in(configmap: Mapping[str, Any]) -> dict[str, Devices]:
    """By node. Raises as `faults_in` does."""
    name, data = configmap["metadata"]["name"], configmap.get("data") or {}
    try:
        nodes = json.loads(data.get(name) or "{}") or {}
        return {key.removeprefix(_DEVICE_INFO): _devices(info.get("DeviceList") or {}) for key, info in nodes.items()}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise ValueError(f"the ConfigMap {name} does not hold faults in MindCluster's format") from None


def _devices(lists: Mapping[str, str]) -> Devices:
    codes: dict[int, list[str]] = {npu: [] for npu in _unhealthy_npus(lists)}
    cut_off: dict[int, list[str]] = {npu: [] for npu in _unhealthy_npus(lists, "-NetworkUnhealthy")}
    public = set()
    for text in (text for name, text in lists.items() if name.endswith("-Fault")):
        for fault in json.loads(text or "[]") or ():
            listed = cut_off if fault.get("fault_type") == "CardNetworkUnhealthy" else codes
            for npu in listed.keys() & _npus(fault.get("npu_name") or ""):
                if fault.get("fault_type") == PUBLIC_FAULT_KEY:
                    public.add(npu)
                elif code := fault.get("fault_code"):
                    listed[npu].append(str(code)[:80])
    return Devices(codes, frozenset(public), cut_off)


def _unhealthy_npus(lists: Mapping[str, str], suffix: str = "-Unhealthy") -> list[int]:
    return _npus(",".join(text for name, text in lists.items() if name.endswith(suffix)))


def _npus(names: str) -> list[int]:
    return sorted(map(int, re.findall(r"-(\d+)", names)))


def isolations_in(configmap: Mapping[str, Any]) -> list[Isolation]:
    """The faults that keep work off an NPU. Raises as `faults_in` does."""
    return [fault for fault in faults_in(configmap) if SEPARATE in fault.level]


def faults_in(configmap: Mapping[str, Any]) -> list[Isolation]:
    """Open faults of any level, and none for other ConfigMaps. Raises ValueError for one that is garbled."""
    name, data = configmap.get("metadata", {}).get("name", ""), configmap.get("data") or {}
    try:
        if name == SUMMARY:
            return list(_summarised(json.loads(data.get("PublicFaults") or "{}") or {}))
        if name.startswith(DEVICES_PREFIX):
            return list(_unhealthy(json.loads(data.get(name) or "{}") or {}))
        return list(_raised(json.loads(data[PUBLIC_FAULT_KEY]))) if PUBLIC_FAULT_KEY in data else []
    except (ValueError, KeyError, TypeError, AttributeError, OverflowError, OSError, RecursionError):
        raise ValueError(f"the ConfigMap {name} does not hold faults in MindCluster's format") from None


def _summarised(nodes: Mapping[str, Any]) -> Iterator[Isolation]:
    for node, faults in nodes.items():
        for fault in faults or ():
            npus, since = tuple(map(int, fault["devIds"])), datetime.fromtimestamp(fault["faultTime"], UTC)
            yield Isolation(node, npus, fault["resource"], fault["faultId"], fault["faultCode"], fault["level"], since)


def _unhealthy(nodes: Mapping[str, Any]) -> Iterator[Isolation]:
    for key, info in nodes.items():
        if npus := _unhealthy_npus(info.get("DeviceList") or {}):
            yield Isolation(key.removeprefix(_DEVICE_INFO), tuple(npus), "ClusterD")


def _raised(message: Mapping[str, Any]) -> Iterator[Isolation]:
    for fault in message["faults"]:
        # A message gives no level; only that of NodeD's code is known without ClusterD's table.
        level, since = SEPARATE * (fault["faultCode"] == NODED_CODE), fault["faultTime"] / 1000
        for place in fault["influence"] if fault["assertion"] == "occur" else ():
            yield Isolation(
                node=place["nodeName"],
                npus=tuple(map(int, place["deviceIds"])),
                sender=message["resource"],
                fault_id=fault["faultId"],
                code=fault["faultCode"],
                level=level,
                since=datetime.fromtimestamp(since, UTC),
            )
