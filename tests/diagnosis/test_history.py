import csv
import io
from datetime import UTC, datetime, timedelta

import pytest

from fleetmend.client.events import events_of, facts_in
from fleetmend.contracts.records import MachineRecord, RunLine
from fleetmend.contracts.results import RunStatus
from fleetmend.diagnosis.history import as_csv
from fleetmend.diagnosis.records import bounded

NOW = datetime(2026, 6, 1, tzinfo=UTC)
DETAILS = {"evidence": ["Xid 48 on GPU 3"], "backup": {"location": "/b/1"}, "evidence_location": "/b/logs"}
DETAILS |= {"probe": {"gpus": [{"serial": "old"}]}, "gpus_after": [{"serial": "165001"}, {"serial": None}]}


def line(days_ago, summary="It was repaired.", details=DETAILS):
    at = NOW - timedelta(days=days_ago)
    status = RunStatus(run_id="r", runbook="b", target="gpu-1", summary=summary, started_at=at, node_state="returned")
    known = {"began_at": at, "ended_at": at, "evidence_at": at, "notes": {"bulk": "x" * 3000}}
    return RunLine(execution=f"e{days_ago}", status=status, **known, **facts_in(details, None))


def test_a_year_of_weekly_repairs_keeps_its_facts_within_the_records_room():
    record = bounded(MachineRecord(key="gpu-1", lines=tuple(line(7 * week) for week in range(53))))

    events = events_of(record.key, record.newest_first)

    assert [event.execution for event in events] == [f"e{7 * week}" for week in range(53)]
    facts = {(each.faults, each.gpu_serials + each.new_gpu_serials, each.backup, each.case_file) for each in events}
    assert facts == {(("Xid 48 on GPU 3",), ("old", "165001"), "/b/1", "/b/logs")}


@pytest.mark.parametrize("odd", [7, "text", [None, {"a": 1}], {"gpus": 3, "location": []}])
def test_sites_runbook_may_keep_anything_under_our_keys(odd):
    details = dict.fromkeys([*DETAILS, "findings", "case_file", "outage", "rungs", "action", "node", "before"], odd)

    assert line(0, details=details).gpu_serials == ()


@pytest.mark.parametrize(("text", "cell"), [("=1+1", "'=1+1"), (" @x", "' @x"), ('a, "b"\nc', 'a, "b"\nc')])
def test_text_stays_text_in_csv(text, cell):
    table = as_csv(events_of("gpu-1", [line(0, text)]))

    assert [row["summary"] for row in csv.DictReader(io.StringIO(table))] == [cell]


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"xid": [79, 48]}, "Xid 79"),
        ({"symptom": "ecc"}, "ecc"),
        ({"reasons": [{"behavior": "PERFORMANCE", "description": "slow since Monday"}]}, "performance"),
        ({"reasons": ["xid=Xid 119 on GPU 2"]}, "Xid 119"),
        ({"reasons": ["unspecified=alert GpuHot"]}, "GpuHot"),
        ({}, None),
    ],
)
def test_cause_is_one_of_few_words(asked, cause):
    assert facts_in({}, asked)["cause"] == cause


def test_gpus_that_fail_validation_on_a_new_host_are_not_taken_for_the_old_hosts():
    facts = facts_in({"gpus_before": [{"serial": "old"}], "probe": {"gpus": [{"serial": "new"}]}}, None)

    assert (facts["gpu_serials"], facts["new_gpu_serials"]) == (("old",), ("new",))
