from datetime import UTC, datetime, timedelta

import pytest

from fleetmend import FaultReport, ReleaseRequest
from fleetmend.activities.errors import NotYet, OutcomeUnknown
from fleetmend.activities.schedulers.kubernetes.lookout import NodeLookout
from fleetmend.activities.schedulers.kubernetes.scheduler import KubernetesScheduler
from fleetmend.client.guard import post
from fleetmend.contracts.guard import GuardMessage, Resume
from fleetmend.simulator import Repair
from tests.drill import FILES, REPORT, SOON, ending, eventually, written
from tests.workflows.maintenance.nodes.conftest import our_marks

pytestmark = pytest.mark.slow


async def release(drill, target, **request):
    return await drill.client.run(ReleaseRequest(target=target, **request))


async def validated_in_vain(drill, node, serve):
    """Holds the restore until the node is back and marked, so that a short validation finds only the planted flaw."""
    drill.fleet.on_request(REPORT, lambda: setattr(node.vm, "ssh_up", False))
    await serve(deadlines={"validation": SOON, "guest": "1d"})
    await drill.reaches(run_id := await drill.start(node.vm), "restoring")
    await eventually(lambda: node.unschedulable and "fleetmend/phase" in node.labels)
    node.vm.ssh_up = True
    return await drill.result(run_id)


@pytest.mark.parametrize(
    ("switch", "value", "cause"), [("gpus_after_boot", 7, "7 of 8 accelerators"), ("stays_ready", True, "new boot")]
)
async def test_node_that_does_not_prove_itself_stays_out(drill, cluster, vm, serve, switch, value, cause):
    node = cluster.add_node(vm=vm)
    setattr(node, switch, value)
    # The kubelet's own thread may be late.
    drill.fleet.on_request("instances.get", node.follow_vm, times=None)
    await serve(deadlines={"validation": "5h"})

    result = await drill.run(vm)

    assert ending(result) == ("needs_human", "not_ready", "held")
    assert cause in result.summary
    assert (node.unschedulable, node.labels["fleetmend/phase"], vm.files()) == (True, "validating", FILES)


async def test_accelerators_that_come_up_late_are_waited_for_and_must_then_settle(drill, vm, node, serve):
    node.gpus_after_boot = 0
    await serve(pool={"validation": {"settle": "2h"}})
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "validating")
    node.set_gpus(8)
    up_at = datetime.now(UTC)

    assert (await drill.result(run_id)).outcome == "repaired"
    assert (datetime.now(UTC) - up_at).total_seconds() >= 2 * 3600 / drill.fleet.speedup


async def test_failed_site_check_keeps_the_node_out_until_a_release_passes(drill, vm, node, serve, tmp_path):
    await serve(pool={"validation": {"command": f"cat {tmp_path}/mended"}})

    result = await drill.run(vm)

    assert ending(result) == ("needs_human", "site_check_failed", "held")
    assert "No such file" in result.summary
    assert ending(await release(drill, "gpu-1")) == ("needs_human", "site_check_failed", "held")
    assert node.unschedulable is True

    (tmp_path / "mended").touch()

    assert ending(await release(drill, "gpu-1")) == ("repaired", "released", "returned")
    assert (node.unschedulable, our_marks(node), (await drill.client.guard(fresh=True)).holders) == (False, [], ())
    assert (await release(drill, "gpu-1")).reason == "not_held"


async def test_held_node_is_not_returned_by_rejecting_a_second_run(drill, vm, node, serve):
    await serve(pool={"validation": {"command": "false"}})
    await drill.run(vm)
    run_id = await drill.start(vm, mode="approve", again=True)
    await drill.reaches(run_id, "awaiting_approval")
    await drill.client.reject(run_id)

    assert ending(await drill.result(run_id)) == ("stopped", "rejected", "held")
    assert node.unschedulable is True


@pytest.mark.parametrize("fresh", [False, True])
async def test_only_a_fault_newer_than_the_repair_fails_validation(drill, vm, node, fresh):
    before, node.gpus_after_boot = datetime.now(UTC), 0
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "validating")
    await drill.start(vm)
    await drill.start(vm, evidence_at=datetime.now(UTC) if fresh else before)
    node.set_gpus(8)

    assert (await drill.result(run_id)).reason == ("fault_after_repair" if fresh else "moved_to_new_host")
    assert node.unschedulable is fresh


