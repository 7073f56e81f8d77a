"""The practice cluster's Python API: one object that owns the control plane, the fakes and the nodes."""

import secrets
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Self

from fleetmend.conda import say_on_stderr
from fleetmend.simulator.cluster import workloads
from fleetmend.simulator.cluster.api import Api, Json, tolerating, wait_until
from fleetmend.simulator.cluster.audit import ACCOUNTS_NAMESPACE, WRITE_VERBS, AuditEntry, AuditLog
from fleetmend.simulator.cluster.binaries import find_programs
from fleetmend.simulator.cluster.control_plane import FAKES, PERSON, PRODUCT, ControlPlane
from fleetmend.simulator.cluster.gke import Gke
from fleetmend.simulator.cluster.kubelet import Kubelet
from fleetmend.simulator.cluster.kubelet_server import serve_kubelet
from fleetmend.simulator.cluster.machine import Surroundings
from fleetmend.simulator.cluster.node import Node
from fleetmend.simulator.cluster.threads import Threads
from fleetmend.simulator.cluster.workloads import Budget
from fleetmend.simulator.gce.fleet import Fleet
from fleetmend.simulator.gce.vm import Vm
from fleetmend.simulator.guest import install_python

RBAC = "rbac.authorization.k8s.io"
TOKEN_SECONDS = 30 * 24 * 3600
# Owners go before their pods, and events last, since controllers write some as things go.
CLEARED = (
    ("/apis/batch/v1", "jobs"),
    ("/apis/apps/v1", "replicasets"),
    ("/apis/apps/v1", "daemonsets"),
    ("/apis/policy/v1", "poddisruptionbudgets"),
    ("/api/v1", "pods"),
    ("/api/v1", "nodes"),
    ("/api/v1", "events"),
)


