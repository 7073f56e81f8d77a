"""The real commands, in real processes."""

import pytest

from tests.cli.conftest import wait_until

pytestmark = pytest.mark.slow


def statuses(command):
    return {check["name"]: check["status"] for check in command.json["checks"]}


def test_from_an_empty_directory_to_observe_mode(shell, fleet):
    fleet.add_vm("gpu-1")
    config = shell.folder / "site" / "fleetmend.yaml"
    written = shell.run("init", config, "--project", fleet.project, "--zone", fleet.zone)
    assert f"export FLEETMEND_CONFIG={config}" in written.out
    shell.environment |= {
        "FLEETMEND_CONFIG": str(config),
        "FLEETMEND_POOLS__TRAIN__GCE__ENDPOINT": fleet.endpoint,
        "FLEETMEND_POOLS__TRAIN__GCE__CREDENTIALS": "anonymous",
        "FLEETMEND_GATEWAY__LISTEN": "127.0.0.1:0",
    }

    before = shell.run("doctor")
    assert before.code == 1
    assert "Fix: Run `fleetmend serve`" in before.out
    assert "\n1 failed" in before.out
    assert not (shell.folder / "state").exists()

    serve = shell.start("serve")
    serve.says("Gateway ready")
    after = wait_until(lambda: (found := shell.run("doctor", "--json")).code == 0 and found)
    assert after.json["ok"]
    assert {name for name, status in statuses(after).items() if status != "ok"} == {"routes.matched", "backup"}
    assert fleet.writes() == []
    serve.process.terminate()
    serve.wait()


def test_bad_config_is_a_failed_check_that_names_the_key(shell, tmp_path):
    (tmp_path / "bad.yaml").write_text("budgte: {}\n")

    command = shell.run("doctor", "--json", "--config", tmp_path / "bad.yaml")

    assert (command.code, command.json["ok"]) == (1, False)
    assert statuses(command) == {"config": "failed", "everything_else": "unchecked"}
    assert "unknown key budgte (did you mean budget?)" in command.out


@pytest.mark.parametrize("flag", ["--pool", "--site"])
def test_unknown_pool_or_site_is_bad_usage(shell, fleet, flag):
    shell.configure(fleet)

    command = shell.run("doctor", flag, "nope", "--json")

    assert command.code == 2
    assert "nope" in command.json["error"]
