"""Slurm's commands print people's text unquoted, and a site's `slurm.prefix` stands between them and us."""

from dataclasses import dataclass
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetmend.activities.errors import Permanent, Transient
from fleetmend.activities.schedulers.slurm.client import SlurmClient, SlurmReply
from fleetmend.activities.schedulers.slurm.jobs import Job, parse_jobs
from fleetmend.activities.schedulers.slurm.nodes import parse_nodes
from fleetmend.activities.schedulers.slurm.notes import Note, read_note
from fleetmend.activities.schedulers.slurm.site import Site, read_site, spared_nodes
from fleetmend.activities.schedulers.slurm.steering import Waiter
from fleetmend.config.slurm import SlurmSettings
from fleetmend.contracts.nodes import Mark, NodePhase
from tests.damage import damages, free_text, seeded

OURS = "fleetmend: repairing hold=h run=r"
AT = "2026-01-31T09:00:00"
FORGERIES = ("x", " State=DOWN", " Weight=9", " NodeName=gpu-9", " Partitions=other", " Gres=gpu:1", " [bob@09:00]")


@dataclass
class Shown:
    """A node as scontrol lays it out. It indents the further lines of a reason, and of nothing else."""

    name: str = "gpu-1"
    state: str = "IDLE+DRAIN"
    reason: str = ""
    comment: str = ""
    extra: str = ""
    label: str = "N/A"
    os: str = "Linux"

    def __str__(self):
        first, *further = [line for line in self.reason.split("\n") if line] or [""]
        lines = [
            f"NodeName={self.name} Arch=x86_64 CoresPerSocket=1 ",
            "AvailableFeatures=a3",
            "Gres=gpu:h100:8(S:0-1)",
            f"NodeAddr=10.0.0.1 NodeHostName={self.name} Version=22.05.8",
            f"OS={self.os} ",
            f"State={self.state} ThreadsPerCore=1 TmpDisk=0 Weight=7 Owner=N/A MCS_label={self.label}",
            "Partitions=train ",
            first and f"Reason={first} [root@corp@{AT}]",
            *(f"       {line}" for line in further),
            self.comment and f"Comment={self.comment}",
            self.extra and f"Extra={self.extra}",
        ]
        return "\n   ".join(filter(None, lines)) + "\n\n"


def is_unreadable(error):
    return error.reason == "scheduler_unreadable"


states = st.sampled_from(["IDLE", "MIXED+CLOUD", "IDLE+DRAIN", "DOWN+DRAIN+NOT_RESPONDING"])
nodes = st.builds(
    Shown,
    state=states,
    reason=free_text(*FORGERIES, "\n", "\nNodeName=gpu-9", "\n   Comment=x"),
    comment=free_text(*FORGERIES, "\nx", "\n\nx", "\nNodeName=gpu-9 State=IDLE", "\nReason=x"),
    extra=free_text(*FORGERIES, "\nNodeName=gpu-9", f"\n   Comment=({OURS})", f"\n   Reason={OURS}"),
    label=free_text(*FORGERIES),
    os=free_text(*FORGERIES),
)
words = free_text("x", "\n", " ready", " theirs=", "%20", "/", ":", most=3)
ids = words.filter(bool)
notes = st.builds(
    Note,
    st.builds(
        Mark,
        hold_id=ids,
        run_id=ids,
        phase=st.sampled_from(NodePhase),
        since=st.sampled_from([None, datetime(2026, 1, 31, 9, tzinfo=UTC)]),
    ),
    was=words,
    theirs=st.none() | words,
    pinned=st.booleans(),
    spared=st.booleans(),
    suspended=st.sampled_from([(), ("7",), ("7", "12_3")]),
    boot=st.sampled_from([None, AT[:16]]),
    ready=st.booleans(),
)


@seeded
@given(nodes)
def test_free_text_forges_no_field_and_no_node(shown):
    node, neighbour = parse_nodes(f"{shown}{Shown('gpu-2')}")

    assert (node.name, node.host, neighbour.name) == ("gpu-1", "gpu-1", "gpu-2")
    assert (node.state, node.weight, node.partitions) == (set(shown.state.split("+")), 7, {"train"})
    assert (node.reason, node.comment, node.note) == (" ".join(shown.reason.split()), shown.comment, None)
    assert node.reason_time == (AT if shown.reason.strip("\n") else "")
    assert node.as_node("opt-out").accelerators == 8


@seeded
@given(notes, free_text("x", "\nx", "(fleetmend: "), ids)
def test_note_and_waiter_come_back_as_written_and_leave_the_comment_as_it_was(note, comment, run):
    waiter = Waiter(run, run)

    (node,) = parse_nodes(str(Shown(reason=note.text, comment=note.after(waiter.after(comment)))))

    assert (node.note_in_reason, node.note_in_comment, node.waiter, node.comment) == (note, note, waiter, comment)


@seeded
@given(notes, damages)
def test_damaged_note_is_not_ours_or_can_be_written_again(note, damage):
    found = read_note(damage(note.text))

    assert found is None or (read_note(found.text) == found and all(found.suspended))


