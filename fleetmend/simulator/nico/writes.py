"""The RPCs that change something. They refuse what NICo refuses, and nothing more."""

import time
from typing import Any

from fleetmend.simulator.nico import states, symptoms
from fleetmend.simulator.nico.errors import checked_machine_id, checked_uuid, internal, invalid, not_found
from fleetmend.simulator.nico.health import NO_PAGING, PREVENT_ALLOCATIONS, PREVENT_DELETION, Alert, Report
from fleetmend.simulator.nico.host import Dpu, Instance
from fleetmend.simulator.nico.lifecycle import Lifecycle
from fleetmend.simulator.nico.obstacles import NO_ANSWER
from fleetmend.simulator.nico.reads import Handler, find_machine
from fleetmend.simulator.nico.wire import Fields
from fleetmend.simulator.nico.world import World

_ON, _OFF = 0, (1, 2)


def release(world: World, instance: Instance, issue: str | None = None) -> None:
    if not instance.released and instance.host.has_alert(PREVENT_DELETION):
        raise invalid(f"Instance release is blocked: aggregate health includes a {PREVENT_DELETION} alert.")
    if issue is not None:
        instance.host.add_report(
            "tenant-reported-issue", "TenantReportedIssue", [PREVENT_ALLOCATIONS, NO_PAGING], issue
        )
    Lifecycle(world, instance.host).release(instance)


def _release(world: World, request: Any) -> Fields:
    if not request.HasField("id"):
        raise invalid("id")
    instance = world.instances.get(checked_uuid(request.id.value))
    if instance is None:
        raise not_found("instance", request.id.value)
    release(world, instance, request.issue.summary if request.HasField("issue") else None)
    return {}


def _insert_report(world: World, request: Any) -> Fields:
    entry = request.health_report_entry
    for parent, name in ((request, "machine_id"), (request, "health_report_entry"), (entry, "report")):
        if not parent.HasField(name):
            raise invalid(name)
    if entry.mode not in (0, 1):
        raise invalid("mode")
    machine = find_machine(world, request.machine_id.id)
    if not entry.report.source or not all(a.id and all(a.classifications) for a in entry.report.alerts):
        raise internal("Internal error: a report needs a source, and an alert needs an id")
    alerts = tuple(
        Alert(
            alert.id,
            tuple(alert.classifications),
            alert.message,
            alert.target if alert.HasField("target") else None,
            alert.in_alert_since.ToMicroseconds() / 1e6 or time.time(),
        )
        for alert in entry.report.alerts
    )
    machine.store(Report(entry.report.source, alerts, "Replace" if entry.mode else "Merge"))
    return {}


def _remove_report(world: World, request: Any) -> Fields:
    machine = find_machine(world, request.machine_id.id)
    if request.source not in machine.reports:
        raise not_found("machine with source", request.source)
    machine.remove_report(request.source)
    return {}


def _validate(world: World, request: Any) -> Fields:
    if request.action:
        raise invalid("Cannot stop an on-demand validation request")
    host = world.hosts.get(checked_machine_id(request.machine_id.id))
    if host is None:
        raise invalid(f"Machine id {request.machine_id.id} not found.")
    if host.validation_scheduled:
        raise invalid(f"On demand machine validation for {host.id} is already scheduled.")
    if host.state != states.READY and not host.state.startswith("Failed/"):
        raise invalid(
            "On demand machine validation requires the machine to be in the Ready state.  "
            f"It is currently in state: {host.state}"
        )
    return {"validation_id": {"value": Lifecycle(world, host).validate_on_demand().id}}


def _power(world: World, request: Any) -> Fields:
    """Like NICo, this never asks whether the host has a tenant."""
    if not request.machine_id:
        raise invalid("Provide either machine_id or BmcEndpointRequest with at least ip_address")
    host = find_machine(world, request.machine_id)
    if isinstance(host, Dpu):
        return {}
    if world.block_on("bmc", host):
        raise internal(world.error_text(f"Error in libredfish: {NO_ANSWER}"))
    was_on, host.powered_on = host.powered_on, request.action not in _OFF
    if host.powered_on and not (was_on and request.action == _ON):
        host.power_cycles += 1
        host.cure("reboot" if was_on else "power_cycle")
        for block in (world.block_on("dpu", host), world.block_on("scout", host)):
            if block and block.mended_by_power_cycle:
                block.mended.add(host.id)
        symptoms.show_on_host(world, host)
    return {}


WRITES: dict[str, Handler] = {
    "ReleaseInstance": _release,
    "InsertMachineHealthReport": _insert_report,
    "RemoveMachineHealthReport": _remove_report,
    "OnDemandMachineValidation": _validate,
    "AdminPowerControl": _power,
}
