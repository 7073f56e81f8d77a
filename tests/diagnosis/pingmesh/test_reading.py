import json
from datetime import timedelta

import pytest

from fleetmend.contracts.pingmesh import Generation
from fleetmend.diagnosis.pingmesh.csv_results import read_csv
from fleetmend.diagnosis.pingmesh.logs import bytes_wanted, read_log
from fleetmend.diagnosis.pingmesh.results import Address
from fleetmend.diagnosis.pingmesh.topology import UnreadableResults, npu_of, parse_topology, server_of
from tests.diagnosis.pingmesh.writing import CSV_HEADER, START, Pod

BOM = b"\xef\xbb\xbf"
PREFIX = b"[2026-03-02 09:00:00.000000][INFO]     1       filewriter/file_manager_v2.go:101    "
UID = PREFIX + b'uid: ab, config: &types.HccspingMeshConfig{Activate:"on", TaskInterval:5}\n'


def test_an_sdid_names_its_server_and_npu():
    assert (server_of(64815119), npu_of(64815119)) == (15, 15)


def test_topology_needs_neither_version_nor_server_id():
    topology = parse_topology("\ufeff" + Pod("mesh", 2, id="7").topology())

    assert topology.super_pod == "7"
    assert [node.server for node in topology.nodes.values()] == [0, 5]
    assert topology.nodes["n0"].npus[0] == 0


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "not JSON"),
        ("[]", "not laid out"),
        ('{"NodeDeviceMap": {}}', "no SuperPodID"),
        ('{"SuperPodID": "0"}', "no NodeDeviceMap"),
        ('{"SuperPodID": "0", "Version": "A5"}', "A5 hardware"),
        ('{"SuperPodID": "0", "NodeDeviceMap": {"a": {"NpuInfoMap": {"0": {}}}}}', "A5 hardware"),
        ('{"SuperPodID": "0", "NodeDeviceMap": {"a": {"DeviceMap": {"0": "x"}}}}', "'x'"),
    ],
)
def test_a_bad_topology_is_refused_with_its_cause(text, cause):
    with pytest.raises(UnreadableResults, match=cause):
        parse_topology(text)


@pytest.mark.parametrize("generation", Generation)
def test_a_log_gives_its_rounds_generation_and_server(generation):
    results = read_log("n1", Pod(generation).run(2).run(1, npus={("n1", 2): 40}).log("n1"))

    assert (results.generation, results.server, results.interval) == (generation, 5, 1)
    assert [each.losses[0][Address(5, 2)] for each in results.rounds] == [0, 0, 0.4]


@pytest.mark.parametrize(
    "change",
    [
        lambda data: BOM + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: data.rstrip(),
        lambda data: data + b"\n\n",
    ],
    ids=["bom", "crlf", "no final newline", "blank lines"],
)
def test_an_editors_habits_change_nothing(change):
    pod = Pod("ring").run(3, npus={("n0", 2): 40})
    log, csv = pod.log("n0"), pod.csv("n0")

    assert read_log("n0", change(log)) == read_log("n0", log)
    assert read_csv("n0", change(csv)) == read_csv("n0", csv)


def test_records_that_were_written_again_with_spaces_read_the_same():
    log = Pod("mesh", 2, npus=4).run(2, npus={("n0", 2): 40}).log("n0")

    assert read_log("n0", log.replace(b'":', b'": ').replace(b',"', b', "')) == read_log("n0", log)


