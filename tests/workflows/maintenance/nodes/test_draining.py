import re

import pytest
from temporalio import activity

from fleetmend.activities.schedulers.kubernetes.client import KubeApi
from fleetmend.simulator.cluster.workloads import set_phase
from tests.drill import FILES, REPORT, SOON, ending, eventually, stall_backups, written
from tests.workflows.maintenance.nodes.conftest import evictions, our_marks

pytestmark = pytest.mark.slow


async def test_node_is_cordoned_drained_repaired_and_returned_within_twenty_calls(
    drill, fleet, cluster, vm, node, monkeypatch
):
    calls, request = [], KubeApi.request

    def counting(*arguments, **keys):
        calls.append(activity.info().activity_type)
        return request(*arguments, **keys)

    monkeypatch.setattr(KubeApi, "request", counting)
    node.add_pod("trainer-0", empty_dir="memory")
    node.add_pod("exporter", owner="DaemonSet")
    node.add_pod("proxy", owner=None, mirror=True)
    at_report = []
    fleet.on_request(REPORT, lambda: at_report.append((node.unschedulable, sorted(node.pods()))), after_effect=False)

    result = await drill.run(vm)

    assert ending(result) == ("repaired", "moved_to_new_host", "returned")
    assert at_report == [(True, ["exporter", "proxy"])]
    assert (node.unschedulable, our_marks(node), vm.files()) == (False, [], FILES)
    assert len(node.events()) == 4
    audited = cluster.requests()
    watches = [entry.uri for entry in audited if entry.verb == "watch"]
    assert {"resourceVersion=" in uri for uri in watches} == {True}  # or the server would first send every node
    assert len(calls) - 1 <= len(audited) - len(watches) <= len(calls)  # the last look may have been cut short
    counted = [step for step in calls if step not in ("drain_node", "watch_node", "await_readiness", "find_marks")]
    print(f"{len(counted)} API calls besides evictions and polls")
    assert len(counted) <= 20
    listings = [entry.uri for entry in audited if entry.verb == "list" and entry.resource in ("nodes", "pods")]
    assert all("Selector=" in uri or uri.endswith("?limit=1") for uri in listings)


async def test_node_that_is_named_otherwise_is_found_from_its_vm_and_the_vm_from_it(drill, cluster, vm, serve):
    cluster.add_node("gpu-1", provider_id="gce://other/zone/gpu-1")
    cluster.add_node("worker-7.example", vm=vm)
    await serve(mode="observe")

    for target in (vm.path, "worker-7.example"):
        result = await drill.run(target)
        assert (result.target, "Cordon node worker-7.example." in result.details["plan"]) == (vm.path, True)


@pytest.mark.parametrize("traits", [{}, {"gke": True}, {"unschedulable": True}, {"kubelet_dead": True}], ids=str)
async def test_observe_lists_the_pods_and_writes_nothing_anywhere(drill, fleet, cluster, vm, serve, traits):
    node = cluster.add_node(vm=vm, gke=fleet if "gke" in traits else None, unschedulable="unschedulable" in traits)
    node.add_pod("trainer-0", labels={"app": "a"}, empty_dir="disk")
    node.add_pod("notebook", owner=None)
    node.add_pod("exporter", owner="DaemonSet")
    cluster.add_budget("a", selector={"app": "a"})
    node.kubelet_dead = "kubelet_dead" in traits
    await serve(mode="observe", pool={"validation": {"command": "true"}, "drain": {"empty_dirs": "save"}})

    plan = " ".join((await drill.run(vm)).details["plan"])

    assert "emptyDir data of pod ml/trainer-0 is saved first" in plan
    assert "Nothing would run pod ml/notebook again" in plan
    assert "pod ml/trainer-0 is held by disruption budget ml/a" in plan or "kubelet_dead" in traits
    assert "exporter" not in plan
    assert (cluster.writes(), fleet.writes(), vm.ssh_commands, await drill.client.guard()) == ([], [], [], None)


async def test_disruption_budget_holds_the_drain_until_it_is_relaxed(drill, fleet, cluster, vm, node):
    node.add_pod("trainer-3", labels={"app": "trainer"})
    budget = cluster.add_budget("trainer", selector={"app": "trainer"})
    run_id = await drill.start(vm)

    async def names_the_budget():
        return "ml/trainer" in (await drill.client.status(run_id)).details.get("progress", "")

    await eventually(names_the_budget)
    assert (node.labels["fleetmend/phase"], fleet.writes()) == ("draining", [])
    budget.relax()

    assert (await drill.result(run_id)).outcome == "repaired"


