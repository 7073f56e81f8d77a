from datetime import UTC, datetime

import pytest

from fleetmend import FaultReport, GpuFault
from tests.drill import FILES, REPORT, ending, written
from tests.workflows.maintenance.nodes.conftest import evictions, our_marks

pytestmark = pytest.mark.slow

RESTARTED = ("repaired", "restarted", "returned")
MOVED = ("repaired", "moved_to_new_host", "returned")


@pytest.fixture
def vm(fleet):
    return fleet.add_vm("gpu-1", local_ssds=0)


@pytest.fixture
async def end_validation(drill, tmp_path):
    """The site's check lasts until this is called."""
    command = f"timeout 120 sh -c 'until [ -e {tmp_path}/checked ]; do sleep 0.1; done'"
    await drill.serve(pool={"validation": {"command": command}})
    return (tmp_path / "checked").touch


async def start(drill, vm, xid, **request):
    return (await drill.client.start(GpuFault(target=vm.path, xid=xid, **request))).run_id


async def triage(drill, vm, xid, **request):
    return await drill.result(await start(drill, vm, xid, **request))


@pytest.mark.parametrize(
    ("xid", "traits", "pool", "end", "calls"),
    [
        (13, {}, {}, ("nothing_to_do", "ignored_xid", "untouched"), []),
        (999, {}, {}, ("needs_human", "unknown_xid", "untouched"), []),
        ([37, 144], {}, {}, ("nothing_to_do", "ignored_xid", "untouched"), []),
        (79, {}, {}, MOVED, [REPORT]),
        ([31, 79, 48], {}, {}, MOVED, [REPORT]),
        (79, {"pending_repair": "FAILURE_GPU_XID"}, {}, MOVED, ["performMaintenance"]),
        (48, {"pending_repair": "FAILURE_GPU_XID"}, {}, MOVED, ["performMaintenance"]),
        (48, {"status": "TERMINATED"}, {}, ("refused", "not_running", "untouched"), []),
        (79, {}, {"xids": {79: "restart"}}, RESTARTED, ["reset"]),
        (999, {}, {"xids": {999: "ignore"}}, ("nothing_to_do", "ignored_xid", "untouched"), []),
    ],
)
async def test_code_gets_the_least_action_that_works(drill, fleet, xid, traits, pool, end, calls):
    await drill.serve(pool=pool)

    result = await triage(drill, fleet.add_vm("gpu-1", local_ssds=0, **traits), xid)

    assert (ending(result), written(fleet)) == (end, calls)


async def test_code_that_needs_its_line_says_how_to_give_it(drill, fleet, vm):
    await drill.serve()

    unsure = await triage(drill, vm, 149)
    told = await triage(drill, vm, 149, recovery="reset")

    assert f"{vm.path} --xid 149 --recovery reset`" in unsure.next_step
    assert (unsure.reason, ending(told), written(fleet)) == ("xid_needs_a_person", RESTARTED, ["reset"])


async def test_restart_drains_keeps_the_host_and_the_files_and_waits_for_a_new_boot(drill, fleet, cluster):
    vm = fleet.add_vm("gpu-1", files=FILES)
    node, host = cluster.add_node(vm=vm), vm.host
    node.add_pod("trainer-0")
    await drill.serve(pool={"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}, "backup": {"destination": None}})

    plan = await triage(drill, vm, 48, mode="observe")
    assert (written(fleet), evictions(cluster), plan.details["blockers"]) == ([], [], [])
    result = await triage(drill, vm, 48)

    assert any(step.startswith("Restart gpu-1") for step in plan.details["plan"])
    assert (ending(result), written(fleet), vm.host, vm.files()) == (RESTARTED, ["reset"], host, FILES)
    assert (len(evictions(cluster)), node.unschedulable, our_marks(node)) == (1, False, [])


@pytest.mark.parametrize(
    ("codes", "end", "calls"),
    [
        ((48, 48), MOVED, ["reset", REPORT]),
        ((95, 95), ("needs_human", "xid_recurred", "untouched"), ["reset"]),
        ((95, [95, 109]), ("needs_human", "xid_recurred", "untouched"), ["reset"]),
        ((12028, "SXid 12028"), MOVED, ["reset", REPORT]),
        ((48, 74), RESTARTED, ["reset", "reset"]),
    ],
)
async def test_second_fault_is_judged_by_the_first(drill, fleet, vm, codes, end, calls):
    await drill.serve()
    seen_at = datetime.now(UTC)
    assert ending(await triage(drill, vm, codes[0])) == RESTARTED

    assert (await triage(drill, vm, codes[0], evidence_at=seen_at)).reason == "stale_evidence"
    result = await triage(drill, vm, codes[1], evidence_at=datetime.now(UTC))

    assert (ending(result), written(fleet)) == (end, calls)
    assert len({request.query["requestId"] for request in fleet.writes()}) == len(calls)


async def test_repeating_the_command_after_a_restart_does_not_report_the_host(drill, fleet, vm):
    await drill.serve()
    await triage(drill, vm, 48)

    assert ((await triage(drill, vm, 48)).reason, written(fleet)) == ("recently_repaired", ["reset"])


async def test_recurring_driver_fault_is_reported_only_if_approved_even_in_auto(drill, fleet, vm):
    await drill.serve()
    await triage(drill, vm, 119)

    status = await drill.reaches(await start(drill, vm, 119, again=True), "awaiting_approval")

    assert ("again after a restart" in status.gate.action, written(fleet)) == (True, ["reset"])


@pytest.mark.parametrize("graver", ["xid", "report"])
async def test_graver_fault_before_the_restart_is_asked_about_afresh(drill, fleet, vm, graver):
    await drill.serve(mode="approve")
    await drill.reaches(run_id := await start(drill, vm, 48), "awaiting_approval", "Restart")
    if graver == "xid":
        await start(drill, vm, 79)
    else:
        other = await drill.client.start(FaultReport(target=vm.path, reasons="chip_error"))
        await drill.temporal.get_workflow_handle(other.run_id).result()

    await drill.reaches(run_id, "awaiting_approval", "Report the host")
    await drill.client.approve(run_id, by="ops")

    assert (ending(await drill.result(run_id)), written(fleet)) == (MOVED, [REPORT])


async def test_lost_reply_does_not_restart_twice(drill, fleet, vm):
    fleet.ignore_request_id = True
    fleet.drop_reply_to("reset")
    await drill.serve()

    assert (ending(await triage(drill, vm, 48)), written(fleet)) == (RESTARTED, ["reset"])


@pytest.mark.parametrize("before", ["inspect_vms", "send_act"])
async def test_reset_of_the_workflow_does_not_restart_twice(drill, fleet, vm, end_validation, before):
    fleet.ignore_request_id = True
    await drill.reaches(run_id := await start(drill, vm, 48), "validating")

    await drill.reset(run_id, before=before)
    end_validation()

    assert (ending(await drill.result(run_id)), written(fleet)) == (RESTARTED, ["reset"])
    assert (await drill.client.guard(fresh=True)).holders == ()


async def test_graver_code_that_comes_after_the_reset_keeps_the_node_out(drill, fleet, vm, end_validation):
    seen_at = datetime.now(UTC)
    await drill.reaches(run_id := await start(drill, vm, 48), "validating")

    await start(drill, vm, 79, evidence_at=seen_at)
    end_validation()

    assert (ending(await drill.result(run_id)), written(fleet)) == (("needs_human", "graver_fault", "held"), ["reset"])
