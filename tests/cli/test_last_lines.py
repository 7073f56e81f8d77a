import re

import pytest

from fleetmend.simulator import Repair

pytestmark = pytest.mark.slow


def test_run_that_is_turned_away_says_that_an_earlier_one_holds_the_node(shell, fleet):
    vm = fleet.add_vm("gpu-1", local_ssds=0, repair=Repair(operation_error="RATE_LIMIT_EXCEEDED"))
    shell.configure(fleet)
    assert shell.run("run", "report-faulty-host", vm.path, "--json").json["node_state"] == "held"
    fleet.fail("instances.get", 403, times=None)

    second = shell.run("run", "report-faulty-host", vm.path)

    assert (second.code, second.out.split()[0]) == (1, "refused")
    assert re.search(r"Node +held out of service; this run did not touch it", second.out)
