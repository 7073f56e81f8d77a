"""From the library's resources to our small records, and from our reasons to Google's."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from fleetmend.contracts.gce import Maintenance, Vm
from fleetmend.contracts.machines import OPT_OUT_LABEL, Operation
from fleetmend.contracts.requests import Behavior, FaultReason
from fleetmend.contracts.sub_blocks import Component


def _time(text: str) -> datetime | None:
    return datetime.fromisoformat(text).astimezone(UTC) if text else None


def _last_part(url: str) -> str:
    return url.rpartition("/")[2]


def vm_from(instance: Any, project: str, zone: str) -> Vm:
    if not instance.id or not instance.status:
        raise ValueError("the reply is not an instance")
    metadata = {item.key: item.value for item in instance.metadata.items}
    creator = metadata.get("created-by", "")
    nic = next(iter(instance.network_interfaces), None)
    scheduling = instance.scheduling
    return Vm(
        project=project,
        zone=zone,
        name=instance.name,
        id=str(instance.id),
        status=instance.status,
        machine_type=_last_part(instance.machine_type),
        host=_host(instance.resource_status),
        last_start=_time(instance.last_start_timestamp),
        provisioning_model=scheduling.provisioning_model or None,
        reservation=_reservation(instance),
        sub_block=_sub_block(instance),
        local_ssds=sum(disk.type_ == "SCRATCH" for disk in instance.disks),
        # The library reads an absent automaticRestart as False; the API's default is true.
        automatic_restart=scheduling.automatic_restart or "automatic_restart" not in scheduling,
        maintenance=_maintenance(instance.resource_status),
        instance_group=creator if "/instanceGroupManagers/" in creator else None,
        scheduler=_scheduler({*instance.labels, *metadata}),
        opted_out=instance.labels.get(OPT_OUT_LABEL, "false") != "false",
        internal_ip=(nic.network_i_p or None) if nic else None,
        external_ip=next((c.nat_i_p for c in nic.access_configs if c.nat_i_p), None) if nic else None,
    )


def _host(status: Any) -> str | None:
    topology = status.physical_host_topology
    from_topology = f"/{topology.block}/{topology.subblock}/{topology.host}" if topology.host else None
    return str(status.physical_host) or from_topology


def _reservation(instance: Any) -> str | None:
    if consumed := instance.resource_status.reservation_consumption_info.consumed_reservation:
        return str(consumed)
    # A VM that insists on one reservation cannot run outside it.
    affinity = instance.reservation_affinity
    return next(iter(affinity.values), None) if affinity.consume_reservation_type == "SPECIFIC_RESERVATION" else None


def _sub_block(instance: Any) -> str | None:
    name = instance.resource_status.reservation_consumption_info.consumed_reservation_sub_block
    found = re.search(r"projects/[^/]+/zones/[^/]+/reservations/[^/]+/reservationBlocks/[^/]+/[^/]+/[^/]+$", name)
    return found[0] if found else None


def _maintenance(status: Any) -> Maintenance | None:
    notice = status.upcoming_maintenance
    if not notice.maintenance_status:
        return None
    return Maintenance(
        status=notice.maintenance_status,
        reasons=tuple(notice.maintenance_reasons),
        can_reschedule=notice.can_reschedule,
        window_start=_time(notice.window_start_time),
        window_end=_time(notice.window_end_time),
    )


def _scheduler(keys: set[str]) -> str | None:
    if keys & {"goog-gke-node", "goog-k8s-cluster-name", "kube-env", "kube-labels"}:
        return "GKE"
    return "Slurm" if keys & {"slurm_instance_role", "slurm_cluster_name"} else None


def operation_from(operation: Any) -> Operation:
    if not operation.name:
        raise ValueError("the reply is not an operation")
    errors = operation.error.errors
    # A failure may come without the httpError fields, or with nothing else.
    failed = "error" in operation or operation.http_error_status_code >= 400
    code = ", ".join(error.code for error in errors if error.code) or str(operation.http_error_status_code)
    message = " ".join(error.message for error in errors) or operation.http_error_message
    detailed = [detail.error_info.reason for error in errors for detail in error.error_details]
    code = ", ".join([code, *(reason for reason in detailed if reason and reason not in code)])
    return Operation(
        name=operation.name,
        type=operation.operation_type.removeprefix("compute.instances."),
        status=operation.status.name,
        inserted_at=_time(operation.insert_time),
        started_at=_time(operation.start_time),
        ended_at=_time(operation.end_time),
        request_id=operation.client_operation_id or None,
        user=operation.user or None,
        error_code=code[:200] if failed else None,
        error_message=message[:300] if failed else None,
    )


def wire_reason(reason: FaultReason) -> dict[str, str]:
    behavior, description = reason.behavior, reason.description
    if behavior is Behavior.STRAGGLER:
        behavior, description = Behavior.PERFORMANCE, ": ".join(filter(None, ["straggler node", description]))
    return {"behavior": behavior.value} | ({"description": description} if description else {})


def wire_sub_block_report(component: str, reasons: Sequence[FaultReason]) -> dict[str, Any]:
    """A sub-block's behaviors are another enum."""
    of_the_switch = component == Component.NVLINK_SWITCH
    behaviors = {
        Behavior.UNRECOVERABLE_GPU_ERROR.value: "GPU_ERROR",
        Behavior.CHIP_ERROR.value: "GPU_ERROR",
        Behavior.BEHAVIOR_UNSPECIFIED.value: "SWITCH_FAILURE" if of_the_switch else "FAULT_BEHAVIOR_UNSPECIFIED",
    }
    return {
        "disruption_schedule": "IMMEDIATE",
        "failure_component": "NVLINK_SWITCH" if of_the_switch else "MULTIPLE_FAULTY_HOSTS",
        "fault_reasons": [
            each | {"behavior": behaviors.get(each["behavior"], each["behavior"])} for each in map(wire_reason, reasons)
        ],
    }
