"""What is too slow or too rare to bring about with real runs."""

from datetime import UTC, datetime, timedelta

import pytest

from fleetmend.config.policy import intake_rules
from fleetmend.config.settings import Config
from fleetmend.contracts.alerts import AlertLog, Fault, Naming
from fleetmend.contracts.intake import Confirmed, RunEnded
from fleetmend.diagnosis.alerts.incidents import Incident, IncidentMember
from fleetmend.diagnosis.alerts.logbook import record_of, with_records
from fleetmend.diagnosis.alerts.tracker import MOST_PLANNED, AlertTracker, TrackerState

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)
RULES = intake_rules(Config(pools={"train": {"gce": {"project": "p"}}}), "train", "fleetmend")


def fault(node, xid=79, at=NOON, gpus=()):
    naming = Naming(names={"node": node})
    known = {"source": "alertmanager", "name": "GpuXidError", "runbook": "triage-gpu-fault"}
    return Fault(**known, naming=naming, xid=xid, inputs={"xid": [xid]}, started_at=at, received_at=at, gpus=gpus)


def one_round(state, now, *faults, ended=()):
    tracker = AlertTracker(state, RULES, now)
    for ending in ended:
        tracker.hear_of(ending)
    tracker.receive(faults)
    tracker.admit([(f, Confirmed(machine=f.naming.names["node"], host="/b/s/h")) for f in state.unconfirmed.values()])
    tracker.close_incidents()
    orders, state.orders = state.orders, []
    return orders


def test_alternating_codes_do_not_move_the_end_of_the_window():
    state = TrackerState()
    for second in range(0, 120, 20):
        now = NOON + timedelta(seconds=second)
        assert not any(order.ruling for order in one_round(state, now, fault("a", (48, 74)[second // 20 % 2], now)))

    assert [order.ruling.fate for order in one_round(state, NOON + RULES.window)] == ["started"]


def test_incident_stays_open_while_a_fault_from_its_window_is_unconfirmed():
    state = TrackerState()
    one_round(state, NOON, fault("a"))
    tracker = AlertTracker(state, RULES, NOON + timedelta(minutes=10))
    tracker.receive([fault("b", at=NOON + timedelta(seconds=30))])

    tracker.close_incidents()

    assert (state.orders, len(state.incidents)) == ([], 1)


@pytest.mark.parametrize(
    ("codes", "dispositions"),
    [
        ([(79, 154), (145, 154), (154,)], ["started", "bystander", "bystander"]),
        ([(145, 154), (145,), (145,)], ["started", "bystander", "bystander"]),
        ([(145, 154), (145, 154), (145,)], ["shared_fault"] * 3),
        ([(79,), (48, 154), (145, 154)], ["shared_fault"] * 3),
    ],
    ids=str,
)
def test_request_for_a_reset_marks_the_origin_only_where_nothing_else_does(codes, dispositions):
    incident = Incident(id="i", closes_at=NOON)
    for name, xids in zip("abc", codes, strict=True):
        said = [{"xid": xid, "knock_on": xid == 145, "inputs": {"recovery": "reset"}} for xid in xids]
        faults = [fault(name).model_copy(update=each) for each in said]
        incident.members[name] = IncidentMember(found=Confirmed(machine=name), faults=faults)

    assert [decision.fate for decision in incident.rule(3).values()] == dispositions


def test_fault_that_a_run_did_not_answer_or_that_found_it_gone_gets_a_run_of_its_own():
    later = NOON + timedelta(hours=2)
    for how in ("handed back", "gone"):
        state = TrackerState()
        (start,) = one_round(state, NOON, fault("a", 48))
        one_round(state, NOON + RULES.window)
        (join,) = one_round(state, later, fault("a", 79, later))
        ended = RunEnded(
            machine="a",
            incident=start.alerted.incident,
            outcome="repaired",
            reason="restarted",
            unanswered=join.alerted.faults,
        )
        if how == "gone":
            AlertTracker(state, RULES, later).lose_run(join)

        (again,) = one_round(state, later, ended=[ended] if how == "handed back" else [])

        assert (join.mode, again.mode, again.alerted.faults[0].xid) == (None, "auto", 79)


def test_years_of_faults_on_thousands_of_machines_fit_half_a_payload():
    state = TrackerState()
    for n in range(6000):
        now, gpus = NOON + timedelta(minutes=n), tuple(f"GPU-{n}-{g}" for g in range(8))
        tracker, new = AlertTracker(state, RULES, now), fault(f"gpu-{n}", at=now, gpus=gpus)
        tracker.receive([new])
        state.repeats.note_handling(
            [state.unconfirmed.pop(new.key)], Confirmed(machine=f"gpu-{n}", host="/h"), now, RULES.cooldown
        )
    state.repeats.forget_old(now, with_runs=["gpu-7"])

    remembered = [n for n in (6, 7) if state.repeats.told_before([fault(f"gpu-{n}")], f"gpu-{n}")]
    assert remembered == [7]
    assert len(state.model_dump_json(exclude_defaults=True)) < 500_000


def test_flood_of_one_disposition_leaves_the_record_of_a_start():
    started = record_of(fault("a"), "started", "", NOON)
    flood = [record_of(fault(f"gpu-{n}"), "unknown_target", "", NOON) for n in range(500)]

    log = with_records(with_records(AlertLog(), [started]), flood)

    assert (len(log.recent), log.recent[-1], log.counts) == (100, started, {"started": 1, "unknown_target": 500})


def test_code_that_is_logged_every_few_minutes_for_two_weeks_is_signalled_seldom():
    state, orders = TrackerState(), []
    for minute in range(0, 14 * 24 * 60, 7):
        now = NOON + timedelta(minutes=minute)
        orders += one_round(state, now, fault("a", at=now))

    assert len(orders) < 80


def test_maintenance_of_a_whole_pool_is_no_storm_and_keeps_no_fault_waiting():
    state, notice = TrackerState(), {"runbook": "perform-maintenance", "xid": None, "name": "Maintenance", "inputs": {}}

    started = one_round(state, NOON, *(fault(f"gpu-{n}").model_copy(update=notice) for n in range(MOST_PLANNED + 5)))
    (repair,) = one_round(state, NOON, fault("gpu-0"))

    assert (len(started), len(state.stopped), state.tripped) == (MOST_PLANNED, 5, False)
    assert (".triage-gpu-fault." in repair.run_id, repair.mode) == (True, "auto")


def test_shared_fault_waits_for_a_person_also_on_a_machine_whose_maintenance_has_a_run():
    state = TrackerState()
    one_round(state, NOON, fault("c").model_copy(update={"runbook": "perform-maintenance", "xid": None}))
    tracker = AlertTracker(state, RULES, NOON)
    tracker.receive([fault(name) for name in "abc"])
    tracker.admit([(f, Confirmed(machine=f.naming.names["node"], domain="rack")) for f in state.unconfirmed.values()])

    one_round(state, NOON + RULES.window)

    assert [each.machine for each in state.stopped.values()] == ["b", "c"]
