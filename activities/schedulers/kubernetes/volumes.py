"""Which of a pod's emptyDir volumes hold data that an eviction would destroy."""

from fleetmend.activities.schedulers.kubernetes.client import Json

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SAFE_VOLUMES = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"

# What webhooks add for their sidecars: sockets, certificates, caches, and a buffer that is uploaded as files close.
_GCSFUSE = ("gke-gcsfuse-tmp", "gke-gcsfuse-cache", "gke-gcsfuse-buffer", "gcsfuse-file-cache-ephemeral-disk")
_ISTIO = ("istio-data", "istio-envoy", "istio-xds")
_BESIDE_ISTIO = ("workload-socket", "credential-socket", "workload-certs")
"""Names that anyone might choose, so they count only in a pod that has Istio's sidecar."""


def with_data(pod: Json) -> tuple[str, ...]:
    spec = pod["spec"]
    containers = [c for kind in ("containers", "initContainers", "ephemeralContainers") for c in spec.get(kind, ())]
    # The kubelet makes no directory for a volume that nothing mounts.
    mounted = {mount["name"] for container in containers for mount in container.get("volumeMounts", ())}
    meshed = any(container.get("name") == "istio-proxy" for container in containers)
    own = mounted - {*_GCSFUSE, *_ISTIO, *(_BESIDE_ISTIO if meshed else ())}
    # Every named medium is memory of some kind.
    on_disk = (v["name"] for v in spec.get("volumes", ()) if "emptyDir" in v and not v["emptyDir"].get("medium"))
    return tuple(name for name in on_disk if name in own)


def given_up(pod: Json) -> tuple[str, ...]:
    """Those that the pod's owner says may be lost."""
    annotations = pod["metadata"].get("annotations", {})
    named = [name.strip() for name in annotations.get(SAFE_VOLUMES, "").split(",")]
    return tuple(name for name in with_data(pod) if annotations.get(SAFE_TO_EVICT) == "true" or name in named)
