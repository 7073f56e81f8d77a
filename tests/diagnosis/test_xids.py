"""The table, against the immediate action that NVIDIA's Xid catalog of October 2025 gives for each code."""

import re
from datetime import UTC, datetime
from pathlib import Path

import pytest

from fleetmend import GpuFault
from fleetmend.contracts.xids import XidRule
from fleetmend.diagnosis.xids import FIRST_XIDS, XIDS, judge

# (the catalog's action, ours): the codes
CATALOG = {
    ("IGNORE", "ignore"): "14 37 38 43 44 63 66 67 92 93 106-108 121 137 141 152 153 157 160 161",
    ("RESTART_APP", "ignore"): "8 11 13 25 31 32 39-41 60 68-72 75-77 80 82-86 88 89 94 96-105 126-135 139",
    ("follow the other Xid", "ignore"): "45",
    ("RESET_GPU", "restart"): "46 62 64 95 109 110 119 120 136 143 155 156 158",
    ("RESTART_VM", "restart"): "151",
    ("a procedure that begins with a reset", "restart"): "48 74 171 172",
    ("RESTART_BM or RESET_GPU, but Google repairs the host", "report"): "79 140",
    ("by subcode, mostly nothing", "ignore"): "144-148",
    ("by subcode, mostly RESET_GPU", "person"): "149",
    ("by subcode, always RESET_GPU", "restart"): "150",
    ("what the line names", "person"): "154",
    ("CHECK_MECHANICALS, UPDATE_SWFW, CHECK_UVM", "person"): "54 78 159",
    ("CONTACT_SUPPORT", "person"): "1-7 9 10 12 15-24 26-30 33-36 42 47 49-53 55-59 61 65 73 81 87 90 91 111-118 "
    "122-125 138 142",
    ("none, for news", "ignore"): "162-165",
    ("none, for an error", "person"): "166-170",
}
EARLIER = datetime(2026, 5, 14, tzinfo=UTC)


def codes_in(text):
    return [
        code
        for first, last in re.findall(r"(\d+)(?:[-\N{EN DASH}](\d+))?", text)
        for code in range(int(first), int(last or first) + 1)
    ]


def verdict(*faults, overrides=None, restarted_for=(), **keys):
    """Each fault is a code, or a code and its recovery."""
    pairs = (fault if isinstance(fault, tuple) else (fault, None) for fault in faults)
    requests = [GpuFault(target="gpu-1", xid=xid, recovery=recovery) for xid, recovery in pairs]
    rules = {xid: XidRule.model_validate(rule) for xid, rule in (overrides or {}).items()}
    return judge(requests, rules, dict.fromkeys(restarted_for, EARLIER), **keys)


def test_every_code_in_the_catalog_gets_its_action():
    expected = sorted((code, ours, True) for (_, ours), codes in CATALOG.items() for code in codes_in(codes))

    assert [(code, verdict(code).remedy, verdict(code).known) for code in range(1, 173)] == expected
    assert (verdict(173).remedy, verdict(173).known) == ("person", False)


def test_manual_shows_the_table():
    manual = (Path(__file__).parents[2] / "docs/runbooks/triage-gpu-fault.md").read_text().partition("\n### ")[0]
    rows = re.findall(r"^\| (\d[^|]*) \| `(\w+)` \| `?(\w*)", manual, re.MULTILINE)

    shown = dict.fromkeys(XIDS, ("person", "")) | {x: (first, again) for xs, first, again in rows for x in codes_in(xs)}

    assert shown == {x: (r.first, r.again or "report" if r.first == "restart" else "") for x, r in XIDS.items()}


@pytest.mark.parametrize(
    ("faults", "restarted_for", "xid", "remedy"),
    [
        ([(144, "none"), (154, "reset")], [], 154, "restart"),
        ([(154, "drain_p2p"), (154, "reset"), (154, "none"), 154], [], 154, "restart"),
        ([(154, "reboot"), 79], [], 79, "report"),
        ([(154, "reset")], [154], 154, "report_if_approved"),
        ([(149, "reset")], [149], 149, "report_if_approved"),
        ([(154, "reset"), 74], [48, 154], 74, "restart"),
        ([(154, "reset"), 95], [95, 154], 95, "person"),
        ([(79, "none")], [], 79, "report"),
        ([12028], [12028], 12028, "report"),
    ],
)
def test_recovery_decides_unless_its_cause_does(faults, restarted_for, xid, remedy):
    finding = verdict(*faults, restarted_for=restarted_for)

    assert (finding.xid, finding.remedy) == (xid, remedy)


def test_sites_row_outranks_all_but_a_line_that_needs_no_recovery():
    rows = {144: "restart", 154: "person", 12028: "report"}
    faults = (144, (144, "none"), (154, "reset"), 12028)

    assert [verdict(fault, overrides=rows).remedy for fault in faults] == ["restart", "ignore", "person", "report"]


def test_run_that_began_with_the_first_table_keeps_its_verdicts_and_words():
    found = [verdict(code, table=FIRST_XIDS) for code in (37, 63, 144, 151)]

    assert [(finding.remedy, finding.summary) for finding in found] == [
        ("person", "Xid 37 (not a code that fleetmend knows)"),
        ("restart", "Xid 63 (a memory row is to be remapped)"),
        ("restart", "Xid 144 (an NVLink 5 error)"),
        ("person", "Xid 151 (not a code that fleetmend knows)"),
    ]
