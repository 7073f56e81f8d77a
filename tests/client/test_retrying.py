"""The retries that are refused."""

from datetime import UTC, datetime, timedelta

import pytest

from fleetmend.client.retrying import backup_waiver, why_not_retry
from fleetmend.contracts.errors import NotAccepted
from fleetmend.contracts.records import MachineRecord, RunLine
from fleetmend.contracts.results import RunStatus
from tests.workflows.reimaging import Reimage

T0 = datetime(2026, 1, 1, tzinfo=UTC)


def line(hour, outcome="needs_human", reason="not_ready", node_state="held", **fields):
    at, execution = T0 + timedelta(hours=hour), f"{hour:08}"
    ending = {"outcome": outcome, "reason": reason, "node_state": node_state}
    status = RunStatus(run_id=f"run-{hour}", runbook="r", target="gpu-1", execution=execution, **ending)
    times = {"began_at": at, "evidence_at": at, "ended_at": at if outcome else None}
    return RunLine(**{"execution": execution, "status": status, "request": {}} | times | fields)


def why_not(*lines):
    return why_not_retry(lines[0], MachineRecord(key="gpu-1", lines=lines))


@pytest.mark.parametrize(
    ("lines", "saying"),
    [
        ([line(0, "stopped", "rejected")], "ended stopped (rejected)"),
        ([line(0, reason="graver_fault")], "needs a run of its own"),
        ([line(0, reason="fault_after_repair")], "needs a run of its own"),
        ([line(0, reason="fault_unanswered")], "needs a run of its own"),
        ([line(0, request=None)], "no longer kept"),
        ([line(0), line(1, None, None, "untouched")], "run-1 has gpu-1 now"),
        ([line(0), line(1, "repaired", "released", "returned")], "gave it back"),
        ([line(0), line(1), line(2)], "`fleetmend retry run-2@00000002` takes that one up"),
    ],
)
def test_refusal_says_why(lines, saying):
    assert saying in why_not(*lines)


def test_overtaken_run_points_to_no_retry_that_would_be_refused():
    assert "fleetmend retry" not in why_not(line(0), line(1, reason="fault_after_repair"))


def test_neither_an_earlier_run_nor_one_that_was_turned_away_stands_in_the_way():
    assert why_not(line(1), line(0), line(2, "refused", "paused", "untouched")) is None
    assert why_not(line(0, "stopped", "terminated", "untouched")) is None


def test_no_backup_is_an_input_or_a_flag_of_the_runs_own_worker_or_refused():
    for runbook in ("report-faulty-host", "a-sites-own"):
        assert backup_waiver(runbook, has_own_worker=False) == {"no_backup": True}
    assert backup_waiver(Reimage.runbook, has_own_worker=True) == {}
    for runbook, has_own_worker in [(Reimage.runbook, False), ("release-node", True)]:
        with pytest.raises(NotAccepted, match="takes no --no-backup"):
            backup_waiver(runbook, has_own_worker=has_own_worker)