@pytest.mark.parametrize("how", ["recreated", "reregistered"])
async def test_new_node_after_the_repair_is_marked_before_it_is_validated(drill, fleet, cluster, serve, how):
    vm = fleet.add_vm("gpu-1", files=FILES, instance_group="zonal" if how == "recreated" else None)
    node = cluster.add_node(vm=vm)
    old_uid, node.reregisters = node.uid, how == "reregistered"
    fleet.on_request(REPORT, lambda: setattr(vm, "ssh_up", False))
    await serve(deadlines={"guest": "1d"})
    run_id = await drill.start(vm)

    def marked_afresh():
        found = node.get()
        return found and found["metadata"]["uid"] != old_uid and found["spec"].get("unschedulable")

    await eventually(marked_afresh)
    vm.ssh_up = True

    assert (await drill.result(run_id)).outcome == "repaired"
    assert (node.unschedulable, our_marks(node), vm.files()) == (False, [], FILES)


async def test_live_migration_needs_no_new_boot(drill, vm, node):
    vm.repair = Repair(path="migrate")

    assert ((await drill.run(vm)).outcome, node.unschedulable) == ("repaired", False)


async def test_terminated_runs_node_stays_counted_until_it_is_released(drill, fleet, vm, node):
    run_id = await drill.start(vm, mode="approve")
    await drill.reaches(run_id, "awaiting_approval")
    assert (
        await drill.temporal.execute_workflow(
            "release-node", {"target": "gpu-1"}, id=f"{drill.queue}-early", task_queue=drill.queue
        )
    )["reason"] == "already_running"
    await drill.temporal.get_workflow_handle(run_id).terminate()

    async def orphaned():
        return [holder.state for holder in (await drill.client.guard()).holders] == ["orphaned"]

    await eventually(orphaned)

    assert (await release(drill, vm.path)).reason == "released"
    assert (node.unschedulable, our_marks(node), fleet.writes()) == (False, [], [])


async def test_marks_are_found_by_a_guard_that_never_knew_them(drill, vm, node, serve):
    await serve(pool={"validation": {"command": "false"}})
    await drill.run(vm)
    drill.use_guard(f"{drill.guard}-new")
    await serve()
    await drill.client.wake_guard()

    async def found():
        guard = await drill.client.guard()
        return guard and [(holder.machine, holder.state) for holder in guard.holders] == [(vm.path, "orphaned")]

    await eventually(found)
    assert ((await release(drill, "gpu-1")).reason, node.unschedulable) == ("released", False)


@pytest.mark.parametrize("ending", ["deleted", "uncordoned"])
async def test_node_that_is_gone_or_back_in_use_can_be_released(drill, fleet, vm, node, serve, ending):
    await serve(pool={"validation": {"command": "false"}})
    await drill.run(vm)
    await serve()
    if ending == "deleted":
        fleet.delete(vm)
        node.delete()
        assert "--force" in (await release(drill, "gpu-1")).next_step
        result = await release(drill, "gpu-1", force=True, reason="decommissioned")
    else:
        node.uncordon()
        result = await release(drill, "gpu-1")
        assert (node.unschedulable, our_marks(node)) == (False, [])

    assert (result.outcome.exit_code, (await drill.client.guard(fresh=True)).holders) == (0, ())


async def test_gke_node_is_reported_through_its_label_and_never_the_api(drill, fleet, cluster, vm, serve):
    node = cluster.add_node(vm=vm, gke=fleet)
    vm.repair = Repair(paused=True)
    await serve()
    run_id = await drill.start(vm, reasons="xid=Xid 79")
    await drill.reaches(run_id, "repairing")
    await drill.reset(run_id, before="send_act")
    await drill.reaches(run_id, "repairing")
    vm.repair.paused = False

    assert (await drill.result(run_id)).outcome == "repaired"
    assert ([behavior for behavior, _ in node.gke_reports], written(fleet)) == (["XID"], [])
    assert (node.unschedulable, our_marks(node), vm.files()) == (False, [], FILES)


