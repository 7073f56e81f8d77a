"""A BMC's Redfish resources, by their paths."""

from typing import Any

from fleetmend.simulator.metal.host import MetalHost

Json = dict[str, Any]

_ROOT = "/redfish/v1"
_PAGE = 50


def reset_path(host: MetalHost) -> str:
    return f"{_ROOT}/Systems/{host.vendor.system}/Actions/ComputerSystem.Reset"


def resources(host: MetalHost, skip: int) -> dict[str, Json]:
    vendor = host.vendor
    system, manager = f"{_ROOT}/Systems/{vendor.system}", f"{_ROOT}/Managers/{vendor.manager}"
    baseboard = f"{_ROOT}/Systems/HGX_Baseboard_0"
    types = {"Name": "ResetType", "Required": True, "DataType": "String", "AllowableValues": vendor.reset_types}
    found = {
        _ROOT: {"Systems": _link(f"{_ROOT}/Systems"), "Managers": _link(f"{_ROOT}/Managers")},
        f"{_ROOT}/Systems": _collection([baseboard] * vendor.has_baseboard + [system]),
        f"{_ROOT}/Managers": _collection([manager]),
        baseboard: {"Name": "HGX_Baseboard_0", "PowerState": host.power, "SerialNumber": "1650000000001"},
        system: _system(host, system) | {"Links": {"ManagedBy": [_link(manager)]}},
        f"{system}/ResetActionInfo": {"Parameters": [types]},
        manager: {"ManagerType": "BMC"},
    }
    events = host.events
    for home, logs in ((system, vendor.system_logs), (manager, vendor.manager_logs), (baseboard, ("EventLog",))):
        if logs:
            found[home]["LogServices"] = _link(f"{home}/LogServices")
            found[f"{home}/LogServices"] = _collection([f"{home}/LogServices/{log}" for log in logs])
        for log in logs:
            path = f"{home}/LogServices/{log}"
            found[path] = {"Entries": _link(f"{path}/Entries")}
            mine, events = (events, []) if log == vendor.event_log else ([], events)
            mine = host.gpu_events if home == baseboard else mine
            found[f"{path}/Entries"] = _entries(f"{path}/Entries", mine[:: -1 if vendor.newest_first else 1], skip)
    return {path: _link(path) | body for path, body in found.items()}


def _system(host: MetalHost, path: str) -> Json:
    vendor = host.vendor
    reset: Json = {"target": reset_path(host)}
    if vendor.by_action_info:
        reset["@Redfish.ActionInfo"] = f"{path}/ResetActionInfo"
    else:
        reset["ResetType@Redfish.AllowableValues"] = vendor.reset_types
    body = {"Name": "System", "Model": vendor.model, "UUID": host.uuid.upper(), "PowerState": host.power}
    if vendor.serial_in:
        body |= {"SerialNumber": f"BOARD{host.serial}", vendor.serial_in: host.serial}
    if host.last_reset:
        body["LastResetTime"] = host.last_reset
    return body | {"Actions": {"#ComputerSystem.Reset": reset}}


def _entries(path: str, events: list[tuple[str, str, str]], skip: int) -> Json:
    members = [dict(zip(("Created", "Severity", "Message"), each, strict=True)) for each in events[skip:][:_PAGE]]
    more = {"Members@odata.nextLink": f"{path}?$skip={skip + _PAGE}"} if len(events) > skip + _PAGE else {}
    return {"Members": members, "Members@odata.count": len(events)} | more


def _collection(paths: list[str]) -> Json:
    return {"Members": [*map(_link, paths)], "Members@odata.count": len(paths)}


def _link(path: str) -> Json:
    return {"@odata.id": path}
