"""What a Job, its pod and their node say about a piece of work."""

import time
from dataclasses import dataclass
from datetime import datetime

from fleetmend.activities.errors import Transient
from fleetmend.activities.guest.agent.failure import printable
from fleetmend.activities.schedulers.kubernetes.client import Json
from fleetmend.activities.schedulers.kubernetes.job_specs import CONTAINER

_STARTING = ("ContainerCreating", "PodInitializing")
_NEVER_RAN = ("StartError", "ContainerCannotRun")


@dataclass(frozen=True)
class Exit:
    status: int
    message: str
    """What the container left, or after an error the end of its output."""
    seconds: float


@dataclass(frozen=True)
class Attempt:
    job: Json
    pod: Json
    """Empty if the Job has none, yet or any more."""

    @property
    def ended(self) -> Json | None:
        conditions = self.job.get("status", {}).get("conditions", ())
        return next((c for c in conditions if c["type"] in ("Complete", "Failed") and c["status"] == "True"), None)

    @property
    def started(self) -> bool:
        return self.pod.get("status", {}).get("phase") not in (None, "Pending")

    @property
    def running_for(self) -> float:
        began = self._state("running").get("startedAt")
        return age(began) if began else 0

    @property
    def exit(self) -> Exit | None:
        end = self._state("terminated")
        # The kubelet makes up an exit code for a container that it has lost track of.
        if not end or end.get("reason") == "ContainerStatusUnknown" or self._disrupted:
            return None
        began, finished = end.get("startedAt"), end.get("finishedAt")
        return Exit(end["exitCode"], end.get("message", ""), age(began) - age(finished) if began and finished else 0)

    @property
    def obstacle(self) -> str:
        """Why the kubelet cannot start the container for now, if it says."""
        waiting = self._state("waiting")
        return "" if waiting.get("reason") in _STARTING else _explained(waiting)

    @property
    def rejection(self) -> str:
        """Why the pod failed without its command having run, if it did."""
        end, status = self._state("terminated"), self.pod.get("status", {})
        if end.get("reason") in _NEVER_RAN:
            return _explained(end)
        return _explained(status) if status.get("phase") == "Failed" and not end else ""

    @property
    def cause_of_death(self) -> str:
        if end := self._state("terminated"):
            return f"exit status {end['exitCode']} ({_explained(end)})"
        return _explained(self.ended or {})

    @property
    def _disrupted(self) -> bool:
        """Kubernetes stopped the pod, so its exit status says nothing of the work."""
        status = self.pod.get("status", {})
        marked = any(c["type"] == "DisruptionTarget" and c["status"] == "True" for c in status.get("conditions", ()))
        return marked or status.get("reason") == "Evicted"

    def _state(self, name: str) -> Json:
        statuses = self.pod.get("status", {}).get("containerStatuses", ())
        return next((dict(s.get("state", {}).get(name, {})) for s in statuses if s["name"] == CONTAINER), {})


def age(timestamp: str) -> float:
    return time.time() - datetime.fromisoformat(timestamp).timestamp()


def readiness(node: Json) -> str:
    """`True`, `False`, or `Unknown` once the kubelet has gone silent."""
    conditions = node.get("status", {}).get("conditions", ())
    return next((str(c["status"]) for c in conditions if c["type"] == "Ready"), "Unknown")


def boot_of(node: Json) -> str:
    return f"{node['metadata']['uid']}/{node.get('status', {}).get('nodeInfo', {}).get('bootID', '')}"


def unreachable(node: str, cause: str, fix: str) -> Transient:
    return Transient("guest_unreachable", f"Cannot run a pod on {node}: {printable(cause, 400).rstrip('.')}.", fix=fix)


def _explained(status: Json) -> str:
    return printable(": ".join(filter(None, (status.get("reason"), status.get("message", "").strip()))), 300)
