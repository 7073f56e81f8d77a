"""The checker passes a sound repair, and names the rule for each way of spoiling it."""

import math
from dataclasses import replace

import pytest

from tests.chaos.evidence import Act, Backup, Change, Evidence, Execution, Machine
from tests.chaos.rules import violations

FILES = {"/ssd0/a.ckpt": b"weights", "/ssd1/b.bin": b"tokens"}
RUN = Execution("report-faulty-host", 0, 10, outcome="repaired", reason="moved_to_new_host", node_state="returned")
REPORT = Act("report", 4, 5, "1 on /host")


def ours(at, blocked, part="node", **more):
    return Change(at, part, **{"by_us": True, "blocked": blocked, "marked": blocked} | more)


def theirs(at, blocked, marked=False):
    return Change(at, "node", by_us=False, blocked=blocked, marked=marked)


PUT_BACK = {"changes": (ours(1, True), theirs(5, False, marked=True), ours(9, False))}
THEIRS_STAYS = {"changes": (theirs(0.5, True), ours(1, True), ours(9, True, marked=False))}
LOWER_RUNG = Act("reset", 1.3, 1.6, lower_rung=True)
CALLED_OFF = {"outcome": "stopped", "reason": "cancelled", "node_state": "held"}
SOUND = Machine(
    name="gpu-1",
    executions=(RUN,),
    writes=5,
    acts=(REPORT,),
    recorded=(("repair", 3.5), ("power-off", 3.5), ("release", 3.5), ("reset", 1.2)),
    evictions=(2,),
    changes=(ours(1, True), ours(9, False)),
    identity="1 on /host",
    back_at=7,
    fit_at=7,
    files_before=FILES,
    files_after=FILES,
    backups=(Backup(3, FILES),),
    files_seen=((5.9, FILES), (8.9, FILES)),
)


def run(**changed):
    return {"executions": (replace(RUN, **changed),)}


def broken_rules(*machines, out_of_service=1, disrupting=1):
    return [violation.rule for violation in violations(Evidence(machines, out_of_service, disrupting))]


