import asyncio

import pytest

from fleetmend import HoldRequest, SubBlockReport
from fleetmend.simulator.gce.contract import REPORT_SUB_BLOCK
from tests.drill import FILES, ending, eventually, stall_backups, written

pytestmark = pytest.mark.slow

REPAIRED = ("repaired", "repaired_in_place", "returned")
# All must have checked again within this, also on a busy machine.
ROOMY = {"deadlines": {"request": "10s"}}


@pytest.fixture
def rack(fleet):
    vms = [fleet.add_vm(f"gpu-{n}", files=FILES, reservation="ALL_CAPACITY", sub_block="rack") for n in (1, 2, 3)]
    for vm in vms:
        vm.repair.repair_takes = vm.repair.report_takes
    fleet.add_vm("elsewhere", reservation="ALL_CAPACITY")
    return vms


def report(vm, **inputs):
    return SubBlockReport(target=vm.path, component="nvlink-switch", **inputs)


async def approved(drill, vm, **inputs):
    run_id = (await drill.client.start(report(vm, **inputs))).run_id
    await drill.reaches(run_id, "awaiting_approval")
    await drill.client.approve(run_id, by="ops")
    return run_id


async def endings(drill, vms):
    return [ending(result) for result in await asyncio.gather(*(drill.result(report(vm).run_id) for vm in vms))]


