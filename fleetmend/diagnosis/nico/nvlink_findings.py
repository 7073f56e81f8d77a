"""The page's NVLink table, from NICo's records and one live read of each domain."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta

from fleetmend.contracts.diagnoses import LogicalPartition
from fleetmend.contracts.nico import HealthAlert, Host, LiveGpu, NvlinkPartition
from fleetmend.contracts.nvlink import Condition, Partition
from fleetmend.contracts.owners import Owner
from fleetmend.contracts.text import counted
from fleetmend.diagnosis.nico.alerts import describe
from fleetmend.diagnosis.nico.causes import NicoCause, clipped
from fleetmend.diagnosis.nico.facts import DomainFacts, Facts
from fleetmend.diagnosis.nico.grouping import Gravity, Lead
from fleetmend.diagnosis.nico.partitions import AILING, join_partitions, judge
from fleetmend.diagnosis.nico.steps import ReleaseStage, step_of
from fleetmend.diagnosis.nico.wait_causes import NVLINK_PLACEMENT

_RACK_SCALE = ("GB200", "GB300")
_TWO_MONITOR_PASSES = timedelta(minutes=2)
_SHOW_INFO = "machine nvlink-info show {host}"

NMX_UNREACHABLE = NicoCause(
    "nmx_connect_error",
    Owner.NMX,
    "Check the controller's endpoint, TLS, credentials and network path. Until it answers, NICo's record of "
    "NVLink may be stale, even where it says Synced.",
    "nvlink-nmxc-endpoints show",
)
_NO_INFO = NicoCause(
    "nvlink_info_missing",
    Owner.NMX,
    "A newer site fills it in once NMX-C answers. On an older one, run "
    "`nico-admin-cli machine nvlink-info populate --update-db {host}`.",
    _SHOW_INFO,
)
_INFO_MISMATCH = NicoCause(
    "nvlink_info_mismatch", Owner.NMX, "Check whether its GPUs were replaced, or its tray was moved.", _SHOW_INFO
)
_STALE_BINDING = NicoCause(
    "gpus_in_tenant_partition",
    Owner.NMX,
    "A release does not wait for this. Keep new tenants off the host, and check NICo's partition monitor and "
    "NMX-C. Never edit the partition by hand.",
    "nvl-partition show",
)
_DOMAIN_ALERT = NicoCause(
    "nvlink_domain_unhealthy",
    Owner.NMX,
    "Check NMX-C's log and the rack's switch trays.",
    "nvl-domain health-report show {domain}",
)
_GPU_AILING = NicoCause("nvlink_gpus_ailing", Owner.NMX, "Have those GPUs' links checked.", _SHOW_INFO)
_LOGICAL_FAILED = NicoCause(
    "nvlink_logical_partition_failed",
    Owner.NMX,
    "Read the log of NICo's partition monitor.",
    "logical-partition show {partition}",
)


def partitions_of(domain: DomainFacts) -> tuple[Partition, ...]:
    """Those that hold a GPU of its hosts."""
    if domain.partitions is None:
        return ()
    return tuple(p for p in join_partitions(domain.id, domain.hosts, domain.partitions, domain.gpus or ()) if p.hosts)


def nvlink_leads(facts: Facts) -> Iterator[Lead]:
    for host in facts.hosts:
        instance = facts.instance_on(host)
        needs_it = any(model in host.product for model in _RACK_SCALE) or (instance and instance.logical_partitions)
        if needs_it and not host.gpu_guids:
            yield Lead(_NO_INFO.on(host, f"This {host.product or 'host'} has no nvlink_info."))
    records = defaultdict(list)
    for record in facts.physical_partitions or ():
        records[record.domain].append(record)
    for domain in facts.domains:
        yield from _domain_leads(domain)
        if domain.gpus is not None:
            live = {gpu.guid: gpu for gpu in domain.gpus}
            parked = {gpu.guid for partition in partitions_of(domain) for gpu in partition.parked}
            for host in domain.hosts:
                own = [live[guid] for guid in host.gpu_guids if guid in live]
                yield from _gpu_leads(host, own, domain, parked)
                if facts.physical_partitions is not None and facts.instances is not None:
                    yield from _binding_leads(host, own, records[domain.id], facts)


def monitor_leads(facts: Facts) -> Iterator[Lead]:
    for error in facts.monitors.nmx_errors:
        yield Lead(NMX_UNREACHABLE.found(f"NICo's partition monitor cannot reach an NMX-C: {error}"))


def logical_leads(partitions: Sequence[LogicalPartition]) -> Iterator[Lead]:
    for logical in partitions:
        if logical.state == "FAILED":
            evidence = f"Logical partition {logical.name} ({logical.id}) of {logical.tenant} has failed."
            yield Lead(_LOGICAL_FAILED.found(evidence, partition=logical.id))


def _domain_leads(domain: DomainFacts) -> Iterator[Lead]:
    hosts = [host.id for host in domain.hosts]
    if domain.nmx_error:
        yield _about(hosts, NMX_UNREACHABLE, domain, domain.nmx_error)
    for alert in domain.alerts:
        yield _about(hosts, _cause_of(alert), domain, describe(alert))
    for partition in partitions_of(domain):
        verdict = judge(partition.mode, partition.health)
        if verdict.condition is not Condition.HEALTHY:
            parked = ", ".join(f"{gpu.guid} ({gpu.host or 'another host'})" for gpu in partition.parked[:4])
            evidence = f"partition {partition.number} is {partition.health} in one reading. {verdict.meaning}"
            evidence += f" Parked: {parked}." if parked else ""
            cause = NicoCause(verdict.kind, Owner.NMX, verdict.fix, "nvl-partition show")
            gravity = Gravity.NOTE if verdict.condition is Condition.UNKNOWN else Gravity.FAULT
            yield _about(partition.hosts, cause, domain, evidence, gravity)


def _cause_of(alert: HealthAlert) -> NicoCause:
    return NMX_UNREACHABLE if alert.id.lower() == "nmxcunreachable" else _DOMAIN_ALERT


def _about(
    hosts: Sequence[str], cause: NicoCause, domain: DomainFacts, text: str, gravity: Gravity = Gravity.FAULT
) -> Lead:
    finding = cause.found(f"Domain {clipped(domain.id, 40)}: {text}", domain=domain.id)
    return Lead(finding.model_copy(update={"machines": tuple(hosts)}), gravity)


def _gpu_leads(host: Host, own: Sequence[LiveGpu], domain: DomainFacts, parked: set[str]) -> Iterator[Lead]:
    if len(own) < len(host.gpu_guids):
        evidence = (
            f"The controller of {domain.id} lists {len(own)} of the {len(host.gpu_guids)} GPUs in its nvlink_info."
        )
        yield Lead(_INFO_MISMATCH.on(host, evidence))
    if ailing := [f"GPU {gpu.guid} is {gpu.health}" for gpu in own if gpu.health in AILING and gpu.guid not in parked]:
        yield Lead(_GPU_AILING.on(host, f"{', '.join(ailing)}."))


def _binding_leads(
    host: Host, own: Sequence[LiveGpu], records: Sequence[NvlinkPartition], facts: Facts
) -> Iterator[Lead]:
    stage, instance = step_of(host.state).stage, facts.instance_on(host)
    tenants = {record.number: record.logical_partition for record in records if record.number}
    bound = [gpu for gpu in own if gpu.partition in tenants]
    if instance is None:
        just_released = (
            stage is ReleaseStage.CLEANING and facts.now - (host.entered_at or facts.now) < _TWO_MONITOR_PASSES
        )
        # Its record may have gone between our reads.
        was_assigned = host.state.lower().startswith("assigned/")
        if bound and not (just_released or was_assigned):
            yield _stale_binding(host, bound, "although it has no instance")
    elif stage is ReleaseStage.ASSIGNED:
        if others := [gpu for gpu in bound if tenants[gpu.partition or 0] not in instance.logical_partitions]:
            yield _stale_binding(host, others, "which is not its instance's")
        elif instance.logical_partitions and own and not bound:
            where = ", ".join(sorted({str(gpu.partition or "none") for gpu in own}))
            evidence = (
                f"Its instance asks for NVLink, but its GPUs are in no partition that NICo has a record of ({where})."
            )
            yield Lead(NVLINK_PLACEMENT.on(host, evidence))


def _stale_binding(host: Host, gpus: Sequence[LiveGpu], but: str) -> Lead:
    evidence = f"It has {counted(len(gpus), 'GPU')} in a tenant's NVLink partition, number {gpus[0].partition}, {but}."
    return Lead(_STALE_BINDING.on(host, evidence))