@pytest.mark.parametrize("held_by", ["disruption_budget", "finalizer"])
async def test_deadline_names_the_pod_and_what_holds_it(drill, fleet, cluster, vm, node, serve, held_by):
    finalizers = ["example.com/flush"] if held_by == "finalizer" else []
    pod = node.add_pod("trainer-3", labels={"app": "trainer"}, finalizers=finalizers)
    if not finalizers:
        cluster.add_budget("guarded", selector={"app": "trainer"})
    await serve(deadlines={"drain": "3h"})

    result = await drill.run(vm)

    assert ending(result) == ("needs_human", held_by, "held")
    assert "ml/trainer-3" in result.summary
    assert (finalizers or ["ml/guarded"])[0] in result.summary
    assert "fleetmend release gpu-1" in result.next_step
    assert (pod.exists, node.unschedulable, fleet.writes()) == (True, True, [])
    assert [entry for entry in cluster.writes() if entry.verb == "delete"] == []


@pytest.mark.parametrize(("traits", "reason"), [({"owner": None}, "bare_pod"), ({"empty_dir": "disk"}, "empty_dir")])
async def test_what_kubectl_would_refuse_to_evict_stops_the_run(drill, fleet, cluster, vm, node, traits, reason):
    node.add_pod("precious", **traits)
    node.add_pod("ordinary")

    assert ending(await drill.run(vm)) == ("needs_human", reason, "held")
    assert (evictions(cluster), fleet.writes()) == ([], [])


async def test_second_round_does_not_miss_the_empty_dir_of_a_pod_that_it_evicted(drill, fleet, vm, node, serve):
    (node.add_pod("trainer-0", empty_dir="disk").host_dir / "state").write_bytes(b"step 7")
    fleet.drop_request_to(REPORT)
    await serve(pool={"drain": {"empty_dirs": "save"}})

    result = await drill.run(vm)

    assert (result.outcome, result.details["drain"]["evicted"]) == ("repaired", ["pod ml/trainer-0"])


async def test_mode_lowered_while_the_run_waits_for_its_hold_cordons_nothing(drill, cluster, vm, node, serve):
    await drill.client.pause("upgrade")
    await drill.reaches(run_id := await drill.start(vm), "awaiting_budget")

    await serve(mode="observe")
    await drill.client.resume()

    assert ((await drill.result(run_id)).reason, cluster.writes()) == ("mode_lowered", [])


async def test_policy_can_give_up_bare_pods_and_empty_dirs_on_the_record(drill, vm, node, serve):
    node.add_pod("notebook", owner=None, empty_dir="disk")
    await serve(pool={"drain": {"empty_dirs": "delete", "bare": True}})

    result = await drill.run(vm)

    assert (result.outcome, result.details["drain"]["empty_dirs_given_up"]) == ("repaired", ["pod ml/notebook"])


async def test_waiting_for_jobs_evicts_nothing_and_holds_no_turn(drill, cluster, vm, node, serve):
    pod = node.add_pod("trainer-0", owner="Job")
    await serve(pool={"drain": {"how": "wait"}})
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "draining", "to finish")

    assert [holder.disrupting for holder in (await drill.client.guard(fresh=True)).holders] == [False]
    pod.finish()

    assert (await drill.result(run_id)).outcome == "repaired"
    assert evictions(cluster) == []


@pytest.mark.parametrize(
    ("pool", "reason", "sent", "said"),
    [
        ({}, "moved_to_new_host", ["reset", REPORT], "restarted first"),
        ({"drain": {"past_dead_kubelet": True}}, "moved_to_new_host", [REPORT], "kubelet"),
        ({"probe": False}, "kubelet_dead", [], "kubelet"),
    ],
)
async def test_dead_kubelet_is_told_from_a_slow_pod(drill, fleet, vm, node, serve, pool, reason, sent, said):
    node.add_pod("trainer-0", grace_seconds=3)
    node.kubelet_dead = True
    fleet.on_request(REPORT, lambda: setattr(node, "kubelet_dead", False))
    await serve(pool=pool)

    result = await drill.run(vm)

    assert (result.reason, written(fleet)) == (reason, sent)
    assert said in result.summary


