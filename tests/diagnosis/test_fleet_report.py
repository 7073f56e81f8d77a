import csv
from datetime import UTC, date, datetime, timedelta

from fleetmend.client.events import events_of
from fleetmend.contracts.guard import Caps, MachineRef
from fleetmend.contracts.guard_status import GuardStatus, Holder
from fleetmend.contracts.records import Outage, RunLine, SentCall
from fleetmend.contracts.results import RunStatus
from fleetmend.diagnosis.fleet_report import fleet_report, report_as_csv

START = datetime(2026, 6, 1, tzinfo=UTC)


def at(hour):
    return START + timedelta(hours=hour)


def run(
    name, began, ended, *, runbook="triage-gpu-fault", outcome="repaired", state="returned", took_over=False, **more
):
    status = {"run_id": f"{name}.{runbook}", "runbook": runbook, "target": name, "pool": "a", "started_at": at(began)}
    status |= {"outcome": outcome, "node_state": state, "phase_seconds": more.pop("phases", {})}
    machine = MachineRef(key=name, pool="a", accelerators=8)
    more |= {"sent": [SentCall(action=action, at=at(began)) for action in more.get("sent", ())]}
    line = RunLine(
        execution=f"{name}{began}",
        status=RunStatus(**status),
        began_at=at(began),
        ended_at=at(ended),
        evidence_at=at(began),
        outage=None if state == "untouched" else Outage(since=at(began), machine=machine, took_over=took_over),
        **more,
    )
    return events_of(f"a/{name}", [line])[0]


def report(*events, held=(), out_since=0, pool=None):
    known = {"pool": "a", "node": None, "run_id": "r", "state": "held", "disrupting": False, "reason": ""}
    guard = GuardStatus(
        caps=Caps(),
        pauses=(),
        holders=[Holder(machine=name, since=START, out_since=at(out_since), **known) for name in held],
    )
    return fleet_report(events, guard, START, at(500), pool)


def test_releases_routine_work_and_bystanders_of_a_sub_block_are_no_faults():
    found = report(
        run("gpu-1", 0, 1, cause="Xid 79"),
        run("gpu-1", 2, 3, runbook="release-node"),
        run("gpu-1", 4, 5, runbook="reboot-node", outcome="needs_human", state="held"),
        run("gpu-2", 0, 9, runbook="report-faulty-sub-block", notes={"summons": {}}),
        run("gpu-3", 0, 1, outcome="refused", state="untouched"),
        run("gpu-4", 340, 341, outcome="needs_human", state="untouched", cause="Xid 999"),
    )

    assert (found.by_cause, found.by_outcome) == ({"Xid 79": 1, "Xid 999": 1}, {"repaired": 1, "needs_human": 1})
    assert found.by_week == {date(2026, 6, 1): 1, date(2026, 6, 8): 0, date(2026, 6, 15): 1}
    assert (found.accelerator_hours_lost, found.lemon_machines) == ({"a": 8}, ())
    assert report(run("gpu-1", 0, 1), pool="b").faults == 0


def test_run_and_its_retry_are_one_repair_whose_time_is_all_accounted_for():
    retry = {"retry": {"execution": "gpu-10", "first_started_at": START.isoformat()}}
    first = {"rungs": ["gpu_reset", "restarted"], "phases": {"awaiting_approval": 1800, "draining": 1800}}
    second = {"sent": ["reportHostAsFaulty"], "phases": {"repairing": 7200}, "notes": retry, "took_over": True}

    found = report(run("gpu-1", 0, 1, outcome="needs_human", state="held", **first), run("gpu-1", 4, 6, **second))

    stages = {stage: seconds / 3600 for stage, seconds in found.repair_seconds_by_stage.items() if seconds}
    assert (found.faults, found.median_repair_seconds, found.accelerator_hours_lost) == (1, 6 * 3600, {"a": 48})
    assert stages == {"approval": 0.5, "drain": 0.5, "provider": 2, "before_retry": 3}
    cured = {rung: (tally.cured, tally.tried) for rung, tally in found.rungs.items()}
    assert cured == {"gpu_reset": (0, 1), "reboot": (0, 1), "provider": (1, 1)}


def test_held_machine_costs_hours_until_its_release_or_now_but_not_after_a_person_put_it_back():
    held = run("gpu-1", 0, 1, outcome="needs_human", state="held")
    release = run("gpu-1", 9, 10, runbook="release-node", took_over=True)

    lost = [
        each.accelerator_hours_lost["a"] / 8
        for each in (
            report(held, release),
            report(held, held=["gpu-1"]),
            report(held),
            report(held, run("gpu-1", 90, 92)),
        )
    ]

    assert lost == [10, 500, 1, 3]
    assert report(held, held=["gpu-1"], out_since=499).accelerator_hours_lost == {"a": 8}


def test_machine_that_was_out_before_the_period_costs_its_hours_in_it_and_is_no_new_fault():
    held, repaired = run("gpu-1", -900, -899, outcome="needs_human", state="held"), run("gpu-2", -50, -49)

    found = report(held, repaired, held=["gpu-1"], out_since=-900)

    assert (found.faults, found.accelerator_hours_lost) == (0, {"a": 4000})


def test_lemons_are_ranked_and_a_host_is_followed_from_one_vm_to_the_next():
    faults = [("gpu-1", "/h1"), ("gpu-2", "/h1"), ("gpu-2", "/h2"), ("gpu-2", None), ("=gpu", None), ("=gpu", None)]

    found = report(*(run(name, n, n + 1, host=host, cause=f"=cause {n}") for n, (name, host) in enumerate(faults)))

    assert [(each.name, len(each.faults)) for each in found.lemon_machines] == [("a/gpu-2", 3), ("a/=gpu", 2)]
    (host,) = found.lemon_hosts
    assert (host.name, [fault.machine for fault in host.faults]) == ("/h1", ["a/gpu-2", "a/gpu-1"])
    assert ["faults_by_cause", "'=cause 0", "1"] in csv.reader(report_as_csv(found).splitlines())


def test_running_it_again_on_a_machine_that_is_still_held_is_the_same_fault():
    expired = run("gpu-1", 0, 1, outcome="needs_human", state="held")

    found = report(expired, run("gpu-1", 2, 3, took_over=True), run("gpu-1", 10, 13))

    assert (found.by_outcome, found.median_repair_seconds) == ({"repaired": 2}, 3 * 3600)
