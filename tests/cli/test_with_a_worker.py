import json
import re
import subprocess
from urllib.request import urlopen

import pytest

from fleetmend import BlockingClient, FaultReport
from fleetmend.config.settings import Config
from fleetmend.config.state import running_server
from fleetmend.workers.embedded.binary import find_temporal
from tests.cli.conftest import wait_until
from tests.drill import FILES

pytestmark = pytest.mark.slow


def test_commands_python_and_the_temporal_cli_share_one_worker(shell, fleet):
    vms = [fleet.add_vm(f"gpu-{n}", files=FILES) for n in range(4)]
    shell.configure(fleet, mode="approve")
    worker = shell.start("worker")
    worker.says("Worker ready")
    address = running_server(shell.folder / "state").address
    temporal = [find_temporal(), "workflow", "--address", address]

    detached = shell.run("run", "report-faulty-host", "gpu-0", "--detach", "--json")
    assert (detached.json["outcome"], "a worker is running" in detached.err) == (None, True)
    assert shell.run("run", "report-faulty-host", "gpu-1", "--backup-to", "/mnt/nfs").code == 2
    by_hand = ["--task-queue", "fleetmend", "--type", "report-faulty-host", "--input", '{"target": "gpu-3"}']
    subprocess.run([*temporal, "start", "--workflow-id", "by-hand", *by_hand], check=True)
    with BlockingClient(Config(state_dir=shell.folder / "state")) as client:
        ids = [
            detached.json["run_id"],
            *(client.start(FaultReport(target=vm.path)).run_id for vm in vms[1:3]),
            "by-hand",
        ]
        wait_until(lambda: [run.phase for run in client.list()] == ["awaiting_approval"] * 4)
        assert re.search(rf"{ids[0]} +awaiting_approval +held", shell.run("status").out)

        assert shell.run("approve", ids[0], "--by", "ops").code == 0
        assert shell.run("reject", ids[1], "--note", "healthy").code == 0
        assert shell.run("cancel", ids[2]).code == 0
        update = ["--workflow-id", "by-hand", "--name", "approve", "--input", '{"by": "ops"}']
        subprocess.run([*temporal, "update", "execute", *update], check=True)

        assert [list(client.follow(run_id))[-1].reason for run_id in ids] == [
            "moved_to_new_host",
            "rejected",
            "cancelled",
            "moved_to_new_host",
        ]
        wait_until(lambda: not client.list(open_only=True))
    listed = shell.run("status", "--json")
    assert address in listed.err
    assert {run["run_id"]: run["phase"] for run in listed.json["runs"]} == dict.fromkeys(ids, "done")
    assert [len(vm.reported_hosts) for vm in vms] == [1, 0, 0, 1]
    assert f"Did you mean {ids[0]}?" in shell.run("approve", "gpu-0").err
    assert shell.run("status", "gpu-0", "--json").json["run_id"] == ids[0]

    worker.process.terminate()
    assert worker.wait().code == 0
    assert {json.loads(line).get("run_id") for line in worker.err.splitlines() if line.startswith("{")} >= set(ids)


def test_simulate_writes_a_config_that_works(shell):
    simulator = shell.start("simulate", "--dir", shell.folder / "sim", "--port", 0, "--speedup", 600)
    simulator.says("fleetmend run")

    run = shell.run("--config", shell.folder / "sim/fleetmend.yaml", "run", "report-faulty-host", "gpu-1", "--dry-run")

    assert (run.code, run.out.split()[0]) == (0, "planned")
    with urlopen(re.search(r"http://[\d.:]+", simulator.out)[0] + "/simulator/requests") as reply:
        assert set(json.load(reply)) == {"instances.get", "reservations.get", "operations.list"}


def test_simulate_can_give_each_vm_a_node_with_pods_to_drain(shell):
    simulator = shell.start("simulate", "--dir", shell.folder / "sim", "--port", 0, "--kubernetes")
    simulator.says("kubectl --kubeconfig")

    run = shell.run("--config", shell.folder / "sim/fleetmend.yaml", "run", "reboot-node", "gpu-1", "--dry-run")

    assert (run.code, "Evict from gpu-1: pod ml/trainer-gpu-1." in run.out) == (0, True), run.out
