"""Temporal Cloud terminates a workflow whose memos pass 40 KB."""

from datetime import timedelta

import pytest
from pydantic_core import to_json
from temporalio.service import RPCError

from fleetmend.contracts import memos
from fleetmend.contracts.alerts import AlertLog
from fleetmend.contracts.guard import BREAKER, Caps, Lease, Leases, Pause
from fleetmend.contracts.guard_status import GuardStatus, Meter
from fleetmend.contracts.intake import Alerted
from fleetmend.diagnosis.alerts.logbook import for_a_memo, record_of, with_matches, with_records
from tests.diagnosis.alerts.test_tracker import NOON, fault

WIDE = "\N{COLLISION SYMBOL}"


async def test_tests_run_under_that_limit(connection):
    with pytest.raises(RPCError, match="exceeds limit"):
        await connection.temporal.start_workflow("any", id="too-large", task_queue="none", memo={"a": "x" * 41_000})


def test_guard_with_every_pause_pool_and_turn_fits_and_still_shows_the_breaker():
    pauses = [Pause(reason=f"{n}{WIDE * 200}", by=BREAKER if n == 49 else WIDE * 100, at=NOON) for n in range(50)]
    meters = {f"pool-{n:058}": Meter(since=NOON) for n in range(1000)}
    ids = tuple(f"{n:012}" for n in range(550))
    leases = Leases(holds=ids, turns=ids, paused=ids, intents=dict.fromkeys(ids, ("x" * 36, NOON)))

    status = GuardStatus(caps=Caps(), holders=(), pauses=pauses, meters=meters).for_a_memo()

    assert len(to_json([status, leases.for_a_memo()])) < 39_000
    assert (status.pauses[0].by, status.unlisted, leases.for_a_memo().unlisted) == (BREAKER, 1, True)


@pytest.mark.slow
async def test_leases_that_are_too_many_for_a_memo_are_asked_of_the_guard(drill, fleet, monkeypatch):
    monkeypatch.setattr(memos, "GUARD_LEASES", 10)

    assert (await drill.run(fleet.add_vm("gpu-1", local_ssds=0))).outcome == "repaired"

    noted = await (await drill.temporal.get_workflow_handle(drill.guard).describe()).memo_value("leases")
    assert (noted["unlisted"], Leases(**noted).allow(Lease(guard="", hold_id="any"))) == (True, False)


def test_intake_with_every_route_and_the_longest_records_fits_and_keeps_each_disposition():
    records = [record_of(fault(f"{n}{WIDE * 250}"), "storm", WIDE * 400, NOON) for n in range(200)]
    log = with_records(AlertLog(), [record_of(fault("a"), "started", "", NOON), *records])

    noted = for_a_memo(with_matches(log, (f"{n:012}" for n in range(500)), NOON + timedelta(microseconds=1)))

    assert len(to_json(noted)) <= memos.INTAKE_LOG
    assert ({record.fate for record in noted.recent}, noted.counts) == ({"started", "storm"}, log.counts)


def test_run_with_the_longest_evidence_and_summary_fits():
    faults = [fault("a", xid, gpus=tuple(f"GPU-{n:060}" for n in range(32))) for xid in range(10)]
    assert memos.fits(Alerted(incident="i", machine="a", faults=faults).for_a_memo(), memos.RUN_ALERTS)
    status = {"summary": WIDE * 50_000, "gate": {"id": "0a1b2c3d"}, "details": {"evidence": [WIDE * 500] * 999}}

    noted = memos.abridged(status, memos.RUN_STATUS)

    assert (memos.fits(noted, memos.RUN_STATUS), noted["gate"], noted["summary"][-1]) == (True, status["gate"], "…")
