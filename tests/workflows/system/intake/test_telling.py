"""What people are told, and when."""

import json

import pytest

from fleetmend.contracts.durations import moment
from fleetmend.contracts.names import NOTICE
from fleetmend.simulator import Repair
from tests.drill import FILES, eventually
from tests.workflows.system.intake.conftest import alert

pytestmark = pytest.mark.slow

HOSTILE = '<!channel> @everyone [fix](https://evil.example) `rm -rf /` \x1b[2J" OR 1=1 $(reboot)'


async def announced_by(drill, *workflow_ids):
    """In order. Each notice is delivered by a workflow of its own, so one can overtake another on the way."""
    events = [event for each in workflow_ids for event in (await drill.history(each)).events]
    events.sort(key=lambda event: event.event_time.ToNanoseconds())
    starts = (event.start_child_workflow_execution_initiated_event_attributes for event in events)
    return [json.loads(s.input.payloads[0].data)["event"] for s in starts if s.workflow_type.name == NOTICE]


async def test_approval_message_is_enough_at_night(site, drill, fleet, cluster):
    cluster.add_node(vm=fleet.add_vm("gpu-1", files=FILES)).add_pod("trainer-0")
    await site.serve(mode="approve", pool={"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}})

    await site.send(alert("gpu-1", summary=f"GPU 3 is gone {HOSTILE}"))

    (message,) = await site.heard("approval_needed")
    run_id, facts = message["run_id"], message["facts"]
    gate = (await drill.client.status(run_id)).gate
    assert "Xid 79 from alertmanager" in facts["Evidence"]
    assert "GPU 3 is gone" in facts["Evidence"]
    assert not set(facts["Evidence"]) & set("<>@[]`\x1b")
    assert "trainer-0" in facts["At risk"]
    assert "16 Local SSDs are erased" in facts["At risk"]
    assert (facts["Answer by"], facts["If nobody answers"][:15]) == (moment(gate.expires_at), "Silence is a no")
    assert f"`fleetmend approve {run_id} --gate {gate.id}`" in message["next_step"]
    assert message["link"] == f"https://fleetmend.example/runs/{run_id}"


async def test_silence_brings_a_reminder_then_a_page_then_reminders_of_the_held_node(site, drill, fleet, inbox):
    vm = fleet.add_vm("gpu-1", local_ssds=0)
    await site.serve(mode="approve", deadlines={"approval": "6h", "held": "2h"})

    run_id = (await drill.run(vm)).run_id

    told = ["approval_needed", "approval_reminder", "needs_human", "nodes_held"]
    await eventually(lambda: inbox.events().count("nodes_held") >= 2 and set(inbox.events()) >= set(told))
    assert (await announced_by(drill, run_id, drill.guard))[:4] == told
    assert sorted(event for event in inbox.events() if event != "nodes_held") == told[:3]
    assert "`fleetmend release gpu-1`" in inbox.messages[inbox.events().index("nodes_held")]["next_step"]
    meter = (await drill.client.guard()).meters["sim"]
    assert meter.out == 8


async def test_full_budget_is_told_once_however_many_wait(site, drill, fleet):
    vms = [fleet.add_vm(f"gpu-{n}", local_ssds=0, repair=Repair(depleted=True)) for n in range(4)]
    await site.serve(budget={"out_of_service": 1})
    await drill.reaches(await drill.start(vms[0]), "repairing")

    for vm in vms[1:]:
        await drill.reaches(await drill.start(vm), "awaiting_budget")

    (message,) = await site.heard("budget_full")
    assert "taken by gpu-0" in message["summary"]


async def test_dead_channel_does_not_hold_up_a_repair(site, drill, fleet, inbox):
    fleet.add_vm("gpu-1", local_ssds=0)
    inbox.fail(503)
    # 9 s: a run that is slower to cordon than the window is long has no need to wait for it.
    await site.serve(mode="approve", speedup=200, alerts={"correlation": {"window": "30m"}})
    await site.send(alert("gpu-1"))
    await drill.reaches(run_id := await site.run_of("gpu-1"), "awaiting_approval")
    await drill.client.approve(run_id, by="ops")

    assert ((await drill.result(run_id)).outcome, inbox.messages) == ("repaired", [])
    spent = (await drill.client.status(run_id)).phase_seconds
    assert min(spent["correlating"], spent["awaiting_approval"], spent["repairing"]) > 0
    meter = (await drill.client.guard(fresh=True)).meters["sim"]
    assert (meter.out, meter.seconds >= 8 * spent["repairing"]) == (0, True)
    inbox.recover()
    await site.heard("approval_needed", "repaired")
