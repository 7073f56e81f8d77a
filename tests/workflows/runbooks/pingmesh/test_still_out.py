"""What ClusterD's summary for Volcano says of an NPU after our fault has gone."""

import json

import pytest

from fleetmend.diagnosis.pingmesh.acting import Isolations, still_out, why_no_effect
from fleetmend.diagnosis.pingmesh.book import Book
from fleetmend.diagnosis.pingmesh.faults import devices_in

LINK_DOWN, CHIP, PUBLIC = ("CardNetworkUnhealthy", "81078603"), ("CardUnhealthy", "80E01801"), ("PublicFault", "2")


def devices(lists, faults):
    entries = [{"fault_type": kind, "npu_name": "Ascend910-3", "fault_code": code} for kind, code in faults]
    listed = {f"huawei.com/Ascend910-{name}": "Ascend910-3" for name in lists}
    node = {"DeviceList": listed | {"huawei.com/Ascend910-Fault": json.dumps(entries)}}
    name = "cluster-info-device-0"
    return devices_in({"metadata": {"name": name}, "data": {name: json.dumps({"mindx-dl-deviceinfo-n1": node})}})


@pytest.mark.parametrize(
    ("lists", "faults", "causes"),
    [
        (["NetworkUnhealthy"], [LINK_DOWN], {3: "network fault 81078603"}),
        (["NetworkUnhealthy", "Unhealthy"], [LINK_DOWN, CHIP], {3: "fault 80E01801, network fault 81078603"}),
        (["Unhealthy"], [PUBLIC], {3: "a public fault that has ended, but that Volcano is still shown"}),
        ([], [LINK_DOWN, CHIP], {}),
    ],
)
def test_npu_is_back_only_if_volcano_would_give_it_any_job(lists, faults, causes):
    assert still_out("n1", Isolations(Book(), [], devices(lists, faults))) == causes


def test_network_fault_does_not_pass_for_our_isolation():
    assert "to Volcano as unhealthy" in why_no_effect("n1", [3], devices(["NetworkUnhealthy"], [LINK_DOWN]))
