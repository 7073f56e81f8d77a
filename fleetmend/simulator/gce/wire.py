"""The world as Compute Engine's JSON resources."""

import hashlib
import time

from fleetmend.simulator.clock import timestamp
from fleetmend.simulator.gce.errors import PROJECT_NUMBER, Json
from fleetmend.simulator.gce.vm import Maintenance, ReservationMode, Vm
from fleetmend.simulator.gce.world import Operation

# Google's links name this host whichever endpoint was called.
LINKS = "https://www.googleapis.com/compute/v1"

RESERVATION_NAMES: dict[ReservationMode, str] = {
    "HIGHLY_AVAILABLE_CAPACITY": "managed-block",
    "ALL_CAPACITY": "all-capacity-block",
}


def present(fields: Json) -> Json:
    """Google leaves out what is unset or empty."""
    return {key: value for key, value in fields.items() if value not in (None, [], {})}


def _time(moment: float | None) -> str | None:
    return None if moment is None else timestamp(moment)


def _zone(vm: Vm) -> str:
    return f"projects/{vm.project}/zones/{vm.zone}"


def instance(vm: Vm) -> Json:
    scheduling = {
        "automaticRestart": vm.automatic_restart,
        "onHostMaintenance": "TERMINATE",
        "preemptible": vm.provisioning_model == "SPOT",
        "provisioningModel": vm.provisioning_model,
    }
    return present(
        {
            "kind": "compute#instance",
            "id": vm.id,
            "name": vm.name,
            "zone": f"{LINKS}/{_zone(vm)}",
            "selfLink": f"{LINKS}/{vm.path}",
            "machineType": f"{LINKS}/{_zone(vm)}/machineTypes/{vm.machine_type}",
            "status": vm.status,
            "creationTimestamp": timestamp(vm.created),
            "lastStartTimestamp": timestamp(vm.last_start),
            "lastStopTimestamp": _time(vm.last_stop),
            "labels": dict(vm.labels),
            "metadata": _metadata(vm),
            "disks": _disks(vm),
            "networkInterfaces": [{"name": "nic0", "networkIP": vm.internal_ip}],
            "scheduling": present(scheduling),
            "reservationAffinity": _affinity(vm),
            "resourceStatus": _resource_status(vm),
        }
    )


def _metadata(vm: Vm) -> Json:
    items = dict(vm.metadata)
    if vm.instance_group:
        scope = f"zones/{vm.zone}" if vm.instance_group == "zonal" else f"regions/{vm.zone.rsplit('-', 1)[0]}"
        items.setdefault("created-by", f"projects/{PROJECT_NUMBER}/{scope}/instanceGroupManagers/gpu-group")
    return present({"kind": "compute#metadata", "items": [{"key": k, "value": v} for k, v in items.items()]})


def _disks(vm: Vm) -> list[Json]:
    common = {"kind": "compute#attachedDisk", "mode": "READ_WRITE", "interface": "NVME", "autoDelete": True}
    boot = {
        "type": "PERSISTENT",
        "boot": True,
        "deviceName": "persistent-disk-0",
        "diskSizeGb": "200",
        "source": f"{LINKS}/{_zone(vm)}/disks/{vm.name}",
    }
    size = "3000" if vm.machine_type.startswith("a4x-") else "375"
    scratch = [
        {"type": "SCRATCH", "boot": False, "deviceName": f"local-ssd-{number}", "diskSizeGb": size}
        for number in range(vm.local_ssds)
    ]
    return [{**common, "index": index, **disk} for index, disk in enumerate([boot, *scratch])]


def _affinity(vm: Vm) -> Json:
    if vm.reservation is None:
        return {"consumeReservationType": "NO_RESERVATION"}
    return {
        "consumeReservationType": "SPECIFIC_RESERVATION",
        "key": "compute.googleapis.com/reservation-name",
        "values": [RESERVATION_NAMES[vm.reservation]],
    }


