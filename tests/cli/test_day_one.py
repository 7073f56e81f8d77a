import json
import os
import pty
import shlex

import pytest

from tests.drill import FILES, REPORT, written

pytestmark = pytest.mark.slow


@pytest.fixture
def no_config(shell, fleet):
    """What a real VM gets from Google's endpoint and ~/.ssh/config, the simulated one gets from variables."""
    pool = fleet.pool_config()
    del pool["backup"]["destination"], pool["gce"]["project"], pool["gce"]["zones"]
    shell.environment |= {"FLEETMEND_POOL_DEFAULTS": json.dumps(pool), "FLEETMEND_SPEEDUP": "300"}
    return shell


def test_printed_command_asks_at_the_terminal_and_acts(no_config, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, labels={"slurm_instance_role": "compute"})
    plan = no_config.run("run", "report-faulty-host", vm.path, "--reason", "performance=a bit slow")
    assert (plan.code, fleet.writes()) == (0, [])
    backing_up, giving_up = (line for line in plan.out.splitlines() if line.startswith("  fleetmend run"))
    assert giving_up.endswith("--mode approve --no-drain --no-backup")

    keyboard, terminal = pty.openpty()
    run = no_config.start(
        *shlex.split(backing_up.replace("gs://BUCKET/PREFIX", str(fleet.backups)))[1:], stdin=terminal
    )
    run.says("Approve? [yes/no]")
    assert vm.host in run.err
    assert fleet.writes() == []
    os.write(keyboard, b"what?\nyes\n")
    run.wait()
    os.close(keyboard)
    os.close(terminal)

    assert (run.code, run.out.split()[0]) == (0, "repaired")
    assert fleet.requests(REPORT)[0].body["faultReasons"] == [{"behavior": "PERFORMANCE", "description": "a bit slow"}]
    assert (written(fleet), vm.files()) == ([REPORT], FILES)


def test_one_commands_flags_never_reach_another_run(no_config, fleet):
    careful, careless = fleet.add_vm("gpu-1", files=FILES), fleet.add_vm("gpu-2", files=FILES)
    detached = no_config.run(
        "run", "report-faulty-host", careful.path, "--mode", "auto", "--backup-to", fleet.backups, "--detach"
    )
    assert "no worker is left running" in detached.err

    assert no_config.run("run", "report-faulty-host", careless.path, "--mode", "auto", "--no-backup").code == 0

    changed = no_config.run("run", "report-faulty-host", careful.path, "--mode", "auto", "--no-backup")
    assert (changed.code, f"--backup-to {fleet.backups} --mode auto" in changed.err) == (2, True)
    assert (careful.reported_hosts, careful.files(), careless.files()) == ([], FILES, {})


def test_mode_in_the_config_is_a_ceiling_for_the_flag(shell, fleet):
    fleet.add_vm("gpu-1", files=FILES)
    shell.configure(fleet, mode="observe")

    run = shell.run("run", "report-faulty-host", "gpu-1", "--mode", "auto", "--json")

    assert (run.code, run.json["outcome"], fleet.writes()) == (0, "planned", [])
    assert "ceiling" in run.err


def test_missing_credentials_name_the_gcloud_command(shell, fleet):
    vm = fleet.add_vm("gpu-1")
    shell.environment["FLEETMEND_POOL_DEFAULTS__GCE__ENDPOINT"] = fleet.endpoint

    run = shell.run("run", "report-faulty-host", vm.path, "--json")

    assert (run.code, run.json["reason"]) == (1, "no_credentials")
    assert "gcloud auth application-default login" in run.json["next_step"]
    assert fleet.requests() == []