@pytest.mark.parametrize(("arrived", "reason"), [(True, "moved_to_new_host"), (False, "outcome_unknown")])
async def test_gke_label_whose_reply_is_lost_is_never_set_again(
    drill, fleet, cluster, vm, serve, monkeypatch, arrived, reason
):
    node, sends, report_host = cluster.add_node(vm=vm, gke=fleet), [], KubernetesScheduler.report_host

    async def unanswered(*arguments):
        sends.append(arrived and await report_host(*arguments))
        raise OutcomeUnknown("scheduler_unreachable", "The connection broke.")

    monkeypatch.setattr(KubernetesScheduler, "report_host", unanswered)
    await serve()

    assert (await drill.run(vm)).reason == reason
    assert (len(sends), len(node.gke_reports), written(fleet)) == (1, arrived, [])


@pytest.mark.parametrize("status", ["Error", "OperationFAILED"])
async def test_gke_refusal_holds_the_node_and_is_not_tried_through_the_api(drill, fleet, cluster, vm, serve, status):
    node = cluster.add_node(vm=vm, gke=fleet)
    node.gke_outcome = status
    await serve()

    result = await drill.run(vm)

    assert ending(result) == ("needs_human", "gke_refused", "held")
    assert status in result.summary
    assert (len(node.gke_reports), written(fleet)) == (1, [])


async def test_opt_out_during_the_repair_does_not_return_an_unchecked_node(drill, vm, node):
    vm.repair = Repair(paused=True)
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing")
    node.label("fleetmend/opt-out", "true")
    vm.repair.paused = False

    assert ending(await drill.result(run_id)) == ("needs_human", "opted_out", "held")
    assert node.unschedulable is True


async def test_new_fault_under_another_run_id_fails_validation(drill, vm, node):
    node.gpus_after_boot = 0
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "validating")
    second = await drill.start(vm.name, evidence_at=datetime.now(UTC))
    assert (await drill.temporal.get_workflow_handle(second).result())["reason"] == "already_running"
    node.set_gpus(8)

    result = await drill.result(run_id)
    assert (result.reason, "fleetmend retry" in result.next_step) == ("fault_after_repair", False)


async def test_release_expects_accelerators_of_a_node_that_shows_none(drill, cluster, vm, node, serve):
    await serve(pool={"validation": {"command": "false"}})
    await drill.run(vm)
    gone = {"status": {"allocatable": {"nvidia.com/gpu": None}, "capacity": {"nvidia.com/gpu": None}}}
    cluster.api("PATCH", "/api/v1/nodes/gpu-1/status", gone, "application/merge-patch+json")
    await serve(deadlines={"validation": SOON})

    assert "0 of 8 accelerators" in (await release(drill, "gpu-1")).summary
    assert node.unschedulable is True


async def test_force_frees_the_slot_of_a_node_whose_cluster_is_gone(drill, vm, node, serve, tmp_path):
    await serve(pool={"validation": {"command": "false"}})
    await drill.run(vm)
    await serve(pool={"kubernetes": {"kubeconfig": str(tmp_path / "absent")}})

    result = await release(drill, "gpu-1", force=True, reason="cluster deleted")

    assert (result.reason, "may still be cordoned" in result.summary) == ("released_by_force", True)
    assert (await drill.client.guard(fresh=True)).holders == ()


async def test_run_that_is_reset_and_finds_nothing_to_do_says_that_its_node_is_still_out(drill, fleet, vm, node, serve):
    await serve(mode="approve")
    await drill.reaches(run_id := await drill.start(vm), "awaiting_approval")
    await eventually(lambda: is_listed(drill, run_id, "awaiting_approval"))
    fleet.migrate(vm)

    await drill.reset(run_id, before="load_policy")

    result = await drill.result(run_id)
    assert (ending(result), node.unschedulable) == (("nothing_to_do", "stale_evidence", "held"), True)
    assert "fleetmend release gpu-1" in result.next_step
    assert ((await release(drill, "gpu-1")).outcome, node.unschedulable) == ("repaired", False)


async def is_listed(drill, run_id, phase):
    return any((run.run_id, run.phase) == (run_id, phase) for run in await drill.client.list())


async def test_node_that_registers_afresh_is_cordoned_between_two_looks(drill, cluster, vm, serve, monkeypatch):
    node, looks, expect = cluster.add_node(vm=vm), [], NodeLookout.expect
    vm.repair = Repair(paused=True)

    def look_no_more(lookout, marking):
        expect(lookout, marking)
        looks.append(marking)
        raise NotYet("", after=timedelta(hours=1))

    monkeypatch.setattr(NodeLookout, "expect", look_no_more)
    await serve()
    await drill.start(vm)
    await eventually(lambda: looks)

    for _ in range(2):
        node.recreate()
        await eventually(lambda: node.unschedulable)
        assert (node.labels["fleetmend/phase"], len(looks)) == ("repairing", 1)


