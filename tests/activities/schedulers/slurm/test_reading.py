"""What other releases and larger sites print, which the test controller cannot be made to."""

import pytest

from fleetmend.activities.schedulers.slurm.jobs import parse_jobs
from fleetmend.activities.schedulers.slurm.nodes import parse_nodes
from fleetmend.activities.schedulers.slurm.site import Site
from fleetmend.diagnosis.readiness import is_another_boot

OURS = "fleetmend: repairing hold=h run=r"


def read(state="IDLE", gres="(null)", tail=""):
    (node,) = parse_nodes(f"NodeName=gpu-1 Arch=x86_64\n   Gres={gres}\n   State={state} Weight=1\n{tail}\n")
    return node.as_node("opt-out")


@pytest.mark.parametrize(
    ("reason", "ours"),
    [
        (f"{OURS} : reboot issued : Not responding [slurm@2026-01-31T09:00:00]", True),
        (f"{OURS} [root@09:00]\n   Comment=x\n   InstanceId=1", True),
        (f"{OURS} : bad DIMM [root@09:00]", False),
        (f"{OURS} [root@09:00]\n          and a bad DIMM", False),
        (f"{OURS} since=yesterday", False),
        ("fleetmend: keep out [root@09:00]", False),
    ],
)
def test_reason_is_ours_only_if_nobody_but_slurm_added_to_it(reason, ours):
    node = read("DOWN+DRAIN", tail=f"   Reason={reason}")
    assert (node.mark is not None, node.foreign_cordon is None) == (ours, ours)


def test_reason_that_some_releases_keep_after_our_resume_is_none():
    (node,) = parse_nodes("NodeName=gpu-1\n   State=IDLE\n   Reason=fleetmend: returned [root@09:00]\n")
    assert (node.mark, node.has_foreign_reason) == (None, False)


def test_comment_that_looks_like_fields_is_not_read():
    node = read(tail=f"   Comment=State=DOWN+DRAIN Reason={OURS}")
    assert (node.cordoned, node.mark) == (False, None)


@pytest.mark.parametrize(
    ("state", "ready"),
    [
        ("MIXED+CLOUD+PLANNED", True),
        ("IDLE+DRAIN+NOT_RESPONDING", False),
        ("IDLE+CLOUD+POWERED_DOWN", False),
        ("ALLOCATED+CLOUD+POWERING_UP", False),
        ("UNKNOWN", None),
    ],
)
def test_node_is_ready_only_while_slurmd_responds(state, ready):
    assert read(state).ready is ready


@pytest.mark.parametrize(
    ("gres", "count"), [("gpu:h100:4(S:0,1),gpu:a100:2(S:2-3),shard:64", 6), ("gpu", 1), ("(null)", None)]
)
def test_gpus_of_every_type_are_counted(gres, count):
    assert read(gres=gres).accelerators == count


def test_interactive_job_is_bare_until_it_is_completing():
    jobs = parse_jobs("7|COMPLETING|bob|1|1|0|\n8+1|RUNNING|alice|2|1|0|\n")
    assert [(job.whole_id, job.bare) for job in jobs] == [("8", True), ("7", False)]


@pytest.mark.parametrize(
    ("state", "pending"),
    [("ALLOCATED+CLOUD+POWER_DOWN", False), ("IDLE+COMPLETING+POWER_DOWN", True), ("IDLE+POWERED_DOWN", False)],
)
def test_power_down_is_in_the_way_only_if_no_job_can_put_it_off(state, pending):
    assert read(state).powers_down_when_idle is pending


YIELDING = ["Epilog error", "Prolog error", "Job env setup error", "Duplicate jobid", "Epilog error : Not responding"]
OVERWRITING = [
    "Kill task failed",
    "Kill task failed (JobId=4711 StepId=batch)",
    "Job step not running (JobId=4711 StepId=0)",
    "SlurmdSpoolDir is full",
    "gres/gpu count reported lower than configured (7 < 8)",
    "gres/gpu:h100 count too low (7 < 8), Low RealMemory (reported:900 < 100.00% of configured:1000)",
]
TOOLKITS = ["Instance terminated", "Preempted instance : Not responding"]
PEOPLES = ["Epilog error, ask bob", "Kill task failed : keep", "Low CPUs?", "Reboot ASAP", "Repair failed"]


def drained(reason, note=None):
    return read("IDLE+DRAIN", tail=f"   Reason={reason} [root@09:00]" + (f"\n   Comment=x ({note})" if note else ""))


@pytest.mark.parametrize("reason", YIELDING + OVERWRITING + TOOLKITS + PEOPLES)
def test_whose_drain_it_is(reason):
    # slurmsync drains nothing, so under its reason lies somebody's drain.
    assert (drained(reason).foreign_cordon is None) == (reason in YIELDING + OVERWRITING)
    # Slurm would have kept our reason, so someone resumed the node before it wrote one of the yielding ones.
    assert (drained(reason, OURS).mark is not None) == (reason in OVERWRITING + TOOLKITS)


@pytest.mark.parametrize("reason", OVERWRITING + TOOLKITS)
def test_drain_that_we_saw_to_be_a_persons_stays_theirs_when_its_reason_is_overwritten(reason):
    node = drained(reason, f"{OURS} theirs=bad%20DIMM")
    assert (node.mark, node.foreign_cordon) == (None, 'a drain with the reason "bad DIMM"')


def test_jobs_failure_on_a_node_that_we_left_empty_is_not_our_drain():
    note = OURS.replace("repairing", "validating")
    assert (drained("Kill task failed", note).mark, drained("Instance terminated", note).mark.hold_id) == (None, "h")


@pytest.mark.parametrize(
    ("new", "another"),
    [("2026-01-31T23:58", False), ("2026-02-01T00:00", False), (None, False), ("2026-02-01T00:01", True)],
)
def test_boot_time_that_slips_by_a_minute_is_the_same_boot(new, another):
    assert is_another_boot("2026-01-31T23:59", new) is another


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({}, "Listing the node under SuspendExcNodes"),
        ({"SuspendExcStates": "(null)"}, "scontrol reconfigure"),
        ({"SuspendExcStates": "DRAIN"}, None),
        ({"SuspendExcStates": "(null)", "ReconfigFlags": "KeepPowerSaveSettings"}, None),
        ({"SuspendProgram": "(null)"}, None),
    ],
)
def test_power_saving_is_a_risk_only_where_a_run_cannot_keep_it_off(settings, said):
    site = Site({"SuspendProgram": "/suspend"} | settings)
    assert site.exposes_held_nodes is bool(said)
    assert not said or said in site.power_saving_risk("gpu-1", has_jobs=True)


def test_comment_of_several_lines_is_read_whole_and_without_our_note():
    tail = f"   Comment=rack 4\nslot 2 ({OURS}), added later\n   InstanceId=1 InstanceType=a3\n\n"
    (node,) = parse_nodes(f"NodeName=gpu-1\n   State=IDLE\n{tail}")
    assert (node.comment, node.note.mark.hold_id) == ("rack 4\nslot 2, added later", "h")
