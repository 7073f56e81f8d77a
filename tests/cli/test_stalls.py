"""What would otherwise stand still in silence."""

import re
from pathlib import Path

import httpx
import pytest

from tests.cli.conftest import wait_until
from tests.workflows.system.intake.conftest import ROUTES, alert, delivery

pytestmark = pytest.mark.slow


def test_renamed_pool_is_refused_while_a_run_is_open_and_followed_by_a_release(shell, fleet):
    fleet.add_vm("gpu-1", local_ssds=0)
    shell.configure(fleet, mode="approve")
    config = Path(shell.environment["FLEETMEND_CONFIG"])
    old, new = config.read_text(), config.read_text().replace("  sim:", "  train:")
    worker = shell.start("worker")
    worker.says("Worker ready")
    run = shell.start("run", "report-faulty-host", "gpu-1")
    run.says("Answer with")
    run_id = re.search(r"fleetmend approve (\S+)", run.err)[1]

    config.write_text(new)
    refusals = [shell.start(*words) for words in (["worker"], ["check-upgrade"], ["doctor"])]
    assert [command.wait().code for command in refusals] == [2, 1, 1]
    assert all("no pool sim" in (said := " ".join((c.out + c.err).split())) and run_id in said for c in refusals)

    config.write_text(f"{old}budgte: {{}}\n")
    assert shell.run("reject", run_id, "--keep-out").code == 0
    run.wait()
    worker.process.terminate()
    worker.wait()
    config.write_text(new)
    assert shell.run("release", "gpu-1", "--json").json["reason"] == "released"
    assert shell.run("status", "--json").json["guard"]["holders"] == []


def test_storm_is_listed_paused_and_started_although_the_config_has_a_typo(shell, fleet):
    names = [fleet.add_vm(f"gpu-{n}", local_ssds=0).name for n in range(130)]
    shell.configure(fleet, routes=ROUTES, gateway={"listen": "127.0.0.1:0"})
    (serve := shell.start("serve")).says("Gateway ready")
    url = re.search(r"Gateway ready on (\S+)", serve.err)[1]
    body = delivery(*(alert(name, 48) for name in names[1:]), alert(names[0]))
    httpx.post(f"{url}/v1/alerts/alertmanager", json=body, trust_env=False, timeout=30).raise_for_status()
    listed = wait_until(lambda: (said := shell.run("status", "--alerts", "--json").json)["counts"] and said)
    assert sorted(each["target"].rpartition("/")[2] for each in listed["alerts"]) == sorted(names)
    with open(shell.environment["FLEETMEND_CONFIG"], "a") as config:
        config.write("budget: {out_of_servcie: [3}\n")

    assert "130 faults (129 Xid 48, 1 Xid 79)" in shell.run("resume").out
    assert "by ops: look first" in shell.run("pause", "look first", "--by", "ops").out
    assert shell.run("faults").out.splitlines()[1].split()[:4] == ["gpu-0", "sim", "Xid", "79"]
    started = shell.run("faults", "start", "--cause", "xid 79").out

    assert started == "Started 1 fault on 1 machine.\nTheir runs wait until `fleetmend resume` lifts the pause.\n"
