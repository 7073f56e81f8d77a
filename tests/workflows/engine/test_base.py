from datetime import timedelta

import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import WorkflowFailureError
from temporalio.common import RawValue

from fleetmend.contracts.names import SEARCH_ATTRIBUTES
from fleetmend.simulator import Repair
from fleetmend.workflows.engine import calls
from tests.drill import FILES, SOON, ending, eventually


async def start_raw(drill, *arguments):
    await drill.serve()
    return await drill.temporal.start_workflow(
        "report-faulty-host", args=arguments, id=drill.queue, task_queue=drill.queue
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "expected one argument, got 0"),
        ([{"target": "gpu-1"}, "auto"], "expected one argument, got 2"),
        (["gpu-1"], "expected keys and values, got str"),
        ([b"\xff"], "got bytes"),
        ([RawValue(Payload(metadata={"encoding": b"json/plain"}, data=b'{"target": '))], "not valid JSON"),
        ([RawValue(Payload(metadata={"encoding": b"binary/unknown"}))], "not valid JSON"),
        ([{"target": "gpu-1", "evidence_at": "0001-01-01T00:00:00+02:00"}], "year 1"),
        ([{}], "target is missing"),
        ([{"target": 7, "reasons": []}], "between 1 and 20 reasons"),
        ([{"target": "gpu-1", "reasns": "xid"}], "did you mean reasons"),
        ([{"target": "gpu-1", "reasons": [{"behavior": "slow"}]}], "not one of PERFORMANCE"),
        ([{"target": "gpu-1", "backup": {"policy": "skip"}}], "unknown key backup"),
        ([{"target": "gpu-1", "evidence_at": "2026-01-01T00:00:00"}], "timezone"),
    ],
)
async def test_bad_json_from_any_sdk_ends_the_run_with_the_cause(drill, fleet, arguments, message):
    result = await (await start_raw(drill, *arguments)).result()

    assert (result["outcome"], result["reason"], result["node_state"]) == ("refused", "bad_input", "untouched")
    assert message in result["summary"]
    assert fleet.requests() == []


async def test_needs_human_shows_as_failed_with_the_result_and_is_searchable(drill, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0, repair=Repair(operation_error="RATE_LIMIT_EXCEEDED"))
    handle = await start_raw(drill, {"target": "gpu-1"})

    with pytest.raises(WorkflowFailureError) as failure:
        await handle.result()

    [result] = failure.value.cause.details
    assert set(result) == {
        "run_id",
        "runbook",
        "target",
        "outcome",
        "reason",
        "node_state",
        "summary",
        "next_step",
        "details",
    }
    values = ("report-faulty-host", vm.path, "sim", "done", "needs_human")
    query = " AND ".join(f"{key.name} = '{value}'" for key, value in zip(SEARCH_ATTRIBUTES, values, strict=True))

    async def found():
        return (await drill.temporal.count_workflows(query)).count == 1

    assert await eventually(found)


async def test_ui_shows_what_to_paste_and_a_summary_for_every_step(drill, fleet):
    run_id = await drill.start(fleet.add_vm("gpu-1", files=FILES), mode="approve", reasons="xid=[x](http://y)")
    gate = (await drill.reaches(run_id, "awaiting_approval")).gate

    metadata = await drill.temporal.get_workflow_handle(run_id).query("__temporal_workflow_metadata")

    assert f'{{"by": "YOUR NAME", "note": "WHY", "gate": "{gate.id}"}}' in metadata.current_details
    assert "[x](" not in metadata.current_details
    await drill.client.approve(run_id)
    await drill.result(run_id)
    steps = [e for e in (await drill.history(run_id)).events if e.HasField("activity_task_scheduled_event_attributes")]
    assert len(steps) > 5
    assert all(step.user_metadata.summary.data for step in steps)


@pytest.mark.slow
async def test_site_that_nobody_serves_ends_the_run(drill, fleet, monkeypatch):
    monkeypatch.setattr(calls, "_HEARTBEAT", timedelta(seconds=1))  # or each of its last chances takes 10 s
    vm = fleet.add_vm("gpu-1")
    await drill.serve(
        pool={"site": "far"},
        pools={"near": {"gce": {"project": "other", "credentials": "anonymous"}}},
        sites=["default"],
        deadlines={"api": SOON},
    )

    result = await drill.run(vm)

    assert ending(result) == ("refused", "no_worker", "untouched")
    assert f"{drill.queue}.far" in result.summary