async def test_all_are_drained_and_backed_up_before_the_one_report_and_get_their_files_back(
    drill, fleet, cluster, rack
):
    nodes = [cluster.add_node(vm=vm) for vm in rack]
    for number, node in enumerate(nodes):
        node.add_pod(f"trainer-{number}")
    at_the_report = []
    fleet.on_request(
        REPORT_SUB_BLOCK,
        lambda: at_the_report.extend([len([*fleet.backups.glob("*/*/manifest.json")]), *(n.pods() for n in nodes)]),
        after_effect=False,
    )
    fleet.drop_reply_to(REPORT_SUB_BLOCK)
    budget = {"out_of_service": 1, "disrupting": 1}
    await drill.serve(pool={"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}}, budget=budget, **ROOMY)

    plan = await drill.client.run(report(rack[0], mode="observe"))
    run_id = (await drill.client.start(report(rack[0]))).run_id
    gate = (await drill.reaches(run_id, "awaiting_approval")).gate
    assert (gate.action in plan.details["plan"], all(node.pods() for node in nodes)) == (True, True)
    await drill.client.approve(run_id, by="ops")
    await drill.result(run_id)

    assert ("3 running VMs" in gate.action, "gpu-2, gpu-3" in gate.data_at_risk) == (True, True)
    assert (await endings(drill, rack), at_the_report) == ([REPAIRED] * 3, [3, [], [], []])
    assert ([vm.files() for vm in rack], written(fleet)) == ([FILES] * 3, [REPORT_SUB_BLOCK])
    assert fleet.writes()[0].body == {
        "disruptionSchedule": "IMMEDIATE",
        "failureComponent": "NVLINK_SWITCH",
        "faultReasons": [{"behavior": "SWITCH_FAILURE"}],
    }


async def test_one_vm_that_cannot_be_backed_up_stops_it_all(drill, fleet, rack):
    rack[2].ssh_up = False
    await drill.serve(**ROOMY)

    result = await drill.result(await approved(drill, rack[0]))

    assert (ending(result), "gpu-3" in result.summary) == (("needs_human", "sub_block_not_ready", "held"), True)
    (healthy, unreachable), sent = await endings(drill, rack[1:]), written(fleet)
    assert (healthy[::2], unreachable, sent) == (
        ("stopped", "returned"),
        ("needs_human", "guest_unreachable", "held"),
        [],
    )


async def test_others_go_back_when_the_run_that_leads_is_terminated(drill, fleet, rack):
    go_on = stall_backups(fleet)
    await drill.serve(deadlines={"request": "10s", "guest": "2d"})
    run_id = await approved(drill, rack[0])
    await drill.reaches(run_id, "backing_up")
    await drill.reaches(report(rack[1]).run_id, "draining", saying="waiting for the sub-block's other VMs")

    await drill.temporal.get_workflow_handle(run_id).terminate()

    assert (await endings(drill, rack[1:]), written(fleet)) == ([("stopped", "called_off", "returned")] * 2, [])
    go_on.set()


async def test_neither_a_cancel_as_it_is_sent_nor_anothers_waiver_loses_a_vms_files(drill, fleet, rack):
    loop, other = asyncio.get_running_loop(), drill.temporal.get_workflow_handle(report(rack[1]).run_id)
    fleet.on_request(
        REPORT_SUB_BLOCK, lambda: asyncio.run_coroutine_threadsafe(other.cancel(), loop).result(), after_effect=False
    )
    await drill.serve(**ROOMY)

    await drill.result(await approved(drill, rack[0], no_backup=True))

    assert (await endings(drill, rack), [vm.files() for vm in rack]) == ([REPAIRED] * 3, [{}, FILES, FILES])


async def test_report_that_fails_leaves_every_vm_held(drill, fleet, rack):
    rack[0].repair.operation_error = "INTERNAL_ERROR"
    fleet.stop(rack[2])
    await drill.serve(**ROOMY)

    await drill.result(await approved(drill, rack[0]))

    assert await endings(drill, rack[:2]) == [("needs_human", "google_internal_error", "held")] * 2


async def test_vm_that_comes_up_meanwhile_is_not_stopped_unprepared(drill, fleet, rack):
    for vm in rack[1:]:
        fleet.stop(vm)
    await drill.serve(**ROOMY)
    run_id = (await drill.client.start(report(rack[0]))).run_id
    await drill.reaches(run_id, "awaiting_approval")

    fleet.start(rack[1])
    await drill.client.approve(run_id, by="ops")

    assert ((await drill.result(run_id)).reason, written(fleet)) == ("sub_block_changed", [])


async def test_sub_block_with_a_vm_that_cannot_be_made_ready_is_refused_before_any_cordon(drill, fleet, rack):
    async def blockers():
        plan = await drill.client.run(report(rack[0], mode="observe"))
        return [blocker["reason"] for blocker in plan.details["blockers"]]

    await drill.serve(pool={"gce": {"names": ["gpu-1", "gpu-2"]}})
    assert ending(await drill.client.run(report(rack[0]))) == ("refused", "others_in_sub_block", "untouched")

    await drill.serve()
    fleet.other_projects_vms, rack[2].labels = 1, {"fleetmend-opt-out": "true"}
    holding = await drill.client.start(HoldRequest(target=rack[1].path, mode="approve"))
    await drill.reaches(holding.run_id, "awaiting_approval")
    assert await blockers() == ["others_in_sub_block", "opted_out", "sub_block_busy"]


async def test_leader_that_is_reset_as_it_sends_and_cannot_follow_calls_a_person(drill, fleet, rack):
    loop, run_id = asyncio.get_running_loop(), report(rack[0]).run_id

    async def reset_and_let_it_end():
        await drill.reset(run_id, before="read_guard")
        return await drill.result(run_id)

    ended = []
    fleet.on_request(
        REPORT_SUB_BLOCK,
        lambda: ended.append(asyncio.run_coroutine_threadsafe(reset_and_let_it_end(), loop).result()),
        after_effect=False,
    )
    await drill.serve(**ROOMY)
    await drill.reaches((await drill.client.start(report(rack[0]))).run_id, "awaiting_approval")
    await drill.client.approve(run_id)

    (result,) = await eventually(lambda: ended)

    assert ending(result) == ("needs_human", "outcome_unknown", "held")
    assert "a repair may be under way" in result.next_step
    assert await endings(drill, rack[1:]) == [REPAIRED] * 2
