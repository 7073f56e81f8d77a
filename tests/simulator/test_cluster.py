"""The practice cluster's fakes do what the tests that stand on them assume."""

import json
import os
import signal
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from fleetmend.simulator import Repair
from fleetmend.simulator.cluster import ApiError, Cluster, ClusterError, binaries, gke
from fleetmend.simulator.cluster.api import wait_until
from tests.cluster_fixtures import cluster as cluster

JOBS = "/apis/batch/v1/namespaces/default/jobs"


def until(condition):
    wait_until(condition, "the condition")


def ready(node):
    return node.get()["status"]["conditions"][0]["status"]


def boot_id(node):
    return node.get()["status"]["nodeInfo"]["bootID"]


def taints(node):
    return [taint["key"] for taint in node.get()["spec"].get("taints", [])]


def evict(cluster, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
    cluster.api("POST", f"/api/v1/namespaces/{pod.namespace}/pods/{pod.name}/eviction", eviction)


def client_of(kubeconfig):
    config = json.loads(kubeconfig.read_text())
    server = config["clusters"][0]["cluster"]
    return httpx.Client(
        base_url=server["server"],
        verify=ssl.create_default_context(cafile=server["certificate-authority"]),
        headers={"Authorization": f"Bearer {config['users'][0]['user']['token']}"},
        trust_env=False,
    )


def add_job(cluster, node, script, prefix=(), **container):
    container |= {"name": "main", "image": "tools", "command": [*prefix, "sh", "-c"], "args": [script]}
    pod = {"nodeName": node.name, "restartPolicy": "Never", "containers": [container]}
    cluster.api("POST", JOBS, {"metadata": {"name": "job"}, "spec": {"backoffLimit": 0, "template": {"spec": pod}}})


def job_state(cluster, name):
    def state():
        pods = cluster.api("GET", "/api/v1/namespaces/default/pods")["items"]
        return pods and pods[0]["status"].get("containerStatuses", [{"state": {}}])[0]["state"].get(name)

    until(state)
    return state()


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state[:1] not in ("", "Z")


@pytest.mark.slow
def test_a_node_follows_its_vm(cluster, fleet):
    vm = fleet.add_vm("gpu-1")
    node = cluster.add_node(vm=vm, unschedulable=True)
    pod, daemon = node.add_pod("trainer", empty_dir="disk"), node.add_pod("driver", owner="DaemonSet")
    uid, first_boot = node.uid, boot_id(node)
    assert node.get()["spec"]["providerID"] == f"gce://{vm.project}/{vm.zone}/gpu-1"
    assert pod.host_dir.is_dir()

    fleet.migrate(vm)
    assert (ready(node), boot_id(node), pod.exists) == ("True", first_boot, True)

    node.gpus_after_boot = 7
    fleet.stop(vm)
    fleet.start(vm)
    until(lambda: not pod.exists)
    assert boot_id(node) != first_boot
    assert (ready(node), node.uid, node.unschedulable, daemon.exists) == ("True", uid, True, True)
    assert node.get()["status"]["allocatable"]["nvidia.com/gpu"] == "7"
    assert not pod.host_dir.exists()

    fleet.stop(vm)
    assert ready(node) == "Unknown"
    fleet.recreate(vm)
    assert (ready(node), node.unschedulable) == ("True", False)
    assert node.uid != uid


@pytest.mark.slow
def test_a_node_that_stays_ready_hides_a_restart(cluster, fleet):
    vm = fleet.add_vm("gpu-1")
    node = cluster.add_node(vm=vm)
    node.stays_ready = node.reregisters = True
    uid, first_boot = node.uid, boot_id(node)

    for act in (fleet.stop, fleet.start):
        act(vm)
        assert (ready(node), boot_id(node), node.uid) == ("True", first_boot, uid)

    node.stays_ready = False
    assert node.uid != uid


@pytest.mark.slow
@pytest.mark.parametrize("owner", ["ReplicaSet", "Job", None])
def test_a_budget_holds_an_eviction_until_it_is_relaxed(cluster, owner):
    node = cluster.add_node("gpu-1")
    pod = node.add_pod("trainer", owner=owner, labels={"app": "trainer"}, shutdown_seconds=0.1)
    node.add_pod("proxy", mirror=True)
    budget = cluster.add_budget("trainer", selector={"app": "trainer"})

    with pytest.raises(ApiError, match="429"):
        evict(cluster, pod)
    budget.relax()
    evict(cluster, pod)

    until(lambda: node.pods() == ["proxy"])


@pytest.mark.slow
def test_a_dead_kubelet_and_a_finalizer_each_keep_a_pod(cluster):
    node, other = cluster.add_node("gpu-1"), cluster.add_node("gpu-2")
    stranded, held = node.add_pod("stranded"), other.add_pod("held", finalizers=["example.com/hold"])
    node.kubelet_dead = True

    evict(cluster, stranded)
    evict(cluster, held)
    until(lambda: held.get()["metadata"]["deletionGracePeriodSeconds"] == 0)
    assert (ready(node), stranded.exists) == ("Unknown", True)

    node.kubelet_dead = False
    held.remove_finalizers()
    until(lambda: not stranded.exists and not held.exists)


@pytest.mark.slow
def test_requests_are_recorded_by_user_and_rights_are_enforced(cluster):
    cluster.add_node("gpu-1").cordon()
    reader = cluster.kubeconfig_for("reader", [{"apiGroups": [""], "resources": ["nodes"], "verbs": ["get"]}])

    for kubeconfig in (cluster.kubeconfig, reader):
        with client_of(kubeconfig) as client:
            client.get("/api/v1/nodes/gpu-1")
            client.delete("/api/v1/nodes/gpu-2")

    assert [(r.verb, r.name, r.code) for r in cluster.requests()] == [("get", "gpu-1", 200), ("delete", "gpu-2", 404)]
    assert [r.code for r in cluster.requests("reader")] == [200, 403]
    assert [r.resource for r in cluster.writes()] == ["nodes"]
    cluster.clear()
    assert cluster.requests() == cluster.api("GET", "/api/v1/nodes")["items"] == []


@pytest.mark.slow
def test_gke_drains_reports_and_removes_its_marks(cluster, fleet):
    vm = fleet.add_vm("gpu-1", repair=Repair(paused=True))
    node = cluster.add_node(vm=vm, gke=fleet, annotations={gke.DESCRIPTION: "Xid 79"})
    pod, budget, host = node.add_pod("trainer"), cluster.add_budget("all"), vm.host

    node.label(gke.FAULT, "XID")
    until(lambda: taints(node))
    assert (pod.exists, vm.reported_hosts) == (True, [])
    budget.relax()
    until(lambda: node.labels.get(gke.STATUS) == "OperationRUNNING")
    vm.repair.paused = False
    until(lambda: gke.FAULT not in node.labels)

    assert (node.labels[gke.STATUS], taints(node), ready(node)) == ("OperationDONE", [], "True")
    assert (node.gke_reports, vm.reported_hosts) == ([("XID", "Xid 79")], [host])
    assert vm.host.endswith(node.labels["cloud.google.com/gce-topology-host"])


@pytest.mark.slow
@pytest.mark.parametrize("outcome", ["OperationFAILED", "Error"])
def test_a_gke_failure_removes_the_label_and_leaves_a_taint(cluster, fleet, outcome):
    node = cluster.add_node(vm=fleet.add_vm("gpu-1"), gke=fleet)
    node.gke_outcome = outcome

    node.label(gke.FAULT, "SDC")
    until(lambda: gke.FAULT not in node.labels)

    assert (node.labels[gke.STATUS], taints(node), node.vm.reported_hosts) == (outcome, [gke.FAILED_TAINT], [])


@pytest.mark.slow
def test_a_job_runs_in_the_guest_once_its_image_can_be_pulled(cluster, fleet):
    node = cluster.add_node(vm=fleet.add_vm("gpu-1"))
    cluster.image_pull_fails = True
    env = [{"name": "OUT", "value": "/dev/termination-log"}, {"name": "WORD", "value": "in"}]
    add_job(cluster, node, '(seq 2000; printf "$(WORD) $HOME") > "$OUT"', prefix=["chroot", "/host"], env=env)
    assert job_state(cluster, "waiting")["reason"] == "ImagePullBackOff"

    cluster.image_pull_fails = False

    message = job_state(cluster, "terminated")["message"]
    assert (len(message), message.splitlines()[-1]) == (4096, f"in {node.vm.guest.home}")
    until(lambda: cluster.api("GET", f"{JOBS}/job")["status"].get("succeeded"))


@pytest.mark.slow
def test_a_failed_job_can_fall_back_to_its_log(cluster):
    node, prefix = cluster.add_node("gpu-1"), ["nsenter", "-t", "1", "-m", "--"]
    add_job(cluster, node, "echo broken; exit 3", prefix, terminationMessagePolicy="FallbackToLogsOnError")

    ended = job_state(cluster, "terminated")

    assert (ended["exitCode"], ended["message"]) == (3, "broken\n")


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["the VM stops", "the Job is deleted"])
def test_a_jobs_process_is_killed(cluster, fleet, cause):
    node = cluster.add_node(vm=fleet.add_vm("gpu-1"))
    record = node.vm.guest.home / "pid"
    add_job(cluster, node, "sleep 600 & echo $! > $HOME/pid; wait")
    until(lambda: record.exists() and record.read_text())

    if cause == "the VM stops":
        fleet.stop(node.vm)
        assert job_state(cluster, "terminated")["exitCode"] == 137
    else:
        cluster.api("DELETE", f"{JOBS}/job", {"propagationPolicy": "Background"})
        until(lambda: not node.pods())

    until(lambda: not is_alive(int(record.read_text())))


def test_a_child_dies_with_a_parent_that_is_killed(tmp_path):
    program = (
        "import os, pathlib, sys; from fleetmend.simulator.cluster.process import Child\n"
        "child = Child(['sh', '-c', 'echo $$; exec sleep 600'], pathlib.Path(sys.argv[1]), os.environ); input()"
    )
    log = tmp_path / "log"
    with subprocess.Popen([sys.executable, "-c", program, log], stdin=subprocess.PIPE) as parent:
        until(lambda: log.exists() and log.read_text())
        assert is_alive(int(log.read_text()))
        os.kill(parent.pid, signal.SIGKILL)

    until(lambda: not is_alive(int(log.read_text())))


def test_a_failed_fetch_says_what_to_do(tmp_path: Path, monkeypatch):
    (tmp_path / "child.py").write_text("raise SystemExit('no network')")
    monkeypatch.setattr(binaries, "__file__", str(tmp_path / "child.py"))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    with pytest.raises(ClusterError, match="conda-forge: no network\nNext: put etcd"), Cluster(tmp_path):
        pass
