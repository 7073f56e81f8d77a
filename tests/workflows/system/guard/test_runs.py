"""The guard as runs meet it, on a real Temporal server."""

import asyncio
import uuid
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from fleetmend import NotAccepted, ReleaseRequest
from fleetmend.client.guard import post
from fleetmend.contracts.guard import Ask, GuardMessage, MachineRef
from fleetmend.simulator import Repair
from tests.drill import REPORT, ending, eventually, stall_backups, written

pytestmark = pytest.mark.slow


@pytest.fixture
def vms(fleet):
    return [fleet.add_vm(f"gpu-{n}", local_ssds=0) for n in range(3)]


async def holders(drill):
    return {h.machine.rpartition("/")[2]: h.state for h in (await drill.client.guard(fresh=True)).holders}


async def test_starts_under_many_ids_at_once_come_to_one_repair(drill, fleet, vms):
    vm, fleet.ignore_request_id = vms[0], True
    vm.repair = Repair(paused=True)
    await drill.serve()
    starts = [
        drill.temporal.start_workflow(
            "report-faulty-host", {"target": target}, id=uuid.uuid4().hex, task_queue=drill.queue
        )
        for target in [vm.path, vm.name, vm.id] * 2
    ]
    results = asyncio.as_completed([handle.result() for handle in await asyncio.gather(*starts)])

    assert [(await next(results))["reason"] for _ in range(5)] == ["already_running"] * 5
    vm.repair.paused = False
    assert ((await next(results))["outcome"], written(fleet)) == ("repaired", [REPORT])


async def test_approval_and_a_long_repair_hold_no_turn(drill, vms):
    asks, repairs, third = vms
    repairs.repair = Repair(depleted=True)
    await drill.serve(budget={"disrupting": 1})
    await drill.reaches(await drill.start(asks, mode="approve"), "awaiting_approval")
    await drill.reaches(await drill.start(repairs), "repairing", "REPAIRING")

    assert (await drill.run(third)).outcome == "repaired"


async def test_held_node_counts_until_released_and_a_full_budget_names_it(drill, fleet, vms):
    vms[0].repair = Repair(operation_error="RATE_LIMIT_EXCEEDED")
    await drill.serve(budget={"out_of_service": 1})
    assert (await drill.run(vms[0])).node_state == "held"
    run_id = await drill.start(vms[1])
    await drill.reaches(run_id, "awaiting_budget", "taken by gpu-0")

    assert (await drill.client.run(ReleaseRequest(target="gpu-0"))).reason == "released"
    assert (await drill.result(run_id)).outcome == "repaired"


async def test_waiting_run_expires_or_looks_again_when_admitted(drill, fleet, vms):
    await drill.serve(deadlines={"queue": "2s"})
    await drill.client.pause("upgrade")
    assert ending(await drill.run(vms[0])) == ("refused", "paused", "untouched")

    await drill.serve()
    run_id = await drill.start(vms[1])
    await drill.reaches(run_id, "awaiting_budget", "upgrade")
    fleet.migrate(vms[1])
    await drill.client.resume()

    assert ((await drill.result(run_id)).reason, fleet.writes(), await holders(drill)) == ("host_changed", [], {})


async def test_pause_stops_what_has_not_begun_and_lets_a_repaired_node_return(drill, fleet, vms):
    sent, unsent = vms[0], fleet.add_vm("gpu-9")
    sent.repair, backup = Repair(paused=True), stall_backups(fleet, unsent.name)
    await drill.serve(deadlines={"guest": "1d"})
    first, second = await drill.start(sent), await drill.start(unsent)
    await drill.reaches(first, "repairing")
    await drill.reaches(second, "backing_up")
    await drill.client.pause("incident", by="ops")
    await drill.client.pause("upgrade", by="platform")
    sent.repair.paused = False
    backup.set()

    assert (await drill.result(first)).node_state == "returned"
    await drill.reaches(second, "awaiting_budget", "incident")
    with pytest.raises(NotAccepted, match="Name the pause"):
        await drill.client.resume()
    await drill.client.resume("incident")
    assert [pause.reason for pause in (await drill.client.guard(fresh=True)).pauses] == ["upgrade"]
    assert unsent.reported_hosts == []
    await drill.client.resume()
    assert (await drill.result(second)).outcome == "repaired"


async def test_breaker_latches_until_a_person_resumes(drill, fleet, vms):
    await drill.serve(budget={"breaker": {"machines": 2}})
    assert [(await drill.run(vm)).outcome for vm in vms[:2]] == ["repaired"] * 2
    run_id = await drill.start(vms[2])

    await drill.reaches(run_id, "awaiting_budget", "3 machines asked")
    assert vms[2].reported_hosts == []
    await drill.client.resume()
    assert (await drill.result(run_id)).outcome == "repaired"


async def test_run_waits_for_its_maintenance_window(drill, fleet, vms):
    soon = datetime.now(UTC) + timedelta(hours=2)
    await drill.serve(budget={"windows": [{"start": f"{soon:%H}:00", "end": f"{soon:%H}:30"}]})
    run_id = await drill.start(vms[0])
    await drill.reaches(run_id, "awaiting_budget", "maintenance window")
    assert fleet.writes() == []

    await drill.serve()

    assert (await drill.result(run_id)).outcome == "repaired"


