from datetime import UTC, datetime, timedelta

import pytest

from fleetmend.activities.errors import Denied, Permanent
from fleetmend.activities.schedulers.kubernetes.digests import pod_from
from fleetmend.contracts.nodes import DrainOrder, Mark, Node, NodePhase, Obstacle
from fleetmend.diagnosis import pods as judge
from fleetmend.simulator.cluster import workloads
from fleetmend.simulator.cluster.workloads import Budget
from tests.activities.schedulers.kubernetes.test_nodes_support import claim_on, eventually, marks_on
from tests.activities.schedulers.kubernetes.test_nodes_support import connect as connect

NOW = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.fixture
def node(cluster):
    return cluster.add_node("gpu-1")


@pytest.fixture
async def look(connect, node):
    scheduler, claim = connect(), claim_on(node)
    await scheduler.cordon(claim, NodePhase.DRAINING)
    return lambda evict=True, via=scheduler, **order: via.drain(DrainOrder(claim=claim, evict=evict, **order))


def evictions(cluster):
    return sorted((entry.name, entry.code) for entry in cluster.writes() if entry.resource == "pods")


def first_reason_is(reason):
    return lambda state: state.obstacles[0].reason == reason


def drained(state):
    return state.remaining == 0


async def test_workloads_are_evicted_and_the_nodes_own_pods_stay(cluster, node, look):
    node.add_pod("trainer")
    node.add_pod("batch", namespace="other", owner="Job", empty_dir="memory")
    node.add_pod("driver", owner="DaemonSet", empty_dir="disk")
    node.add_pod("static", mirror=True)
    node.add_pod("done", owner=None, empty_dir="disk", phase="Succeeded")
    node.add_pod("ours", owner=None, labels={"fleetmend/job": "backup"})
    neighbour = cluster.add_node("gpu-2").add_pod("neighbour")

    await eventually(look, drained)

    assert evictions(cluster) == [("batch", 201), ("trainer", 201)]
    assert (node.pods(), neighbour.exists) == (["done", "driver", "ours", "static"], True)


async def test_the_plan_lists_what_would_be_lost_first_and_writes_nothing(cluster, connect, node):
    node.add_pod("a-trainer")
    node.add_pod("driver", owner="DaemonSet")
    node.add_pod("notebook", owner=None)
    cache = node.add_pod("cache", empty_dir="disk")

    found = await connect(kubelet_dir=cluster.kubelet_dir_template).workloads("gpu-1")

    assert [(w.name, w.bare, w.scratch) for w in found.listed] == [
        ("pod ml/cache", False, (str(cache.host_dir),)),
        ("pod ml/notebook", True, ()),
        ("pod ml/a-trainer", False, ()),
    ]
    assert (found.total, cluster.writes()) == (3, [])


@pytest.mark.parametrize(
    ("kind", "reason", "key", "leave"),
    [
        ({"owner": None}, "bare_pod", "drain.bare: true", lambda pod: {"bare": True}),
        ({"empty_dir": "disk"}, "empty_dir", "drain.empty_dirs: delete", lambda pod: {"any_scratch": True}),
        ({"empty_dir": "disk"}, "empty_dir", "drain.empty_dirs: save", lambda pod: {"saved": (pod.uid,)}),
    ],
)
async def test_one_pod_that_may_not_go_keeps_all_until_it_may(cluster, node, look, kind, reason, key, leave):
    node.add_pod("trainer")
    precious = node.add_pod("precious", **kind)

    state = await look(saved=("another pod's uid",))

    (obstacle,) = state.obstacles
    assert (state.remaining, obstacle.reason, obstacle.hopeless, evictions(cluster)) == (2, reason, True, [])
    assert "pod ml/precious" in obstacle.summary
    assert key in obstacle.fix
    await look(**leave(precious))
    assert [code for _, code in evictions(cluster)] == [201, 201]


async def test_waiting_for_jobs_evicts_nothing_and_finds_nothing_hopeless(cluster, node, look):
    pod = node.add_pod("notebook", owner=None, empty_dir="disk")

    assert [(o.reason, o.hopeless) for o in (await look(evict=False)).obstacles] == [("running", False)]
    pod.finish()

    assert drained(await look(evict=False))
    assert evictions(cluster) == []


async def test_a_budget_holds_its_pod_by_name_until_it_is_relaxed(cluster, node, look):
    node.add_pod("trainer-3", labels={"app": "trainer"})
    node.add_pod("web")
    budget = cluster.add_budget("trainer", selector={"app": "trainer"})

    held = (await look()).obstacles[0]

    figures = "(1 healthy, 1 needed, 0 disruptions allowed)"
    assert (held.summary, held.hopeless) == (
        f"pod ml/trainer-3 is held by disruption budget ml/trainer {figures}",
        False,
    )
    assert evictions(cluster) == [("trainer-3", 429), ("web", 201)]
    budget.relax()
    await eventually(look, drained)


