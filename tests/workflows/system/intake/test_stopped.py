"""A fault that was acknowledged gets a run, or waits where a person sees it."""

from datetime import timedelta

import pytest
from temporalio.client import WorkflowExecutionStatus

from fleetmend import NotAccepted
from fleetmend.client.intake import Intakes
from fleetmend.contracts.intake import IncidentDecision, RunEnded
from fleetmend.contracts.names import ALERTED_MEMO
from fleetmend.contracts.waiting import MOST_STARTED, Choice
from fleetmend.diagnosis.alerts.backlog import StoppedFault, decide
from fleetmend.diagnosis.alerts.intake_state import IntakeState
from fleetmend.diagnosis.alerts.logbook import record_of
from fleetmend.diagnosis.alerts.tracker import AlertTracker, TrackerState
from fleetmend.diagnosis.alerts.unheard import Unheard
from fleetmend.workflows.engine import alerts as alerting
from tests.diagnosis.alerts.test_tracker import NOON, RULES, fault, one_round
from tests.drill import REPORT, eventually, written
from tests.workflows.system.intake.conftest import alert
from tests.workflows.system.intake.test_incidents import rack

pytestmark = pytest.mark.slow

LATER = NOON + timedelta(days=3)


def gke_name(number):
    return f"gke-training-us-central1-a3-megagpu-8g-pool-0a1b2c3d-{number:04}"


async def test_storm_waits_through_a_termination_until_a_person_starts_or_discards_it(site, drill, fleet):
    names = [fleet.add_vm(gke_name(n), local_ssds=0).name for n in range(150)]
    await site.serve(budget={"breaker": {"machines": 2}})
    await site.send(*(alert(name, 48) for name in names[1:]), alert(names[0], 79))
    await site.dispositions(storm=150)
    intake = drill.temporal.get_workflow_handle(f"{drill.queue}-intake.sim")
    assert (await intake.describe()).status is WorkflowExecutionStatus.RUNNING

    await drill.stop_worker()
    await site.send(alert("absent"))
    await intake.terminate()
    await site.send(alert("absent", status="resolved"))
    assert (await drill.client.backlogs())["sim"].stopped == 150
    await site.serve(budget={"breaker": {"machines": 2}})
    await site.dispositions(resolved=1, storm=150, unknown_target=1)
    await drill.client.resume()
    assert sorted(each.target.rpartition("/")[2] for each in await drill.client.waiting_faults()) == names
    assert (await drill.client.backlogs())["sim"].causes == {"Xid 48": 149, "Xid 79": 1}

    with pytest.raises(NotAccepted, match="Nothing was done: no fault is stopped on typo"):
        await drill.client.discard_faults([names[0], "typo"])
    assert (await drill.client.start_faults(causes=["79"], by="ana")).machines == 1
    assert (await drill.client.start_faults([name.upper() for name in names[1:4]])).machines == 3
    assert (await drill.client.discard_faults()).faults == 146
    with pytest.raises(NotAccepted, match="No stopped fault"):
        await drill.client.start_faults()

    await site.heard("breaker_tripped", "alerts_dropped", *["repaired"] * 4)
    assert sorted(written(fleet)) == [REPORT, "reset", "reset", "reset"]
    assert "ana started it" in " ".join((await site.result(names[0])).details["evidence"])
    assert ((await drill.client.guard()).pauses, await drill.client.waiting_faults()) == ((), [])


async def test_fault_whose_run_gave_up_on_a_pause_waits_for_a_person(site, drill, fleet):
    fleet.add_vm("gpu-1", local_ssds=0)
    await site.serve(deadlines={"queue": "1s"})
    await drill.client.pause("upgrade", by="ops")

    await site.send(alert("gpu-1"))

    (page,) = await site.heard("needs_human")
    (waiting,) = await eventually(drill.client.waiting_faults)
    assert ("`fleetmend faults`" in page["next_step"], waiting.cause, waiting.needs_a_person) == (True, "Xid 79", True)


