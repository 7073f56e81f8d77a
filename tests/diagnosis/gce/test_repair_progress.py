from itertools import permutations

import pytest

from fleetmend.contracts.gce import Maintenance
from fleetmend.contracts.machines import Action, Operation
from fleetmend.contracts.repairs import Repair
from fleetmend.diagnosis.gce.repair_progress import advance, awaits_a_host, has_news, may_be_wiped
from fleetmend.diagnosis.gce.repair_verdict import judge_repair
from tests.diagnosis.gce.test_sending import MINUTE, T0, VM

START = Repair(pool="p", action=Action.REPORT, before=VM, since=T0)


def done(kind, minute):
    return Operation(
        name=kind, type=kind, status="DONE", inserted_at=T0 + minute * MINUTE, ended_at=T0 + minute * MINUTE
    )


def test_chain_may_come_in_any_order():
    chain = [
        done(Action.REPORT, 1),
        done("upcomingMaintenance", 2),
        done("terminateOnHostMaintenance", 3),
        done("automaticRestart", 4),
    ]
    moved = VM.model_copy(update={"host": "/b", "last_start": T0 + 4 * MINUTE})
    for order in permutations(chain):
        repair = START
        for operation in order:
            repair = advance(repair, moved, [operation])
        assert (repair.stage, repair.operations) == ("back", tuple(chain))


@pytest.mark.parametrize("cause", ["stop", "reset", "hostError"])
def test_restart_with_another_cause_is_not_the_repair(cause):
    restarted = VM.model_copy(update={"last_start": T0 + 3 * MINUTE})

    assert advance(START, restarted, [done(Action.REPORT, 1), done(cause, 2)]).stage == "marked"


@pytest.mark.parametrize(
    ("status", "listed_late", "stage"),
    [("TERMINATED", ["stop"], "marked"), ("TERMINATED", [], "back"), ("REPAIRING", ["stop"], "back")],
)
def test_persons_stop_that_is_listed_late_still_explains_the_restart(status, listed_late, stage):
    down = advance(START, VM.model_copy(update={"status": status}), [done(Action.REPORT, 1)])
    restarted = VM.model_copy(update={"last_start": T0 + 3 * MINUTE})

    assert advance(down, restarted, [done(kind, 2) for kind in listed_late]).stage == stage


def test_restart_without_any_report_is_not_the_repair():
    assert advance(START, VM.model_copy(update={"last_start": T0 + MINUTE}), []).stage == "marked"


def test_stop_that_a_start_has_undone_does_not_keep_the_vm_down():
    stopped_again = VM.model_copy(update={"status": "TERMINATED", "last_start": T0 + 3 * MINUTE})

    assert advance(START, stopped_again, [done(Action.REPORT, 1), done("stop", 2)]).stage == "stopped"


def test_automatic_restart_means_a_wiped_disk_even_with_the_old_start_time():
    assert may_be_wiped(advance(START, VM.model_copy(update={"host": "/b"}), [done("automaticRestart", 2)]))


@pytest.mark.parametrize(
    ("host", "moved"), [("b/s/h", False), ("///h", False), (None, False), ("/b/s/i", True), ("/c/s/h", True)]
)
def test_host_that_is_only_spelt_differently_has_not_moved(host, moved):
    before, after = (VM.model_copy(update={"host": text}) for text in ("/b/s/h", host))

    assert after.is_on_another_host_than(before) is moved


def with_notice(minute, reason="FAILURE_CUSTOMER_REPORTED", vm=VM):
    notice = Maintenance(status="PENDING", reasons=(reason,), window_start=T0 + minute * MINUTE)
    return vm.model_copy(update={"maintenance": notice})


@pytest.mark.parametrize(
    ("vm", "reported", "stage"),
    [
        (with_notice(10_000), True, "scheduled"),
        (with_notice(10_000), False, "scheduled"),
        (with_notice(10_000, "FAILURE_GPU_XID"), True, "scheduled"),
        (with_notice(10_000, "FAILURE_GPU_XID"), False, "marked"),
        (with_notice(10_000, "PLANNED_UPDATE"), True, "marked"),
        (with_notice(12), True, "marked"),
    ],
)
def test_repair_is_scheduled_only_when_a_report_has_led_to_a_later_window(vm, reported, stage):
    assert advance(START, vm, [done(Action.REPORT, 1)] * reported, T0 + MINUTE).stage == stage


def test_scheduled_repair_stays_so_as_its_window_opens_and_a_moved_window_is_news():
    first = advance(START, with_notice(10_000), [done(Action.REPORT, 1)], T0)
    later = advance(first, with_notice(10_000), [], T0 + 10_001 * MINUTE)

    assert (later.stage, has_news(first, later)) == ("scheduled", False)
    assert has_news(first, advance(first, with_notice(20_000), [], T0))


MEMBER = VM.model_copy(update={"instance_group": "zones/z/instanceGroupManagers/pool"})
IN_A_POOL = START.model_copy(update={"before": MEMBER, "gke_node": "gpu-1"})
RECREATED = MEMBER.model_copy(update={"id": "2", "last_start": T0 + 5 * MINUTE})


def test_vm_that_a_rival_recreates_on_the_faulty_host_is_not_repaired():
    unreported = advance(IN_A_POOL, RECREATED, [])
    repaired = advance(IN_A_POOL, RECREATED, [done(Action.REPORT, 1)])
    too_early = advance(IN_A_POOL, with_notice(10_000, vm=RECREATED), [done(Action.REPORT, 1)])

    verdicts = [judge_repair(repair, RECREATED, True, MINUTE).reason for repair in (unreported, repaired)]
    assert (verdicts, too_early.stage) == (["recreated_unreported", "repaired_in_place"], "scheduled")


def test_groups_failed_attempts_to_recreate_a_vm_are_no_news():
    gone = advance(IN_A_POOL, None, [done(Action.REPORT, 1)])
    attempt = RECREATED.model_copy(update={"status": "STAGING", "last_start": None})

    assert not has_news(gone, advance(gone, attempt, []))
    assert (awaits_a_host(gone, in_place=True), awaits_a_host(gone, in_place=False)) == (True, False)
