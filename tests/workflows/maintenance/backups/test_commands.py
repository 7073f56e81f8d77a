"""The commands, and every next step that is printed about a backup, run as it is printed."""

import re
import shlex
from pathlib import Path

import pytest
import yaml

from tests.cli.conftest import wait_until
from tests.drill import FILES, REPORT

pytestmark = pytest.mark.slow


def printed(text, saying):
    command = next(found for found in re.findall("`(fleetmend [^`]*)`", text) if saying in found)
    return shlex.split(command)[1:]


@pytest.fixture(params=["shared workers", "no worker"])
def workers(request, shell, fleet, vm):
    shell.configure(fleet)
    if request.param == "shared workers":
        shell.start("worker").says("Worker ready")


def test_failed_backup_is_given_up_as_printed(shell, fleet, vm, workers):
    vm.ssh_up = False
    failed = shell.run("run", "report-faulty-host", "gpu-1", "--reason", "xid=it's `79`; $(x)", "--json").json

    again = shell.start(*printed(failed["next_step"], "--no-backup"), "--json")
    again.says("Answer with")
    assert "NO backup" in again.err
    assert "Adding --no-backup" not in again.err
    assert "with NO backup" in shell.run(*printed(again.err, "approve"), "--by", "ana").out

    assert (again.wait().json["outcome"], again.json["details"]["approvals"][0]["by"]) == ("repaired", "ana")
    assert fleet.requests(REPORT)[0].body["faultReasons"][0]["behavior"] == "UNRECOVERABLE_GPU_ERROR"


def test_owed_restore_is_shown_kept_from_pruning_and_made_as_printed(shell, fleet, vm, workers):
    fleet.on_request(REPORT, lambda: setattr(vm, "ssh_up", False))
    failed = shell.run("run", "report-faulty-host", "gpu-1", "--json").json
    location = failed["details"]["backup"]["location"]
    unreachable = shell.run("backups", "gpu-1", "--json")
    assert (unreachable.code, [each["owed"] for each in unreachable.json["backups"]]) == (1, [True])
    vm.ssh_up = True

    status = shell.run("status").out
    assert "Restore owed to gpu-1: 34.2 KiB" in status
    assert shell.run("backups", "prune", "--location", location, "--yes").code == 1
    assert shell.run(*printed(failed["next_step"], "release")).code == 1
    aside = Path(location).rename(fleet.backups / "aside")
    assert "OWED, not found" in shell.run("backups", "gpu-1").out
    aside.rename(location)
    restored = shell.run(*printed(status, "restore-backup"), "--json")
    assert (restored.code, restored.json["outcome"], vm.files()) == (0, "done", FILES)
    assert shell.run(*printed(restored.json["next_step"], "release"), "--json").json["reason"] == "released"


def test_run_with_flags_and_no_pool_prints_steps_that_keep_them(shell, fleet, vm):
    pool = fleet.pool_config()
    pool["backup"]["ssh"]["host"] = "127.0.0.2"  # where nothing listens
    del pool["backup"]["destination"]
    (config := shell.folder / "defaults.yaml").write_text(yaml.safe_dump({"speedup": 3000, "pool_defaults": pool}))
    flags = ["--config", config, "--backup-to", fleet.backups, "--ssh-host", "127.0.0.1", "--mode", "auto"]
    vm.guest.boot = lambda: vm.guest.write({"train.log": b"a new boot"})
    failed = shell.run("run", "report-faulty-host", vm.path, *flags, "--json").json
    assert failed["reason"] == "restore_conflict"

    assert shell.run(*printed(failed["next_step"], "restore-backup"), "--json").json["reason"] == "restore_conflict"
    assert "in place of WHY" in shell.run(*printed(failed["next_step"], "--no-restore")).err
    waived = shell.run(*printed(failed["next_step"].replace("WHY", "scratch"), "--no-restore"), "--json").json

    assert (waived["reason"], waived["details"]["restore_waiver"]["why"]) == ("released", "scratch")


def test_backups_are_listed_and_deleted_only_when_asked(shell, fleet, vm):
    shell.configure(fleet)
    made = shell.run("run", "report-faulty-host", "gpu-1", "--json").json["details"]["backup"]["location"]
    old = fleet.backups / "gpu-1-2-7/20250101T000000.000000Z-1"
    for folder in (old / "partial", fleet.backups / "gpu-1-7/notes", fleet.backups / "theirs"):
        folder.mkdir(parents=True)

    assert re.search(rf"gpu-1-2 .* unfinished +{old}\ngpu-1 .* restored +{made}", shell.run("backups").out)
    assert [each["location"] for each in shell.run("backups", vm.path, "--json").json["backups"]] == [made]
    assert "add --yes" in shell.run("backups", "prune").err
    assert shell.run("backups", "prune", "--older-than", "30", "--yes").code == 2
    assert shell.run("backups", "prune", "--location", fleet.backups / "gpu-1-7/notes", "--yes").code == 2
    assert old.exists()
    assert shell.run("backups", "prune", "--older-than", "30d", "--yes").out.startswith("Deleted 1 backup")

    assert sorted(path.name for path in fleet.backups.iterdir()) == sorted(
        [Path(made).parent.name, "gpu-1-7", "theirs"]
    )


def test_backup_that_was_never_restored_outlives_a_prune_that_knows_nothing_of_it(shell, fleet, vm):
    shell.configure(fleet)
    made = Path(shell.run("run", "report-faulty-host", "gpu-1", "--json").json["details"]["backup"]["location"])
    (theirs := made.with_name("20250101T000000.000000Z-1")).mkdir()
    (theirs / "manifest.json").write_bytes((made / "manifest.json").read_bytes())

    assert "no restore is on record" in shell.run("backups", "prune", "--yes").err
    assert shell.run("backups", "prune", "--location", theirs, "--yes").code == 1
    assert (made.exists(), theirs.exists()) == (False, True)
    assert shell.run("backups", "prune", "--unrestored", "--yes").out.startswith("Deleted 1 backup")


def test_backup_of_a_machine_that_a_run_has_is_not_pruned(shell, fleet, vm):
    shell.configure(fleet, mode="approve")
    (old := fleet.backups / "gpu-1-7/20250101T000000.000000Z-1").mkdir(parents=True)
    run = shell.start("run", "report-faulty-host", "gpu-1")
    wait_until(lambda: "Answer with" in run.err)

    pruned = shell.run("backups", "prune", "--yes", "--json").json

    assert (pruned["deleted"], pruned["kept"][0]["in_use"], old.exists()) == ([], True, True)