async def test_successor_hears_of_a_fault_whose_run_ended_while_there_was_no_intake(site, drill, fleet, monkeypatch):
    async def not_yet(*_):
        return []

    async def found_no_intake():
        events = (await drill.history(run_id)).events
        return any(e.HasField("signal_external_workflow_execution_failed_event_attributes") for e in events)

    fleet.add_vm("gpu-1", local_ssds=0)
    monkeypatch.setattr(alerting, "_BETWEEN_TRIES", timedelta(seconds=2))
    await site.serve()
    await drill.client.pause("upgrade", by="ops")
    await site.send(alert("gpu-1"))
    run = drill.temporal.get_workflow_handle(run_id := await site.run_of("gpu-1"))
    incident = (await (await run.describe()).memo_value(ALERTED_MEMO))["incident"]
    with monkeypatch.context() as patch:
        patch.setattr(Intakes, "revive", not_yet)
        await drill.temporal.get_workflow_handle(f"{drill.queue}-intake.sim").terminate()
        # It ends the run at a moment of our choosing, which a deadline would not.
        await run.signal("incident_ruling", IncidentDecision(incident=incident, fate="shared_fault"))
        await eventually(found_no_intake)

    (waiting,) = await eventually(drill.client.waiting_faults)
    assert (waiting.cause, waiting.fate, waiting.needs_a_person) == ("Xid 79", "shared_fault", True)


def storm(count):
    state = TrackerState()
    one_round(state, NOON, *(fault(gke_name(n), gpus=(f"GPU-{hash(str(n)):x}",) * 8) for n in range(count)))
    return state


def follow(state, **choice):
    chosen = decide(state.stopped.values(), Choice(by="ana", **choice))
    AlertTracker(state, RULES, LATER).follow_decisions()
    return chosen, one_round(state, LATER)


def test_no_more_are_started_at_once_than_the_guard_can_queue():
    state = storm(MOST_STARTED + 7)

    chosen, orders = follow(state, action="start")

    assert (chosen.left, len(state.stopped), len(orders)) == (7, 7, MOST_STARTED)
    assert {(order.alerted.started_by, order.alerted.awaits_ruling) for order in orders} == {("ana", False)}


def test_discarded_alert_stays_quiet_until_it_fires_anew():
    state = storm(30)
    follow(state, action="discard")

    assert one_round(state, LATER, fault(gke_name(0))) == []
    assert len(one_round(state, LATER, fault(gke_name(0), at=LATER))) == 1


def test_fault_that_joined_a_run_which_a_storm_was_ending_is_kept():
    state = TrackerState()
    ended = RunEnded(machine="a", incident="i", outcome="refused", reason="storm", stopped=(fault("a"),))

    assert (one_round(state, NOON, ended=[ended]), [each.cause for each in state.waiting("")]) == ([], ["Xid 79"])


def test_largest_delivery_fits_a_payload_and_comes_back_whole():
    files = IntakeState(acting=storm(10_000))

    assert len(files.pack()["packed"]) < 1_000_000
    assert IntakeState(**files.pack()).unpack() == files


def test_digest_tells_of_an_alert_once_a_day_and_comes_at_most_every_quarter_of_an_hour():
    unheard, sent = Unheard(), []
    for minute in range(25 * 60):
        now = NOON + timedelta(minutes=minute)
        names = ["again", *([f"new-{minute}"] if minute < 30 else [])]
        unheard.gather(
            [record_of(fault(name), "unknown_target", "No such VM.", now) for name in names], now, RULES.window
        )
        sent += [(minute, notice.summary.split()[0]) for notice in [unheard.take("intake", "train", now)] if notice]

    assert sent == [(1, "3"), (16, "15"), (31, "13"), (24 * 60 + 1, "1")]


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        *(
            (name, 1)
            for name in (" GPU-1", "node/worker-7", "gpu-1.z-a.c.p.internal", "projects/p/zones/z-a/instances/gpu-1")
        ),
        *((name, 0) for name in ("gpu-10", "gpu-1.c.other.internal", "projects/p/zones/z-b/instances/gpu-1", "")),
    ],
)
def test_stopped_fault_is_chosen_by_any_name_of_its_machine_and_by_no_namesakes(typed, found):
    machine = "projects/p/zones/z-a/instances/gpu-1"
    stopped = StoppedFault(fault=fault("worker-7"), machine=machine, fate="storm", why="", since=NOON)

    assert decide([stopped], Choice(action="discard", by="ana", machines=[typed])).faults == found


async def test_first_of_a_shared_fault_is_kept_too_if_its_run_never_held_it(site, drill, fleet):
    rack(fleet, 3)
    await site.serve()
    await drill.client.pause("upgrade", by="ops")

    await site.send(*(alert(f"gpu-{n}") for n in range(3)))

    async def all_stopped():
        return [each.fate for each in await drill.client.waiting_faults()] == ["shared_fault"] * 3

    await eventually(all_stopped)
    await site.heard("needs_human")
