from datetime import timedelta

import pytest

from fleetmend.simulator import Repair
from tests.drill import FILES, REPORT, SOON, ending, eventually, written

pytestmark = pytest.mark.slow


@pytest.fixture
def vm(fleet):
    return fleet.add_vm("gpu-1", local_ssds=0)


async def test_several_reasons_go_in_one_report_sent_by_id(drill, fleet, vm):
    await drill.run(vm, reasons=["xid=Xid 79", "straggler", {"behavior": "chip_error"}])

    [request] = fleet.requests(REPORT)
    assert request.target == vm.id
    assert request.body == {
        "disruptionSchedule": "IMMEDIATE",
        "faultReasons": [
            {"behavior": "UNRECOVERABLE_GPU_ERROR", "description": "Xid 79"},
            {"behavior": "PERFORMANCE", "description": "straggler node"},
            {"behavior": "CHIP_ERROR"},
        ],
    }


REFUSALS = [
    ("INSTANCE_SHOULD_BE_RUNNING", "not_running"),
    ("MACHINE_TYPE_NOT_SUPPORTED", "machine_type_not_supported"),
    ("INSTANCES_WITHOUT_RESERVATION_NOT_SUPPORTED", "no_reservation"),
    ("FAULT_REASONS_EMPTY_SHOULD_BE_SPECIFIED", "fault_reasons_empty"),
    ("FAILED_WITH_UNEXPECTED_STATUS", "report_collided"),
]


@pytest.mark.parametrize(("error", "reason"), [*REFUSALS, (403, "permission_denied")])
async def test_error_at_once_holds_the_node_and_quotes_google(drill, fleet, vm, error, reason):
    fleet.fail(REPORT, error, times=None, status=400 if isinstance(error, str) else None)

    result = await drill.run(vm)

    assert ending(result) == ("needs_human", reason, "held")
    assert str(error) in result.summary
    assert written(fleet) == [REPORT]


@pytest.mark.parametrize(
    ("token", "reason"),
    [*REFUSALS, ("RATE_LIMIT_EXCEEDED", "report_allowance_spent"), ("INTERNAL_ERROR", "google_internal_error")],
)
async def test_error_inside_a_done_operation_holds_the_node_and_quotes_google(drill, fleet, vm, token, reason):
    vm.repair = Repair(operation_error=token, bare_error=True)
    await drill.serve(deadlines={"nothing_happened": "1h"})

    result = await drill.run(vm)

    assert ending(result) == ("needs_human", reason, "held")
    assert token in result.summary
    assert written(fleet) == [REPORT]


@pytest.mark.parametrize("error", ["quota", 429])
async def test_per_minute_quota_is_waited_out(drill, fleet, vm, error):
    fleet.fail(REPORT, error, times=4)

    assert (await drill.run(vm)).outcome == "repaired"
    assert len(vm.reported_hosts) == 1
    assert len({str(request.query) for request in fleet.requests(REPORT)}) == 1


@pytest.mark.parametrize("status", [403, 429])
async def test_spent_allowance_goes_to_a_person_after_three_tries(drill, fleet, vm, status):
    fleet.fail(REPORT, "RATE_LIMIT_EXCEEDED", times=None, status=status)

    result = await drill.run(vm)

    assert ending(result) == ("needs_human", "report_allowance_spent", "held")
    assert "RATE_LIMIT_EXCEEDED" in result.summary
    assert written(fleet) == [REPORT] * 3


async def test_new_run_after_a_failed_operation_takes_a_new_request_id(drill, fleet, vm):
    vm.repair = Repair(operation_error="RATE_LIMIT_EXCEEDED")
    assert (await drill.run(vm)).outcome == "needs_human"

    assert (await drill.run(vm)).outcome == "repaired"
    first, second = fleet.requests(REPORT)
    assert first.query != second.query


@pytest.mark.parametrize("lag", [0, 3], ids=["listed at once", "list lags"])
@pytest.mark.parametrize("fault", ["lost reply", "slow reply", "503 after the effect"])
async def test_unanswered_report_is_found_and_not_sent_again(drill, fleet, vm, fault, lag):
    fleet.ignore_request_id, fleet.operation_list_lag, fleet.page_size = True, lag, 2
    {
        "lost reply": lambda: fleet.drop_reply_to(REPORT),
        "slow reply": lambda: fleet.delay_reply_to(REPORT, 5),
        "503 after the effect": lambda: fleet.fail(REPORT, 503, after_effect=True),
    }[fault]()

    assert (await drill.run(vm)).outcome == "repaired"
    assert written(fleet) == [REPORT]


