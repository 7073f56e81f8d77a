import pytest

pytestmark = pytest.mark.slow


def test_nico_demo_names_ufm_and_finishes_when_it_is_back(shell):
    demo = shell.run("demo", "nico", "--json")

    assert (demo.code, demo.json["reason"], demo.json["details"]["demo"]["blocked_on"]) == (
        0,
        "released_clean",
        ["ufm"],
    )


def test_nvlink_demo_holds_the_free_hosts_until_the_partition_recovers(shell):
    demo = shell.run("demo", "nvlink", "--json")

    assert (demo.code, demo.json["reason"], len(demo.json["details"]["demo"]["held"])) == (0, "partition_recovered", 3)
