"""The unit as systemd's checker sees it, and its command as a local process. No systemd runs here."""

import json
import os
import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest
import yaml

from fleetmend.config.loading import load_config
from fleetmend.config.settings import merged
from fleetmend.config.state import running_server
from fleetmend.workers.embedded.binary import find_temporal
from tests.cli.conftest import wait_until
from tests.deploy.chart import ROOT, require
from tests.drill import FILES, config_keys

pytestmark = pytest.mark.slow

FOLDER = ROOT / "deploy/systemd"
# What NoNewPrivileges and an empty CapabilityBoundingSet do.
POWERLESS = ["setpriv", "--no-new-privs", "--bounding-set=-all", "--inh-caps=-all"]


def moved(name, root):
    text = (FOLDER / name).read_text().replace("/opt/fleetmend/bin", str(Path(sys.executable).parent))
    for folder in ("/etc/fleetmend", "/var/lib/fleetmend", "/var/cache/fleetmend"):
        Path(f"{root}{folder}").mkdir(parents=True, exist_ok=True)
        text = text.replace(folder, f"{root}{folder}")
    return text


def settings_in(unit):
    settings = defaultdict(list)
    for line in unit.splitlines():
        if not line.startswith("#"):
            key, _, value = line.partition("=")
            settings[key] += shlex.split(value)
    return settings


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_systemd_accepts_the_unit_and_its_user_and_finds_it_hardened(tmp_path):
    require("systemd-analyze")
    unit = tmp_path / "fleetmend.service"
    unit.write_text(moved(unit.name, tmp_path))

    verified = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    subprocess.run(["systemd-analyze", "security", "--offline=true", "--threshold=20", unit], check=True)
    subprocess.run(["systemd-sysusers", f"--root={tmp_path}", FOLDER / "fleetmend.sysusers"], check=True)

    # A misspelt key is only a warning.
    assert (verified.returncode, [line for line in verified.stderr.splitlines() if "fleetmend" in line]) == (0, [])
    assert (tmp_path / "etc/passwd").read_text().split(":")[:1] == settings_in(unit.read_text())["User"]
    assert load_config(FOLDER / "fleetmend.yaml").mode == "observe"


def test_units_command_repairs_a_slurm_node_and_leaves_nothing_after_sigterm(slurm, fleet, tmp_path):
    require("setpriv")
    vm, root = fleet.add_vm("gpu-1", files=FILES), tmp_path / "root"
    unit, sample = settings_in(moved("fleetmend.service", root)), yaml.safe_load(moved("fleetmend.yaml", root))
    keys = config_keys(fleet, pool={"slurm": slurm.settings}, gateway={"listen": "127.0.0.1:0"})
    keys |= {"pools": {"train": keys["pools"]["sim"]}, "temporal": {"binary": str(find_temporal())}}
    program, *_, config = command = unit["ExecStart"]
    Path(config).write_text(yaml.safe_dump(merged(sample, keys)))
    kept = {name: value for name, value in os.environ.items() if name.startswith(("PATH", "GCE_", "TEMPORAL_"))}
    place = {"env": kept | dict(pair.split("=") for pair in unit["Environment"]), "cwd": unit["WorkingDirectory"][0]}
    log = tmp_path / "journal"

    with log.open("w") as journal:
        service = subprocess.Popen([*POWERLESS, *command], stdout=journal, stderr=journal, **place)
    try:
        wait_until(lambda: "Gateway ready" in log.read_text() or service.poll() is not None)
        assert service.poll() is None, log.read_text()
        server = running_server(Path(sample["state_dir"]))
        run = [program, "run", "report-faulty-host", "gpu-1", "--json", "--config", config]
        result = json.loads(subprocess.run(run, stdout=subprocess.PIPE, timeout=150, **place).stdout)
        service.terminate()

        assert service.wait(int(unit["TimeoutStopSec"][0])) == 0
        # At once, since KillMode=mixed now kills whatever is left.
        assert has_ended(server.pid)
    finally:
        service.kill()
        service.wait()
    assert (result["outcome"], result["node_state"], vm.files()) == ("repaired", "returned", FILES)
    assert "DRAIN" not in slurm.state("gpu-1")
