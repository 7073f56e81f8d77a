"""What a record keeps, with no server."""

from datetime import UTC, datetime, timedelta

import pytest

from fleetmend.client.executions import split_name
from fleetmend.client.retrying import why_not_retry
from fleetmend.contracts.records import UNNOTED, MachineRecord, RunLine, SentCall, machine_key, record_id
from fleetmend.contracts.results import RunStatus
from fleetmend.diagnosis.records import ROOM, bounded, owing
from fleetmend.workers.replay import BUILD, is_earlier

T0 = datetime(2026, 1, 1, tzinfo=UTC)
VM = {"project": "p", "zone": "z", "name": "gpu-1", "id": "1", "status": "RUNNING", "machine_type": "a3"}


def line(number, node_state="untouched", outcome="nothing_to_do", *, reason="x", is_open=False, **fields):
    at = T0 + timedelta(hours=number)
    status = RunStatus(
        run_id="run",
        runbook="report-faulty-host",
        target="gpu-1",
        node_state=node_state,
        outcome=None if is_open else outcome,
        reason=None if is_open else reason,
        summary="long " * 300,
        started_at=at,
        execution=f"{number:08}",
    )
    known = {"began_at": at, "evidence_at": at, "ended_at": None if is_open else at, "request": {"target": "gpu-1"}}
    return RunLine(execution=status.execution, status=status, **known | fields)


def unrestored(number, location):
    intent = {"action": "reportHostAsFaulty", "request_id": location, "at": T0, "watch_until": T0}
    spec = {"paths": ["/mnt"], "location": location, "destination": "/backups"}
    backup = {"spec": spec, "manifest_sha256": "0", "files": 1, "bytes": 1}
    checkpoint = {"vm": VM, "run_started_at": T0, "intents": [intent], "backup": backup}
    return line(number, "held", "needs_human", notes={"trail": checkpoint})


def record_of(*lines):
    return MachineRecord(key="gpu-1").with_lines(lines)


def size(record):
    return len(record.model_dump_json(exclude_defaults=True))


def test_years_of_runs_fit_and_push_out_nothing_that_is_owed_or_open():
    repaired, first, still_open = line(0, "returned", "repaired"), unrestored(1, "/backups/1"), line(2, is_open=True)
    retries = [unrestored(number, "/backups/2") for number in range(3, 300)]
    idle = [line(number) for number in range(300, 900)]
    whole = record_of(repaired, first, still_open, *retries, *idle)

    kept = bounded(whole)

    assert size(whole) > 10 * ROOM > 10 * size(kept) - 10_000
    assert owing(kept) == owing(whole) == [retries[-1], first]
    assert (kept.open_lines, kept.node_state, kept.newest_first[0]) == ([still_open], "held", idle[-1])


def test_runs_that_changed_nothing_make_room_before_any_repair():
    repairs = [line(number, "returned", "repaired", host=f"host-{number}") for number in range(40)]

    kept = bounded(record_of(*repairs, *(line(number) for number in range(40, 900))))

    assert [each.host for each in kept.lines if each.touched] == [each.host for each in repairs]


def test_giving_the_machine_back_settles_all():
    assert owing(record_of(unrestored(1, "/backups/1"), line(2, "returned", "repaired"), line(3))) == []


def test_readings_of_one_execution_may_come_in_any_order():
    sent = (SentCall(action=f"{UNNOTED}reset_card", at=T0),)
    readings = [line(1, is_open=True, events=5), line(1, is_open=True, events=20, sent=sent), line(1, events=30)]

    assert record_of(*readings) == record_of(*reversed(readings)) == record_of(line(1, events=30, sent=sent))


def test_nodes_of_one_name_in_two_pools_have_two_records():
    assert record_id(machine_key("node-1", "a")) != record_id(machine_key("node-1", "b"))
    assert machine_key("projects/p/zones/z/instances/n", "a") == machine_key("projects/p/zones/z/instances/n", None)


@pytest.mark.parametrize(
    ("lines", "refusal"),
    [
        ([line(1, "held", "needs_human"), line(2, outcome="refused")], None),
        ([line(1, outcome="stopped", reason="terminated")], None),
        ([line(1, "returned", "repaired")], "ended repaired"),
        ([line(1, "returned", "stopped", reason="rejected")], "ended stopped (rejected)"),
        ([line(1, "held", "needs_human"), line(2, "returned", "repaired")], "since, and gave it back"),
        ([line(1, "held", "needs_human"), line(2, "held", "needs_human")], "`fleetmend retry run@00000002`"),
        ([line(1, "held", "needs_human"), line(2, is_open=True)], "has gpu-1 now"),
        ([line(1, "held", "needs_human", request=None)], "no longer kept"),
    ],
)
def test_which_runs_can_be_retried(lines, refusal):
    said = why_not_retry(lines[0], record_of(*lines))

    assert said is None if refusal is None else refusal in said


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        (" a.b.1f@9086D445\n", ("a.b.1f", "9086d445")),
        ("a@01a2c229-a967-72dd-b4df-9086d4450e2e", ("a", "01a2c229-a967-72dd-b4df-9086d4450e2e")),
        ("ops@example.com", ("ops@example.com", "")),
    ],
)
def test_names_of_executions(name, parts):
    assert split_name(name) == parts


def test_only_an_earlier_release_is_earlier():
    builds = ["7df9f85f28686723a0e5472e098192f0", "fleetmend 0.0.9", BUILD, "fleetmend 99.0.0"]

    assert [*map(is_earlier, builds)] == [True, True, False, False]
