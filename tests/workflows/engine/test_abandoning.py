"""A step is given up at once, whatever it is waiting for. The SDK answers a cancel only in a later workflow task."""

import ast
import asyncio
import contextlib
from datetime import timedelta
from pathlib import Path

import pytest
from temporalio import workflow
from temporalio.exceptions import FailureError
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker

from fleetmend.activities.kinds import read
from fleetmend.activities.policy import PolicyActivities
from fleetmend.config.settings import Config
from fleetmend.contracts.converter import data_converter
from fleetmend.contracts.guard import Purpose, Reply
from fleetmend.contracts.policy import PolicyQuery
from fleetmend.contracts.requests import Request
from fleetmend.contracts.results import Outcome
from fleetmend.workers.interceptors import FleetmendInterceptor
from fleetmend.workers.search_attributes import register_search_attributes
from fleetmend.workflows import kit
from fleetmend.workflows.engine.base import Runbook
from fleetmend.workflows.engine.calls import load_policies
from fleetmend.workflows.engine.tasks import until
from fleetmend.workflows.maintenance.lease import GuardHold

LONG = {"start_to_close_timeout": timedelta(hours=1)}
LOOKING = asyncio.Event()


@read
async def look_for_ever() -> None:
    LOOKING.set()
    await asyncio.Event().wait()


async def swallows_the_cancel():
    with contextlib.suppress(FailureError):
        await workflow.execute_activity(look_for_ever, **LONG)
    await workflow.sleep(timedelta(days=1))


@workflow.defn
class SlowToStop:
    @workflow.run
    async def run(self):
        try:
            await workflow.execute_activity(look_for_ever, **LONG)
        finally:
            await workflow.sleep(3)


OURS = {
    "policy": lambda: load_policies(PolicyQuery()),
    "evidence": lambda: GuardHold((), Purpose.DISRUPT)._hand_over_evidence(
        Reply.model_construct(details={"first_run_id": "gone"})
    ),
}
A_SITES = {
    "activity": lambda: workflow.execute_activity(look_for_ever, **LONG),
    "local activity": lambda: workflow.execute_local_activity(look_for_ever, **LONG),
    "child": lambda: workflow.execute_child_workflow(SlowToStop.run),
    "swallowing": swallows_the_cancel,
}


@workflow.defn(name="impatient")
class Impatient(Runbook):
    request_model = Request

    @workflow.run
    async def run(self, *raw):
        return await self.execute(raw)

    async def assess(self, request):
        if request.target in A_SITES:
            return await A_SITES[request.target]()
        task = await until(OURS[request.target](), lambda: True)
        return self.result(Outcome.DIAGNOSED, "given_up" if task.cancelled() else "carried_on", "")

    async def carry_out(self, plan):
        raise AssertionError("there is never a plan")


@pytest.fixture
async def start(drill):
    options = {
        "workflows": [Impatient, SlowToStop],
        "workflow_runner": UnsandboxedWorkflowRunner(),
        "interceptors": [FleetmendInterceptor()],
    }
    activities = [look_for_ever, PolicyActivities(Config()).load_policy]
    await register_search_attributes(drill.temporal)
    async with Worker(drill.temporal, task_queue=drill.queue, activities=activities, **options):
        yield lambda step: drill.temporal.start_workflow(
            "impatient", {"target": step}, id=drill.queue, task_queue=drill.queue
        )
    await Replayer(data_converter=data_converter, **options).replay_workflow(await drill.history(drill.queue))


@pytest.mark.parametrize("step", OURS)
async def test_step_that_has_just_called_temporal_is_given_up(start, step):
    assert (await (await start(step)).result())["reason"] == "given_up"


@pytest.mark.slow
@pytest.mark.parametrize("step", A_SITES)
async def test_cancel_stops_a_sites_runbook_that_calls_temporal_directly(start, step):
    LOOKING.clear()
    run = await start(step)
    await LOOKING.wait()

    await run.cancel()

    assert (await run.result())["reason"] == "cancelled"
    assert len((await run.fetch_history()).events) < 150


def test_no_workflow_awaits_in_a_finally():
    """A stopped worker's runs are garbage collected, and their `finally` blocks then run inside some other run."""
    sources = {path: ast.parse(path.read_text()) for path in Path(kit.__file__).parent.rglob("*.py")}
    blocks = [
        (path, line) for path, tree in sources.items() for at in ast.walk(tree) for line in getattr(at, "finalbody", ())
    ]
    awaiting = [f"{path}:{at.lineno}" for path, line in blocks for at in ast.walk(line) if isinstance(at, ast.Await)]

    assert blocks
    assert awaiting == []
