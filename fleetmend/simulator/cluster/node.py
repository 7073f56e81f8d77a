"""A node as a test or a person sees it, and what people do to it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Literal, NamedTuple

from fleetmend.simulator.cluster import workloads
from fleetmend.simulator.cluster.api import ClusterError, Json, now, tolerating
from fleetmend.simulator.cluster.machine import Machine
from fleetmend.simulator.cluster.workloads import EmptyDir, Owner, Pod


class GkeReport(NamedTuple):
    behavior: str
    description: str | None


class Node(Machine):
    gke_outcome: Literal["OperationFAILED", "Error", "ERROR"] | None = None

    @cached_property
    def gke_reports(self) -> list[GkeReport]:
        return []

    def get(self) -> Json | None:
        self.follow_vm()
        return self._api.find(self.path)

    def _existing(self) -> Json:
        self.follow_vm()
        with self._lock:  # or we might look between a deletion and the registration that follows it
            node = self._api.find(self.path)
        if node is None:
            raise ClusterError(f"Node {self.name} does not exist now.")
        return node

    @property
    def unschedulable(self) -> bool:
        return bool(self._existing()["spec"].get("unschedulable"))

    @property
    def labels(self) -> dict[str, str]:
        return dict(self._existing()["metadata"].get("labels", {}))

    @property
    def annotations(self) -> dict[str, str]:
        return workloads.annotations_of(self._existing())

    @property
    def uid(self) -> str:
        return str(self._existing()["metadata"]["uid"])

    def pods(self) -> list[str]:
        self.follow_vm()
        return sorted(pod["metadata"]["name"] for pod in self.list_pods())

    def events(self) -> list[Json]:
        """Oldest first."""
        found = self._api.items(
            f"/api/v1/events?fieldSelector=involvedObject.kind=Node,involvedObject.name={self.name}"
        )
        return sorted(found, key=lambda event: int(event["metadata"]["resourceVersion"]))

    def cordon(self) -> None:
        self._edit({"spec": {"unschedulable": True}})

    def uncordon(self) -> None:
        self._edit({"spec": {"unschedulable": None}})

    def label(self, key: str, value: str | None) -> None:
        self._edit({"metadata": {"labels": {key: value}}})

    def _edit(self, patch: Json) -> None:
        self.follow_vm()
        self._around.person("PATCH", self.path, patch)

    def delete(self) -> None:
        """The Node object stays away until `recreate` or the VM's next boot."""
        self.follow_vm()
        with tolerating(404):
            self._around.person("DELETE", self.path)

    def recreate(self) -> None:
        """A new UID, with the labels given to `add_node` and no other marks."""
        with self._lock:
            self.delete()
            self.register()

    def add_pod(
        self,
        name: str,
        namespace: str = "ml",
        owner: Owner | None = "ReplicaSet",
        labels: Mapping[str, str] | None = None,
        mirror: bool = False,
        empty_dir: EmptyDir | None = None,
        finalizers: Sequence[str] = (),
        phase: str = "Running",
        shutdown_seconds: float = 0,
        grace_seconds: int | None = None,
    ) -> Pod:
        self.follow_vm()  # or a restart that is already over would take this pod with it
        workloads.add_namespace(self._api, namespace)
        annotations = {workloads.SHUTDOWN_SECONDS: str(shutdown_seconds)}
        metadata: Json = {"name": name, "labels": dict(labels or {}), "finalizers": list(finalizers)}
        if mirror:
            annotations[workloads.MIRROR] = "static"
            reference = {"apiVersion": "v1", "kind": "Node", "name": self.name, "uid": self.uid, "controller": True}
            metadata["ownerReferences"] = [reference]
        elif owner:
            metadata["ownerReferences"] = [workloads.add_owner(self._api, owner, namespace, name)]
        spec = workloads.pod_spec(self.name, empty_dir, shutdown_seconds)
        if grace_seconds is not None:
            spec["terminationGracePeriodSeconds"] = grace_seconds
        body = {"metadata": metadata | {"annotations": annotations}, "spec": spec}
        created = self._api("POST", f"/api/v1/namespaces/{namespace}/pods", body)
        pod = Pod(self._api, created, self.kubelet_dir)
        if empty_dir == "disk":
            pod.host_dir.mkdir(parents=True)
        workloads.set_phase(self._api, created, phase, startTime=now())
        return pod
