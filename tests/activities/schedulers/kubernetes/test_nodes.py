import asyncio
import itertools
import re
from pathlib import Path

import pytest
import yaml
from temporalio.testing import ActivityEnvironment

from fleetmend.activities.errors import Permanent, Transient
from fleetmend.activities.schedulers.activities import SchedulerActivities
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.activities.schedulers.kubernetes import client, index
from fleetmend.config.settings import Config
from fleetmend.contracts.nodes import DrainOrder, NodePhase
from tests.activities.schedulers.kubernetes.test_nodes_support import claim_on, eventually, marks_on, vm_named
from tests.activities.schedulers.kubernetes.test_nodes_support import connect as connect

DRAINING, REPAIRING, VALIDATING = NodePhase


@pytest.fixture
def node(cluster):
    return cluster.add_node("gpu-1", provider_id="gce://p/z/gpu-1", labels={"rack": "r7"})


def documented_rules():
    manual = (Path(__file__).parents[4] / "docs/setup/kubernetes.md").read_text()
    return yaml.safe_load(re.search(r"## RBAC.*?```yaml(.*?)```", manual, re.DOTALL)[1])["rules"]


def node_patches(cluster):
    return [entry.code for entry in cluster.writes() if entry.resource == "nodes"]


async def test_a_repair_takes_17_calls_and_leaves_only_its_events(cluster, connect, node):
    scheduler, claim, before = connect(), claim_on(node), (node.labels, node.annotations)

    await scheduler.find_node(vm_named("gpu-1"))
    await scheduler.workloads("gpu-1")
    await scheduler.cordon(claim, DRAINING)
    assert (node.unschedulable, node.labels["fleetmend/phase"]) == (True, "draining")
    await scheduler.workloads("gpu-1")
    for phase in (REPAIRING, VALIDATING):
        await scheduler.set_phase(claim, phase)
        assert (await scheduler.get_node("gpu-1")).mark.phase is phase
    await scheduler.uncordon(claim)

    assert len(cluster.requests()) == 17
    assert all("spec.nodeName%3Dgpu-1" in entry.uri for entry in cluster.requests() if entry.verb == "list")
    assert (node.unschedulable, node.labels, node.annotations) == (False, *before)
    reasons = [event["reason"].removeprefix("Fleetmend") for event in node.events()]
    assert reasons == ["Draining", "Repairing", "Validating", "Returned"]


async def test_the_documented_rules_are_enough(cluster, connect, node):
    node.add_pod("trainer")
    budget, claim = cluster.add_budget("trainer"), claim_on(node)
    observer = connect(kubeconfig=cluster.kubeconfig_for("observer", documented_rules()[:2]))
    scheduler = connect(kubeconfig=cluster.kubeconfig_for("least", documented_rules()))

    assert await observer.find_node(vm_named("absent")) is None
    assert (await observer.workloads("gpu-1")).total == 1
    await scheduler.cordon(claim, DRAINING)
    assert [marked.name for marked in await observer.marked_nodes()] == ["gpu-1"]
    assert (await scheduler.drain(DrainOrder(claim=claim, evict=True))).remaining == 1
    budget.relax()
    await eventually(lambda: scheduler.drain(DrainOrder(claim=claim, evict=True)), lambda state: not state.remaining)
    await scheduler.uncordon(claim)

    assert 403 not in [entry.code for entry in cluster.requests("least")]
    assert (node.unschedulable, len(node.events()), cluster.writes("observer")) == (False, 2, [])


async def test_a_node_is_described_and_what_it_does_not_say_is_unknown(cluster, connect, node):
    cluster.api("POST", "/api/v1/nodes", {"metadata": {"name": "silent"}})
    scheduler = connect(failure_domain_label="rack")

    found, silent = await scheduler.get_node("gpu-1"), await scheduler.get_node("silent")

    assert (found.vm, found.ready, found.accelerators, found.domain) == (vm_named("gpu-1").path, True, 8, "r7")
    assert found.boot_id
    known = {"name", "uid", "cordoned", "reported_by_toolkit", "powers_down_when_idle", "taints"}
    assert silent.model_dump(exclude_none=True).keys() == known


@pytest.mark.parametrize("name", ["", "gpu-1/status", "..", "GPU 1"])
async def test_what_cannot_be_a_nodes_name_is_not_looked_up(cluster, connect, name):
    assert await connect().get_node(name) is None
    assert cluster.requests() == []


async def test_a_namesake_of_another_vm_is_not_its_node(cluster, connect):
    cluster.add_node("gpu-1", provider_id="gce://p/other-zone/gpu-1")
    assert await connect().find_node(vm_named("gpu-1")) is None