async def test_pod_that_lands_during_the_backup_is_evicted_before_the_report(drill, fleet, vm, node, serve):
    backup, at_report = stall_backups(fleet), []
    fleet.on_request(REPORT, lambda: at_report.append(node.pods()), after_effect=False)
    await serve(deadlines={"guest": "1d"})
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "backing_up")
    node.add_pod("tolerates-the-cordon")
    backup.set()

    assert ((await drill.result(run_id)).outcome, at_report) == ("repaired", [[]])


async def test_host_is_reported_past_a_pod_that_keeps_coming_back_with_volumes_it_may_lose(drill, cluster, vm, node):
    first = node.add_pod("agent").get()
    cluster.api("DELETE", "/api/v1/namespaces/ml/pods/agent", {"gracePeriodSeconds": 0})
    names = ["gke-gcsfuse-tmp", "istio-data", "cache"]
    mounts = [{"name": name, "mountPath": f"/{name}"} for name in names]
    safe = {"cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes": "cache"}
    metadata = {"generateName": "agent-", "ownerReferences": first["metadata"]["ownerReferences"]}
    template = {
        "metadata": metadata | {"annotations": first["metadata"]["annotations"] | safe},
        "spec": {
            "nodeName": node.name,
            "containers": [{"name": "main", "image": "agent", "volumeMounts": mounts}],
            "volumes": [{"name": name, "emptyDir": {}} for name in names],
            "tolerations": [{"operator": "Exists"}],
        },
    }

    def replace():
        pod = cluster.api("POST", "/api/v1/namespaces/ml/pods", template)
        set_phase(cluster.api, pod, "Running")
        node.on_pod_deletion[pod["metadata"]["uid"]] = replace

    replace()
    result = await drill.run(vm)

    assert (result.outcome, len(evictions(cluster))) == ("repaired", 1)
    assert "came back in place of what was evicted" in result.summary
    assert len(result.details["drain"]["empty_dirs_given_up"]) == 1


async def test_without_ssh_jobs_back_up_restore_and_validate(drill, cluster, vm, node, serve, tmp_path):
    await serve(
        pool={"guest": "job", "validation": {"command": f"touch {tmp_path}/checked"}}, deadlines={"guest": "1d"}
    )

    result = await drill.run(vm)

    assert (result.outcome, vm.files(), vm.ssh_commands) == ("repaired", FILES, [])
    assert (tmp_path / "checked").exists()
    assert {e.name.split("-")[1] for e in cluster.writes() if e.resource == "jobs"} - {"copy"} == {
        *("locate", "probe", "survey", "back", "check", "restore", "validate")
    }


READER = [{"apiGroups": ["", "policy"], "resources": ["*"], "verbs": ["get", "list"]}]
PATCHER = [*READER, {"apiGroups": [""], "resources": ["nodes"], "verbs": ["patch"]}]


@pytest.mark.parametrize(
    ("rules", "outcome", "state"),
    [([], "refused", "untouched"), (READER, "refused", "untouched"), (PATCHER, "needs_human", "held")],
    ids=["nothing", "no cordon", "no eviction"],
)
async def test_forbidding_scheduler_means_no_report(drill, fleet, cluster, vm, node, serve, rules, outcome, state):
    node.add_pod("trainer-0")
    await serve(pool={"kubernetes": {"kubeconfig": str(cluster.kubeconfig_for(f"limited-{len(rules)}", rules))}})

    assert ending(await drill.run(vm)) == (outcome, "scheduler_forbidden", state)
    assert (fleet.writes(), node.unschedulable) == ([], state == "held")


async def test_unreachable_scheduler_or_missing_node_means_no_report(drill, fleet, cluster, vm, serve, tmp_path):
    await serve()
    assert ending(await drill.run(vm)) == ("refused", "node_not_found", "untouched")

    (tmp_path / "kubeconfig").write_text(re.sub(r"127\.0\.0\.1:\d+", "127.0.0.1:9", cluster.kubeconfig.read_text()))
    await serve(pool={"kubernetes": {"kubeconfig": str(tmp_path / "kubeconfig")}}, deadlines={"api": SOON})

    assert ending(await drill.run(vm)) == ("refused", "scheduler_unreachable", "untouched")
    assert fleet.writes() == []