async def test_lost_reply_does_not_hide_that_the_operation_failed(drill, fleet, vm):
    vm.repair = Repair(operation_error="RATE_LIMIT_EXCEEDED")
    fleet.drop_reply_to(REPORT)

    assert (await drill.run(vm)).reason == "report_allowance_spent"
    assert written(fleet) == [REPORT]


async def test_report_that_never_arrived_is_sent_again_only_after_the_watch(drill, fleet, vm):
    fleet.drop_request_to(REPORT)

    assert (await drill.run(vm)).outcome == "repaired"
    first, second = fleet.requests(REPORT)
    assert first.query == second.query
    assert second.time - first.time > 3  # the request timeout, whatever the speedup
    assert len(vm.reported_hosts) == 1


async def test_report_of_unknown_outcome_goes_to_a_person_when_nobody_can_look(drill, fleet, vm):
    fleet.drop_request_to(REPORT)
    fleet.on_request(REPORT, lambda: fleet.fail("operations.list", 503, times=None), after_effect=False)
    await drill.serve(deadlines={"api": SOON})

    assert ending(await drill.run(vm)) == ("needs_human", "outcome_unknown", "held")
    assert written(fleet) == [REPORT]


async def test_report_that_collides_with_another_follows_that_one(drill, fleet, vm):
    vm.repair = Repair(paused=True)
    fleet.on_request(REPORT, lambda: fleet.report(vm), after_effect=False)
    run_id = await drill.start(vm)
    await eventually(lambda: any("error" in op for op in fleet.operations(REPORT)))
    vm.repair.paused = False

    assert (await drill.result(run_id)).outcome == "repaired"
    assert written(fleet) == [REPORT]


@pytest.mark.parametrize("before", ["load_policy", "back_up", "send_act"])
async def test_reset_of_an_open_run_reports_no_second_time(drill, fleet, before):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(paused=True))
    fleet.ignore_request_id, fleet.operation_list_lag = True, 3
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing")

    await drill.reset(run_id, before=before)
    await drill.reaches(run_id, "repairing")
    vm.repair.paused = False

    assert (await drill.result(run_id)).outcome == "repaired"
    assert written(fleet) == [REPORT]
    assert vm.files() == FILES


async def test_reset_while_the_vm_is_down_still_restores_its_files(drill, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(depleted=True))
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing", "REPAIRING")

    await drill.reset(run_id, before="load_policy")
    await drill.reaches(run_id, "repairing")
    vm.repair.depleted = False

    assert (await drill.result(run_id)).outcome == "repaired"
    assert written(fleet) == [REPORT]
    assert vm.files() == FILES


@pytest.mark.parametrize("before", ["load_policy", "back_up", "send_act"])
@pytest.mark.parametrize("path", ["move", "migrate"])
async def test_reset_of_a_finished_run_never_reports_the_replacement_host(drill, fleet, path, before):
    vm = fleet.add_vm("gpu-1", files=FILES, repair=Repair(path=path))
    faulty, fleet.ignore_request_id = vm.host, True
    await drill.serve(deadlines={"nothing_happened": "3h"})
    run_id = await drill.start(vm)
    assert (await drill.result(run_id)).outcome == "repaired"
    fleet.operation_retention = timedelta(0)

    await drill.reset(run_id, before=before)
    await drill.result(run_id)

    assert written(fleet) == [REPORT]
    assert vm.reported_hosts == [faulty]
    assert vm.files() == FILES


async def test_run_after_a_terminated_one_waits_for_its_report_to_show(drill, fleet, vm):
    vm.repair = Repair(report_takes=timedelta(days=365))  # so the VM itself shows nothing of it
    fleet.ignore_request_id, fleet.operation_list_lag = True, 4
    run_id = await drill.start(vm)
    await drill.reaches(run_id, "repairing")
    await drill.temporal.get_workflow_handle(run_id).terminate()
    assert ending(await drill.result(run_id)) == ("needs_human", "terminated", "held")

    await drill.reaches(run_id := await drill.start(vm), "repairing")
    vm.repair.report_takes = timedelta(0)

    assert (await drill.result(run_id)).outcome == "repaired"
    assert written(fleet) == [REPORT]
