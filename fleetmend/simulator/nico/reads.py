"""The RPCs that read NICo's own records. Each takes the request and gives the reply's fields, or its bytes."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar

from fleetmend.simulator.nico import states, wire
from fleetmend.simulator.nico.errors import check_batch, checked_machine_id, checked_uuid, not_found
from fleetmend.simulator.nico.host import Dpu, Host, Instance
from fleetmend.simulator.nico.nvlink import Partition
from fleetmend.simulator.nico.records import IbPartition, ValidationRun
from fleetmend.simulator.nico.wire import Fields, timestamp
from fleetmend.simulator.nico.world import World

Handler = Callable[[World, Any], Fields | bytes]


class _HasId(Protocol):
    @property
    def id(self) -> str: ...


_Record = TypeVar("_Record", bound=_HasId)


def _ids(records: Iterable[_HasId]) -> list[Fields]:
    return [{"value": record.id} for record in records]


def _pick(world: World, records: Iterable[_Record], ids: Any) -> list[_Record]:
    check_batch(world, ids)
    wanted = {checked_uuid(each.value) for each in ids}
    return [record for record in records if record.id in wanted]


def find_machine(world: World, machine_id: str) -> Host | Dpu:
    found = world.hosts.get(checked_machine_id(machine_id)) or world.dpus.get(machine_id)
    if found is None:
        raise not_found("machine", machine_id)
    return found


def _machine_ids(world: World, request: Any) -> Fields:
    hosts = [
        host
        for host in world.hosts.values()
        if request.instance_type_id in ("", host.instance_type) and (host.domain or not request.mnnvl_only)
    ]
    ids = [host.id for host in hosts] + [host.dpu.id for host in hosts if request.include_dpus]
    return {"machine_ids": [{"id": each} for each in ids]}


def _machines(world: World, request: Any) -> bytes:
    check_batch(world, request.machine_ids)
    # Sorted, so that a client which matches replies by position finds out.
    ids = sorted({checked_machine_id(each.id) for each in request.machine_ids})
    found = [wire.machine(world, world.hosts[each]) for each in ids if each in world.hosts]
    found += [wire.dpu(world, world.dpus[each]) for each in ids if each in world.dpus]
    return wire.listing(found, wire.MACHINE_BYTES if world.padded else 0)


def _instance_list(world: World, instances: Iterable[Instance | None]) -> bytes:
    found = [wire.instance(world, instance) for instance in instances if instance]
    return wire.listing(found, wire.INSTANCE_BYTES if world.padded else 0)


def _instances(world: World, request: Any) -> bytes:
    check_batch(world, request.instance_ids)
    ids = sorted({checked_uuid(each.value) for each in request.instance_ids})
    return _instance_list(world, map(world.instances.get, ids))


def _instance_of(world: World, request: Any) -> bytes:
    host = world.hosts.get(checked_machine_id(request.id))
    return _instance_list(world, [host.instance] if host else [])


def _rack_reports(world: World, request: Any) -> Fields:
    for domain in world.domains:
        if domain.rack_id == request.rack_id.id:
            return wire.reports(domain.rack) if world.newer else {}
    raise not_found("rack", request.rack_id.id)


def _domain_reports(world: World, request: Any) -> Fields:
    wanted = checked_uuid(request.domain_id.value)
    return next((wire.reports(domain) for domain in world.domains if domain.uuid == wanted), {})


def _allocations(world: World, request: Any) -> Fields:
    found = [
        {
            "id": {"value": each.id},
            "tenant_organization_id": each.tenant,
            "attributes": {"instance_type_id": each.instance_type, "count": each.count},
            "metadata": {"name": f"{each.tenant}-{each.instance_type}"},
        }
        for each in _pick(world, world.allocations, request.ids)
    ]
    return {"allocations": found}


def _type_names(world: World) -> list[str]:
    names = {host.instance_type for host in world.hosts.values()} | {a.instance_type for a in world.allocations}
    return sorted(name for name in names if name)


def _type_stats(world: World, name: str, tenant: str) -> Fields:
    hosts = [host for host in world.hosts.values() if host.instance_type == name]
    quota = sum(a.count for a in world.allocations if a.instance_type == name and tenant in ("", a.tenant))
    # "Unused" is what no quota covers, not what no instance occupies.
    return {
        "max_allocatable": quota,
        "used": sum(1 for host in hosts if host.instance and tenant in ("", host.instance.tenant)),
        "unused": max(0, len(hosts) - quota),
        "unused_usable": max(0, sum(host.allocatable for host in hosts) - quota),
    }


def _instance_types(world: World, request: Any) -> Fields:
    check_batch(world, request.instance_type_ids)
    tenant, with_stats = request.tenant_organization_id, request.include_allocation_stats
    found = [
        {
            "id": name,
            "metadata": {"name": name},
            "allocation_stats": _type_stats(world, name, tenant) if with_stats else None,
        }
        for name in _type_names(world)
        if name in request.instance_type_ids
    ]
    return {"instance_types": found}


def _runs(world: World, request: Any) -> list[tuple[Host, ValidationRun]]:
    """Without history, the latest run of every context, however old."""
    if not request.HasField("machine_id"):
        hosts = list(world.hosts.values())
    else:
        host = world.hosts.get(checked_machine_id(request.machine_id.id))
        hosts = [host] if host else []
    return [
        (host, run)
        for host in hosts
        for run in host.validation_runs
        if request.include_history or run is [r for r in host.validation_runs if r.context == run.context][-1]
    ]


def _run_fields(run: ValidationRun) -> Fields:
    times = {"start_time": timestamp(run.started), "end_time": timestamp(run.ended)}
    return times | {"validation_id": {"value": run.id}, "context": run.context}


def _validation_results(world: World, request: Any) -> Fields:
    results = [
        _run_fields(run)
        | {"name": name, "command": "dcgmi", "args": "diag -r 1", "exit_code": code}
        | {"std_err": "diagnostic failed" if code else ""}
        for _, run in _runs(world, request)
        for name, code in run.results.items()
    ]
    return {"results": results}


def _validation_runs(world: World, request: Any) -> Fields:
    def status(run: ValidationRun) -> Fields:
        if run.skipped:
            return {"completed": "Skipped"}
        return {"completed": "Success" if run.passed else "Failed"} if run.ended else {"started": "Started"}

    runs = [_run_fields(r) | {"machine_id": {"id": h.id}, "status": status(r)} for h, r in _runs(world, request)]
    return {"runs": runs}


def ib_partition_reason(world: World, partition: IbPartition) -> states.Reason | None:
    if partition.reason or not world.ufm_is_down:
        return partition.reason
    text = "Failed ufm operation: connect. Details: Failed to call IBFabricManager: connection refused"
    return states.Reason(world.error_text(text), "ERROR")


def _ib_partitions(world: World, request: Any) -> Fields:
    found = [
        {
            "id": {"value": each.id},
            "metadata": {"name": each.name},
            "config": {"name": each.name, "tenantOrganizationId": each.tenant},
            "status": {
                "state": each.state,
                "pkey": each.pkey,
                "state_reason": states.outcome(
                    ib_partition_reason(world, each), above_sla=each.above_sla, newer=world.newer
                ),
                "state_sla": {
                    "sla": {"seconds": 900} if each.state in ("PROVISIONING", "TERMINATING") else None,
                    "time_in_state_above_sla": each.above_sla,
                },
            },
        }
        for each in _pick(world, world.ib_partitions, request.ib_partition_ids)
    ]
    return {"ib_partitions": found}


def recorded_partitions(world: World) -> list[Partition]:
    return [partition for domain in world.domains for partition in domain.partitions if partition.logical]


def _nvlink_partitions(world: World, request: Any) -> Fields:
    found = [
        {
            "id": {"value": each.id},
            "name": each.name,
            "nmx_m_id": str(each.number) if world.has_nmxc else f"68{each.number:022x}",
            "domain_uuid": {"value": each.domain.uuid},
            "logical_partition_id": {"value": each.logical.id},
        }
        for each in _pick(world, recorded_partitions(world), request.partition_ids)
        if each.logical
    ]
    return {"partitions": found}


def _logical_partitions(world: World, request: Any) -> Fields:
    found = [
        {
            "id": {"value": each.id},
            "status": {"state": each.state},
            "config": {"metadata": {"name": each.name}, "tenant_organization_id": each.tenant},
        }
        for each in _pick(world, world.logical_partitions, request.partition_ids)
    ]
    return {"partitions": found}


def _endpoints(world: World, _: Any) -> Fields:
    served = [domain for domain in world.domains if domain.endpoint]
    return {"entries": [{"chassis_serial": each.chassis_serial, "endpoint": each.endpoint} for each in served]}


_VERSIONS = {"v0.8": "v0.8.6-0-g0000000", "v0.9": "v0.9.1-0-g0000000"}

READS: dict[str, Handler] = {
    "Version": lambda world, _: {"build_version": _VERSIONS.get(world.layout, f"simulated-{world.layout}")},
    "FindMachineIds": _machine_ids,
    "FindMachinesByIds": _machines,
    "FindInstanceIds": lambda world, _: {"instance_ids": _ids(world.instances.values())},
    "FindInstancesByIds": _instances,
    "FindInstanceByMachineID": _instance_of,
    "ListMachineHealthReports": lambda world, request: wire.reports(find_machine(world, request.id)),
    "ListRackHealthReports": _rack_reports,
    "ListNVLinkDomainHealthReports": _domain_reports,
    "FindComputeAllocationIds": lambda world, _: {"ids": _ids(world.allocations)},
    "FindComputeAllocationsByIds": _allocations,
    "FindInstanceTypeIds": lambda world, _: {"instance_type_ids": _type_names(world)},
    "FindInstanceTypesByIds": _instance_types,
    "GetMachineValidationResults": _validation_results,
    "GetMachineValidationRuns": _validation_runs,
    "FindIBPartitionIds": lambda world, _: {"ib_partition_ids": _ids(world.ib_partitions)},
    "FindIBPartitionsByIds": _ib_partitions,
    "FindIBFabricIds": lambda _world, _: {"ib_fabric_ids": [wire.FABRIC]},
    "FindNVLinkPartitionIds": lambda world, _: {"partition_ids": _ids(recorded_partitions(world))},
    "FindNVLinkPartitionsByIds": _nvlink_partitions,
    "FindNVLinkLogicalPartitionIds": lambda world, _: {"partition_ids": _ids(world.logical_partitions)},
    "FindNVLinkLogicalPartitionsByIds": _logical_partitions,
    "ListNvlinkNmxcEndpoints": _endpoints,
}
