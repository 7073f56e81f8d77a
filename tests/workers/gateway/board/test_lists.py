import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.client import Schedule, ScheduleActionStartWorkflow, ScheduleSpec, WorkflowHandle
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes

from fleetmend.contracts.guard import BREAKER
from fleetmend.workers.gateway.board import outcomes, overview
from tests.drill import eventually
from tests.workers.gateway.board.support import HTML, board_with

pytestmark = pytest.mark.slow


async def plant(drill, name, *, schedule=None, ended=False, **status):
    """A run of a runbook that the gateway has never heard of, as its memo shows it."""
    by = [SearchAttributePair(SearchAttributeKey.for_keyword("TemporalScheduledById"), schedule)] if schedule else []
    handle = await drill.temporal.start_workflow(
        "reseat-cable",
        id=f"{name}.{drill.queue}",
        task_queue=drill.queue,
        memo={"status": {"target": name} | status},
        search_attributes=TypedSearchAttributes(by),
    )
    if ended:
        await handle.terminate()
    return handle


async def test_500_open_runs_of_a_sites_own_runbook_show_with_no_worker_and_no_query(drill, open_gateway, monkeypatch):
    expires_at = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    gate = {
        "id": "g",
        "action": "<b>Reseat</b>",
        "identity": "port 3",
        "data_at_risk": "None",
        "expires_at": expires_at,
    }
    asking = {"phase": "awaiting_approval", "gate": gate, "details": {"evidence": 7, "backup": 1, "findings": 2}}
    handles = [await plant(drill, "newer", phase="teleporting"), await plant(drill, "rack/1", **asking)]
    for batch in range(0, 498, 83):
        handles += await asyncio.gather(*(plant(drill, f"leaf-{batch + n}", **asking) for n in range(83)))
    monkeypatch.delattr(WorkflowHandle, "query")
    http = await open_gateway()

    text = await board_with(http, "<b>500</b>open runs")

    assert (text.count('id="run-'), text.count('class="answer"')) == (500, overview.MOST_CARDS)
    assert all(said in text for said in ("No worker is running", "479 more with later", "cannot read", "&lt;b&gt;"))
    for handle in handles[:2]:
        assert (await http.get(f"/runs/{handle.id.replace('/', '%2F')}", headers=HTML)).status_code == 200
    for handle in handles:
        await handle.terminate()


async def test_frequent_sweep_buries_neither_other_runs_nor_a_rare_sweep(drill, open_gateway, monkeypatch):
    for limit in ("_MOST_RECENT", "_MOST_SWEEPS"):
        monkeypatch.setattr(outcomes, limit, 3)
    # Whatever made a schedule has registered the search attributes too.
    await drill.serve()
    await drill.stop_worker()
    await plant(drill, "leaf-1", ended=True, outcome="repaired", reason="reseated", summary="It was reseated.")
    action = ScheduleActionStartWorkflow("reseat-cable", id=f"site.{drill.queue}", task_queue=drill.queue)
    daily = await drill.temporal.create_schedule(
        f"{drill.queue}-schedule.daily", Schedule(action, ScheduleSpec()), trigger_immediately=True
    )

    async def started():  # not from the list of open runs, which lags, and may still have leaf-1
        return (await daily.describe()).info.recent_actions

    await drill.temporal.get_workflow_handle((await eventually(started))[0].action.workflow_id).terminate()
    await daily.delete()
    for n in range(5):
        quiet = {"outcome": "diagnosed", "reason": "healthy", "summary": "All is well."}
        await plant(drill, f"site-{n}", schedule="q-schedule.often", ended=True, **quiet)

    text = await board_with(await open_gateway(), "It was reseated.", "daily:", "often, 3 alike:", "<b>0</b>open")

    assert text.count("All is well.") == 1


async def test_held_node_and_breaker_show_with_no_worker_even_if_the_guard_has_too_many_to_note(
    drill, open_gateway, ask, monkeypatch
):
    monkeypatch.setattr("fleetmend.diagnosis.ledger.ledger._MOST_NOTED", 0)
    run_id, http = await ask("gpu-1"), await open_gateway()
    await drill.client.reject(run_id, by="on-call", keep_out=True)
    await drill.result(run_id)  # the guard calls the node held a moment before its run has ended
    await drill.client.pause("20 machines asked in 10 min", by=BREAKER)
    await board_with(http, "Stranded nodes", "on-call said no", "The breaker tripped", "Accelerator-hours")

    await drill.stop_worker()

    await board_with(http, "Only a worker can list so many", "left held", "The breaker tripped")


async def test_terminated_run_leaves_a_stranded_node_and_keeps_its_page_after_the_next_begins(drill, open_gateway, ask):
    run_id, http = await ask("gpu-1"), await open_gateway()
    await drill.stop_worker()
    handle = drill.temporal.get_workflow_handle(run_id)
    link = f"runs/{run_id}?execution={(await handle.describe()).run_id}"

    await handle.terminate()

    await board_with(http, "Stranded nodes", "The run was ended in Temporal", link)
    await drill.temporal.start_workflow("report-faulty-host", id=run_id, task_queue=drill.queue)
    assert "terminated" in (await http.get(link, headers=HTML)).text
    assert "terminated" not in (await http.get(f"runs/{run_id}", headers=HTML)).text
