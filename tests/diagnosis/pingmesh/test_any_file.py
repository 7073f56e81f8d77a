"""A loss that was read is the one that was written, and an NPU whose record is damaged is not taken for clean."""

import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetmend.diagnosis.pingmesh.csv_results import read_csv
from fleetmend.diagnosis.pingmesh.logs import read_log
from fleetmend.diagnosis.pingmesh.results import Address
from fleetmend.diagnosis.pingmesh.topology import UnreadableResults, parse_topology
from tests.damage import damages, seeded, with_wrong_values
from tests.diagnosis.pingmesh.writing import CSV_HEADER, START, Pod

faults = st.dictionaries(st.tuples(st.just("n1"), st.integers(0, 3)), st.integers(1, 100), max_size=2)
files = st.sampled_from([("mesh", "log"), ("ring", "log"), ("ring", "csv")])


def read(form, text):
    return read_csv("n1", text.encode()) if form == "csv" else read_log("n1", text.encode(), written_at=START)


def planted(generation, form, npus):
    """The file, and the losses in each of its three rounds."""
    pod = Pod(generation, 2, npus=4).run(3, npus=npus)
    losses = {
        npu: {
            Address(pod.servers[to[0]], to[1]): pod.states[0].lost(("n1", npu), to) / 100
            for _, targets in pod.tasks("n1", npu)
            for to in targets
        }
        for npu in range(4)
    }
    return getattr(pod, form)("n1").decode(), losses


@seeded
@given(files, faults)
def test_every_loss_is_read_as_written(file, npus):
    text, losses = planted(*file, npus)

    assert [each.losses for each in read(file[1], text).rounds] == [losses] * 3


@seeded
@given(files, faults, damages)
def test_damaged_file_is_refused_or_its_losses_are_true_and_its_gaps_known(file, npus, damage):
    text, losses = planted(*file, npus)

    with suppress(UnreadableResults):
        for each in read(file[1], damage(text)).rounds[1:]:
            for npu, found in each.losses.items():
                assert found.items() <= losses[npu].items()
                assert found == losses[npu] or npu in each.unsampled


def middle_round(change):
    """Of a mesh in which NPU 0 loses all that it sends to NPU 1."""
    pod = Pod("mesh", 1, npus=4).run(3, paths={(("n0", 0), ("n0", 1)): 100})
    lines = pod.log("n0").decode().splitlines(keepends=True)
    place = [n for n, line in enumerate(lines) if '"fail_pkt_num":100' in line][1]
    change(lines, place)
    return read_log("n0", "".join(lines).encode()).rounds[1]


@pytest.mark.parametrize("new", ["", "\0\0", "1²"])
def test_count_that_cannot_be_read_is_not_a_loss_of_nothing(new):
    def change(lines, place):
        lines[place] = lines[place].replace('"fail_pkt_num":100', f'"fail_pkt_num":{new}')

    found = middle_round(change)

    assert (Address(0, 1) in found.losses[0], found.unsampled) == (False, {0})


def test_npu_with_a_record_missing_is_not_fully_measured():
    assert middle_round(lambda lines, place: lines.pop(place)).unsampled == {0}


def test_records_that_have_lost_their_heading_are_not_another_npus():
    found = middle_round(lambda lines, place: lines.pop(place - 1))

    assert [npu for npu, targets in found.losses.items() if npu and any(targets.values())] == []


def test_last_line_from_a_far_year_does_not_move_the_rounds():
    log = Pod("ring").run(2).log("n0")
    last_line = b"[9999-03-02 09:00:10.000000][INFO] logger init success\n"

    assert read_log("n0", log + last_line, written_at=START).rounds == read_log("n0", log, written_at=START).rounds


@pytest.mark.parametrize(
    "row",
    [
        "0,0,-1,0,1,9,9,9,0,0,0,1787034054783",
        f"0,0,0,0,{2**32},9,9,9,0,0,0,1787034054783",
        "0,0,0,0,1,9,9,9,0,0,0,-787034054783",
    ],
)
def test_csv_row_with_an_impossible_number_is_refused(row):
    with pytest.raises(UnreadableResults, match="Line 2"):
        read_csv("n0", f"{CSV_HEADER}{row}\n".encode())


def test_csv_row_with_an_endless_delay_is_no_sample():
    (only,) = read_csv("n0", f"{CSV_HEADER}0,0,0,0,1,9,inf,9,0,0,0,1787034054783\n".encode()).rounds

    assert (only.losses, only.unsampled) == ({}, {0})


POD = Pod("ring", 2, npus=2, id="7")
TOPOLOGY = {(node, npu, POD.sdid(node, npu)) for node in POD.servers for npu in range(2)}


def is_refused_or_true(text):
    try:
        topology = parse_topology(text)
    except UnreadableResults:
        return True
    found = {(node, npu, sdid) for node, each in topology.nodes.items() for npu, sdid in each.npus.items()}
    # Names are free text.
    return {each[1:] for each in found} <= {each[1:] for each in TOPOLOGY}


@seeded
@given(damages)
def test_damaged_topology_is_refused_or_true(damage):
    assert is_refused_or_true(damage(json.dumps(json.loads(POD.topology()), indent=1)))


def test_topology_with_any_wrong_value_is_refused_or_true():
    for text in with_wrong_values(json.loads(POD.topology())):
        assert is_refused_or_true(text), text


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"65537"', "1e999", "inf"),
        ('"65537"', "true", "True"),
        ('"65537"', '"-1"', "-1"),
        ('"7"', "null", "no SuperPodID"),
    ],
)
def test_topology_with_an_impossible_value_names_it(old, new, cause):
    with pytest.raises(UnreadableResults, match=cause):
        parse_topology(POD.topology().replace(old, new))
