"""From NICo's messages, in either layout, to our records.

Protobuf reads an absent message as one full of zeros, and in NICo's enums zero means something, so presence is
always checked first.
"""

import re
from datetime import UTC, datetime, timedelta
from typing import Any

from fleetmend.contracts.nico import HealthAlert, HealthReport, Host, IbPort, Instance, NvlinkPartition
from fleetmend.contracts.text import shortened

_EPOCH = datetime.fromtimestamp(0, UTC)
_NO_LID = 0xFFFF


def bounded(text: str, longest: int = 200) -> str:
    return shortened(text, longest)


def present(parent: Any, name: str) -> Any:
    """The field, or None if it or its parent is absent."""
    return getattr(parent, name) if parent is not None and parent.HasField(name) else None


def enum_name(parent: Any, name: str) -> str:
    """A value that is newer than our schema is shown as its number."""
    number = getattr(parent, name)
    known = parent.DESCRIPTOR.fields_by_name[name].enum_type.values_by_number.get(number)
    return str(known.name if known else number)


def time_of(parent: Any, name: str) -> datetime | None:
    stamp = present(parent, name)
    return None if stamp is None else _since_epoch(stamp.seconds * 10**6 + stamp.nanos // 1000)


def _since_epoch(microseconds: int) -> datetime | None:
    try:
        return _EPOCH + timedelta(microseconds=microseconds)
    except OverflowError:
        return None


def moved(machine: Any, parent: str, name: str, flat_name: str | None = None) -> Any:
    """A field that newer sites keep under `status` or `config`, and older ones on the machine itself."""
    nested = present(getattr(machine, parent), name)
    return present(machine, flat_name or name) if nested is None else nested


def host_from(machine: Any) -> Host:
    health, hardware = moved(machine, "status", "health"), moved(machine, "status", "discovery_info")
    infiniband, nvlink = moved(machine, "status", "infiniband", "ib_status"), moved(machine, "status", "nvlink_info")
    ports = None if infiniband is None else tuple(map(_port_from, infiniband.ib_interfaces))
    dpus = machine.status.associated_dpu_machine_ids or machine.associated_dpu_machine_ids
    entered = re.fullmatch(r"V\d+-T(\d{1,20})", machine.state_version)
    sla, maintenance = present(machine.state_sla, "sla"), moved(machine, "config", "maintenance_reference")
    return Host(
        id=bounded(machine.id.id),
        state=bounded(machine.state, 500),
        state_version=bounded(machine.state_version),
        entered_at=_since_epoch(int(entered[1])) if entered else None,
        wait_reason=bounded(machine.state_reason.outcome_msg, 2000),
        errored=enum_name(machine.state_reason, "outcome") == "ERROR",
        # Some states have a limit too long for a timedelta, which is to say none.
        sla=timedelta(seconds=sla.seconds) if sla is not None and 0 <= sla.seconds < 10**10 else None,
        above_sla=machine.state_sla.time_in_state_above_sla,
        failure=_text(moved(machine, "status", "failure_details")),
        alerts=None if health is None else tuple(map(alert_from, health.alerts)),
        maintenance=None if maintenance is None else bounded(maintenance),
        dpus=tuple(bounded(dpu.id) for dpu in dpus),
        instance_type=_text(moved(machine, "config", "instance_type_id")),
        product="" if hardware is None else bounded(hardware.dmi_data.product_name),
        gpus=0 if hardware is None else len(hardware.gpus),
        has_infiniband=bool(ports or (hardware is not None and hardware.infiniband_interfaces)),
        ib_ports=ports,
        rack=_text(machine.rack_id.id),
        nvlink_domain=None if nvlink is None else _text(nvlink.domain_uuid.value),
        chassis_serial=None if nvlink is None else _text(nvlink.chassis_serial),
        gpu_guids=() if nvlink is None else tuple(str(gpu.guid) for gpu in nvlink.gpus),
    )


def _text(text: str | None) -> str | None:
    return bounded(text or "") or None


def _port_from(port: Any) -> IbPort:
    keys = present(port, "associated_pkeys")
    return IbPort(
        guid=bounded(port.guid or port.pf_guid),
        active=present(port, "lid") not in (None, _NO_LID),
        fabric=_text(port.fabric_id),
        pkeys=None if keys is None else tuple(map(bounded, keys.items)),
    )


def alert_from(alert: Any) -> HealthAlert:
    return HealthAlert(
        id=bounded(alert.id),
        target=bounded(alert.target),
        message=bounded(alert.message, 1000),
        classifications=tuple(map(bounded, alert.classifications)),
        since=time_of(alert, "in_alert_since"),
    )


def reports_from(reply: Any) -> list[HealthReport]:
    return [
        HealthReport(
            source=bounded(entry.report.source),
            replaces=enum_name(entry, "mode") == "Replace",
            alerts=tuple(map(alert_from, entry.report.alerts)),
        )
        for entry in reply.health_report_entries
    ]


def instance_from(instance: Any) -> Instance:
    config, tenant = instance.config, present(instance.status, "tenant")
    # The status lists the ports in the config's order, and is shorter until they have been observed.
    ports = zip(instance.status.infiniband.ib_interfaces, config.infiniband.ib_interfaces, strict=False)
    logical = (bounded(gpu.logical_partition_id.value) for gpu in config.nvlink.gpu_configs)
    return Instance(
        id=bounded(instance.id.value),
        machine=bounded(instance.machine_id.id),
        tenant=bounded(config.tenant.tenant_organization_id),
        state=None if tenant is None else enum_name(tenant, "state"),
        ib_partitions={
            guid: bounded(wanted.ib_partition_id.value)
            for seen, wanted in ports
            if (guid := bounded(seen.guid or seen.pf_guid))
        },
        logical_partitions=tuple(dict.fromkeys(filter(None, logical))),
    )


def partition_from(partition: Any) -> NvlinkPartition:
    return NvlinkPartition(
        id=bounded(partition.id.value),
        name=bounded(partition.name),
        # A record from the days of NMX-M holds that system's own id here: 24 hex digits.
        number=int(partition.nmx_m_id) if re.fullmatch(r"[0-9]{1,10}", partition.nmx_m_id) else None,
        domain=_text(partition.domain_uuid.value),
        logical_partition=_text(partition.logical_partition_id.value),
    )
