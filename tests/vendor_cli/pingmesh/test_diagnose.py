import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from fleetmend.diagnosis.pingmesh.topology import UnreadableResults
from fleetmend.vendor_cli.pingmesh.diagnose import diagnose
from tests.diagnosis.pingmesh.writing import Pod

DEAD = {("n1", 5): 100}


def run(folder, *options):
    result = CliRunner().invoke(diagnose, [str(folder), *options], catch_exceptions=False)
    assert result.exit_code == 0
    return result.output


def report(folder):
    return json.loads(run(folder, "--json"))


def found(folder, key="findings"):
    return [(each["kind"], each["node"], *each["npus"]) for each in report(folder)[key]]


def config_map(name, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def test_people_get_a_grid_a_next_step_and_what_was_not_measured(tmp_path):
    output = run(Pod("ring", 2).run(3, npus=DEAD, absent={("n0", 0)}).copy_to(tmp_path))

    assert "n0   ?  .  .  .  .  .  .  .  .  .  .  .  .  .  .  .\n" in output
    assert "n1   .  .  .  .  .  X  .  .  .  .  .  .  .  .  .  .   dead_npu\n" in output
    assert "1. dead_npu: n1 NPU 5 for 3 rounds" in output
    assert "Next      Isolate it" in output
    assert "Paths between nodes" in output
    assert "n0 NPU 0: no sample" in output


def test_the_installed_command_exits_0_with_a_fault_and_2_with_nothing_to_judge(tmp_path):
    command = [Path(sys.executable).with_name("fleetmend"), "pingmesh", "diagnose", tmp_path, "--json"]
    empty = subprocess.run(command, capture_output=True)
    Pod("ring").run(3, npus=DEAD).copy_to(tmp_path)
    faulty = subprocess.run(command, capture_output=True)

    assert (empty.returncode, faulty.returncode) == (2, 0)
    assert "empty" in json.loads(empty.stdout)["error"]
    assert json.loads(faulty.stdout)["findings"][0]["npus"] == [5]


def test_a_blip_in_the_last_round_is_not_listed_as_a_fault(tmp_path):
    Pod("ring").run(4).run(1, npus=DEAD).copy_to(tmp_path)

    assert (found(tmp_path), found(tmp_path, "too_recent")) == ([], [("dead_npu", "n1", 5)])
    assert "for 1 round, too short to act on" in run(tmp_path)


def test_a_fault_that_fills_a_short_copy_is_listed_unconfirmed(tmp_path):
    (finding,) = report(Pod("ring").run(2, npus=DEAD).copy_to(tmp_path))["findings"]

    assert (finding["kind"], finding["confirmed"]) == ("dead_npu", False)


@pytest.mark.parametrize("backups", [".", "old"])
def test_a_round_that_rotation_split_is_joined_again(tmp_path, backups):
    lines = Pod("ring").run(3, npus=DEAD).log("n1").splitlines(keepends=True)
    (tmp_path / backups).mkdir(exist_ok=True)
    (tmp_path / backups / "n1-2026-03-02T01-00-10.174.log").write_bytes(b"".join(lines[:41]))
    (tmp_path / backups / "n1-2026-03-02T01-00-20.174.log").write_bytes(b"".join(lines[41:80]))
    (tmp_path / "n1.log").write_bytes(b"".join(lines[80:]))

    (finding,) = report(tmp_path)["findings"]

    assert (finding["node"], finding["rounds"]) == ("n1", 3)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_that_came_through_windows_read_the_same(tmp_path, encoding):
    pod = Pod("ring").run(3, npus=DEAD)
    pod.copy_to(tmp_path)
    (tmp_path / "n1.log").unlink()
    (tmp_path / "ping_result_5.csv").write_bytes(pod.csv("n1"))
    (tmp_path / "topology.yaml").write_text(yaml.dump(config_map("super-pod-0", superPodDevice=pod.topology())))
    clean = report(tmp_path)

    for path in tmp_path.iterdir():
        path.write_text(path.read_text(), encoding=encoding, newline="\r\n")

    assert report(tmp_path) == clean
    assert found(tmp_path) == [("dead_npu", "n1", 5)]


@pytest.mark.parametrize("topology", [True, False])
def test_superpods_with_the_same_server_numbers_are_kept_apart(tmp_path, topology):
    pods = [Pod("mesh", 3).run(3, npus=DEAD), Pod("mesh", 3, prefix="m", id="1", zone=5).run(3, uplinks={"m2"})]
    for pod in pods:
        pod.copy_to(tmp_path)
    if topology:
        items = [config_map(f"super-pod-{pod.id}", superPodDevice=pod.topology()) for pod in pods]
        (tmp_path / "all.json").write_text(json.dumps({"kind": "List", "items": items}))

    assert sorted(found(tmp_path)) == [("dead_npu", "n1", 5), ("uplink", "m2")]


def test_a_copy_of_the_shared_storage_is_placed_by_its_folders(tmp_path):
    for pod in (Pod("ring", 2).run(3), Pod("ring", 2, prefix="m", id="1").run(3, npus={("m1", 2): 50})):
        folder = tmp_path / "cluster" / f"super-pod-{pod.id}"
        folder.mkdir(parents=True)
        (folder / f"super-pod-{pod.id}.json").write_text(pod.topology())
        (folder / "network_fault.json").write_text("Detection 1 result(...):\n[]")
        for node, server in pod.servers.items():
            (folder / f"ping_result_{server}.csv").write_bytes(pod.csv(node))
    (tmp_path / "ping_result_5.csv").write_bytes(pod.csv("m1"))

    document = report(tmp_path)

    assert [(each["node"], each["super_pod"]) for each in document["findings"]] == [("m1", "1")]
    (skipped,) = document["skipped"]
    assert "Several SuperPoDs have a server 5" in skipped["reason"]


def test_a_dead_nodes_csv_is_aged_by_the_others_csvs_and_not_by_their_local_clocks(tmp_path):
    pod = Pod("ring", zone=8).run(3).run(5, down={"n1"})
    pod.copy_to(tmp_path)
    (tmp_path / "super-pod-0.json").write_text(pod.topology())
    (tmp_path / "n1.log").unlink()
    for node, server in pod.servers.items():
        (tmp_path / f"ping_result_{server}.csv").write_bytes(pod.csv(node))

    assert found(tmp_path) == [("silent", "n1")]


def test_without_topology_a_node_with_no_log_goes_by_its_server_number(tmp_path):
    Pod("mesh").run(3, down={"n1"}).copy_to(tmp_path)

    assert found(tmp_path) == [("dead_peer", "server-5")]


FOREIGN = {
    "syslog.log": (b"Mar  2 09:00:00 kernel: hello\n", "not a pingmesh result log"),
    "a5.log": (b"[2026-03-02 09:00:00.000000][INFO]     1       a.go:1    physicID: 0, taskID: 0\n", "A5 hardware"),
    "people.csv": (b"name,age\nAda,36\n", "column srcAddr"),
    "notes.txt": (b"hello", "name is not that of"),
    "logs.tgz": (b"\x1f\x8b", "Unpack it"),
    "broken.yaml": (b"a: [", "not valid YAML"),
    "package.json": (b'{"name": "x"}', "neither a ConfigMap"),
    "super-pod-3.json": (b'{"SuperPodID": "3", "Version": "A5"}', "A5 hardware"),
    "fault.json": (json.dumps(config_map("pingmesh-fault-n1", PublicFault="{")).encode(), "pingmesh-fault-n1"),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_a_foreign_file_is_an_error_alone_and_is_skipped_beside_good_logs(tmp_path, name):
    data, cause = FOREIGN[name]
    (tmp_path / name).write_bytes(data)
    with pytest.raises(UnreadableResults, match=f"{name}: .*{cause}"):
        run(tmp_path)

    Pod("ring").run(3, npus=DEAD).copy_to(tmp_path)

    assert found(tmp_path) == [("dead_npu", "n1", 5)]
    assert f"{name}: " in run(tmp_path)


def test_logs_without_a_round_are_no_clean_bill(tmp_path):
    (tmp_path / "n0.log").touch()

    with pytest.raises(UnreadableResults, match="n0 hold no complete round"):
        run(tmp_path)


def test_what_clusterd_has_isolated_is_shown(tmp_path):
    fault = {"resource": "pingmesh", "devIds": [5], "faultId": "abcdefgh", "faultCode": "220001001"}
    faults = json.dumps({"n1": [fault | {"level": "SeparateNPU", "faultTime": 1772442000}]})
    (tmp_path / "summary.yaml").write_text(yaml.dump(config_map("statistic-fault-info", PublicFaults=faults)))

    output = run(Pod("mesh").run(3, npus=DEAD).copy_to(tmp_path))

    assert "Already isolated\n   n1 NPU 5: SeparateNPU, from pingmesh (summary.yaml)" in output


def copied(folder, generation="mesh", **names):
    """A SuperPoD with a dead NPU on n1, and its topology, in which the nodes may go by other `names`."""
    pod = Pod(generation, 3, npus=8).run(3, npus=DEAD)
    topology = json.loads(pod.topology())
    topology["NodeDeviceMap"] = {names.get(node, node): entry for node, entry in topology["NodeDeviceMap"].items()}
    (pod.copy_to(folder) / "super-pod-0.json").write_text(json.dumps(topology))
    return folder


@pytest.mark.parametrize(
    ("generation", "node", "file"),
    [
        ("mesh", "n1", "N1.log"),
        ("ring", "n1", "N1.LOG"),
        ("ring", "n1", "n1.corp.example.log"),
        ("ring", "n1.cluster.local", "n1.log"),
        ("ring", "n1.cluster.local", "N1.corp.example.log"),
        ("mesh", "n1", "10.0.0.7.log"),
    ],
)
def test_a_log_counts_for_its_node_however_it_is_named(tmp_path, generation, node, file):
    folder = copied(tmp_path, generation, n1=node)
    expected = report((folder / "n1.log").rename(folder / f"{node}.log").parent)

    (folder / f"{node}.log").rename(folder / file)

    assert (report(folder), found(folder)) == (expected, [("dead_npu", node, 5)])


def test_a_log_whose_node_is_in_doubt_is_skipped_and_says_why(tmp_path):
    folder = copied(tmp_path, n0="rack.a", n2="rack.b")
    (folder / "n0.log").rename(folder / "rack.log")
    (folder / "n2.log").rename(folder / "n1.elsewhere.log")

    other, ambiguous = (each["reason"] for each in report(folder)["skipped"])

    assert ("any of rack.a, rack.b" in ambiguous, "suggests n1, which is server 5" in other) == (True, True)
    assert [sorted(pod["nodes"]) for pod in report(folder)["super_pods"]] == [["n1", "rack.a", "rack.b"]]
