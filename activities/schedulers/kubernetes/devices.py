"""The accelerators that a Node object advertises."""

from collections.abc import Collection, Mapping

_GPU = "nvidia.com/gpu"
_MIG = "nvidia.com/mig-"
_ALSO_GPUS = ("nvidia.com/gpu.shared", _MIG)
_REPLICA_LABELS = ("nvidia.com/gpu.replicas", "cloud.google.com/gke-max-shared-clients-per-gpu")


def counts(quantities: Mapping[str, str], resources: Collection[str]) -> dict[str, int]:
    """Of these resources, and of the other names under which NVIDIA's plugin offers the same GPUs."""
    also = _ALSO_GPUS if _GPU in resources else ()
    # The server writes 1000 as 1k, which time-sliced GPUs can reach.
    found = {
        name: n.replace("k", "000") for name, n in quantities.items() if name in resources or name.startswith(also)
    }
    return {name: int(count) for name, count in found.items() if count.isdigit()}


def replicas(labels: Mapping[str, str]) -> int | None:
    return max((int(labels[key]) for key in _REPLICA_LABELS if labels.get(key, "").isdigit()), default=None)


def mig_replicas(labels: Mapping[str, str], resources: Collection[str]) -> dict[str, int]:
    """Each profile is shared on its own. Its label keeps the plain name when the resource is renamed `.shared`."""
    found = {name: labels.get(f"{name.removesuffix('.shared')}.replicas", "") for name in resources}
    return {name: int(n) for name, n in found.items() if name.startswith(_MIG) and n.isdigit() and int(n) > 1}