@seeded
@given(states, states, damages)
def test_damaged_listing_is_refused_or_gives_no_node_anothers_state(one, other, damage):
    try:
        found = parse_nodes(damage(f"{Shown('a', one)}{Shown('b', other, reason='bad DIMM')}"))
    except Permanent as error:
        found = error

    if isinstance(found, Permanent):
        assert is_unreadable(found)
    else:
        drained = {node.name: node.as_node("opt-out").cordoned for node in found}
        assert all(
            drained.get(name, "DRAIN" in state) == ("DRAIN" in state) for name, state in (("a", one), ("b", other))
        )


@pytest.mark.parametrize("listed", [",", "7,", "\u0667"])
def test_note_that_lists_what_is_no_job_is_not_ours(listed):
    assert read_note(f"{OURS} suspended={listed}") is None


def test_record_that_was_pasted_into_a_comment_is_no_node():
    comment = "was:\nNodeName=gpu-2 State=IDLE"

    assert [(node.name, node.comment) for node in parse_nodes(str(Shown(comment=comment)))] == [("gpu-1", comment)]


def test_record_after_a_blank_line_in_a_comment_does_not_take_our_note_away():
    comment, note = "was:\n\nNodeName=gpu-9 State=IDLE", read_note(OURS)

    (node,) = parse_nodes(str(Shown(comment=note.after(comment))), only_one=True)

    assert (node.name, node.comment, node.note) == ("gpu-1", comment, note)


def test_jobs_label_does_not_change_its_nodes_state():
    (node,) = parse_nodes(str(Shown(state="MIXED+DRAIN", label="x State=IDLE")))

    assert node.state == {"MIXED", "DRAIN"}


def test_note_in_the_extra_field_is_not_ours():
    (node,) = parse_nodes(str(Shown(extra=f"x\n   Comment=({OURS})")))

    assert (node.note, node.comment) == (None, "")


def test_prefix_that_gives_scontrol_a_terminal_changes_nothing():
    output = f"{Shown(reason=OURS, comment='rack 4')}{Shown('gpu-2')}"

    assert parse_nodes(output.replace("\n", "\r\n")) == parse_nodes(output)


@pytest.mark.parametrize(
    "output",
    [
        str(Shown()).partition("+DRAIN")[0],
        str(Shown()) + str(Shown(state="IDLE")).partition("\n")[2],
        str(Shown(comment="x\n\nNodeName=gpu-2 State=IDLE")) + str(Shown("gpu-2")),
        str(Shown(name="")),
        str(Shown()).replace("Weight=7", "Weight=²"),
        str(Shown()).replace("Weight=7", f"Weight={'9' * 5000}"),
        str(Shown()).replace("DRAIN", "DR\ufffdIN"),
    ],
    ids=["cut", "two states", "node twice", "no name", "odd weight", "huge weight", "odd flag"],
)
def test_listing_that_leaves_doubt_is_refused(output):
    with pytest.raises(Permanent, check=is_unreadable):
        parse_nodes(output)


jobs = st.builds(
    Job,
    st.sampled_from(["7", "12_3", "8+1"]),
    st.sampled_from(["RUNNING", "COMPLETING", "SUSPENDED"]),
    st.sampled_from(["bob", "ann lee@corp", "zoë", "1001"]),
    st.sampled_from(["1", "2K"]),
    st.booleans(),
)


def queue(listed):
    return "".join(f"{job.id}|{job.state}|{job.user}|{job.nodes}|{job.requeueable:d}|1|\n" for job in listed)


@seeded
@given(st.lists(jobs, min_size=1, max_size=3), damages)
def test_jobs_are_read_as_listed_and_damage_names_no_other(listed, damage):
    assert sorted(parse_jobs(queue(listed)), key=repr) == sorted(listed, key=repr)
    try:
        found = parse_jobs(damage(queue(listed)))
    except Permanent as error:
        found = error

    if isinstance(found, Permanent):
        assert is_unreadable(found)
    else:
        assert {(job.id, job.requeueable) for job in found} <= {(job.id, job.requeueable) for job in listed}


@pytest.mark.parametrize("line", ["\u0667|RUNNING|bob|1|1|1|", "7|RUNNING|bob|1|\u0660|1|", "7|RUNNING|bob|1|00|1|"])
def test_job_with_a_number_that_squeue_would_not_print_is_refused(line):
    with pytest.raises(Permanent, check=is_unreadable):
        parse_jobs(line)


@dataclass
class Printing:
    output: str

    async def run(self, program, *arguments):
        return SlurmReply(program, True, self.output, "")


@pytest.mark.parametrize("output", ["", "Welcome!\n", "ReturnToService         = 2\n"])
async def test_config_that_is_cut_short_does_not_pass_for_a_site_without_power_saving(output):
    with pytest.raises(Permanent, check=is_unreadable):
        await read_site(Printing(output))


@pytest.mark.parametrize("output", ["", "Invalid hostlist: gpu-[1-\n"])
async def test_hostlist_that_was_not_expanded_is_refused(output):
    with pytest.raises(Permanent, check=is_unreadable):
        await spared_nodes(Printing(output), Site({"SuspendExcNodes": "gpu-[1-"}))


@pytest.mark.parametrize(
    "said", ["Zero Bytes were transmitted or received", "Unexpected missing socket error", "Message receive failure"]
)
async def test_controller_that_hangs_up_is_tried_again(said):
    client = SlurmClient(SlurmSettings(), 30)

    with pytest.raises(Transient, match=said):
        await client.run("sh", "-c", f"echo slurm_load_ctl_conf error: {said} >&2; exit 1")