class Cluster:
    """A cluster that runs while the `with` block lasts, and is empty each time it starts."""

    def __init__(self, root: Path, say: Callable[[str], None] = say_on_stderr) -> None:
        self.root = Path(root).resolve()
        self.kubelet_dir_template = f"{self.root}/nodes/{{name}}/kubelet"
        self.guest_environment: dict[str, str] = {}
        """Variables added to every Job's process."""
        self._say = say
        self._plane = ControlPlane(self.root / "control-plane")
        self._nodes: dict[str, Node] = {}

    def __enter__(self) -> Self:
        programs = find_programs(self._say)
        install_python(self.root / "bin")
        self._threads = Threads()
        with ExitStack() as stack:
            self._plane.open(programs)
            stack.callback(self._plane.close)
            self._api = stack.enter_context(closing(self._plane.connect(FAKES, "kubelet")))
            self._person = stack.enter_context(closing(self._plane.connect(PERSON, "kubectl")))
            self.kubeconfig = self._plane.write_kubeconfig(PRODUCT, self._plane.tokens[PRODUCT])
            self._audit = AuditLog(self._plane.audit_log)
            self._kubelet = Kubelet(self._api, self._nodes, self.guest_environment)
            tls = self._plane.kubelet_keys.server_context()
            self._ports = stack.enter_context(serve_kubelet(self._api, self._nodes, tls))
            self._gke = Gke(self._api, self._nodes)
            stack.callback(self._stop_fakes)
            self._kubelet.start(self._threads)
            self._gke.start(self._threads)
            self._running = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._running.close()
        self._threads.raise_error()

    def _stop_fakes(self) -> None:
        self._threads.stop()
        self._forget_nodes()
        self._plane.close()
        self._threads.join()

    def _forget_nodes(self) -> None:
        nodes = list(self._nodes.values())
        self._nodes.clear()
        self._gke.abandon_reports()
        self._kubelet.kill_containers()
        for node in nodes:
            node.retire()

    @property
    def nodes(self) -> dict[str, Node]:
        return dict(self._nodes)

    @property
    def image_pull_fails(self) -> bool:
        return self._kubelet.image_pull_fails

    @image_pull_fails.setter
    def image_pull_fails(self, fails: bool) -> None:
        self._kubelet.image_pull_fails = fails
        self._kubelet.look_again()

    def api(self, method: str, path: str, body: object = None, content_type: str | None = None) -> Json:
        """A request by a person. By default a PATCH merges a dict, and takes a list as a JSON patch."""
        return self._person(method, path, body, content_type)

    def connect(self, agent: str) -> Api:
        """A connection for another fake, which must close it. Its requests are not recorded."""
        return self._plane.connect(FAKES, agent)

    def kubeconfig_for(self, user: str, rules: Sequence[Json]) -> Path:
        """A service account with only these ClusterRole rules, in place of any that it had."""
        name, account = f"practice:{user}", f"/api/v1/namespaces/{ACCOUNTS_NAMESPACE}/serviceaccounts"
        # The authorizer hears of a role a moment late. This rule grants nothing, and shows when it has.
        probe = f"/practice/{secrets.token_hex(8)}"
        self._apply(account, "v1", "ServiceAccount", user)
        role = [*rules, {"nonResourceURLs": [probe], "verbs": ["get"]}]
        self._apply(f"/apis/{RBAC}/v1/clusterroles", f"{RBAC}/v1", "ClusterRole", name, rules=role)
        self._apply(
            f"/apis/{RBAC}/v1/clusterrolebindings",
            f"{RBAC}/v1",
            "ClusterRoleBinding",
            name,
            roleRef={"apiGroup": RBAC, "kind": "ClusterRole", "name": name},
            subjects=[{"kind": "ServiceAccount", "namespace": ACCOUNTS_NAMESPACE, "name": user}],
        )
        asker = f"system:serviceaccount:{ACCOUNTS_NAMESPACE}:{user}"
        review = {"spec": {"user": asker, "nonResourceAttributes": {"path": probe, "verb": "get"}}}
        reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        wait_until(lambda: self._api("POST", reviews, review)["status"]["allowed"], f"the rights of {user}")
        grant = self._api("POST", f"{account}/{user}/token", {"spec": {"expirationSeconds": TOKEN_SECONDS}})
        return self._plane.write_kubeconfig(f"account-{user}", grant["status"]["token"])

    def _apply(self, collection: str, version: str, kind: str, name: str, **fields: object) -> None:
        body = {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}
        self._api("PATCH", f"{collection}/{name}?fieldManager={FAKES}&force=true", body, "application/apply-patch+yaml")

    def add_namespace(self, name: str) -> None:
        workloads.add_namespace(self._api, name)

    def add_node(
        self,
        name: str | None = None,
        vm: Vm | None = None,
        gpus: int = 8,
        labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
        provider_id: str | None = None,
        gke: Fleet | None = None,
        unschedulable: bool = False,
        accelerator: str = "nvidia.com/gpu",
    ) -> Node:
        name = name or (vm.name if vm else None)
        if not name:
            raise ValueError("A node needs a name or a VM.")
        if name in self._nodes:
            raise ValueError(f"There is already a node named {name}.")
        if gke and not vm:
            raise ValueError(f"{name} needs a VM to be a GKE node.")
        around = Surroundings(self._api, self._person, self.root, self._ports, self._kubelet.look_again)
        # Known to the fakes first, so that they do not pass over its first event.
        node = self._nodes[name] = Node(around, name, vm, gpus, labels or {}, provider_id, gke, accelerator)
        try:
            node.register(annotations)
        except BaseException:
            del self._nodes[name]
            raise
        if unschedulable:
            node.cordon()
        self._kubelet.look_again(name)
        return node

    def add_budget(
        self, name: str, namespace: str = "ml", selector: Mapping[str, str] | None = None, min_available: int | str = 1
    ) -> Budget:
        """`selector` holds the labels to match. Without it, the budget covers the whole namespace."""
        self.add_namespace(namespace)
        budget = Budget(self._api, name, namespace)
        budget.create(selector or {}, min_available)
        return budget

    def requests(self, user: str = PRODUCT) -> list[AuditEntry]:
        return self._audit.entries(user)

    def writes(self, user: str = PRODUCT) -> list[AuditEntry]:
        """Including those that were refused, and dry runs."""
        return [entry for entry in self.requests(user) if entry.verb in WRITE_VERBS]

    def clear(self) -> None:
        """Back to an empty cluster, but for namespaces and accounts."""
        self._forget_nodes()
        self._kubelet.image_pull_fails = False
        self.guest_environment.clear()
        wait_until(
            lambda: not [kind for group, kind in CLEARED if self._delete_all(group, kind)], "an empty cluster", 0
        )
        shutil.rmtree(self.root / "nodes", ignore_errors=True)
        self._audit.forget()
        self._threads.raise_error()

    def _delete_all(self, group: str, kind: str) -> bool:
        """Return whether there were any."""
        found = [item["metadata"] for item in self._api.items(f"{group}/{kind}")]

        def collection(metadata: Json) -> str:
            return (
                f"{group}/namespaces/{metadata['namespace']}/{kind}" if "namespace" in metadata else f"{group}/{kind}"
            )

        for metadata in found:
            if metadata.get("finalizers"):
                with tolerating(404):
                    self._api("PATCH", f"{collection(metadata)}/{metadata['name']}", {"metadata": {"finalizers": None}})
        for path in set(map(collection, found)):
            self._api("DELETE", path, {"gracePeriodSeconds": 0, "propagationPolicy": "Background"})
        return bool(found)
