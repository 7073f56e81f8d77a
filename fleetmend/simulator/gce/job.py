"""A training job that is as fast as its slowest VM. It keeps its past, and does no work until it is asked."""

import math
import random
import time
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Protocol

from fleetmend.simulator.gce.cloud_logging import CloudLogging
from fleetmend.simulator.gce.vm import Vm
from fleetmend.simulator.gce.world import World

DETECTION_PERIOD = timedelta(minutes=5)
LONGEST_DETECTION_SECONDS = 0.2
DETECTIONS_KEPT = 20
"""Of those due since the last search: this many of the newest, and about as many spread over the rest."""


class Pod(Protocol):
    uid: str


class Node(Protocol):
    """What a job needs of a cluster's node. The cluster is built on the fleet, so it cannot be imported here."""

    name: str
    vm: Vm | None
    on_pod_deletion: dict[str, Callable[[], None]]

    def add_pod(self, name: str, namespace: str, *, labels: Mapping[str, str]) -> Pod: ...


@dataclass(frozen=True)
class _Stretch:
    since: float
    vms: tuple[Vm, ...]
    factor: float
    up_at: float = -math.inf
    """When the latest restart is over."""


class Job:
    def __init__(
        self,
        world: World,
        logging: CloudLogging,
        name: str,
        vms: Iterable[Vm],
        spares: Iterable[Vm],
        speed: float,
        factor: float,
        slow_for: timedelta,
    ) -> None:
        self.name, self.speed, self.spares = name, speed, list(spares)
        self.restart_takes = timedelta(minutes=2)
        self.resumes = True
        self.zeros_when_down = False
        """A job that stays down has samples of 0 instead of none."""
        self.noise = 0.0
        """Every sample, past ones too, is off by up to this fraction. The same time gives the same sample."""
        self._world, self._logging = world, logging
        self._nodes: dict[Vm, tuple[Node, str]] = {}
        self._detected_until: float | None = None
        first = _Stretch(time.time() - slow_for.total_seconds(), tuple(vms), factor)
        if not first.vms or len({*first.vms, *self.spares}) < len(first.vms) + len(self.spares):
            raise ValueError("A job needs at least one VM, and each VM or spare may be given only once.")
        self._past = [_Stretch(-math.inf, (), 1.0), first]
        for vm in first.vms:
            vm.backdate_pace(first.since)
        logging.writers.append(self._write_detections)

    @property
    def vms(self) -> list[Vm]:
        return list(self._past[-1].vms)

    @property
    def running(self) -> bool:
        return self._past[-1].up_at <= time.time()

    @property
    def factor(self) -> float:
        """Multiplies the speed from the moment that it is set: a slowdown that no node causes."""
        return self._past[-1].factor

    @factor.setter
    def factor(self, factor: float) -> None:
        with self._world.lock:
            self._past.append(replace(self._past[-1], since=time.time(), factor=factor))

    @property
    def detect(self) -> bool:
        return self._detected_until is not None

    @detect.setter
    def detect(self, detect: bool) -> None:
        with self._world.lock:
            self._write_detections()
            self._detected_until = time.time() if detect else None
            if self._detected_until:
                self._report([self._detected_until])

    def leave(self, vm: Vm) -> None:
        """Restart with the first running spare in this VM's place. Nothing happens if the job is not on it."""
        with self._world.lock:
            last, now = self._past[-1], time.time()
            if vm not in last.vms:
                return
            spare = next((spare for spare in self.spares if spare.status == "RUNNING"), None)
            if spare:
                self.spares.remove(spare)
            vms = tuple(filter(None, (spare if member is vm else member for member in last.vms)))
            comes_back = spare and self.resumes and last.up_at < math.inf
            up_at = now + self._world.clock.real(self.restart_takes) if comes_back else math.inf
            self._past.append(replace(last, since=now, vms=vms, up_at=up_at))
        if spare and spare in self._nodes:
            self._add_pod(spare)

    def follow(self, node: Node, namespace: str = "ml") -> None:
        """Keep a pod on this node while the job is on its VM, and leave the VM when that pod is deleted."""
        if node.vm is None or node.vm not in (*self.vms, *self.spares):
            raise ValueError(f"Node {node.name} is not one of the VMs or spares of job {self.name}.")
        self._nodes[node.vm] = node, namespace
        if node.vm in self.vms:
            self._add_pod(node.vm)

    def _add_pod(self, vm: Vm) -> None:
        node, namespace = self._nodes[vm]
        pod = node.add_pod(f"{self.name}-{node.name}", namespace, labels={"job": self.name})
        node.on_pod_deletion[pod.uid] = lambda: self.leave(vm)

    def speeds(self, moments: Iterable[float]) -> list[float | None]:
        """The sample at each of these times, or None where there is none."""
        with self._world.lock:
            return [self._speed(at, stretch, slowest) for at, stretch, slowest in self._states(moments)]

    def _speed(self, at: float, stretch: _Stretch, slowest: Vm | None) -> float | None:
        if at < stretch.up_at:
            return 0.0 if self.zeros_when_down and stretch.up_at == math.inf else None
        error = random.Random(f"{self.name} {at:.3f}").uniform(-self.noise, self.noise) if self.noise else 0
        return max(0.0, self.speed * stretch.factor * (slowest.pace_at(at) if slowest else 1) * (1 + error))

    def _states(self, moments: Iterable[float]) -> Iterable[tuple[float, _Stretch, Vm | None]]:
        """With each time, how the job stood and its slowest VM."""
        candidates: dict[int, list[Vm]] = {}
        for at in moments:
            index = bisect_right(self._past, at, key=lambda stretch: stretch.since) - 1
            stretch = self._past[index]
            if index not in candidates:
                # One VM stands for all whose pace never changed, so a large job costs little more.
                steady = [vm for vm in stretch.vms if not vm.paces]
                candidates[index] = steady[:1] + [vm for vm in stretch.vms if vm.paces]
            paces = {vm: vm.pace_at(at) for vm in candidates[index]}
            yield at, stretch, min(paces, key=paces.__getitem__, default=None)

    def _write_detections(self) -> None:
        if (since := self._detected_until) is None:
            return
        period = min(self._world.clock.real(DETECTION_PERIOD), LONGEST_DETECTION_SECONDS)
        due = range(1, int((time.time() - since) / period) + 1)
        older, newest = due[:-DETECTIONS_KEPT], due[-DETECTIONS_KEPT:]
        self._report([since + tick * period for tick in (*older[:: len(older) // DETECTIONS_KEPT + 1], *newest)])
        self._detected_until = since + len(due) * period

    def _report(self, moments: list[float]) -> None:
        for at, stretch, slowest in self._states(moments):
            guilty = [slowest] if slowest and at >= stretch.up_at and slowest.pace_at(at) < 1 else []
            self._logging.add_detection(guilty, at)
