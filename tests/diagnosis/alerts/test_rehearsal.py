import json
from datetime import UTC, datetime, timedelta

import pytest
import yaml
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from fleetmend.config.settings import Config
from fleetmend.diagnosis.alerts.reading import BadDelivery
from fleetmend.diagnosis.alerts.recordings import read_recordings
from fleetmend.diagnosis.alerts.rehearsal import rehearse
from fleetmend.workers.registry import runbooks
from tests.cli.conftest import shell as shell
from tests.workflows.system.intake.conftest import ROUTES, alert, delivery

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)
KEYS = {"pools": {"train": {"gce": {"project": "p"}}}, "routes": ROUTES}
MODELS = {name: runbook.request_model for name, runbook in runbooks().items()}


def fired(minute, *names, xid=79):
    return delivery(*(alert(name, xid, at=NOON + timedelta(minutes=minute)) for name in names))


def lines(*deliveries):
    return "\n".join(map(json.dumps, deliveries))


def play(*deliveries, **keys):
    return rehearse(Config.model_validate(KEYS | keys), MODELS, read_recordings(lines(*deliveries).encode(), NOON))


def story(played, *kinds):
    return [((s.at - NOON) // timedelta(minutes=1), s.what, s.target) for s in played.steps if s.what in kinds]


def test_second_machine_queues_until_the_first_is_back():
    played = play(fired(0, "a"), fired(5, "b"), fired(0, "a"), fired(6, "c", xid=13), budget={"out_of_service": 1})

    assert story(played, "started", "queued", "repaired") == [
        (2, "started", "train/a"),
        (7, "queued", "train/b"),
        (62, "repaired", "train/a"),
        (62, "started", "train/b"),
        (122, "repaired", "train/b"),
    ]
    assert (played.totals["ignored"], played.budget.most_out_of_service) == (2, 1)


def test_storm_is_stopped_and_a_fault_of_the_next_day_is_not():
    played = play(fired(0, *(f"gpu-{n}" for n in range(21))), fired(24 * 60, "a"))

    assert (played.totals["stopped_by_breaker"], played.totals["repaired"], played.budget.breaker_trips) == (21, 1, 1)


def test_code_that_keeps_coming_back_is_restarted_then_reported_then_left_to_a_person():
    played = play(*(fired(day * 24 * 60, "a", xid=48) for day in range(3)))

    ends = [step.why[:16] for step in played.steps if step.what in ("repaired", "needs_human")]
    assert ends == ["A restart, for X", "A repair of its ", "a has been repai"]


def test_turn_waits_for_the_maintenance_window():
    played = play(fired(0, "a"), budget={"windows": [{"start": "22:00", "end": "23:00"}]})

    assert story(played, "started") == [(600, "started", "train/a")]


@seed(4)
@settings(max_examples=40, deadline=None, database=None)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 300),
            st.sets(st.sampled_from("abcdefgh"), min_size=1),
            st.sampled_from([13, 48, 79, 145, 999]),
        ),
        min_size=1,
    )
)
def test_no_order_of_alerts_exceeds_the_budget_or_leaves_a_repair_open(firings):
    budget = {"out_of_service": 2, "breaker": {"machines": 5}}

    played = play(*(fired(minute, *sorted(names), xid=xid) for minute, names, xid in firings), budget=budget)

    assert played.budget.most_out_of_service <= 2
    assert (played.totals.get("started", 0), played.budget.out_of_service) == (played.totals["repaired"], 0)


@pytest.mark.parametrize(
    "save",
    [
        lambda a, b: json.dumps([a, b], indent=2).encode("utf-16"),
        lambda a, b: f"{json.dumps(a, indent=2)}\r\n\r\n{json.dumps(b, indent=2)}\r\n".encode("utf-8-sig"),
        lambda a, b: lines({"at": "2026-03-02T13:05:00+01:00", "body": json.dumps(b)}, {"body": a}).encode(),
    ],
)
def test_files_read_the_same_however_they_were_saved(save):
    first, second = fired(0, "a"), fired(5, "b")

    assert read_recordings(save(first, second), NOON) == read_recordings(lines(first, second).encode(), NOON)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "no deliveries"),
        ('{"alerts": []}\n{"a', "line 2"),
        ('{"alerts": []} {"hello": 1}', "Delivery 2: It is not"),
    ],
)
def test_bad_file_is_refused_with_its_cause(text, said):
    with pytest.raises(BadDelivery, match=said):
        read_recordings(text.encode(), NOON)


@pytest.mark.slow
def test_command_needs_no_server(shell, tmp_path):
    (config := tmp_path / "config.yaml").write_text(yaml.safe_dump(KEYS))
    (saved := tmp_path / "saved.jsonl").write_text(lines(fired(0, "a"), fired(1, "b", xid=31)))

    told = shell.run("rehearse", saved, "--config", config)

    assert (told.code, "Ignored: 1 alerts. Repaired: 1." in told.out) == (0, True)
    assert not (tmp_path / "state").exists()


def test_progress_goes_on_while_the_queue_empties_and_ends_whole():
    recordings, steps = read_recordings(lines(*(fired(n, f"vm-{n}") for n in range(10))).encode(), NOON), []

    rehearse(Config.model_validate(KEYS | {"budget": {"out_of_service": 1}}), MODELS, recordings, steps.append)

    assert (sum(steps), max(steps)) == (20, 1)
