"""The alerts that a blocked dependency raises, whether or not a release is waiting for it."""

import time

from fleetmend.simulator.nico.conditions import Dependency
from fleetmend.simulator.nico.health import PREVENT_ALLOCATIONS, PREVENT_STATE_CHANGES, Alert, Report
from fleetmend.simulator.nico.host import Host
from fleetmend.simulator.nico.nvlink import Domain
from fleetmend.simulator.nico.world import World

_AGENT = "forge-dpu-agent"
_ALERTS: dict[Dependency, tuple[str, str, tuple[str, ...], str]] = {
    "bmc": ("site-explorer", "BmcExplorationFailure", (PREVENT_ALLOCATIONS,), "The BMC did not answer"),
    "health": ("hardware-health", "BmcSensor", ("Hardware", PREVENT_STATE_CHANGES), "PSU0 input voltage is critical"),
}


def show_on_host(world: World, host: Host) -> None:
    host.check_ports()
    raised = set()
    for dependency, (source, alert_id, classifications, message) in _ALERTS.items():
        if world.block_on(dependency, host):
            raised.add(source)
            if source not in host.symptoms:
                host.add_report(source, alert_id, classifications, message)
        elif source in host.symptoms:
            host.remove_report(source)
    host.symptoms = frozenset(raised)

    block, dpu = world.block_on("dpu", host), host.dpu
    silent = bool(block and block.heartbeat_lost)
    if silent and dpu.silent_since is None:
        dpu.silent_since = time.time() - 300  # NICo raises the alert after five minutes
        classes = (PREVENT_ALLOCATIONS, PREVENT_STATE_CHANGES)
        dpu.store(Report(_AGENT, (Alert("HeartbeatTimeout", classes, "Last seen over 5 minutes ago", _AGENT),)))
    elif not silent and dpu.silent_since is not None:
        dpu.silent_since = None
        dpu.remove_report(_AGENT)


def show_on_domain(domain: Domain) -> None:
    if domain.reachable:
        domain.rack.remove_report("nvlink-partition-monitor")
    else:
        domain.rack.add_report("nvlink-partition-monitor", "NmxcUnreachable", message="NMX-C did not answer Hello")
