"""What the client says when something does not work."""

import asyncio
import dataclasses
from datetime import UTC, datetime
from pathlib import Path

import pytest

from fleetmend import NotAccepted
from fleetmend.activities.errors import Transient
from fleetmend.activities.providers.gce.client import Compute
from fleetmend.cli.rendering import table
from fleetmend.contracts.errors import TemporalUnavailable
from fleetmend.diagnosis.report import report
from fleetmend.simulator import Repair
from tests.drill import eventually


async def waits_for_its_repair(drill, fleet):
    """A run that has left the looking to its pool, and so looks itself only when the pool's listing fails."""
    vm = fleet.add_vm("gpu-1", local_ssds=0, repair=Repair(paused=True))
    await drill.serve(deadlines={"outage": "4d"})
    await drill.reaches(run_id := await drill.start(vm), "repairing")
    await eventually(lambda: [request.method for request in fleet.requests()[-4:]].count("instances.list") == 2)
    return run_id


async def test_step_that_google_throttles_shows_the_error_and_since_when(drill, fleet):
    run_id = await waits_for_its_repair(drill, fleet)
    began = datetime.now(UTC)
    fleet.fail("instances.get", 429, times=12)
    fleet.fail("instances.list", 429)
    seen = []

    async def over():
        status = await drill.client.status(run_id)
        seen.extend([status] if "error" in status.details else [])
        return seen and "error" not in status.details

    await eventually(over)

    (since,) = {status.details["error_since"] for status in seen}
    assert datetime.fromisoformat(since) >= began
    assert "429" in seen[0].details["error"]
    assert ("Failing" in report(seen[0]), "FAILING since" in table(seen[:1])) == (True, True)


def fail_at(depth, error):
    if depth:
        return fail_further_down(depth - 1, error)
    raise error from OSError("the library's own error")


def fail_further_down(depth, error):
    return fail_at(depth, error)


@pytest.mark.parametrize(
    ("depth", "message"),
    [(60, "Too many requests"), (0, "Too many requests " + "\N{EM DASH}" * 3000)],
    ids=["deep", "long"],
)
async def test_error_too_large_for_temporal_to_keep_still_shows(drill, fleet, monkeypatch, depth, message):
    async def look(*_):
        fail_at(depth, Transient("api_quota", message))

    run_id = await waits_for_its_repair(drill, fleet)
    monkeypatch.setattr(Compute, "refresh", look)
    fleet.fail("instances.list", 429)

    async def failing():
        details = (await drill.client.status(run_id)).details
        return "error" in details and details

    details = await eventually(failing)
    assert details["error"].startswith("Too many requests")
    assert "error_since" in details


async def test_server_that_cannot_write_is_not_ready_and_says_why(connection):
    await connection.ping()

    with pytest.raises(TemporalUnavailable, match="cannot write to its state_dir, /proc"):
        await dataclasses.replace(connection, state_dir=Path("/proc")).ping()


@pytest.mark.parametrize("first", ["approve", "reject"])
async def test_answers_that_race_count_whole_or_not_at_all(drill, fleet, first):
    await drill.reaches(
        run_id := await drill.start(fleet.add_vm("gpu-1", local_ssds=0), mode="approve"), "awaiting_approval"
    )
    answers = [drill.client.approve(run_id, by="ana"), drill.client.reject(run_id, by="bo", keep_out=True)]

    told = await asyncio.gather(*(answers if first == "approve" else answers[::-1]), return_exceptions=True)

    (won,) = [each for each in told if not isinstance(each, NotAccepted)]
    result = await drill.result(run_id)
    assert (result.outcome, result.node_state) == (("repaired", "returned") if won.approved else ("stopped", "held"))
    assert [(each["by"], each["keep_out"]) for each in result.details["approvals"]] == [(won.by, not won.approved)]