async def test_second_manual_start_needs_again_and_the_third_goes_to_a_person(drill, fleet, vms):
    vm = vms[0]
    first = await drill.run(vm)

    async def listed():
        return [run for run in await drill.client.list() if run.outcome]

    await eventually(listed)

    second = await drill.run(vm)
    assert ending(second) == ("nothing_to_do", "recently_repaired", "untouched")
    assert (second.details["previous_run_id"], "--again" in second.next_step) == (first.run_id, True)
    assert (second.details["previous"]["summary"], first.summary in second.summary) == (first.summary, True)
    assert "would now end the run" in (await drill.run(vm, mode="observe")).summary

    assert (await drill.run(vm, again=True)).outcome == "repaired"
    assert ending(await drill.run(vm, again=True)) == ("needs_human", "repeat_offender", "held")
    assert written(fleet) == [REPORT] * 2


async def test_terminated_runs_machine_stays_counted_while_google_has_it(drill, vms):
    vms[0].repair = Repair(paused=True)
    await drill.serve(budget={"out_of_service": 2})
    sent, unsent = await drill.start(vms[0]), await drill.start(vms[1], mode="approve")
    await drill.reaches(sent, "repairing")
    await drill.reaches(unsent, "awaiting_approval")

    for run_id in (sent, unsent):
        await drill.temporal.get_workflow_handle(run_id).terminate()

    async def sorted_out():
        return await holders(drill) == {"gpu-0": "orphaned"}

    await eventually(sorted_out)
    assert (await drill.client.run(ReleaseRequest(target="gpu-0"))).reason == "under_repair"


@pytest.mark.parametrize("ending", ["terminated", "cancelled", "reset"])
async def test_guards_successor_has_its_ledger(drill, fleet, vms, ending):
    await drill.serve(budget={"out_of_service": 1})
    assert (await drill.run(vms[0])).outcome == "repaired"
    holder = await drill.start(vms[1], mode="approve")
    await drill.reaches(holder, "awaiting_approval")
    guard = drill.temporal.get_workflow_handle(drill.guard)
    if ending == "reset":
        await drill.temporal.workflow_service.reset_workflow_execution(
            ResetWorkflowExecutionRequest(
                namespace="default",
                workflow_execution=WorkflowExecution(workflow_id=drill.guard),
                workflow_task_finish_event_id=next(
                    event.event_id
                    for event in (await guard.fetch_history()).events[15:]
                    if event.HasField("workflow_task_completed_event_attributes")
                ),
                request_id=str(uuid.uuid4()),
            )
        )
    else:
        await (guard.terminate() if ending == "terminated" else guard.cancel())

    waiter = await drill.start(vms[2])

    await drill.reaches(waiter, "awaiting_budget", "taken by gpu-1")
    assert (await drill.run(vms[0])).reason == "recently_repaired"
    await drill.client.approve(holder)
    assert [(await drill.result(run_id)).outcome for run_id in (holder, waiter)] == ["repaired"] * 2


async def test_guard_that_cannot_read_its_predecessor_starts_paused(drill, fleet, vms):
    await drill.client.wake_guard()
    await drill.temporal.get_workflow_handle(drill.guard).terminate()

    run_id = await drill.start(vms[0])

    await drill.reaches(run_id, "awaiting_budget", "could not read its old ledger")
    await drill.client.resume()
    assert (await drill.result(run_id)).outcome == "repaired"


async def test_no_answer_from_the_guard_means_no(drill, fleet, vms):
    await drill.serve()
    await drill.client.wake_guard()
    await drill.temporal.get_workflow_handle(drill.guard).terminate()
    await drill.temporal.start_workflow("not-a-guard", id=drill.guard, task_queue="nobody")
    run_id = await drill.start(vms[0])

    async def asked():
        events = (await drill.history(drill.guard)).events
        return sum(event.HasField("workflow_execution_signaled_event_attributes") for event in events) >= 2

    await eventually(asked)
    assert fleet.writes() == []
    await drill.client.cancel(run_id)
    assert ending(await drill.result(run_id)) == ("stopped", "cancelled", "untouched")


async def test_crowd_of_runs_that_are_gone_keeps_no_place_from_one_that_is_alive(drill, fleet):
    await drill.serve(speedup=1, budget={"out_of_service": 60, "breaker": {"machines": 1000}})
    now = datetime.now(UTC)
    asks = [
        Ask(hold_id=name, run_id=name, machines=[MachineRef(key=name, pool="sim")], at=now, evidence_at=now)
        for name in (f"gone-{n}" for n in range(600))
    ]
    await post(drill.temporal, drill.guard, [GuardMessage(guard=drill.guard, event=ask) for ask in asks])

    async def all_are_forgotten():
        status = await drill.client.guard()
        return status is not None and not (status.holders or status.unlisted)

    await eventually(drill.client.guard)
    # At 90 checks in 30 s, the guard's own rounds would take minutes.
    await eventually(all_are_forgotten)
