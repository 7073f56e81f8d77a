"""What a pod of NodeD or ClusterD says of how it was installed."""

import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from fleetmend.contracts.pingmesh import Generation

ROOT_VARIABLE = "RAS_NET_ROOT_PATH"


@dataclass(frozen=True)
class VolumeMount:
    kind: str
    """The volume's type, like `nfs` or `hostPath`."""
    place: str
    """Where the shared root is within that type, as far as the pod says."""
    read_only: bool


@dataclass(frozen=True)
class Daemon:
    namespace: str
    name: str
    container: str
    node: str
    running: bool
    ending: bool
    command: str
    generation: Generation | None
    """By the image's tag."""
    root: str | None
    """RAS_NET_ROOT_PATH."""
    root_is_hidden: bool
    """It may be set from a ConfigMap or Secret, which we do not read."""
    mount: VolumeMount | None


def read_daemon(pod: Mapping[str, Any], app: str) -> Daemon:
    spec, status = pod["spec"], pod.get("status") or {}
    container = next((each for each in spec["containers"] if each["name"] == app), spec["containers"][0])
    states = [
        each.get("state") or {} for each in status.get("containerStatuses", ()) if each["name"] == container["name"]
    ]
    variable = {each["name"]: each for each in container.get("env", ())}.get(ROOT_VARIABLE)
    value = (variable or {}).get("value", "")
    hidden = "valueFrom" in variable or "$(" in value if variable else bool(container.get("envFrom"))
    root = posixpath.normpath(value) if value and not hidden else None
    return Daemon(
        namespace=pod["metadata"]["namespace"],
        name=pod["metadata"]["name"],
        container=container["name"],
        node=spec.get("nodeName", ""),
        running=status.get("phase") == "Running" and all("running" in state for state in states),
        ending="deletionTimestamp" in pod["metadata"] or status.get("phase") in ("Succeeded", "Failed"),
        command=" ".join([*container.get("command", ()), *container.get("args", ())]),
        generation=_generation(container.get("image", "")),
        root=root,
        root_is_hidden=hidden,
        mount=_mount(root, container, spec) if root else None,
    )


def by_node(daemons: list[Daemon]) -> dict[str, Daemon]:
    """During a rollout a node has two pods. The one that runs and stays counts."""
    return {each.node: each for each in sorted(daemons, key=lambda each: (each.running, not each.ending))}


def _generation(image: str) -> Generation | None:
    found = re.search(r":v?([0-9]{1,3})\.([0-9]{1,3})\.[^/]*$", image)
    version = (int(found[1]), int(found[2])) if found else (0, 0)
    # The vendor's manifests say v6.0 until its build script rewrites them, so that tag proves nothing.
    return None if version < (7, 0) else Generation.MESH if version < (7, 2) else Generation.RING


def _mount(root: str, container: Mapping[str, Any], spec: Mapping[str, Any]) -> VolumeMount | None:
    holding = [
        each for each in container.get("volumeMounts", ()) if PurePosixPath(root).is_relative_to(each["mountPath"])
    ]
    if not holding:
        return None
    mount = max(holding, key=lambda each: len(each["mountPath"]))
    volume = next(each for each in spec["volumes"] if each["name"] == mount["name"])
    kind, source = next((key, value) for key, value in volume.items() if key != "name")
    inside = posixpath.relpath(root, mount["mountPath"])
    path = posixpath.normpath(posixpath.join(source.get("path", "/"), mount.get("subPath", ""), inside))
    place = ":".join(filter(None, (source.get("server") or source.get("claimName"), path)))
    return VolumeMount(kind, place, bool(mount.get("readOnly") or source.get("readOnly")))
