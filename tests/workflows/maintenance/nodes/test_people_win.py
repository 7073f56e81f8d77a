import pytest

from fleetmend.simulator import Repair
from tests.drill import FILES, REPORT, ending, eventually, written
from tests.workflows.maintenance.nodes.conftest import evictions, our_marks

pytestmark = pytest.mark.slow


@pytest.fixture
async def waiting(drill, vm, node):
    node.add_pod("trainer-0")
    run_id = await drill.start(vm, mode="approve")
    await drill.reaches(run_id, "awaiting_approval")
    return run_id


async def test_question_names_the_pods_on_a_node_that_is_only_cordoned(drill, cluster, node, waiting):
    assert "pod ml/trainer-0" in (await drill.client.status(waiting)).gate.data_at_risk
    assert (node.unschedulable, evictions(cluster)) == (True, [])


async def test_someone_elses_cordon_outlasts_the_repair(drill, vm, node):
    node.cordon()

    result = await drill.run(vm)

    assert result.outcome == "repaired"
    assert "not ours to lift" in result.summary
    assert (node.unschedulable, our_marks(node)) == (True, [])


@pytest.mark.parametrize(
    ("act", "reason"),
    [
        (lambda node: node.uncordon(), "overridden"),
        (lambda node: node.recreate(), "node_replaced"),
        (lambda node: node.label("fleetmend/opt-out", "true"), "opted_out"),
    ],
)
@pytest.mark.parametrize("approved", [False, True])
async def test_persons_change_to_the_node_stops_the_run(drill, fleet, cluster, node, waiting, act, reason, approved):
    await drill.client.pause("so that the change comes before the drain")
    if approved:
        await drill.client.approve(waiting)
    act(node)
    await drill.client.resume()

    result = await drill.result(waiting)

    assert result.outcome == "stopped"
    assert result.reason in (reason, "node_deleted")
    assert (node.unschedulable, evictions(cluster), fleet.writes()) == (False, [], [])
    assert our_marks(node) in ([], ["fleetmend/opt-out"])


async def test_repeat_of_an_overridden_alert_does_not_cordon_again(drill, vm, node, waiting):
    seen_at = (await drill.client.status(waiting)).started_at
    node.uncordon()
    await drill.result(waiting)

    assert (await drill.run(vm, evidence_at=seen_at)).reason == "stale_evidence"
    assert node.unschedulable is False


async def test_uncordon_after_the_report_is_warned_of_and_left_alone(drill, fleet, vm, node):
    vm.repair = Repair(paused=True)
    run_id = await drill.start(vm)
    await eventually(lambda: node.labels.get("fleetmend/phase") == "repairing")
    node.uncordon()

    async def warned():
        return "will still stop the VM" in (await drill.client.status(run_id)).next_step

    await eventually(warned)
    assert node.unschedulable is False
    vm.repair.paused = False

    result = await drill.result(run_id)

    assert (result.outcome, "not validated" in result.summary) == ("repaired", True)
    assert (our_marks(node), vm.files()) == ([], FILES)


@pytest.mark.parametrize("keep_out", [False, True])
@pytest.mark.parametrize("answer", ["reject", "cancel"])
async def test_calling_a_run_off_returns_the_node_unless_told_to_keep_it_out(drill, node, waiting, answer, keep_out):
    await getattr(drill.client, answer)(waiting, keep_out=keep_out)

    result = await drill.result(waiting)

    assert (result.outcome, result.node_state) == ("stopped", "held" if keep_out else "returned")
    assert (node.unschedulable, bool(our_marks(node)), node.pods()) == (keep_out, keep_out, ["trainer-0"])
    assert len((await drill.client.guard(fresh=True)).holders) == keep_out


async def test_opt_out_on_the_node_or_the_vm_is_honoured(drill, fleet, cluster, vm, node):
    node.label("fleetmend/opt-out", "true")
    other = fleet.add_vm("gpu-2", labels={"fleetmend-opt-out": "true"})
    cluster.add_node(vm=other)

    assert [ending(await drill.run(each)) for each in (vm, other)] == [("refused", "opted_out", "untouched")] * 2
    assert (cluster.writes(), fleet.writes()) == ([], [])


@pytest.mark.parametrize("before", ["cordon_node", "drain_node", "send_act"])
async def test_reset_of_a_finished_run_leaves_the_working_node_alone(drill, fleet, cluster, vm, node, before):
    run_id = await drill.start(vm)
    assert (await drill.result(run_id)).outcome == "repaired"
    node.add_pod("new-job")
    writes = len(cluster.writes())

    await drill.reset(run_id, before=before)
    await drill.result(run_id)

    assert (len(cluster.writes()), written(fleet), node.pods()) == (writes, [REPORT], ["new-job"])
    assert (await drill.client.guard(fresh=True)).holders == ()
