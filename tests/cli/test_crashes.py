import signal

import pytest

from fleetmend.config.state import running_server
from tests.cli.conftest import wait_until
from tests.drill import FILES, REPORT, written

pytestmark = pytest.mark.slow

RUN = ("run", "report-faulty-host", "gpu-1", "--json")


@pytest.mark.parametrize("arrived", [True, False], ids=["after the report arrived", "before it arrived"])
def test_same_command_after_a_kill_around_the_report_leaves_one_report(shell, fleet, arrived):
    vm = fleet.add_vm("gpu-1", files=FILES)
    faulty, fleet.ignore_request_id = vm.host, True
    # A low speedup, or a slow restart would count as too long a gap in the watch for the report.
    shell.configure(fleet, speedup=15, deadlines={"request": "8s"}, pool={"validation": {"settle": "1s"}})
    if not arrived:
        fleet.drop_request_to(REPORT)
    fleet.on_request(REPORT, lambda: shell.commands[0].process.kill(), after_effect=arrived)
    assert shell.run(*RUN).code == -signal.SIGKILL

    second = shell.run(*RUN)

    assert "Joined the open run" in second.err
    assert (second.code, second.json["outcome"]) == (0, "repaired")
    assert written(fleet) == [REPORT] * (1 if arrived else 2)
    assert (vm.reported_hosts, vm.files()) == ([faulty], FILES)
    assert running_server(shell.folder / "state") is None


def test_ctrl_c_says_that_no_worker_is_left_and_keeps_the_run(shell, fleet):
    fleet.add_vm("gpu-1", files=FILES)
    shell.configure(fleet, mode="approve")
    run = shell.start(*RUN)
    run.says("Approval needed")

    run.process.send_signal(signal.SIGINT)

    assert (run.wait().code, run.json["outcome"]) == (130, None)
    assert "no worker is left running" in run.err
    wait_until(lambda: running_server(shell.folder / "state") is None)
    assert shell.run("status", run.json["run_id"], "--json").json["phase"] == "awaiting_approval"
    refused = shell.run("approve", run.json["run_id"])
    assert (refused.code, "No worker" in refused.err) == (1, True)
    assert fleet.writes() == []


def test_demo_survives_its_kill(shell):
    demo = shell.run("demo", "--json")

    seen = demo.json["details"]["demo"]
    assert (demo.code, demo.json["outcome"], seen["reports"], seen["workers_killed"]) == (0, "repaired", 1, 1)
    assert seen["alerts"] == {"started": 8, "duplicate": 16}
    assert seen["old_host"] != seen["new_host"]
    assert len(seen["files"]) == 4
    assert not (shell.folder / "state").exists()


def test_kill_between_off_and_on_leaves_no_host_off(shell, rack):
    host = rack.add_host("gpu-1", "lenovo-sr675")
    host.on_reset = lambda _: shell.commands[0].process.kill()
    shell.configure(rack, deadlines={"request": "8s", "boot": "4d"})
    command = ("run", "reboot-node", "gpu-1", "--json")
    assert (shell.run(*command).code, host.power) == (-signal.SIGKILL, "Off")

    second = shell.run(*command)

    assert (second.json["reason"], host.resets) == ("rebooted", ["ForceOff", "On"])
