"""A practice Kubernetes cluster: a real control plane on loopback, with a fake kubelet and a fake GKE."""

from fleetmend.simulator.cluster.api import ApiError, ClusterError
from fleetmend.simulator.cluster.audit import AuditEntry
from fleetmend.simulator.cluster.cluster import Cluster
from fleetmend.simulator.cluster.node import GkeReport, Node
from fleetmend.simulator.cluster.workloads import Budget, Pod

__all__ = ["ApiError", "AuditEntry", "Budget", "Cluster", "ClusterError", "GkeReport", "Node", "Pod"]