def _resource_status(vm: Vm) -> Json:
    status: Json = {"upcomingMaintenance": _maintenance(vm.maintenance)}
    if vm.status in ("TERMINATED", "STOPPED", "SUSPENDED", "PROVISIONING", "STAGING"):
        return present(status)
    if vm.show_host:
        _, block, subblock, host = vm.host.split("/")
        cluster = hashlib.sha256(vm.zone.encode()).hexdigest()[:32]
        status["physicalHost"] = vm.host
        status["physicalHostTopology"] = {
            "cluster": cluster,
            "block": block,
            "subblock": subblock,
            "host": host,
        }
    if vm.reservation:
        consumed = f"{_zone(vm)}/reservations/{RESERVATION_NAMES[vm.reservation]}"
        status["reservationConsumptionInfo"] = {
            "consumedReservation": consumed,
            "consumedReservationBlock": sub_block_of(vm).partition("/reservationSubBlocks/")[0],
            "consumedReservationSubBlock": sub_block_of(vm),
        }
    return present(status)


def _maintenance(notice: Maintenance | None) -> Json | None:
    if notice is None or (notice.clears_at is not None and notice.clears_at <= time.time()):
        return None
    return {
        "type": "SCHEDULED" if notice.reasons[0].startswith("PLANNED") else "UNSCHEDULED",
        "maintenanceStatus": "ONGOING" if notice.ongoing else "PENDING",
        "maintenanceReasons": list(notice.reasons),
        "canReschedule": notice.can_reschedule,
        "windowStartTime": timestamp(notice.window_start),
        "latestWindowStartTime": timestamp(notice.window_start),
        "windowEndTime": timestamp(notice.window_end),
    }


def operation(op: Operation) -> Json:
    zone = f"{LINKS}/{'/'.join(op.target_path.split('/')[:4])}"
    return present(
        {
            "kind": "compute#operation",
            "id": op.id,
            "name": op.name,
            "zone": zone,
            "selfLink": f"{zone}/operations/{op.name}",
            "operationType": op.type,
            "clientOperationId": op.request_id,
            "targetId": op.target_id,
            "targetLink": f"{LINKS}/{op.target_path}",
            "user": op.user,
            "status": op.status,
            "progress": 100 if op.status == "DONE" else 0,
            "insertTime": timestamp(op.inserted),
            "startTime": timestamp(op.inserted),
            "endTime": _time(op.ended),
            **op.failure,
        }
    )


def reservation(mode: ReservationMode, members: list[Vm]) -> Json:
    first, name = members[0], RESERVATION_NAMES[mode]
    path = f"{_zone(first)}/reservations/{name}"
    return {
        "kind": "compute#reservation",
        "id": id_of(path),
        "name": name,
        "zone": f"{LINKS}/{_zone(first)}",
        "selfLink": f"{LINKS}/{path}",
        "status": "READY",
        "deploymentType": "DENSE",
        "specificReservationRequired": True,
        "specificReservation": {
            "count": str(len(members)),
            "inUseCount": str(sum(vm.status == "RUNNING" for vm in members)),
            "instanceProperties": {"machineType": first.machine_type},
        },
        "advancedDeploymentControl": {"reservationOperationalMode": mode},
    }


def id_of(path: str) -> str:
    return str(int.from_bytes(hashlib.sha256(path.encode()).digest()[:8]))


def sub_block_of(vm: Vm) -> str:
    """Its path, or nothing for a VM with no reservation."""
    if vm.reservation is None:
        return ""
    block, sub_block = (hashlib.sha256(part.encode()).hexdigest()[:8] for part in vm.host.split("/")[1:3])
    reservation = f"{_zone(vm)}/reservations/{RESERVATION_NAMES[vm.reservation]}"
    return f"{reservation}/reservationBlocks/block-{block}/reservationSubBlocks/sub-block-{sub_block}"


def sub_block(members: list[Vm], of_other_projects: int) -> Json:
    path = sub_block_of(members[0])
    resource = {
        "kind": "compute#reservationSubBlock",
        "id": id_of(path),
        "name": path.rpartition("/")[2],
        "selfLink": f"{LINKS}/{path}",
        "status": "READY",
        "count": len(members) + of_other_projects,
        "inUseCount": sum(vm.status == "RUNNING" for vm in members) + of_other_projects,
    }
    return {"resource": resource}
