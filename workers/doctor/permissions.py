"""The permissions that each feature needs. Tests hold these against the roles in deploy/."""

from typing import NamedTuple

from fleetmend.activities.ascend.inventory import DAEMONS_NAMESPACE
from fleetmend.activities.schedulers.kubernetes.remediation_requests import GROUP, PLURAL
from fleetmend.config.pools import PoolSettings
from fleetmend.contracts.nodes import DrainHow
from fleetmend.contracts.policy import EmptyDirs, WhenDepleted
from fleetmend.diagnosis.pingmesh.faults import NAMESPACE as CLUSTER_SYSTEM

REPORT = "compute.instances.update"
STOP = "compute.instances.stop"
FOLLOW = "compute.zoneOperations.get"
HOST_KEYS = "compute.instances.getGuestAttributes"
ON_A_VM = {
    REPORT: "report a host",
    "compute.instances.performMaintenance": "start a repair that Google has planned",
    "compute.instances.start": "start a VM after its repair",
    "compute.instances.reset": "restart a VM",
    STOP: "stop a VM that waits for a host",
    HOST_KEYS: "read a recreated VM's SSH host keys",
}


def needed_on_a_vm(pool: PoolSettings, *, reports_by_label: bool, recreates: bool) -> list[str]:
    spared = {REPORT: reports_by_label, STOP: pool.repair.when_depleted is WhenDepleted.WAIT}
    spared[HOST_KEYS] = pool.uses_jobs or not recreates
    return [permission for permission in ON_A_VM if not spared.get(permission)]


class Access(NamedTuple):
    verb: str
    resource: str
    """With its subresource, like `pods/eviction`."""
    group: str = ""
    namespace: str = ""
    """Empty: all."""

    def __str__(self) -> str:
        resource = f"{self.resource}.{self.group}" if self.group else self.resource
        return f"{self.verb} {resource}" + (f" in {self.namespace}" if self.namespace else "")


class Feature(NamedTuple):
    name: str
    purpose: str
    needs: list[Access]
    acts: bool = False
    optional: bool = False
    """Whether a run goes on without it."""


def _may(verbs: str, resource: str, group: str = "", namespace: str = "") -> list[Access]:
    return [Access(verb, resource, group, namespace) for verb in verbs.split()]


def kubernetes_features(pool: PoolSettings, *, runs_jobs: bool) -> list[Feature]:
    assert pool.kubernetes is not None
    evicting = _may("create", "pods/eviction") if pool.drain.how is DrainHow.EVICT else []
    budgets = _may("list", "poddisruptionbudgets", "policy")
    events = _may("create", "events", namespace="default")
    watching = _may("watch", "nodes")
    features = [
        Feature("read", "read nodes, pods and budgets", _may("get list", "nodes") + _may("list", "pods") + budgets),
        Feature("drain", "cordon and drain", _may("patch", "nodes") + evicting, acts=True),
        Feature("events", "leave Events on nodes", events, acts=True, optional=True),
        Feature("watch", "see at once that a repaired node has registered afresh", watching, acts=True, optional=True),
    ]
    if pool.drain.empty_dirs is EmptyDirs.SAVE:
        purpose = "tell pods' owners where their emptyDir volumes went"
        features.append(Feature("owners", purpose, _may("create", "events"), acts=True, optional=True))
    if runs_jobs:
        where = pool.kubernetes.job.namespace
        needs = _may("create get delete", "jobs", "batch", where)
        needs += _may("list", "pods", namespace=where) + _may("list", "events", namespace=where)
        features.append(Feature("jobs", "back up and validate in Jobs", needs, acts=True))
        logs = _may("get", "pods/log", namespace=where)
        features.append(Feature("progress", "see how far a Job has copied", logs, acts=True, optional=True))
    if pool.kubernetes.watch_conditions:
        features.append(Feature("conditions", "watch the nodes' conditions", watching))
    if pool.kubernetes.nvsentinel_actions:
        features.append(Feature("requests", "read NVSentinel's requests", _may("get list watch", PLURAL, GROUP)))
        answering = _may("patch", f"{PLURAL}/status", GROUP)
        features.append(Feature("answers", "answer NVSentinel's requests", answering, acts=True))
    if pool.ascend is not None:
        reading = _may("get list watch" if pool.ascend.watch else "get list", "configmaps", namespace=CLUSTER_SYSTEM)
        reading += _may("list", "configmaps", namespace=DAEMONS_NAMESPACE)
        if pool.ascend.shared_storage is None:
            reading += _may("get create", "pods/exec", namespace=DAEMONS_NAMESPACE)
        isolating = _may("create patch", "configmaps", namespace=CLUSTER_SYSTEM)
        features.append(Feature("pingmesh", "read pingmesh's results", reading))
        features.append(Feature("isolate", "isolate NPUs", isolating, acts=True))
    return features
