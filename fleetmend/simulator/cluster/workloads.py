"""Other people's pods and disruption budgets. Nothing runs in these pods, and nothing replaces one that goes."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal
from urllib.parse import quote

from fleetmend.simulator.cluster.api import Api, Json, now, tolerating, wait_until

Owner = Literal["ReplicaSet", "Job", "DaemonSet"]
EmptyDir = Literal["disk", "memory"]

SHUTDOWN_SECONDS = "simulator.fleetmend.invalid/shutdown-seconds"
"""Every pod from `add_pod` has this annotation."""
MIRROR = "kubernetes.io/config.mirror"
CONTAINER = {"name": "main", "image": "workload"}


def pod_path(pod: Json) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def pod_dir(kubelet_dir: Path, pod: Json) -> Path:
    return kubelet_dir / "pods" / str(pod["metadata"]["uid"])


def annotations_of(item: Json) -> dict[str, str]:
    return dict(item["metadata"].get("annotations", {}))


def belongs_to_node(pod: Json) -> bool:
    owners = pod["metadata"].get("ownerReferences", [])
    return MIRROR in annotations_of(pod) or any(owner["kind"] == "DaemonSet" for owner in owners)


def is_really_run(pod: Json) -> bool:
    from_job = "batch.kubernetes.io/job-name" in pod["metadata"].get("labels", {})
    return from_job and SHUTDOWN_SECONDS not in annotations_of(pod)


def is_over(pod: Json) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def set_phase(api: Api, pod: Json, phase: str, **status: object) -> None:
    ready = {"type": "Ready", "status": str(phase == "Running"), "lastTransitionTime": now()}
    # The UID keeps a late write off a newer pod of the same name. A strategic patch keeps other conditions.
    patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": {"phase": phase, "conditions": [ready], **status}}
    with tolerating(404, 409, 422):
        api("PATCH", f"{pod_path(pod)}/status", patch, "application/strategic-merge-patch+json")


def remove_pod(api: Api, pod: Json) -> None:
    with tolerating(404, 409):
        api("DELETE", pod_path(pod), {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}})


def add_namespace(api: Api, name: str) -> None:
    if not api.find(f"/api/v1/namespaces/{name}"):
        with tolerating(409):
            api("POST", "/api/v1/namespaces", {"metadata": {"name": name}})


def add_owner(api: Api, kind: Owner, namespace: str, name: str) -> Json:
    """Return a reference to a real object, without which the garbage collector would take the pod."""
    labels = {"owner": name[:63].rstrip("-.")}
    template: Json = {"metadata": {"labels": labels}, "spec": {"containers": [CONTAINER]}}
    if kind == "Job":
        template["spec"]["restartPolicy"] = "Never"
        # The Job controller is running, and would make pods of its own.
        version, spec = "batch/v1", {"template": template, "managedBy": "fleetmend.invalid/simulator"}
    else:
        version, spec = "apps/v1", {"template": template, "selector": {"matchLabels": labels}}
    path = f"/apis/{version}/namespaces/{namespace}/{kind.lower()}s"
    owner = None
    with tolerating(409):
        owner = api("POST", path, {"metadata": {"name": name}, "spec": spec})
    uid = (owner or api("GET", f"{path}/{name}"))["metadata"]["uid"]
    return {"apiVersion": version, "kind": kind, "name": name, "uid": uid, "controller": True}


def pod_spec(node: str, empty_dir: EmptyDir | None, shutdown_seconds: float) -> Json:
    grace = max(30, math.ceil(shutdown_seconds))
    spec: Json = {"nodeName": node, "containers": [CONTAINER], "terminationGracePeriodSeconds": grace}
    if empty_dir:
        spec["volumes"] = [{"name": "scratch", "emptyDir": {"disk": {}, "memory": {"medium": "Memory"}}[empty_dir]}]
        spec["containers"] = [CONTAINER | {"volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}]
    return spec


class Pod:
    def __init__(self, api: Api, created: Json, kubelet_dir: Path) -> None:
        self._api, self._created = api, created
        self.name: str = created["metadata"]["name"]
        self.namespace: str = created["metadata"]["namespace"]
        self.uid: str = created["metadata"]["uid"]
        self.host_dir = pod_dir(kubelet_dir, created) / "volumes/kubernetes.io~empty-dir/scratch"
        """Exists only for a pod with a disk emptyDir."""

    def get(self) -> Json | None:
        pod = self._api.find(pod_path(self._created))
        return pod if pod and pod["metadata"]["uid"] == self.uid else None

    @property
    def exists(self) -> bool:
        return self.get() is not None

    def finish(self) -> None:
        set_phase(self._api, self._created, "Succeeded")

    def remove_finalizers(self) -> None:
        with tolerating(404):
            self._api("PATCH", pod_path(self._created), {"metadata": {"finalizers": None}})


class Budget:
    def __init__(self, api: Api, name: str, namespace: str) -> None:
        self._api, self.name, self.namespace = api, name, namespace
        self._collection = f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"

    def create(self, selector: Mapping[str, str], min_available: int | str) -> None:
        spec = {"selector": {"matchLabels": dict(selector)}, "minAvailable": min_available}
        self._api("POST", self._collection, {"metadata": {"name": self.name}, "spec": spec})
        self._wait_for_status()

    def get(self) -> Json:
        return self._api("GET", f"{self._collection}/{self.name}")

    def relax(self) -> None:
        """Returns once the budget allows every eviction."""
        self._api("PATCH", f"{self._collection}/{self.name}", {"spec": {"minAvailable": 0}})
        self._wait_for_status()

    def _wait_for_status(self) -> None:
        def is_current() -> bool:
            budget = self.get()
            status = budget["status"]
            if status.get("observedGeneration") != budget["metadata"]["generation"]:
                return False
            # The controller can hear of the budget before it hears of the newest pod.
            labels = budget["spec"]["selector"].get("matchLabels", {})
            selector = quote(",".join(f"{key}={value}" for key, value in labels.items()))
            pods = self._api.items(f"/api/v1/namespaces/{self.namespace}/pods?labelSelector={selector}")
            return bool(status["currentHealthy"] >= _count_healthy(pods, status.get("disruptedPods", {})))

        wait_until(is_current, f"the status of disruption budget {self.namespace}/{self.name}")


def _count_healthy(pods: Sequence[Json], disrupted: Mapping[str, str]) -> int:
    return sum(
        any(c["type"] == "Ready" and c["status"] == "True" for c in pod["status"].get("conditions", []))
        for pod in pods
        if "deletionTimestamp" not in pod["metadata"] and pod["metadata"]["name"] not in disrupted
    )
