"""What is too slow or too rare to bring about with real runs."""

from datetime import UTC, datetime, timedelta

import pytest

from fleetmend.config.policy import intake_rules
from fleetmend.config.settings import Config
from fleetmend.contracts.alerts import AlertLog, Fault, Naming
from fleetmend.contracts.intake import Confirmed, RunEnded
from fleetmend.diagnosis.alerts.incidents import Incident, IncidentMember
from fleetmend.diagnosis.alerts.logbook import record_of, with_records
from fleetmend.diagnosis.alerts.tracker import AlertTracker, TrackerState

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)
RULES = intake_rules(Config(pools={"train": {"gce": {"project": "p"}}}), "train", "fleetmend")


def fault(node, xid=79, at=NOON, gpus=()):
    naming = Naming(names={"node": node})
    known = {"source": "alertmanager", "name": "GpuXidError", "runbook": "triage-gpu-fault"}
    return Fault(**known, naming=naming, xid=xid, inputs={"xid": [xid]}, started_at=at, received_at=at, gpus=gpus)


def one_round(papers, now, *faults, ended=()):
    desk = AlertTracker(papers, RULES, now)
    for ending in ended:
        desk.hear_of(ending)
    desk.receive(faults)
    desk.admit([(f, Confirmed(machine=f.naming.names["node"], host="/b/s/h")) for f in papers.unconfirmed.values()])
    desk.close_incidents()
    orders, papers.orders = papers.orders, []
    return orders


def test_alternating_codes_do_not_move_the_end_of_the_window():
    papers = TrackerState()
    for second in range(0, 120, 20):
        now = NOON + timedelta(seconds=second)
        assert not any(order.ruling for order in one_round(papers, now, fault("a", (48, 74)[second // 20 % 2], now)))

    assert [order.ruling.fate for order in one_round(papers, NOON + RULES.window)] == ["started"]


def test_incident_stays_open_while_a_fault_from_its_window_is_unconfirmed():
    papers = TrackerState()
    one_round(papers, NOON, fault("a"))
    desk = AlertTracker(papers, RULES, NOON + timedelta(minutes=10))
    desk.receive([fault("b", at=NOON + timedelta(seconds=30))])

    desk.close_incidents()

    assert (papers.orders, len(papers.incidents)) == ([], 1)


@pytest.mark.parametrize(
    ("codes", "fates"),
    [
        ([(79, 154), (145, 154), (154,)], ["started", "bystander", "bystander"]),
        ([(145, 154), (145,), (145,)], ["started", "bystander", "bystander"]),
        ([(145, 154), (145, 154), (145,)], ["shared_fault"] * 3),
        ([(79,), (48, 154), (145, 154)], ["shared_fault"] * 3),
    ],
    ids=str,
)
def test_request_for_a_reset_marks_the_origin_only_where_nothing_else_does(codes, fates):
    incident = Incident(id="i", closes_at=NOON)
    for name, xids in zip("abc", codes, strict=True):
        said = [{"xid": xid, "knock_on": xid == 145, "inputs": {"recovery": "reset"}} for xid in xids]
        faults = [fault(name).model_copy(update=each) for each in said]
        incident.members[name] = IncidentMember(found=Confirmed(machine=name), faults=faults)

    assert [ruling.fate for ruling in incident.rule(3).values()] == fates


def test_fault_that_a_run_did_not_answer_or_that_found_it_gone_gets_a_run_of_its_own():
    later = NOON + timedelta(hours=2)
    for how in ("handed back", "gone"):
        papers = TrackerState()
        (start,) = one_round(papers, NOON, fault("a", 48))
        one_round(papers, NOON + RULES.window)
        (join,) = one_round(papers, later, fault("a", 79, later))
        ended = RunEnded(
            machine="a",
            incident=start.alerted.incident,
            outcome="repaired",
            reason="restarted",
            unanswered=join.alerted.faults,
        )
        if how == "gone":
            AlertTracker(papers, RULES, later).lose_run(join)

        (again,) = one_round(papers, later, ended=[ended] if how == "handed back" else [])

        assert (join.mode, again.mode, again.alerted.faults[0].xid) == (None, "auto", 79)


def test_years_of_faults_on_thousands_of_machines_fit_half_a_payload():
    papers = TrackerState()
    for n in range(6000):
        now, gpus = NOON + timedelta(minutes=n), tuple(f"GPU-{n}-{g}" for g in range(8))
        desk, new = AlertTracker(papers, RULES, now), fault(f"gpu-{n}", at=now, gpus=gpus)
        desk.receive([new])
        papers.repeats.note_handling(
            [papers.unconfirmed.pop(new.key)], Confirmed(machine=f"gpu-{n}", host="/h"), now, RULES.cooldown
        )
    papers.repeats.forget_old(now)

    assert len(papers.model_dump_json(exclude_defaults=True)) < 500_000


def test_flood_of_one_fate_leaves_the_record_of_a_start():
    started = record_of(fault("a"), "started", "", NOON)
    flood = [record_of(fault(f"gpu-{n}"), "unknown_target", "", NOON) for n in range(500)]

    log = with_records(with_records(AlertLog(), [started]), flood)

    assert (len(log.recent), log.recent[-1], log.counts) == (100, started, {"started": 1, "unknown_target": 500})


def test_code_that_is_logged_every_few_minutes_for_two_weeks_is_signalled_seldom():
    papers, orders = TrackerState(), []
    for minute in range(0, 14 * 24 * 60, 7):
        now = NOON + timedelta(minutes=minute)
        orders += one_round(papers, now, fault("a", at=now))

    assert len(orders) < 80