@pytest.mark.parametrize("late", [False, True], ids=["known before", "added during the look"])
async def test_a_pod_under_two_budgets_is_hopeless_and_both_are_named(cluster, connect, node, look, late):
    node.add_pod("trainer", labels={"app": "trainer"})
    cluster.add_budget("one", selector={"app": "trainer"}, min_available=0)

    def add_second():
        cluster.add_budget("two", min_available=0)

    if not late:
        node.add_pod("web", namespace="other")
        add_second()
    (obstacle,) = (await look(via=connect(before_writes=[add_second]))).obstacles

    assert obstacle.hopeless
    assert "ml/one, ml/two" in obstacle.summary
    assert evictions(cluster) == ([("trainer", 500)] if late else [])


async def test_a_slow_pod_gets_its_own_grace_period_and_one_eviction(cluster, node, look):
    pod = node.add_pod("trainer", shutdown_seconds=600)

    await look()
    state = await look()

    assert (state.remaining, state.obstacles[0].reason) == (1, "terminating")
    assert (pod.get()["metadata"]["deletionGracePeriodSeconds"], len(evictions(cluster))) == (600, 1)


async def test_a_finalizer_is_named_and_never_stripped(node, look):
    pod = node.add_pod("trainer", finalizers=["example.com/checkpoint"])

    state = await eventually(look, first_reason_is("finalizer"))

    assert state.obstacles[0].summary == "pod ml/trainer is held by finalizer example.com/checkpoint"
    assert pod.get()["metadata"]["finalizers"] == ["example.com/checkpoint"]


async def test_a_dead_kubelet_is_blamed_only_after_the_grace_period(cluster, node, look):
    pod = node.add_pod("trainer", finalizers=["example.com/checkpoint"])
    node.kubelet_dead = True
    await look()
    assert (await look()).obstacles[0].reason == "terminating"

    cluster.api("DELETE", "/api/v1/namespaces/ml/pods/trainer", {"gracePeriodSeconds": 1})
    state = await eventually(look, first_reason_is("kubelet_dead"))

    assert "example.com/checkpoint" in state.obstacles[0].summary
    assert (pod.exists, len(evictions(cluster))) == (True, 1)


async def test_a_new_pod_of_the_same_name_elsewhere_is_not_evicted(cluster, connect, node, look):
    node.add_pod("trainer-0")
    other, successors = cluster.add_node("gpu-2"), []

    def move():
        cluster.api("DELETE", "/api/v1/namespaces/ml/pods/trainer-0", {"gracePeriodSeconds": 0})
        successors.append(other.add_pod("trainer-0"))

    await look(via=connect(before_writes=[move]))
    assert "deletionTimestamp" not in successors[0].get()["metadata"]
    assert drained(await look())


async def test_nothing_is_evicted_after_a_person_uncordons(cluster, node, look):
    node.add_pod("trainer")
    node.uncordon()

    with pytest.raises(Permanent, match="back in service"):
        await look()
    assert evictions(cluster) == []


async def test_a_missing_right_to_evict_is_named(cluster, connect, node, look):
    pod = node.add_pod("trainer")
    # With `patch`, since a pod that comes a second after the cordon is first noted on the node.
    rights = [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "patch"]}]
    reader = cluster.kubeconfig_for("no-evictions", rights)

    with pytest.raises(Denied, match=r"create pods/eviction \(ml/trainer\)"):
        await look(via=connect(kubeconfig=reader))
    assert pod.exists


@pytest.mark.parametrize(
    ("selector", "covers"),
    [
        (None, False),
        ((), True),
        ((judge.Requirement("app", "In", ("a", "b")), judge.Requirement("tier", "NotIn", ("web",))), True),
        ((judge.Requirement("app", "Exists"), judge.Requirement("tier", "Exists")), False),
        ((judge.Requirement("app", "DoesNotExist"),), False),
    ],
)
def test_a_budget_covers_the_pods_that_its_selector_matches(selector, covers):
    assert judge.DisruptionBudget("ml", "b", selector).covers(judge.Pod("ml", "p", "1", labels={"app": "a"})) is covers


def test_a_pod_that_tolerates_the_cordon_and_came_after_it_is_pointed_out():
    node = Node(name="n", uid="1", mark=Mark(hold_id="h", run_id="r", phase=NodePhase.DRAINING, since=NOW))
    pods = [judge.Pod("ml", "p", "1", tolerates_cordon=True, created=NOW + timedelta(seconds=s)) for s in (-1, 1)]
    assert [judge.just_evicted(pod, node).reason for pod in pods] == ["terminating", "tolerates_cordon"]


def test_many_obstacles_of_one_kind_do_not_hide_another():
    reasons = ["terminating", *["kubelet_dead"] * 9, "disruption_budget"]
    shown = judge.gravest(Obstacle(reason=reason, summary=str(n), fix="") for n, reason in enumerate(reasons))
    assert [obstacle.reason for obstacle in shown] == ["disruption_budget", *["kubelet_dead"] * 3, "terminating"]


