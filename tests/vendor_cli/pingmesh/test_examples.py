"""The example files of the pingmesh reference, which are not in this repository."""

import json
import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from fleetmend.vendor_cli.pingmesh.diagnose import diagnose

READINGS = {
    "healthy": [],
    "dead-npu-mesh": [("dead_npu", "birch-02", [3])],
    "dead-npu-ring": [("dead_npu", "cedar-03", [5])],
    "peer-down-mesh": [("dead_peer", "birch-03", [])],
    "peer-down-ring": [("silent", "cedar-02", [])],
    "truncated": [],
}


@pytest.fixture
def examples():
    folder = os.environ.get("FLEETMEND_REFERENCE_DATA")
    if not folder:
        pytest.skip("set FLEETMEND_REFERENCE_DATA to the folder that holds the pingmesh examples")
    return Path(folder, "pingmesh")


def report(folder, *paths):
    for path in paths:
        shutil.copyfile(path, folder / path.name)
    return json.loads(CliRunner().invoke(diagnose, [str(folder), "--json"], catch_exceptions=False).output)


def findings(document):
    return [(each["kind"], each["node"], each["npus"]) for each in document["findings"]]


@pytest.mark.parametrize("topology", [True, False])
@pytest.mark.parametrize("name", READINGS)
def test_each_example_gets_its_reading(examples, tmp_path, name, topology):
    document = report(tmp_path, *(examples / name).iterdir(), *(examples.glob("*.yaml") if topology else ()))

    assert findings(document) == READINGS[name]
    assert all(each["confirmed"] for each in document["findings"])
    assert document["too_recent"] == document["skipped"] == []
    assert any("Paths between nodes" in line for line in document["not_measured"]) == ("mesh" not in name)


@pytest.mark.parametrize("topology", [True, False])
def test_two_superpods_in_one_folder_are_judged_apart(examples, tmp_path, topology):
    files = [*examples.glob("dead-npu-*/*"), *(examples.glob("super-pod-*") if topology else ())]

    assert sorted(findings(report(tmp_path, *files))) == READINGS["dead-npu-mesh"] + READINGS["dead-npu-ring"]


def test_the_csvs_alone_show_the_dead_npu(examples, tmp_path):
    document = report(tmp_path, *examples.glob("dead-npu-ring/*.csv*"), examples / "super-pod-0.yaml")

    assert findings(document) == READINGS["dead-npu-ring"]


@pytest.mark.parametrize(
    ("name", "isolated"),
    [
        ("pingmesh-fault-occur", [("birch-02", [3])]),
        ("statistic-fault-info-mesh", [("birch-02", [3])]),
        ("cluster-info-device-0", [("birch-02", [3])]),
        ("pingmesh-fault-recover", []),
        ("statistic-fault-info-ring", []),
    ],
)
def test_fault_config_maps_say_what_is_isolated(examples, tmp_path, name, isolated):
    document = report(tmp_path, *examples.glob("dead-npu-mesh/*"), examples / f"{name}.yaml")

    assert [(each["node"], each["npus"]) for each in document["isolated"]] == isolated
