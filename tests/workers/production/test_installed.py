"""fleetmend as others install it: beside a site's runbook, and in a service with packages named like ours."""

import json
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.cli.conftest import wait_until
from tests.workers.gateway.test_processes import ANY_PORT, call, url_of

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[3]
SERVICE = """
import activities, fleetmend, workflows
from fleetmend.workflows.runbooks.host.report_faulty_host import ReportFaultyHost

with fleetmend.BlockingClient() as client:
    result = client.run(fleetmend.FaultReport(target="gpu-1"))
print(result.outcome, activities.WHOSE, workflows.WHOSE, fleetmend.__file__)
"""


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("packages")
    for folder in ("fleetmend", "activities", "workers", "workflows", "examples"):
        shutil.copytree(ROOT / folder, source / folder, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", target]
    subprocess.run([*install, source, source / "examples/firmware"], check=True)
    return target


@pytest.fixture
def installed(packages, shell, tmp_path):
    copy = shutil.copytree(packages, tmp_path / "packages")
    shell.environment["PYTHONPATH"] = str(copy)
    return copy


class Flashes(list):
    busy = False
    """Whether a flash goes on, once begun."""
    answers = True


@pytest.fixture
def flashes(shell):
    flashed = Flashes()

    class Service(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps(
                    {
                        "version": "1" if flashed.busy else ["1", *flashed][-1],
                        "flashing": bool(flashed) and flashed.busy,
                    }
                ).encode()
            )

        def do_POST(self):
            flashed.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["version"])
            if flashed.answers:
                self.do_GET()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever).start()
        shell.environment |= {"FIRMWARE_URL": f"http://127.0.0.1:{server.server_port}", "NO_PROXY": "127.0.0.1"}
        yield flashed
        server.shutdown()


def test_sites_runbook_gets_modes_guard_drain_cli_rest_and_board(installed, flashes, shell, fleet, cluster):
    node = cluster.add_node(vm=fleet.add_vm("gpu-1", local_ssds=0))
    node.add_pod("trainer-0")
    pool = {"kubernetes": {"kubeconfig": str(cluster.kubeconfig)}}
    shell.configure(fleet, mode="approve", gateway=ANY_PORT, pool=pool)
    url = url_of(shell.start("serve"))

    plan = shell.run("run", "update-firmware", "gpu-1", "--version", "2", "--dry-run", "--json").json
    assert (plan["outcome"], "trainer-0" in plan["details"]["plan"][1], cluster.writes()) == ("planned", True, [])
    assert "update-firmware" in call("GET", f"{url}/openapi.json").text
    assert call("POST", f"{url}/v1/runs", json={"runbook": "update-firmware", "target": "gpu-1"}).status_code == 422
    assert shell.run("pause", "--reason", "freeze").code == 0
    request = {"runbook": "update-firmware", "target": "gpu-1", "version": "2"}
    run = f"{url}/v1/runs/{call('POST', f'{url}/v1/runs', json=request).json()['run_id']}"
    wait_until(lambda: call("GET", run).json()["phase"] == "awaiting_budget")
    assert (node.unschedulable, shell.run("resume").code) == (False, 0)
    gate = wait_until(lambda: call("GET", run).json()["gate"])
    assert (node.unschedulable, node.pods(), flashes) == (True, ["trainer-0"], [])
    assert "Flash firmware 2 on gpu-1." in call("GET", url).text

    assert shell.run("check-upgrade").code == 0
    source = installed / "firmware_runbook/runbook.py"
    original = source.read_text()
    source.write_text(
        original.replace(
            "        name = place.vm.name\n", "        name = place.vm.name\n        await workflow.sleep(1)\n"
        )
    )
    check = shell.run("check-upgrade")
    assert (check.code, "gpu-1.update-firmware" in check.out, "Nondeterminism" in check.out) == (1, True, True)
    source.write_text(original)

    call("POST", f"{run}/approve", json={"gate": gate["id"]}).raise_for_status()
    assert wait_until(lambda: call("GET", run).json()["reason"]) == "firmware_updated"
    assert (flashes, node.pods(), node.unschedulable) == (["2"], [], False)
    assert shell.run("run", "update-firmware", "gpu-1", "--version", "2", "--json").json["reason"] == "up_to_date"


FLASH = ("run", "update-firmware", "gpu-1", "--version", "2", "--json")


def test_sites_act_neither_swallows_a_fault_nor_passes_for_its_repair(installed, flashes, shell, fleet):
    vm, flashes.busy = fleet.add_vm("gpu-1", local_ssds=0), True
    shell.configure(fleet, speedup=10, pool={"validation": {"settle": "1s"}})
    shell.start("worker").says("Worker ready")
    run_id = shell.run(*FLASH, "--detach").json["run_id"]
    wait_until(lambda: flashes)

    report = shell.run("run", "report-faulty-host", "gpu-1", "--detach", "--json").json["run_id"]
    assert wait_until(lambda: shell.run("status", report, "--json").json["reason"]) == "already_running"
    flashes.busy = False

    wait_until(lambda: shell.run("status", run_id, "--json").json["reason"])
    flash = shell.run("status", run_id, "--json").json
    assert (flash["reason"], flash["node_state"]) == ("fault_unanswered", "held")
    assert shell.run("run", "report-faulty-host", "gpu-1", "--json").json["outcome"] == "repaired"
    assert len(vm.reported_hosts) == 1


def test_sites_act_with_a_lost_reply_is_not_sent_again(installed, flashes, shell, fleet):
    fleet.add_vm("gpu-1", local_ssds=0)
    flashes.busy, flashes.answers = True, False
    shell.configure(fleet, speedup=1)
    shell.start("worker").says("Worker ready")

    assert shell.run(*FLASH).json["reason"] == "outcome_unknown"
    run_id = shell.run(*FLASH, "--detach").json["run_id"]

    wait_until(lambda: "may have sent a call" in shell.run("status", run_id, "--json").json["summary"])
    assert flashes == ["2"]


def test_service_with_packages_named_like_ours_starts_a_run(installed, shell, fleet, tmp_path):
    vm, service = fleet.add_vm("gpu-1", local_ssds=0), tmp_path / "service"
    for package in ("workflows", "activities"):
        (service / package).mkdir(parents=True)
        (service / package / "__init__.py").write_text("WHOSE = 'theirs'\n")
    (service / "main.py").write_text(SERVICE)
    shell.configure(fleet)
    shell.start("worker").says("Worker ready")

    said = subprocess.check_output([sys.executable, "main.py"], cwd=service, env=shell.environment, text=True)

    assert said.split() == ["repaired", "theirs", "theirs", str(installed / "fleetmend/__init__.py")]
    assert len(vm.reported_hosts) == 1


@pytest.mark.parametrize(
    ("entry", "said"),
    [
        ("mine = absent:Mine", "mine (absent:Mine) cannot be imported: ModuleNotFoundError"),
        ("mine = json:JSONDecoder", "must subclass Runbook"),
        ("mine = fleetmend.workflows.runbooks.held.release_node:ReleaseNode", "needs that same name"),
    ],
)
def test_runbook_that_cannot_be_used_is_named(shell, tmp_path, entry, said):
    (info := tmp_path / "theirs-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: theirs\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[fleetmend.runbooks]\n{entry}\n")
    shell.environment["PYTHONPATH"] = str(tmp_path)

    worker = shell.run("worker")

    assert (worker.code, said in worker.err) == (2, True)
