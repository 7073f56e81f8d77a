import re

import pytest

from fleetmend.simulator import Repair

pytestmark = pytest.mark.slow


def test_pause_status_and_release_work_with_no_worker_running(shell, fleet):
    fleet.add_vm("gpu-1", local_ssds=0, repair=Repair(operation_error="RATE_LIMIT_EXCEEDED"))
    shell.configure(fleet)
    assert "fleetmend release" in shell.run("run", "report-faulty-host", "gpu-1").out

    assert shell.run("pause", "--reason", "firmware upgrade", "--by", "ops").code == 0
    status = shell.run("status").out
    assert "by ops: firmware upgrade" in status
    assert "Out of service: 1 of 10" in status
    assert re.search(r"no open run \(report_allowance_spent\): `fleetmend release \S*gpu-1`", status)

    assert shell.run("release", "gpu-1", "--force").code == 2
    released = shell.run("release", "gpu-1", "--json")
    assert (released.code, released.json["reason"]) == (0, "released")
    assert shell.run("resume", "--json").json == {"pauses": []}
    assert shell.run("status", "--json").json["guard"]["holders"] == []


def test_kubernetes_demo_shows_a_budget_an_approval_and_the_return(shell):
    demo = shell.run("demo", "kubernetes", "--json")

    details = demo.json["details"]
    assert (demo.code, demo.json["node_state"], details["approvals"][0]["by"]) == (0, "returned", "on-call")
    assert details["demo"]["evictions_refused"] > 0
    assert (len(details["demo"]["node_events"]), details["demo"]["cordoned"]) == (4, False)
    assert "disruption budget ml/trainer" in demo.err
