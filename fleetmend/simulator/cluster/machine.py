"""The kubelet's side of a Node object: it registers it, and keeps its status in step with the VM."""

import shutil
import threading
import uuid
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fleetmend.simulator.cluster import workloads
from fleetmend.simulator.cluster.api import Api, Json, now, tolerating
from fleetmend.simulator.gce.fleet import Fleet
from fleetmend.simulator.gce.vm import Vm
from fleetmend.simulator.guest import Guest

KUBELET_VERSION = "v1.34.3"
GKE_KUBELET_VERSION = "v1.36.0-gke.4060000"


class KubeletPorts(NamedTuple):
    """All nodes share one address, so a node that is down names a port that refuses connections."""

    up: int
    down: int


@dataclass(frozen=True)
class Surroundings:
    api: Api
    person: Api
    root: Path
    ports: KubeletPorts
    changed: Callable[[str], None]
    """Told the name of a node whose pods need another look."""


class Power(NamedTuple):
    """Counters, so that a stop and start between two looks still shows."""

    running: bool = True
    vm_id: str = ""
    starts: int = 0
    halts: int = 0
    host: str = ""


class Machine:
    def __init__(
        self,
        around: Surroundings,
        name: str,
        vm: Vm | None,
        gpus: int,
        labels: Mapping[str, str],
        provider_id: str | None,
        gke: Fleet | None,
        accelerator: str,
    ) -> None:
        self.name, self.vm, self.gke = name, vm, gke
        self.path = f"/api/v1/nodes/{name}"
        self.kubelet_dir = around.root / "nodes" / name / "kubelet"
        self.kubelet_dir.mkdir(parents=True, exist_ok=True)
        self.guest = vm.guest if vm else Guest(self.kubelet_dir.parent, around.root / "bin")
        self.reregisters = False
        self.gpus_after_boot: int | None = None
        self.on_pod_deletion: dict[str, Callable[[], None]] = {}
        """By pod UID. Each is called once, before the kubelet lets that pod go."""
        self.host_paths: dict[str, Path] = {}
        """The folder that stands for a hostPath volume when a command is run in a pod."""
        self.time_zone = "UTC0"
        self._accelerator = accelerator
        self._around, self._api = around, around.api
        self._gpus, self._labels, self._provider_id = gpus, dict(labels), provider_id
        self._kubelet_dead = self._stays_ready = self._retired = False
        self._lock = threading.RLock()
        self._seen = self._booted = self._announced = self._power()
        """The last look; the first look at the current boot; the boot that the Node object shows."""
        self._boot_id = str(uuid.uuid4())
        self._ready, self._ready_since = False, now()

    @property
    def kubelet_dead(self) -> bool:
        return self._kubelet_dead

    @kubelet_dead.setter
    def kubelet_dead(self, dead: bool) -> None:
        self._kubelet_dead = dead
        self._sync()

    @property
    def stays_ready(self) -> bool:
        return self._stays_ready

    @stays_ready.setter
    def stays_ready(self, stays: bool) -> None:
        self._stays_ready = stays
        self._sync()

    def set_gpus(self, count: int) -> None:
        self.follow_vm()
        self._gpus = count
        self._sync()

    @property
    def serving(self) -> bool:
        """Whether the kubelet can act on pods, whatever the Node object shows."""
        return self._is_up(self._seen) and self._power() == self._seen and not self._kubelet_dead

    def follow_vm(self) -> None:
        if self._power() != self._seen:
            self._sync()

    def retire(self) -> None:
        """Write nothing more, since the name may soon be another node's."""
        with self._lock:
            self._retired = True
        if not self.vm:
            self.guest.halt()

    def list_pods(self) -> list[Json]:
        return self._api.items(f"/api/v1/pods?fieldSelector=spec.nodeName={self.name}")

    def register(self, annotations: Mapping[str, str] | None = None) -> None:
        vm = self.vm
        labels = {"kubernetes.io/hostname": self.name[:63].rstrip("-."), "kubernetes.io/os": "linux"}
        marks = {}
        on_metal = bool(self.guest.dmi)
        if vm and not on_metal:
            labels |= {"topology.kubernetes.io/zone": vm.zone, "node.kubernetes.io/instance-type": vm.machine_type}
        if vm and self.gke:
            labels |= {"cloud.google.com/gke-nodepool": "gpus", **_topology(vm)}
            marks["container.googleapis.com/instance_id"] = vm.id
        provider_id = f"gce://{vm.project}/{vm.zone}/{vm.name}" if vm and not on_metal else ""
        with self._lock:
            node = {
                "metadata": {
                    "name": self.name,
                    "labels": labels | self._labels,
                    "annotations": {**marks, **(annotations or {})},
                },
                "spec": {"providerID": provider_id if self._provider_id is None else self._provider_id},
                "status": self._status(self._seen),
            }
            self._api("POST", "/api/v1/nodes", node)

    def _power(self) -> Power:
        vm = self.vm
        return Power(vm.status == "RUNNING", vm.id, vm.restarts, vm.guest.boots, vm.host) if vm else Power()

    def _is_up(self, power: Power) -> bool:
        # A VM that is being reset stays RUNNING.
        return power.running and power.halts == self._booted.halts

    def _sync(self) -> None:
        with self._lock:
            if self._retired:
                return
            power = self._power()
            if power.halts != self._seen.halts:
                self._lose_pods()
            if power.running and power.starts != self._booted.starts:
                self._booted = power
            if self._is_up(power) and not (self._stays_ready or self._kubelet_dead):
                self._announce(power)
            with tolerating(404):
                self._api("PATCH", f"{self.path}/status", {"status": self._status(power)})
            self._seen = power
        self._around.changed(self.name)

    def _announce(self, power: Power) -> None:
        if power.starts != self._announced.starts:
            self._boot_id, self._ready = str(uuid.uuid4()), False
            if self.gpus_after_boot is not None:
                self._gpus = self.gpus_after_boot
            if self.reregisters or power.vm_id != self._announced.vm_id:
                with tolerating(404):
                    self._api("DELETE", self.path)
            # A kubelet registers whenever it starts, which also brings back a node that someone deleted.
            with tolerating(409):
                self.register()
        if self.vm and self.gke and power.host != self._announced.host:
            with tolerating(404):
                self._api("PATCH", self.path, {"metadata": {"labels": _topology(self.vm)}})
        self._announced = power

    def _lose_pods(self) -> None:
        for pod in self.list_pods():
            # A node's own pods come back with it. A real process is killed, and its pod says so.
            if not (workloads.belongs_to_node(pod) or workloads.is_really_run(pod)):
                shutil.rmtree(workloads.pod_dir(self.kubelet_dir, pod), ignore_errors=True)
                workloads.remove_pod(self._api, pod)

    def _status(self, power: Power) -> Json:
        ready = (self._is_up(power) or self._stays_ready) and not self._kubelet_dead
        if ready != self._ready:
            self._ready, self._ready_since = ready, now()
        condition = {
            "type": "Ready",
            "status": "True" if ready else "Unknown",
            "reason": "KubeletReady" if ready else "NodeStatusUnknown",
            "lastHeartbeatTime": now(),
            "lastTransitionTime": self._ready_since,
        }
        resources = {"cpu": "208", "memory": "1872Gi", "pods": "110", self._accelerator: str(self._gpus)}
        version = GKE_KUBELET_VERSION if self.gke else KUBELET_VERSION
        ports = self._around.ports
        port = ports.up if self._is_up(power) and not self._kubelet_dead else ports.down
        return {
            "conditions": [condition],
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": port}},
            "capacity": resources,
            "allocatable": resources,
            "nodeInfo": {
                "bootID": self._boot_id,
                "systemUUID": self.guest.dmi.get("product_uuid", ""),
                "kubeletVersion": version,
                "operatingSystem": "linux",
            },
        }


def _topology(vm: Vm) -> dict[str, str]:
    levels = zip(("block", "subblock", "host"), vm.host.strip("/").split("/"), strict=False)
    return {f"cloud.google.com/gce-topology-{level}": value for level, value in levels}