async def test_nodes_named_otherwise_share_one_paged_listing(cluster, connect, monkeypatch):
    monkeypatch.setattr(client, "PAGE_SIZE", 2)
    for n in range(3):
        cluster.add_node(f"node-{n}", provider_id=f"gce://p/z/vm-{n}")
    scheduler = connect()

    found = await asyncio.gather(*(scheduler.find_node(vm_named(f"vm-{n}")) for n in range(6)))

    assert [node and node.name for node in found] == ["node-0", "node-1", "node-2", None, None, None]
    assert [entry.verb for entry in cluster.requests()].count("list") == 2
    calls = len(cluster.requests())
    await scheduler.find_node(vm_named("vm-1"))
    assert len(cluster.requests()) == calls + 1

    cluster.add_node("late", provider_id="gce://p/z/vm-5")
    monkeypatch.setattr(index, "SECONDS_BETWEEN_LISTINGS", 0)
    assert (await scheduler.find_node(vm_named("vm-5"))).name == "late"


async def test_retries_by_other_workers_write_no_second_patch_or_event(cluster, connect, node):
    claim = claim_on(node)
    for step in (lambda s: s.cordon(claim, DRAINING), lambda s: s.set_phase(claim, REPAIRING)):
        first, again = await step(connect()), await step(connect())
        assert (again, again.foreign_cordon) == (first, None)
    for _ in range(2):
        await connect().uncordon(claim)

    assert (len(node_patches(cluster)), len(node.events()), node.unschedulable) == (3, 3, False)


@pytest.mark.parametrize("cordoned_before", [True, False])
async def test_a_takeover_remembers_whose_cordon_it_is(connect, node, cordoned_before):
    if cordoned_before:
        node.cordon()
    scheduler, old, new = connect(), claim_on(node), claim_on(node, "hold-2")
    first, second = await scheduler.cordon(old, DRAINING), await scheduler.cordon(new, VALIDATING)

    with pytest.raises(Permanent, match="run-of-hold-2 has taken over"):
        await scheduler.set_phase(old, REPAIRING)
    assert await scheduler.uncordon(old) == second
    assert (second.mark.since, bool(second.foreign_cordon)) == (first.mark.since, cordoned_before)
    await scheduler.uncordon(new)
    assert (node.unschedulable, marks_on(node)) == (cordoned_before, [])


async def test_a_node_that_a_person_uncordoned_is_not_cordoned_again(connect, node):
    scheduler, claim = connect(), claim_on(node)
    await scheduler.cordon(claim, DRAINING)
    node.uncordon()

    for step in (scheduler.cordon, scheduler.set_phase):
        with pytest.raises(Permanent, match="back in service"):
            await step(claim, DRAINING)
    await scheduler.uncordon(claim)

    assert (node.unschedulable, marks_on(node)) == (False, [])


async def test_a_person_who_cordons_again_owns_the_cordon(connect, node):
    scheduler, claim = connect(), claim_on(node)
    await scheduler.cordon(claim, DRAINING)
    node.uncordon()
    node.cordon()

    await scheduler.set_phase(claim, REPAIRING)
    left = await scheduler.uncordon(claim)

    assert (node.unschedulable, marks_on(node), left.foreign_cordon) == (True, [], "a cordon set with kubectl")
    assert "stays under" in node.events()[-1]["message"]


@pytest.mark.parametrize(
    "edit", [{"labels": {"fleetmend/phase": None}}, {"annotations": {"fleetmend/hold": "not json"}}], ids=str
)
async def test_a_person_who_spoils_the_mark_keeps_the_cordon(cluster, connect, node, edit):
    scheduler, claim = connect(), claim_on(node)
    await scheduler.cordon(claim, DRAINING)
    cluster.api("PATCH", "/api/v1/nodes/gpu-1", {"metadata": edit})

    with pytest.raises(Permanent, match="took our mark off"):
        await scheduler.set_phase(claim, REPAIRING)
    await scheduler.uncordon(claim)

    assert (node.unschedulable, marks_on(node)) == (True, [])


async def test_a_cordon_that_races_ours_is_seen_and_stays(cluster, connect, node):
    scheduler, claim = connect(before_writes=[node.cordon]), claim_on(node)

    assert (await scheduler.cordon(claim, DRAINING)).foreign_cordon
    assert node_patches(cluster) == [409, 200]
    await scheduler.uncordon(claim)
    assert node.unschedulable


