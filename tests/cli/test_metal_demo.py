import pytest

pytestmark = pytest.mark.slow


def test_metal_demo_goes_from_a_health_checks_drain_to_a_power_cycle(shell, slurm_daemons):
    demo = shell.run("demo", "metal", "--json")

    seen = demo.json["details"]["demo"]
    assert (demo.code, seen["resets"], seen["slurm"]) == (0, ["ForceRestart", "ForceOff", "On"], "resumed")