@pytest.mark.parametrize(
    ("pod", "budget", "holds"),
    [
        ({}, {"healthy": 2}, True),
        ({}, {"healthy": 3, "allowed": 1}, False),
        ({"phase": "Pending", "ready": False}, {"healthy": 0}, False),
        ({"ready": False}, {"healthy": 2}, False),
        ({"ready": False}, {"healthy": 1}, True),
        ({"ready": False}, {"healthy": 1, "frees_unready": True}, False),
    ],
)
def test_a_budget_holds_only_the_pods_whose_eviction_kubernetes_would_refuse(pod, budget, holds):
    assert judge.DisruptionBudget("a", "b", (), needed=2, **budget).holds(judge.Pod("a", "p", "1", **pod)) is holds


def test_an_empty_dir_that_nothing_mounts_has_no_data():
    volumes = [{"name": name, "emptyDir": {}} for name in ("unused", "setup")]
    spec = {"volumes": volumes, "containers": [{}], "initContainers": [{"volumeMounts": [{"name": "setup"}]}]}

    assert pod_from({"metadata": {"namespace": "a", "name": "p", "uid": "1"}, "spec": spec}).empty_dirs == ("setup",)


SAFE = "cluster-autoscaler.kubernetes.io/safe-to-evict"
GCSFUSE = ["gke-gcsfuse-tmp", "gke-gcsfuse-cache", "gke-gcsfuse-buffer"]
ISTIO = ["workload-socket", "credential-socket", "workload-certs", "istio-data"]


@pytest.mark.parametrize(
    ("container", "names", "annotations", "saves", "blocking"),
    [
        ("gke-gcsfuse-sidecar", GCSFUSE, {}, False, ()),
        ("gke-gcsfuse-sidecar", [*GCSFUSE, "work"], {}, True, ("work",)),
        ("istio-proxy", ISTIO, {}, False, ()),
        ("app", ["workload-certs"], {}, False, ("workload-certs",)),
        ("app", ["a", "b"], {SAFE: "true"}, False, ()),
        ("app", ["a"], {SAFE: "false"}, False, ("a",)),
        ("app", ["a", "b", "ab"], {f"{SAFE}-local-volumes": "a, b"}, False, ("ab",)),
        ("app", ["a"], {SAFE: "true"}, True, ("a",)),
    ],
)
def test_only_volumes_with_someones_data_stop_a_drain(container, names, annotations, saves, blocking):
    spec = {
        "volumes": [{"name": name, "emptyDir": {}} for name in names],
        "initContainers": [{"name": container, "volumeMounts": [{"name": name} for name in names]}],
    }
    metadata = {"namespace": "a", "name": "p", "uid": "1", "annotations": annotations}

    assert pod_from({"metadata": metadata, "spec": spec}, saves_empty_dirs=saves).empty_dirs == blocking


def add_tolerant(cluster, node, name, owner, empty_dir=None):
    reference = workloads.add_owner(cluster._api, "ReplicaSet", "ml", owner)
    metadata = {"name": name, "ownerReferences": [reference], "labels": {"app": owner}}
    spec = workloads.pod_spec(node.name, empty_dir, 0) | {"tolerations": [{"operator": "Exists"}]}
    pod = cluster.api("POST", "/api/v1/namespaces/ml/pods", {"metadata": metadata, "spec": spec})
    workloads.set_phase(cluster._api, pod, "Running")
    return pod


async def test_a_pod_that_tolerates_every_taint_is_evicted_once_and_its_replacement_left(cluster, connect, node, look):
    cluster.add_namespace("ml")
    add_tolerant(cluster, node, "agent-a", "agent")
    assert (await connect().workloads("gpu-1")).listed[0].may_return
    await look()
    add_tolerant(cluster, node, "agent-b", "agent")
    add_tolerant(cluster, node, "stranger", "other")

    state = await eventually(lambda: look(via=connect()), drained)

    assert (state.returned, evictions(cluster)) == (("pod ml/agent-b",), [("agent-a", 201), ("stranger", 201)])
    assert drained(await look(evict=False))
    # The VM's stop would end it, so its budget has the last word.
    budget = Budget(cluster._api, "agents", "ml")
    budget.create({"app": "agent"}, 1)
    assert (await look(evict=False)).obstacles[0].reason == "disruption_budget"
    budget.relax()
    assert drained(await look())
    await connect().uncordon(claim_on(node))
    assert marks_on(node) == []


async def test_a_replacement_whose_volumes_nothing_would_save_is_not_left(cluster, node, look):
    cluster.add_namespace("ml")
    saved = [add_tolerant(cluster, node, "agent-a", "agent", empty_dir="disk")["metadata"]["uid"]]
    await look(saved=saved)
    add_tolerant(cluster, node, "agent-b", "agent", empty_dir="disk")

    assert (await look(saved=saved)).obstacles[0].reason == "empty_dir"
