import re
import shlex

import pytest

from tests.cli.test_day_one import no_config as no_config
from tests.drill import FILES, REPORT, written

pytestmark = pytest.mark.slow


def test_run_that_its_own_command_served_is_retried_with_its_flags(no_config, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES, labels={"slurm_instance_role": "compute"})
    destination = fleet.backups / "not mounted yet"
    flags = ["--mode", "auto", "--no-drain", "--backup-to", destination, "--reason", "performance=a bit slow"]
    first = no_config.run("run", "report-faulty-host", vm.path, *flags, "--json").json
    assert (first["reason"], fleet.writes()) == ("destination_missing", [])
    destination.mkdir()

    printed = re.search("`fleetmend (retry [^`]+)`", first["next_step"])[1]
    retried = no_config.run(*shlex.split(printed), "--json")

    assert (retried.code, retried.json["outcome"], retried.json["run_id"]) == (0, "repaired", first["run_id"])
    assert retried.json["details"]["backup"]["location"].startswith(str(destination))
    assert (written(fleet), vm.files()) == ([REPORT], FILES)


def test_run_of_the_configs_worker_is_retried_without_a_backup(shell, fleet):
    vm = fleet.add_vm("gpu-1", files=FILES)
    shell.configure(fleet, pool={"backup": {"paths": [f"{vm.ssd}/absent"]}})
    first = shell.run("run", "report-faulty-host", "gpu-1", "--reason", "performance=slow", "--json").json
    assert first["reason"] == "source_missing"

    retried = shell.run("retry", first["run_id"], "--no-backup")

    assert (retried.code, retried.out.split()[0], written(fleet)) == (0, "repaired", [REPORT])
    assert fleet.requests(REPORT)[0].body["faultReasons"] == [{"behavior": "PERFORMANCE", "description": "slow"}]