async def test_shared_gpus_are_expected_back_by_the_run_and_by_a_release(drill, cluster, vm, serve):
    node = cluster.add_node(vm=vm, gpus=64)
    # Seven GPUs shared eight ways look like eight shared seven ways. Only the count from before tells.
    node.gpus_after_boot, node.reregisters = 56, True

    for result in (await validated_in_vain(drill, node, serve), await release(drill, "gpu-1")):
        assert ending(result) == ("needs_human", "not_ready", "held")
        assert "56 of 64 accelerators" in result.summary


async def test_mig_node_is_held_for_a_new_taint_alone_and_then_released(drill, fleet, cluster, vm, serve):
    node, slices = cluster.add_node(vm=vm, gpus=6), {"nvidia.com/mig-1g.10gb": "14"}
    cluster.api("PATCH", f"{node.path}/status", {"status": {"allocatable": slices, "capacity": slices}})
    failed = {"spec": {"taints": [{"key": "example.com/check-failed", "effect": "NoSchedule"}]}}
    fleet.on_request(REPORT, lambda: cluster.api("PATCH", node.path, failed))

    result = await validated_in_vain(drill, node, serve)

    assert (result.node_state, "has the taint example.com/check-failed" in result.summary) == ("held", True)
    cluster.api("PATCH", node.path, {"spec": {"taints": None}})
    await serve()
    assert ending(await release(drill, "gpu-1")) == ("repaired", "released", "returned")


async def test_cordon_that_a_reset_forgot_is_held_if_the_run_then_ends_early(drill, fleet, vm, node):
    await drill.client.pause("a run that has waited looks again before it cordons")
    run_id = await drill.start(vm, mode="approve")
    await drill.reaches(run_id, "awaiting_budget")
    await drill.client.resume()
    await drill.reaches(run_id, "awaiting_approval")
    fleet.migrate(vm)

    await drill.reset(run_id, before="look_for_act")
    result = await drill.result(run_id)

    assert ending(result) == ("nothing_to_do", "host_changed", "held")
    assert (node.unschedulable, "before it was reset" in result.summary) == (True, True)
    assert [holder.state for holder in (await drill.client.guard(fresh=True)).holders] == ["held"]


@pytest.mark.parametrize("had_its_grant", [False, True])
async def test_reset_run_that_is_cancelled_in_its_wait_is_held_only_if_it_had_its_grant(drill, vm, node, had_its_grant):
    if not had_its_grant:
        await drill.client.pause("before its ask")
    run_id = await drill.start(vm, mode="approve")
    await drill.reaches(run_id, "awaiting_approval" if had_its_grant else "awaiting_budget")
    await drill.client.pause("so that it waits")

    await drill.reset(run_id, before="load_policy")
    await drill.reaches(run_id, "awaiting_budget")
    await drill.client.cancel(run_id)

    assert (await drill.result(run_id)).node_state == ("held" if had_its_grant else "untouched")
    holders = (await drill.client.guard(fresh=True)).holders
    assert (node.unschedulable, [holder.state for holder in holders]) == (had_its_grant, ["held"] * had_its_grant)


async def test_run_with_an_early_signal_that_is_cancelled_as_the_guard_grants_holds_nothing(drill, vm, node, serve):
    await serve()
    await drill.client.pause("so that it waits")
    await drill.stop_worker()
    for _ in ("started", "joined before its first task"):
        run_id = (await drill.client.start(FaultReport(target=vm.path))).run_id
    await serve()
    await drill.reaches(run_id, "awaiting_budget")
    await drill.stop_worker()

    resume = Resume(reasons=("so that it waits",), at=datetime.now(UTC))
    await post(drill.temporal, drill.guard, [GuardMessage(guard=drill.guard, event=resume)])
    await drill.temporal.get_workflow_handle(run_id).cancel()
    await serve()

    assert ending(await drill.result(run_id)) == ("stopped", "cancelled", "untouched")
    assert (node.unschedulable, (await drill.client.guard(fresh=True)).holders) == (False, ())