@pytest.mark.parametrize("generation", Generation)
def test_a_log_cut_anywhere_gives_only_whole_rounds(generation):
    log = Pod(generation, 2, npus=4).run(3, npus={("n0", 2): 100}).log("n0")
    whole = read_log("n0", log).rounds

    for place in range(0, len(log) // 3 - 40, 7):
        assert read_log("n0", log[: -place - 2]).rounds == whole[:2]
        assert read_log("n0", log[place + 40 :]).rounds == whole[1:]


def test_a_csv_cut_anywhere_gives_only_whole_rounds():
    csv = Pod("ring").run(3).csv("n1")
    whole = read_csv("n1", csv).rounds

    for place in range(2, len(csv) // 4, 3):
        assert read_csv("n1", csv[:-place]).rounds == whole[:2]


def test_the_files_time_anchors_a_local_clock():
    pod = Pod("ring", zone=8).run(3)
    written_at = START + timedelta(seconds=20)

    assert not read_log("n0", pod.log("n0")).zoned
    assert read_log("n0", pod.log("n0"), written_at=written_at).rounds[0].at == START


def test_the_start_of_summer_time_is_no_gap():
    log = Pod("ring").run(2).log("n0").replace(b"09:00:10.000000]", b"10:00:10.000000DST]")

    first, second = read_log("n0", log).rounds

    assert second.at - first.at == timedelta(seconds=10)


@pytest.mark.parametrize("nodes", [1, 48])
def test_the_tail_that_is_asked_for_holds_the_rounds(nodes):
    log = Pod("mesh", nodes).run(8).log("n0")

    assert len(read_log("n0", log[-bytes_wanted(nodes, 3) : -500]).rounds) >= 4


@pytest.mark.parametrize("data", [b"", PREFIX + b"n0.log's logger init success\n", UID])
def test_a_log_that_has_only_begun_has_no_rounds(data):
    assert read_log("n0", data).rounds == ()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"Mar  2 09:00:00 n0 kernel: hello\n", "not a pingmesh result log"),
        (bytes(range(256)), "not a pingmesh result log"),
        (UID + PREFIX + b"physicID: 0, taskID: 0\n" + PREFIX + json.dumps({"source_addr": "ab" * 16}).encode(), "A5"),
        (Pod("ring").run(1).log("n0").replace(b"192.0.2.199", b"ab" * 16), "A5"),
        (Pod("ring").run(1).log("n0").replace(b"192.0.2.199", b"10.0.0.1"), "'10.0.0.1', which is no NPU's"),
    ],
    ids=["syslog", "binary", "a5 header", "a5 address", "host address"],
)
def test_a_foreign_log_is_refused_with_its_cause(data, cause):
    with pytest.raises(UnreadableResults, match=cause):
        read_log("n0", data)


@pytest.mark.parametrize("spacing", [0.1, 10, 600])
@pytest.mark.parametrize("seed", range(20))
def test_csv_rows_fall_into_their_rounds_at_any_pace_and_with_absent_npus(spacing, seed):
    absent = {("n0", npu) for npu in range(8)}
    pod = Pod("ring", spacing=spacing, seed=seed).run(1, absent=absent).run(1).run(1, absent=absent).run(1)

    assert [len(each.losses) for each in read_csv("n0", pod.csv("n0")).rounds] == [8, 16, 8, 16]


def test_a_csv_that_rotated_between_two_reads_is_not_counted_twice():
    csv = Pod("ring").run(2).csv("n0")

    assert len(read_csv("n0", csv, csv).rounds) == 2


def test_a_csv_row_without_packets_is_no_sample():
    (only,) = read_csv("n0", Pod("ring").run(1, unsampled={("n0", 4)}).csv("n0")).rounds

    assert only.unsampled == {4}
    assert 4 not in only.losses


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("name,age\nAda,36\n", "no comma-separated column srcAddr"),
        (CSV_HEADER + "0,0,0,0,1,9,9,9,0,0,0,1.78E+12\n", "Line 2"),
        (CSV_HEADER + "0,0,0,0,1,9,9,9,0,0,60,1787034054783\n", "Line 2"),
        (CSV_HEADER + f"0,0,{'ab' * 16},0,1,9,9,9,0,0,0,1787034054783\n", "A5"),
    ],
)
def test_a_foreign_csv_is_refused_with_its_cause(text, cause):
    with pytest.raises(UnreadableResults, match=cause):
        read_csv("n0", text.encode())
