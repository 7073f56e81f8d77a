"""What IbPortDown means, by what NICo shows of the ports that it names."""

import pytest

from fleetmend.contracts.nico import HealthAlert, Host, IbPort
from fleetmend.diagnosis.nico.alerts import alert_finding

UP = IbPort(guid="aa01", active=True, fabric="default")
DOWN = IbPort(guid="bb02", active=False, fabric="default")
UNLISTED = IbPort(guid="cc03", active=False)


@pytest.mark.parametrize(
    ("named", "gpus", "kind", "says_unlisted"),
    [
        ("cc03", 8, "ib_port_not_in_ufm", True),
        ("bb02", 8, "ib_port_down", False),
        ("bb02, cc03", 8, "ib_port_down", True),
        ("cc03", 2, "ib_extra_port", True),
    ],
)
def test_port_that_ufm_does_not_list_is_not_called_a_dead_link(named, gpus, kind, says_unlisted):
    host = Host(id="m", state="Ready", state_version="V1", gpus=gpus, ib_ports=(UP, DOWN, UNLISTED))
    message = f"IB port(s) down: {len(named.split())} of 3 ports are not active. Down GUIDs: {named}"

    finding = alert_finding(host, HealthAlert(id="IbPortDown", message=message))

    assert (finding.kind, "UFM does not list cc03." in finding.evidence) == (kind, says_unlisted)
