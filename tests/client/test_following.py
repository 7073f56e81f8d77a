import asyncio

import pytest

pytestmark = pytest.mark.slow


async def test_result_asks_nothing_while_its_run_waits_and_hears_of_its_end(drill, fleet, monkeypatch):
    run_id = await drill.start(fleet.add_vm("gpu-1", local_ssds=0), mode="approve")
    await drill.reaches(run_id, "awaiting_approval")
    looks, read = [], drill.client._as_left
    monkeypatch.setattr(drill.client, "_as_left", lambda name: looks.append(name) or read(name))
    monkeypatch.setattr("fleetmend.client.following._LATEST_FOR_AN_END", 3600)

    waiting = asyncio.create_task(drill.result(run_id))
    await asyncio.sleep(1.5)
    await drill.temporal.get_workflow_handle(run_id).cancel()

    assert ((await waiting).reason, len(looks)) == ("cancelled", 2)
