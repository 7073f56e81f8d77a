"""An intake that is terminated, or that a config would leave behind."""

from datetime import timedelta

import pytest
from temporalio.service import RPCError

from fleetmend.activities import intake_succession
from fleetmend.client.guard import earlier_executions
from fleetmend.config.settings import Config
from fleetmend.diagnosis.alerts.tracker import AlertTracker
from fleetmend.workers.unserved import unserved_runs
from fleetmend.workflows.system import intake
from tests.drill import REPORT, config_keys, eventually, written
from tests.workflows.system.intake.conftest import alert

pytestmark = pytest.mark.slow


def intake_of(drill):
    return drill.temporal.get_workflow_handle(f"{drill.queue}-intake.sim")


async def test_alert_that_no_worker_ever_read_outlives_two_terminations(site, drill, fleet):
    fleet.add_vm("gpu-1", local_ssds=0)
    await site.serve()
    await drill.stop_worker()
    for sent in (alert("gpu-1"), alert("gpu-1", 13)):
        await site.send(sent)
        await intake_of(drill).terminate()

    async def both_listed():
        return len([e async for e in drill.temporal.list_workflows(f"WorkflowId = '{intake_of(drill).id}'")]) == 2

    await eventually(both_listed)
    await site.serve()

    await site.heard("repaired")
    assert written(fleet) == [REPORT]


async def test_old_alerts_that_must_be_judged_again_wait_behind_the_breaker(site, drill, fleet, monkeypatch):
    async def cannot_replay(*_, **__):
        return None

    fleet.add_vm("gpu-1", local_ssds=0)
    await site.serve(mode="approve")
    await site.send(alert("gpu-1"))
    await drill.reaches(run_id := await site.run_of("gpu-1"), "awaiting_approval")
    await drill.client.cancel(run_id)
    await drill.result(run_id)
    monkeypatch.setattr(intake_succession, "inquire", cannot_replay)

    await intake_of(drill).terminate()

    await site.heard("approval_needed", "breaker_tripped")
    assert "could not replay" in (await drill.client.guard(fresh=True)).pauses[0].reason


async def test_intake_that_was_terminated_because_it_was_stuck_leaves_its_alerts(site, drill, fleet, monkeypatch):
    def bug(*_):
        raise RuntimeError("a bug")

    async def stuck():
        # Terminating it fails the attempt that is under way, and from the third Temporal refuses queries.
        task = (await intake_of(drill).describe()).raw_description.pending_workflow_task
        return task.attempt >= 2 and task.HasField("started_time")

    async def only_the_last(*arguments):
        return (await earlier_executions(*arguments))[:1]

    fleet.add_vm("gpu-1", local_ssds=0)
    await site.send(alert("absent"))
    await site.dispositions(unknown_target=1)
    await intake_of(drill).terminate()
    await site.send(alert("missing"))
    await site.dispositions(unknown_target=2)
    monkeypatch.setattr(intake_succession, "earlier_executions", only_the_last)  # the first is past its retention
    with monkeypatch.context() as patch:
        patch.setattr(AlertTracker, "receive", bug)
        await site.send(alert("gpu-1"))
        await eventually(stuck)
        await drill.stop_worker()

    await intake_of(drill).terminate()
    with pytest.raises(RPCError, match="failed state"):
        await intake_of(drill).query("bequest")
    await site.serve()

    await site.dispositions(unknown_target=2, started=1)


async def test_config_that_loses_a_site_or_a_pool_with_stopped_faults_is_found_out(site, drill, fleet):
    vms = [fleet.add_vm(f"gpu-{n}", local_ssds=0) for n in range(3)]
    await site.serve(mode="approve", budget={"breaker": {"machines": 1}})
    await drill.reaches(run_id := await drill.start(vms[0]), "awaiting_approval")
    await site.send(alert("gpu-1"), alert("gpu-2"))
    await site.dispositions(storm=2)
    keys = config_keys(fleet)

    def lacking(pools):
        return unserved_runs(drill.temporal, Config(**keys | {"pools": pools}), drill.queue)

    assert await lacking(keys["pools"]) == {}
    assert await eventually(lambda: lacking({"sim": keys["pools"]["sim"] | {"site": "west"}})) == {
        run_id: "site default"
    }

    async def both_listed():
        return len(found := await lacking({"train": keys["pools"]["sim"]})) > 1 and found

    renamed = await eventually(both_listed)
    assert renamed == dict.fromkeys([run_id, f"{intake_of(drill).id}, with stopped faults"], "pool sim")


async def test_inventory_is_tried_again_soon_however_long_it_has_been_down(site, drill, fleet, monkeypatch):
    monkeypatch.setattr(intake, "_LONGEST_RETRY", timedelta(seconds=0.2))
    fleet.add_vm("gpu-1", local_ssds=0)
    await site.serve(pool={"gce": {"endpoint": "http://127.0.0.1:9"}})
    await site.send(alert("gpu-1"))

    async def pauses():
        events = (await intake_of(drill).fetch_history()).events
        timers = [e.timer_started_event_attributes for e in events if e.HasField("timer_started_event_attributes")]
        return len(timers) > 4 and [timer.start_to_fire_timeout.ToTimedelta() for timer in timers]

    assert max(await eventually(pauses)) <= timedelta(seconds=0.2)