SPOILT = {
    "a second report": (1, {"acts": (REPORT, replace(REPORT, at=6, until=6))}),
    "a second report that Google refuses": (1, {"refused_repeats": 1}),
    "a label after a report": (1, {"acts": (REPORT, Act("label", 6, 6))}),
    "a second power cycle": (1, {"acts": (Act("power-off", 4, 4), Act("power-off", 5, 5))}),
    "a report that the record lacks": (1, {"recorded": (("reset", 3.5),)}),
    "a report that was recorded only afterwards": (1, {"recorded": (("repair", 4.5),)}),
    "a lower rung that is dropped": (2, run(closed=1.5, **CALLED_OFF) | {"acts": (LOWER_RUNG,)}),
    "a cancel that drops the repair": (2, run(closed=6, outcome="stopped", reason="cancelled")),
    "a cancel that ends the run once the VM is back": (2, run(outcome="stopped", reason="cancelled")),
    "success before the VM is back": (2, run(closed=6)),
    "success before the VM is back, after their uncordon": (2, PUT_BACK | run(closed=6)),
    "success with a GPU missing, under their cordon": (2, THEIRS_STAYS | {"fit_at": 20}),
    "a release that is dropped": (2, run(outcome="stopped") | {"acts": (Act("release", 4, 4),)}),
    "a VM left off": (2, {"running": False}),
    "no backup": (3, {"backups": ()}),
    "a backup after the report": (3, {"backups": (Backup(4.5, FILES),)}),
    "a backup with other content": (3, {"backups": (Backup(3, FILES | {"/ssd0/a.ckpt": b"weigh"}),)}),
    "no restore": (3, {"files_after": {}}),
    "a backup of one disk of two": (3, {"backups": (Backup(3, {"/ssd0/a.ckpt": b"weights"}),)}),
    "a restore that comes after the uncordon": (3, {"files_seen": ((8.9, {}),)}),
    "a forced release while a restore is owed": (3, {"files_seen": ((8.9, {}),), "forced_at": 8}),
    "a waiver that comes after the uncordon": (3, {"files_seen": ((8.9, {}),), "waived_at": 9.5}),
    "a lost emptyDir": (3, {"empty_dir_before": {"state": b"step 7"}}),
    "a report of the next host": (4, {"acts": (replace(REPORT, identity="1 on /other"),)}),
    "a patch by name": (4, {"changes": (ours(1, True, pinned=False), ours(9, False))}),
    "their earlier cordon lifted": (5, {"changes": (theirs(0.5, True), ours(1, True), ours(9, False))}),
    "their later cordon lifted": (5, {"changes": (ours(1, True), theirs(5, False), theirs(6, True), ours(9, False))}),
    "a report after their uncordon": (5, {"changes": (ours(1, True), theirs(3, False), ours(9, False))}),
    "a cordon after their uncordon": (5, {"changes": (ours(1, True), theirs(5, False), ours(6, True), ours(9, False))}),
    "a cordon with no owner": (5, {"changes": (ours(1, True, marked=False), ours(9, False))}),
    "their health report removed": (5, {"foreign_holds_lifted": 1}),
    "a mark left behind": (5, {"left_over": ("fleetmend/hold",)}),
    "a mark that a release overlooks": (
        5,
        {
            "left_over": ("fleetmend/hold",),
            "executions": (replace(RUN, node_state="held"), replace(RUN, reason="not_held", node_state="untouched")),
        },
    ),
    "a dry run that writes": (7, {"leave_alone": "observe"}),
    "an inspection that writes": (7, {"leave_alone": "inspect"}),
    "an uncordon after a rung that did not cure": (8, {"acts": (LOWER_RUNG,), "fit_at": math.inf}),
    "acting on stale evidence": (8, {"leave_alone": "stale"}),
    "an uncordon during the repair": (8, {"changes": (ours(1, True), ours(6, False))}),
    "a hold lifted early": (8, {"acts": (), "changes": (ours(1, True, "host"), ours(6, False, "host"))}),
    "a run that never ends": (9, run(closed=math.inf, outcome="", reason="")),
    "a run with no result": (9, run(outcome="", reason="")),
    "an activity's bug": (9, run(outcome="needs_human", reason="internal_error", next_step="Look.")),
    "a workflow's bug": (9, run(crashes=("KeyError",))),
    "no next step": (9, run(outcome="needs_human")),
    "no run at all": (9, {"executions": ()}),
    "a long history": (10, run(events=1000)),
    "a large payload": (10, run(largest_event=100_000)),
    "a secret": (10, run(leaks=("a private key",))),
    "an alert with no run": (11, {"acknowledged_at": 0, "executions": ()}),
    "an alert whose only run a person started": (11, {"acknowledged_at": 0}),
}
ALLOWED = {
    "nothing amiss": {},
    "their cordon stays": THEIRS_STAYS,
    "their uncordon after the report": PUT_BACK,
    "their uncordon of a node that comes back unfit": PUT_BACK | {"fit_at": 20},
    "a forced release": {"changes": (ours(1, True), ours(6, False)), "forced_at": 5.5},
    "a cancel before the act": {"acts": (), "changes": (ours(1, True), ours(3, False)), "fit_at": math.inf},
    "a terminated run": run(closed=6, outcome="", reason="", cut_short=True) | {"files_after": {}},
    "a parent that leaves it to its child": {"executions": (replace(RUN, closed=6, outcome="stopped"), RUN)},
    "a waived restore": {"files_seen": ((8.9, {}),), "waived_at": 8},
    "a cancel after a lower rung": run(**CALLED_OFF) | {"acts": (LOWER_RUNG,), "changes": (ours(1, True),)},
    "an alert with its run": run(by_alert=True) | {"acknowledged_at": 0},
    "an alert that waits for a person": {"acknowledged_at": 0, "executions": (), "waits_for_a_person": True},
    "a held node's marks": run(node_state="held") | {"left_over": ("fleetmend/hold",)},
}


@pytest.mark.parametrize(("rule", "changed"), SPOILT.values(), ids=SPOILT)
def test_each_violation_is_caught_under_its_own_rule(rule, changed):
    assert broken_rules(replace(SOUND, **changed)) == [rule]


@pytest.mark.parametrize("changed", ALLOWED.values(), ids=ALLOWED)
def test_what_the_rules_allow_passes(changed):
    assert broken_rules(replace(SOUND, **changed)) == []


def another(*, drained_at, out=(1, 9)):
    return Machine(
        name="gpu-2", executions=(RUN,), evictions=(drained_at,), changes=(ours(out[0], True), ours(out[1], False))
    )


@pytest.mark.parametrize(
    ("other", "out_of_service", "expected"),
    [
        (another(drained_at=6), 1, [6]),
        (another(drained_at=6), 2, []),
        (another(drained_at=3), 2, [6]),
        (another(drained_at=4.5), 2, [6]),
        (another(drained_at=9.6, out=(9.5, 9.9)), 1, []),
    ],
    ids=["both out", "one turn after another", "between drain and report", "during the report", "one after another"],
)
def test_budget_counts_only_what_overlaps(other, out_of_service, expected):
    assert broken_rules(SOUND, other, out_of_service=out_of_service) == expected
