"""Prometheus and Alertmanager themselves, into `fleetmend serve`, against the simulator."""

import os
import re
import signal

import pytest
import yaml

from fleetmend.config.state import running_server
from tests.cli.conftest import wait_until
from tests.diagnosis.alerts.support import DEPLOY
from tests.drill import FILES, REPORT

pytestmark = pytest.mark.slow

TRIES, SENT = "alertmanager_notification_requests_total", "alertmanager_notifications_total"


def serve(shell, fleet):
    token_file = shell.folder / "token"
    token_file.write_text("a-token-that-only-alertmanager-has\n")
    routes = [route | {"pool": "sim"} for route in yaml.safe_load((DEPLOY / "fleetmend.yaml").read_text())["routes"]]
    gateway = {"listen": "127.0.0.1:0", "callers": {"alertmanager": {"token_file": str(token_file)}}}
    shell.configure(fleet, routes=routes, gateway=gateway)
    started = shell.start("serve")
    started.says("Gateway ready on")
    return re.search(r"Gateway ready on (\S+)", started.err)[1], token_file


def ended_runs(shell):
    runs = shell.run("status", "--json").json["runs"]
    return all(run["outcome"] for run in runs) and [(run["runbook"], run["target"], run["outcome"]) for run in runs]


def test_eight_gpus_scraped_by_prometheus_come_to_one_report(shell, fleet, monitoring):
    sick, _ = fleet.add_vm("gpu-1", files=FILES), fleet.add_vm("gpu-2")

    def scrape():
        # The gauge sticks, as the real one does, so the alert goes on firing after the repair.
        for host, xid in (('Hostname="gpu-1"', 79), ('hostname="gpu-2"', 0)):
            for gpu in range(8):
                labels = f'gpu="{gpu}",UUID="GPU-{xid}-{gpu}",{host},err_code="{xid}",pod="trainer-{gpu}"'
                yield f"DCGM_FI_DEV_XID_ERRORS{{{labels}}} {xid}"

    timing = {"group_wait": "1s", "group_interval": "1s", "repeat_interval": "1s"}
    alertmanager = monitoring.alertmanager(*serve(shell, fleet), **timing)
    monitoring.prometheus(monitoring.exporter(scrape), alertmanager)

    wait_until(lambda: fleet.requests(REPORT))
    assert wait_until(lambda: ended_runs(shell)) == [("triage-gpu-fault", sick.path, "repaired")]
    assert len(alertmanager.http("GET", "/api/v2/alerts").json()) == 8

    sent = alertmanager.total(SENT)
    wait_until(lambda: alertmanager.total(SENT) >= sent + 3)
    assert ended_runs(shell) == [("triage-gpu-fault", sick.path, "repaired")]
    assert (len(fleet.requests(REPORT)), len(sick.reported_hosts), sick.files()) == (1, 1, FILES)


def test_alertmanager_tries_again_after_a_503_until_temporal_is_back(shell, fleet, monitoring):
    sick = fleet.add_vm("gpu-1", files=FILES)
    # The next flush is an hour away, so a second request is a retry.
    timing = {"group_wait": "0s", "group_interval": "1h"}
    alertmanager = monitoring.alertmanager(*serve(shell, fleet), **timing)
    labels = {"alertname": "GpuXidError", "hostname": "gpu-1", "xid": "79"}

    temporal = running_server(shell.folder / "state").pid
    os.kill(temporal, signal.SIGSTOP)
    try:
        alertmanager.http("POST", "/api/v2/alerts", json=[{"labels": labels}]).raise_for_status()
        wait_until(lambda: "status code 503" in alertmanager.log)
    finally:
        os.kill(temporal, signal.SIGCONT)

    wait_until(lambda: fleet.requests(REPORT) and "Notify success" in alertmanager.log)
    assert wait_until(lambda: ended_runs(shell)) == [("triage-gpu-fault", sick.path, "repaired")]
    assert alertmanager.total(TRIES) > alertmanager.total(SENT) == 1
    assert len(fleet.requests(REPORT)) == 1
