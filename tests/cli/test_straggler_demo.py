import pytest

pytestmark = pytest.mark.slow


def test_straggler_demo_shows_both_speeds_and_reports_the_guilty_host_alone(shell):
    demo = shell.run("demo", "straggler", "--json")

    speed, seen = demo.json["details"]["speed"], demo.json["details"]["demo"]
    assert (demo.code, seen["reported"], speed["after"] > 1.5 * speed["before"]) == (0, [seen["guilty"]], True)


def test_command_takes_several_vms(shell, fleet):
    vms = [fleet.add_vm(f"gpu-{n}") for n in range(3)]
    fleet.logging.add_detection(vms[:1])
    shell.configure(fleet)

    plan = shell.run("run", "triage-slow-workload", *(vm.name for vm in vms), "--since", "2h", "--dry-run", "--json")

    assert (plan.code, plan.json["details"]["suspects"], plan.json["details"]["vms"]) == (0, ["gpu-0"], 3)