@pytest.mark.parametrize(
    ("race", "reason"),
    [
        (lambda node: node.recreate(), "node_replaced"),
        (lambda node: node.delete(), "node_deleted"),
        (lambda node: node.label("fleetmend/opt-out", ""), "opted_out"),
    ],
)
async def test_a_change_between_read_and_write_is_judged_again(cluster, connect, node, race, reason):
    with pytest.raises(Permanent) as caught:
        await connect(before_writes=[lambda: race(node)]).cordon(claim_on(node), DRAINING)

    assert caught.value.reason == reason
    assert 200 not in node_patches(cluster)


async def test_a_node_that_never_holds_still_is_left_for_a_retry(connect, node):
    edits = (lambda n=n: node.label("busy", str(n)) for n in itertools.count())
    with pytest.raises(Transient, match="changed by someone else"):
        await connect(before_writes=edits).cordon(claim_on(node), DRAINING)
    assert not node.unschedulable


@pytest.mark.parametrize(
    ("rule", "value", "out"), [("k", "yes", True), ("k", "False", False), ("k=a", "a", True), ("k=a", "b", False)]
)
async def test_an_opt_out_label_is_matched_by_key_or_by_value(connect, node, rule, value, out):
    node.label("k", value)
    assert bool((await connect(opt_out_labels=[rule]).get_node("gpu-1")).opted_out) is out


async def test_a_forbidden_event_does_not_fail_the_cordon(cluster, connect, node, caplog):
    scheduler = connect(kubeconfig=cluster.kubeconfig_for("quiet", documented_rules()[:-1]))

    await scheduler.cordon(claim_on(node), DRAINING)

    assert (node.unschedulable, node.events()) == (True, [])
    assert "create events" in caplog.text


NO_SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


def annotate(cluster, key, value):
    cluster.api("PATCH", "/api/v1/nodes/gpu-1", {"metadata": {"annotations": {key: value}}})


@pytest.mark.parametrize("was", [None, "true", "false", ""])
async def test_the_autoscaler_is_kept_off_and_its_annotation_put_back(cluster, connect, node, was):
    annotate(cluster, NO_SCALE_DOWN, was)
    scheduler, successor, before = connect(), claim_on(node, "hold-2"), node.annotations

    await scheduler.cordon(claim_on(node), DRAINING)
    await scheduler.cordon(successor, VALIDATING)
    assert node.annotations[NO_SCALE_DOWN] == "true"
    annotate(cluster, "fleetmend/hold", None)
    await scheduler.uncordon(successor)

    assert node.annotations == before


@pytest.mark.parametrize("edits", [[None], ["false"], ["false", "true"]], ids=str)
async def test_a_persons_word_to_the_autoscaler_stands(cluster, connect, node, edits):
    scheduler, claim = connect(), claim_on(node)
    await scheduler.cordon(claim, DRAINING)
    for value in edits:
        annotate(cluster, NO_SCALE_DOWN, value)

    await scheduler.set_phase(claim, REPAIRING)
    await scheduler.uncordon(claim)

    assert (node.annotations.get(NO_SCALE_DOWN), marks_on(node)) == (edits[-1], [])


async def test_a_taint_that_races_ours_stays_and_a_cordon_takes_ours_off(cluster, connect, node):
    theirs, claim = {"key": "fleetmend/waiting", "effect": "NoSchedule"}, claim_on(node)
    scheduler = connect(before_writes=[lambda: cluster.api("PATCH", node.path, {"spec": {"taints": [theirs]}})])

    await scheduler.steer_away(claim)
    await scheduler.stop_steering(claim_on(node, "another-hold"))
    assert [taint["effect"] for taint in node.get()["spec"]["taints"]] == ["NoSchedule", "PreferNoSchedule"]
    await scheduler.cordon(claim, DRAINING)
    await scheduler.steer_away(claim)

    assert (node.get()["spec"]["taints"], await scheduler.waiters("train")) == ([theirs], [])


@pytest.mark.parametrize("mode", ["observe", "auto"])
async def test_a_worker_whose_mode_was_lowered_to_observe_taints_nothing(cluster, node, mode):
    pool = {"gce": {"project": "my-project", "zones": ["us-central1-a"]}, "mode": mode}
    pool["kubernetes"] = {"kubeconfig": str(cluster.kubeconfig)}
    schedulers = Schedulers(Config.model_validate({"mode": "auto", "pools": {"train": pool}}))

    await ActivityEnvironment(client=object()).run(SchedulerActivities(schedulers, None).steer_away, claim_on(node))
    await schedulers.close()

    assert node_patches(cluster) == [200] * (mode == "auto")
