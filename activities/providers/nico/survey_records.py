"""The records that only a diagnosis reads."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

from fleetmend.activities.providers.nico.client import Nico
from fleetmend.activities.providers.nico.digests import bounded, enum_name, present, time_of
from fleetmend.activities.providers.nico.metrics import Sample
from fleetmend.contracts.diagnoses import (
    Allocation,
    FailedTest,
    GpuCounts,
    IbPartition,
    LogicalPartition,
    Validation,
)
from fleetmend.diagnosis.nico.facts import Monitors

T = TypeVar("T")
_Status = Literal["passed", "failed", "running", "skipped", "unknown"]

_MOST_FAILED_TESTS = 10
_ENDINGS: dict[str, _Status] = {"Success": "passed", "Failed": "failed", "Skipped": "skipped"}
_NMX_ERRORS = (
    "nvlink_partition_monitor_nmxc_connect_error_count",
    "nvlink_partition_monitor_nmx_c_unreachable_chassis_count",
)


async def _all(nico: Nico, noun: str, ids_field: str, records_field: str, digest: Callable[[Any], T]) -> list[T]:
    ids = [{"value": found.value} for found in getattr(await nico.call(f"Find{noun}Ids"), ids_field)]
    records = nico.in_batches(
        f"Find{noun}sByIds", ids_field, ids, lambda reply: map(digest, getattr(reply, records_field))
    )
    return [record async for record in records]


async def ib_partitions(nico: Nico) -> list[IbPartition]:
    return await _all(nico, "IBPartition", "ib_partition_ids", "ib_partitions", _ib_partition)


def _ib_partition(partition: Any) -> IbPartition:
    status = partition.status
    return IbPartition(
        id=bounded(partition.id.value),
        name=bounded(partition.metadata.name or partition.config.name),
        tenant=bounded(partition.config.tenantOrganizationId),
        state=_state(partition),
        pkey=bounded(status.pkey) or None,
        reason=bounded(status.state_reason.outcome_msg, 500),
        troubled=status.state_sla.time_in_state_above_sla or enum_name(status.state_reason, "outcome") == "ERROR",
    )


async def logical_partitions(nico: Nico) -> list[LogicalPartition]:
    return await _all(nico, "NVLinkLogicalPartition", "partition_ids", "partitions", _logical_partition)


def _logical_partition(partition: Any) -> LogicalPartition:
    return LogicalPartition(
        id=bounded(partition.id.value),
        name=bounded(partition.config.metadata.name),
        tenant=bounded(partition.config.tenant_organization_id),
        state=_state(partition),
    )


def _state(partition: Any) -> str | None:
    return enum_name(partition.status, "state") if partition.HasField("status") else None


async def allocations(nico: Nico) -> list[Allocation]:
    return await _all(nico, "ComputeAllocation", "ids", "allocations", _allocation)


def _allocation(allocation: Any) -> Allocation:
    return Allocation(
        id=bounded(allocation.id.value),
        tenant=bounded(allocation.tenant_organization_id),
        instance_type=bounded(allocation.attributes.instance_type_id),
        hosts=allocation.attributes.count,
    )


async def hosts_used(nico: Nico, tenant: str, instance_type: str) -> int | None:
    request = {"instance_type_ids": [instance_type], "tenant_organization_id": tenant, "include_allocation_stats": True}
    found = (await nico.call("FindInstanceTypesByIds", request)).instance_types
    stats = present(next(iter(found), None), "allocation_stats")
    return None if stats is None else int(stats.used)


async def endpoints(nico: Nico) -> dict[str, str]:
    entries = (await nico.call("ListNvlinkNmxcEndpoints")).entries
    return {bounded(entry.chassis_serial): bounded(entry.endpoint) for entry in entries}


async def newest_validation(nico: Nico, machine: str) -> Validation | None:
    """NICo's reply mixes the latest run of each context, and an old failure must not outvote a later pass."""
    request = {"machine_id": {"id": machine}}
    runs = {run.validation_id.value: run for run in (await nico.call("GetMachineValidationRuns", request)).runs}
    results = defaultdict(list)
    for result in (await nico.call("GetMachineValidationResults", request)).results:
        results[result.validation_id.value].append(result)
    starts = {name: tests[0] for name, tests in results.items()} | runs
    if not starts:
        return None
    newest = max(starts, key=lambda name: starts[name].start_time.ToNanoseconds())
    failed = [_failed_test(test) for test in results[newest] if test.exit_code]
    return Validation(
        context=bounded(starts[newest].context),
        status="failed" if failed else _status(runs.get(newest)),
        started_at=time_of(starts[newest], "start_time"),
        tests=len(results[newest]),
        failed=tuple(failed[:_MOST_FAILED_TESTS]),
    )


async def newest_validation_run(nico: Nico, machine: str) -> tuple[str, _Status] | None:
    runs = (await nico.call("GetMachineValidationRuns", {"machine_id": {"id": machine}})).runs
    run = max(runs, key=lambda run: run.start_time.ToNanoseconds(), default=None)
    return run and (bounded(run.validation_id.value), _status(run))


def _failed_test(test: Any) -> FailedTest:
    command = bounded(f"{test.command} {test.args}")
    return FailedTest(name=bounded(test.name), command=command, exit_code=test.exit_code, error=bounded(test.std_err))


def _status(run: Any) -> _Status:
    state = run and run.status.WhichOneof("MachineValidationState")
    if state == "completed":
        return _ENDINGS.get(enum_name(run.status, "completed"), "unknown")
    return "running" if state else "unknown"


def monitors_from(samples: Sequence[Sample]) -> Monitors:
    values = {sample.name: int(sample.value) for sample in samples}
    counts = {name: values.get(f"gpus_{name}_count") for name in ("total", "usable", "in_use")}
    raised = [sample for sample in samples if sample.value > 0]
    return Monitors(
        gpus=None if None in counts.values() else GpuCounts.model_validate(counts | {"source": "metrics"}),
        ufm_errors={
            sample.labels.get("fabric", "default"): sample.labels.get("error", "its monitor counts errors")
            for sample in raised
            if sample.name == "ib_monitor_fabric_error_count"
        },
        nmx_errors=[" ".join(sample.labels.values()) for sample in raised if sample.name in _NMX_ERRORS],
    )
