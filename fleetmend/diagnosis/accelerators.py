"""Whether a node offers all its accelerators, although sharing and MIG make one GPU count as several, or as none."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction

from fleetmend.contracts.machines import Machine
from fleetmend.contracts.nodes import Node

_MIG = re.compile(r"nvidia\.com/mig-(?:(?P<part>[1-7])c\.)?(?P<slices>[1-7])g\.(?P<gb>\d+)gb")
_SLICES = 7
_GB_OF_A_GPU = {"a2-ultra": 80, "a2-": 40, "a3-ultra": 141, "a3-": 80, "a4-": 180, "a4x-": 189, "g4-": 96}
"""By the start of the machine type. The first that fits."""


def why_short(node: Node, vm: Machine, wanted: int | None, before: Mapping[str, int] | None) -> str | None:
    """`before` has each resource as it was when the node was taken out."""
    has, due = _counted(node, vm, wanted) if wanted else (0, 0)
    if has < due:
        return f"node {node.name} has {has} of {due} accelerators"
    for resource, had in (before or {}).items():
        if (now := (node.devices or {}).get(resource, 0)) < had:
            return f"node {node.name} has {now} of {had} accelerators as {resource}, by its count before"
    return None


def _counted(node: Node, vm: Machine, wanted: int) -> tuple[int, int]:
    """What it has and what it should have, in one unit."""
    if not node.devices:
        return node.accelerators or 0, wanted
    replicas, shared = node.replicas or 1, node.mig_replicas or {}
    devices = {resource: count // shared.get(resource, 1) for resource, count in node.devices.items()}
    whole = sum(count for resource, count in devices.items() if not _MIG.match(resource))
    partitioned = sum(count * _share(resource, vm) for resource, count in devices.items())
    gpus = whole // replicas + min(math.ceil(partitioned), _alike(devices, vm))
    if wanted != vm.accelerators:  # the pool's own figure, in whichever unit
        return max(gpus, whole, node.accelerators or 0), wanted
    if partitioned:
        return gpus, wanted
    # Each GPU is offered equally often, so 28 on a machine of 8 is 32 with one missing.
    step = wanted * replicas
    return whole, step * max(1, math.ceil(whole / step))


def _alike(devices: Mapping[str, int], vm: Machine) -> int:
    """The fewest GPUs that could offer these MIG devices, were each divided in the same way."""
    counts = {profile: count for resource, count in devices.items() if count and (profile := _MIG.match(resource))}
    slices = sum(count * int(profile["part"] or profile["slices"]) for profile, count in counts.items())
    eighths = sum(count * _eighths(profile, vm) for profile, count in counts.items())
    each = math.gcd(*counts.values())
    fitting = (n for n in range(1, each + 1) if each % n == 0 and slices <= n * _SLICES and eighths <= n * 8)
    return next(fitting, sum(counts.values()))


def _eighths(profile: re.Match[str], vm: Machine) -> int:
    """Names round the memory, which comes in eighths."""
    memory = next((gb for family, gb in _GB_OF_A_GPU.items() if vm.machine_type.startswith(family)), None)
    return min(round(8 * int(profile["gb"]) / memory), 8) if memory else 0


def _share(resource: str, vm: Machine) -> Fraction:
    """How much of a GPU one MIG device uses up, by compute or by memory: 3g fits twice, 4g once."""
    if (profile := _MIG.match(resource)) is None:
        return Fraction(0)
    slices = int(profile["slices"])
    share = max(Fraction(1, _SLICES // slices), Fraction(_eighths(profile, vm), 8))
    return share * Fraction(int(profile["part"] or slices), slices)
