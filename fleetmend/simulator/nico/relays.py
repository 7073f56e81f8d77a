"""The RPCs that relay a live read to UFM, to a domain's NMX-C or to NMX-M."""

import json
from typing import Any
from urllib.parse import parse_qs, urlsplit

from fleetmend.simulator.nico import nmxm
from fleetmend.simulator.nico.errors import internal, invalid, not_found
from fleetmend.simulator.nico.nvlink import HEALTHY, Domain, Partition, Tray
from fleetmend.simulator.nico.reads import Handler
from fleetmend.simulator.nico.wire import FABRIC, Fields
from fleetmend.simulator.nico.world import World

_NODES, _GPU, _GPUS, _PARTITIONS = 1, 2, 3, 4


def _ufm(world: World, request: Any) -> Fields:
    if request.fabric_id != FABRIC:
        raise not_found("ib_fabric_endpoint", request.fabric_id)
    if world.ufm_is_down:
        raise internal(world.error_text("Failed to call IBFabricManager: connection refused"))
    path = "/" + request.path.partition("?")[0].strip("/")
    if path == "/app/ufm_version":
        return {"code": 200, "body": json.dumps({"ufm_release_version": "6.19.0-1"})}
    if path == "/resources/pkeys":
        pkeys: dict[str, Fields] = {}
        for port in (port for host in world.hosts.values() for port in host.ports):
            for key in port.pkeys:
                member = {"guid": port.guid, "index0": True, "membership": "full"}
                pkeys.setdefault(key, {"partition": f"api_pkey_{key}", "guids": []})["guids"].append(member)
        return {"code": 200, "body": json.dumps(pkeys)}
    return {"code": 404, "body": "Not Found"}


def _domain(world: World, request: Any) -> Domain:
    serial = request.chassis_serial.strip()
    rack = request.rack_id.id if world.newer else ""  # an older site skips the field
    if serial and rack:
        raise invalid("chassis_serial and rack_id are mutually exclusive")
    if not (serial or rack):
        raise invalid("chassis_serial")
    for domain in world.domains:
        if domain.rack_id == rack or (domain.chassis_serial == serial and domain.endpoint):
            return domain
    if rack:
        raise not_found("nvlink_ready_switch", rack)
    raise not_found("nvlink_nmxc_endpoints" if world.newer else "nvlink_nmxc_endpoint", serial)


def _location(domain: Domain, host: Tray) -> Fields:
    where = {"chassis_id": 1, "slot_id": host.slot, "host_id": 1}
    return {"chassis_serial_number": domain.chassis_serial, "tray_index": host.slot - 1, "location": where}


def _gpus(domain: Domain) -> list[Fields]:
    return [
        {
            "loc": _location(domain, host),
            "gpu_id": index + 1,
            "gpu_uid": guid,
            "gpu_health": domain.gpu_health.get(guid, HEALTHY),
            "partition_id": {"partition_id": partition.number},
        }
        for partition in domain.partitions
        for host in partition.hosts
        for index, guid in enumerate(host.gpu_guids)
    ]


def _node(domain: Domain, host: Tray) -> Fields:
    well = all(domain.gpu_health.get(guid, HEALTHY) == HEALTHY for guid in host.gpu_guids)
    return {"loc": _location(domain, host), "num_gpus": len(host.gpu_guids), "node_health": 1 if well else 2}


def _partition(partition: Partition) -> Fields:
    return {
        "partition_id": {"partition_id": partition.number},
        "name": partition.name,
        "num_gpus": len(partition.gpu_guids),
        "gpu_location_list": [],
        "gpu_uid_list": partition.gpu_guids,
        "health": partition.health,
        "partition_type": 2,
        "num_allocated_multicast_groups": 0,
        "attr": None if partition.mode is None else {"resiliency_mode": partition.mode, "multicast_groups_limit": 0},
    }


def _nmxc(world: World, request: Any) -> Fields:
    domain = _domain(world, request)
    if not domain.reachable:
        text = world.error_text("Failed to call NMX-C hello: transport error")
        raise internal(world.error_text(f"Internal error: {text}"))
    if request.operation == _GPU:  # our schema has no way to name a GPU
        return {"code": 400, "body": "gpu_uid is required for GPU_INFO operation"}
    if request.operation == _NODES:
        name, items = "node_info_list", [_node(domain, host) for host in domain.hosts]
    elif request.operation == _GPUS:
        name, items = "gpu_info_list", _gpus(domain)
    elif request.operation == _PARTITIONS and world.newer:
        name, items = "partition_info_list", [_partition(each) for each in domain.partitions if each.listed]
    else:
        return {"code": 400, "body": "operation must be set to a supported NmxcBrowseOperation"}
    header = {"domain_uuid": domain.uuid, "app_uuid": "", "app_ver": "1.3.0", "return_code": domain.return_code}
    body = {"server_header": header, "context": {"context": ""}, name: items if domain.return_code == 1 else []}
    return {"code": 200, "body": json.dumps(body)}


def _nmxm(world: World, request: Any) -> Fields:
    if not world.domains:
        raise internal("Internal error: nvlink config not enabled")
    if ("nmx", None) in world.blocks:
        raise internal("Internal error: Failed to get raw response: network error")
    url = urlsplit(request.path)
    if url.path == "nmx/v1/gpus":
        return {"code": 200, "body": json.dumps(nmxm.gpus(world, parse_qs(url.query).get("domain", [])))}
    if url.path == "nmx/v1/partitions":
        return {"code": 200, "body": json.dumps(nmxm.partitions(world))}
    return {"code": 404, "body": "Not Found"}


RELAYS: dict[str, Handler] = {"UfmBrowse": _ufm, "NmxcBrowse": _nmxc, "NmxmBrowse": _nmxm}
