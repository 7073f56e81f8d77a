"""The REST layer's routes that fleetmend uses."""

from collections.abc import Callable
from typing import Any

from fleetmend.simulator.nico import states, writes
from fleetmend.simulator.nico.errors import HttpRefusal, Refusal
from fleetmend.simulator.nico.health import NO_PAGING, PREVENT_ALLOCATIONS, PREVENT_DELETION
from fleetmend.simulator.nico.host import Instance
from fleetmend.simulator.nico.world import World

_ONLINE = "request-online-repair"
_ACKNOWLEDGMENTS = ("acceptDataCorruptionRisk", "acceptRepairTeamAccess", "acceptInstanceDeletionRisk")


def route(
    world: World, verb: str, org: str, path: list[str], query: dict[str, list[str]], body: Any
) -> tuple[str, Callable[[], tuple[int, Any]]] | None:
    match verb, *path:
        case "GET", "metadata":
            return "rest.metadata", lambda: (200, {"version": "simulated"})
        case "GET", "instance":
            return "rest.instances", lambda: (200, _listed(world, org, query.get("machineId", [])))
        case "GET", "instance", found:
            return "rest.instances", lambda: (200, _shown(_own(world, org, found)))
        case "DELETE", "instance", found:
            return "rest.release", lambda: (202, _release(world, _own(world, org, found), body))
        case "PATCH", "instance", found if body == {"triggerReboot": True}:
            return "rest.reboot", lambda: (200, _reboot(_own(world, org, found)))
        case "PATCH", "machine", found:
            return "rest.online_repair", lambda: (200, _repair_online(world, found, body))
    return None


def _own(world: World, org: str, instance_id: str) -> Instance:
    if (instance := world.instances.get(instance_id)) is None:
        raise HttpRefusal(404, "Could not find Instance with specified ID")
    if instance.tenant != org:
        raise HttpRefusal(403, "Org specified in request does not match Org of Tenant associated with Instance")
    return instance


def _listed(world: World, org: str, machines: list[str]) -> list[dict[str, Any]]:
    return [_shown(each) for each in world.instances.values() if each.tenant == org and each.host.id in machines]


def _shown(instance: Instance) -> dict[str, Any]:
    host = instance.host
    status = "Repairing" if _ONLINE in host.reports else "Ready" if host.state == states.ASSIGNED else "Provisioning"
    return {
        "id": instance.id,
        "machineId": host.id,
        "status": "Terminating" if instance.released else status,
        "alwaysBootWithCustomIpxe": instance.always_provisions,
    }


def _release(world: World, instance: Instance, body: Any) -> bytes:
    try:
        writes.release(world, instance, body.get("machineHealthIssue", {}).get("summary"))
    except Refusal as refusal:
        raise HttpRefusal(400, refusal.details) from None
    return b"Deletion request was accepted"


def _reboot(instance: Instance) -> dict[str, Any]:
    instance.host.power_cycles += 1
    instance.host.cure("reboot")
    return _shown(instance)


def _repair_online(world: World, machine: str, body: Any) -> dict[str, Any]:
    if not world.tenants_are_privileged:
        raise HttpRefusal(403, "Tenant does not have targeted Instance creation capability")
    if (host := world.hosts.get(machine)) is None:
        raise HttpRefusal(404, "Could not find Machine specified in URL")
    repair, issue = body.get("onlineRepair", {}), body.get("healthIssue", {})
    is_whole = repair.get("enabled") and all(map(repair.get("acknowledgments", {}).get, _ACKNOWLEDGMENTS))
    if not (is_whole and "policy" in repair and all(map(issue.get, ("category", "summary", "details")))):
        raise HttpRefusal(400, "Error validating Machine update data")
    if host.instance is None or _shown(host.instance)["status"] != "Ready":
        raise HttpRefusal(400, "Instance must be in Ready state to enter online repair")
    host.add_report(_ONLINE, "OnLineRepair", [PREVENT_ALLOCATIONS, PREVENT_DELETION, NO_PAGING], issue["summary"])
    return {"id": machine}
