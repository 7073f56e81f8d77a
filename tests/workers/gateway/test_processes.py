import json
import os
import re
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import httpx
import pytest

from fleetmend.config.state import running_server
from tests.cli.conftest import wait_until
from tests.workers.gateway.support import ALERTS, ROUTES, TOKENS, bearer, group, report

pytestmark = pytest.mark.slow

ANY_PORT = {"listen": "127.0.0.1:0"}


def url_of(command):
    command.says("Gateway ready on")
    return re.search(r"Gateway ready on (\S+)", command.err)[1]


def call(method, url, **keys):
    return httpx.request(method, url, timeout=60, trust_env=False, verify=False, headers=bearer("alice"), **keys)


def test_no_acknowledged_alert_is_lost_when_a_process_is_killed_right_after_the_reply(shell, fleet):
    vms = [fleet.add_vm(f"gpu-{n}", local_ssds=0) for n in range(3)]
    # One failure domain's machines would otherwise be taken for one incident.
    shell.configure(fleet, speedup=600, routes=ROUTES, gateway=ANY_PORT, alerts={"correlation": {"machines": 9}})
    worker = shell.start("worker")
    worker.says("Worker ready")
    doomed, survivor = shell.start("gateway"), shell.start("gateway")
    server = running_server(shell.folder / "state")
    killings = [(doomed, doomed.process.pid), (survivor, worker.process.pid), (survivor, server.pid)]

    for vm, (gateway, victim) in zip(vms, killings, strict=True):
        assert call("POST", url_of(gateway) + ALERTS, json=group(vm.name)).status_code == 200
        os.kill(victim, signal.SIGKILL)
    shell.start("worker")

    def outcomes():
        return [run["outcome"] for run in call("GET", f"{url_of(survivor)}/v1/runs").json().get("runs", ())]

    wait_until(lambda: len(found := outcomes()) == 3 and all(found))
    assert outcomes() == ["repaired"] * 3
    assert [len(vm.reported_hosts) for vm in vms] == [1, 1, 1]


def test_serve_logs_who_did_what_and_finishes_a_request_after_sigterm(shell, fleet, callers):
    vm = fleet.add_vm("gpu-1", local_ssds=0)
    shell.configure(fleet, routes=ROUTES, gateway=ANY_PORT | {"callers": callers})
    serve = shell.start("serve")
    url, body = url_of(serve), json.dumps(group("gpu-2")).encode()
    run_id = call("POST", f"{url}/v1/runs?auth_token={TOKENS['am']}", json=report(vm, mode="observe")).json()["run_id"]
    wait_until(lambda: call("GET", f"{url}/v1/runs/{run_id}").json()["outcome"] == "planned")
    address = ("127.0.0.1", urlsplit(url).port)

    def has_stopped_listening():
        with socket.socket() as probe:
            return probe.connect_ex(address) != 0

    with socket.create_connection(address) as sender:
        head = f"POST {ALERTS} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\nExpect: 100-continue\r\n"
        sender.sendall(f"{head}Authorization: Bearer {TOKENS['am']}\r\n\r\n".encode())
        assert b" 100 " in sender.recv(1000)
        serve.process.terminate()
        wait_until(has_stopped_listening)
        sender.sendall(body)
        assert b" 200 " in sender.recv(1000)

    assert serve.wait().code == 0
    lines = [json.loads(line) for line in serve.err.splitlines() if line.startswith("{")]
    [started] = [line for line in lines if line["event"] == "POST /v1/runs"]
    assert (started["caller"], started["run_id"], started["status"]) == ("alice", run_id, 202)
    assert not any(token in serve.err for token in TOKENS.values())


def test_mistakes_end_the_start_with_exit_code_2_and_leave_no_database(shell, fleet):
    def complaint(command, **keys):
        shell.configure(fleet, **{"gateway": ANY_PORT} | keys)
        done = shell.run(command)
        assert done.code == 2
        return done.err

    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in complaint("serve", gateway={"listen": taken.getsockname()[1]})
    assert "routes.0" in complaint("worker", routes=[ROUTES[0] | {"runbook": "reboot"}])
    assert "no Temporal database" in complaint("gateway")
    assert not (shell.folder / "state").exists()


def test_gateway_stays_up_when_its_temporal_is_down_at_the_start(shell, fleet):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        shell.configure(fleet, gateway=ANY_PORT, temporal={"address": f"127.0.0.1:{deaf.getsockname()[1]}"})

        reply = call("POST", url_of(shell.start("gateway")) + ALERTS, json=group("gpu-1"))

    assert (reply.status_code, "connection refused" in reply.text) == (503, True)


def test_gateway_imports_no_vendors_library():
    program = (
        "import sys, fleetmend.cli.serve, fleetmend.workers.gateway.server as server; server.runbooks(); "
        "print(*sys.modules)"
    )

    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()

    assert not {"google.cloud.compute_v1", "google.auth", "kubernetes", "asyncssh", "apprise"} & set(imported)
