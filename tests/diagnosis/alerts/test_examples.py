"""The files in deploy/alerts."""

import subprocess

import pytest
import yaml

from fleetmend.config.loading import load_config
from fleetmend.diagnosis.alerts.routing import Router
from fleetmend.diagnosis.alerts.sources import SENDERS
from tests.diagnosis.alerts.monitoring import program
from tests.diagnosis.alerts.support import DEPLOY, MODELS, NOW, read, sample

GAUGE, COUNT = "DCGM_FI_DEV_XID_ERRORS", "DCGM_EXP_XID_ERRORS_COUNT"


@pytest.mark.parametrize("source", SENDERS)
def test_the_example_config_takes_every_senders_sample(source):
    (batch,) = Router(load_config(DEPLOY / "fleetmend.yaml"), MODELS).batches(read(source, sample(source)), NOW)

    assert [(fault.runbook, fault.inputs) for fault in batch.faults] == [("triage-gpu-fault", {"xid": [79]})]


def series(metric, values, **labels):
    written = ",".join(f'{label}="{value}"' for label, value in ({"UUID": "GPU-0", "gpu": 0} | labels).items())
    return {"series": f"{metric}{{{written}}}", "values": values}


def alert(xid, **labels):
    labels |= {"xid": xid, "UUID": "GPU-0", "severity": "critical"}
    return {"exp_labels": labels, "exp_annotations": {"summary": f"Xid {xid} on GPU-0"}}


# What is scraped every 30 s, and what fires when.
SCRAPES = {
    "a healthy GPU fires nothing": ([series(GAUGE, "0x4", hostname="a"), series(COUNT, "0x4", hostname="a")], "1m", []),
    "both names of the host label are kept, with or without err_code": (
        [series(GAUGE, "79x4", Hostname="a"), series(GAUGE, "48x4", hostname="b", err_code=48, instance="10.0.0.1:94")],
        "1m",
        [alert("79", Hostname="a"), alert("48", hostname="b")],
    ),
    "the gauge's newer name is read too": (
        [series("DCGM_FI_DEV_XID_ERROR", "79x4", hostname="a")],
        "1m",
        [alert("79", hostname="a")],
    ),
    "an eviction fires no second alert": (
        [series(GAUGE, "79 79 stale", node="a", exported_pod="trainer"), series(GAUGE, "_ _ 79 79", node="a")],
        "90s",
        [alert("79", node="a")],
    ),
    "a code seen once outlives the code that follows it": (
        [series(GAUGE, "0 79 45x4", node="a")],
        "2m",
        [alert("79", node="a"), alert("45", node="a")],
    ),
    "the count shows a cause that the gauge hid, and doubles nothing": (
        [series(GAUGE, "45x4", node="a"), *(series(COUNT, "1x4", node="a", xid=xid) for xid in (45, 48))],
        "1m",
        [alert("45", node="a"), alert("48", node="a")],
    ),
    "a switch's fatal code fires, and its others do not": (
        [
            {"series": f'DCGM_FI_DEV_{name}{{nvswitch="0",hostname="{host}"}}', "values": values}
            for name, host, values in (
                ("NVSWITCH_FATAL_ERRORS", "a", "12028x4"),
                ("SXID_FATAL_ERROR", "b", "12028x4"),
                ("SXID_FATAL_ERROR", "c", "0x4"),
                ("SXID_NON_FATAL_ERROR", "c", "12028x4"),
            )
        ],
        "1m",
        [
            {
                "exp_labels": {"xid": "12028", "hostname": host, "severity": "critical"},
                "exp_annotations": {"summary": f"Xid 12028 on {host}"},
            }
            for host in "ab"
        ],
    ),
    "the recovery that the driver asks for comes as an Xid 154": (
        [
            series("DCGM_FI_DEV_GET_GPU_RECOVERY_ACTION", "1x4", node="a"),
            series("DCGM_FI_DEV_GPU_RECOVERY_ACTION", "4x4", node="b"),
            series("DCGM_FI_DEV_GPU_RECOVERY_ACTION", "0x4", node="c"),
        ],
        "1m",
        [alert("154", node="a", xid_recovery="1"), alert("154", node="b", xid_recovery="4")],
    ),
    "a restart ends the alert, so that a recurrence is a new one": ([series(GAUGE, "79 stale", node="a")], "3m", []),
}


@pytest.mark.parametrize("situation", SCRAPES)
def test_the_rule(situation, tmp_path):
    scraped, at, firing = SCRAPES[situation]
    expected = {"eval_time": at, "alertname": "GpuXidError", "exp_alerts": firing}
    test = {"interval": "30s", "input_series": scraped, "alert_rule_test": [expected]}
    path = tmp_path / "test.yml"
    path.write_text(
        yaml.safe_dump({"rule_files": [str(DEPLOY / "rules.yml")], "evaluation_interval": "10s", "tests": [test]})
    )

    done = subprocess.run([program("promtool"), "test", "rules", path], capture_output=True, text=True)

    assert done.returncode == 0, done.stdout + done.stderr
