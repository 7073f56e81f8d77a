"""Where a release stands, and when its host is fit for the next tenant."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from fleetmend.contracts.nico import (
    KEEP_OUT_SOURCE,
    OUR_ALERT,
    PREVENT_ALLOCATIONS,
    RELEASE_SOURCE,
    Finding,
    HealthReport,
    Host,
    Instance,
    LiveGpu,
    NvlinkPartition,
)
from fleetmend.contracts.owners import Owner
from fleetmend.contracts.releases import Fix, Release, ReleaseLook, Standing
from fleetmend.diagnosis.nico.alerts import describe
from fleetmend.diagnosis.nico.causes import SHOW_HEALTH, NicoCause
from fleetmend.diagnosis.nico.release_bars import why_barred
from fleetmend.diagnosis.nico.waits import ReleaseStage, alert_finding, is_stuck, step_of, ufm_outage, waiting_for

IN_PROVISIONING = "release_stuck_in_provisioning"
UFM_DOWN = "ufm_unreachable"

_DEFAULT_PARTITIONS = (None, 0, 32766)
_DEFAULT_PKEY = "0x7fff"
FIXES = {"dpus_not_up": Fix.POWER_CYCLE, "dpu_network_config": Fix.POWER_CYCLE, "validation_failed": Fix.VALIDATION}
_FOR_REPAIR = ("TenantReportedIssue", "RequestRepair")
_QUARANTINED = NicoCause(
    "released_for_repair",
    Owner.OPERATOR,
    "Have it repaired. NICo pages nobody for this, and validation does not lift it: a repair tenant's release does, "
    "or an operator who removes the report.",
    SHOW_HEALTH,
)


@dataclass(frozen=True)
class Fabrics:
    ufm_problems: Mapping[str, str] = field(default_factory=dict)
    tenant_partitions: Sequence[NvlinkPartition] = ()
    live_gpus: Sequence[LiveGpu] | None = None
    has_infiniband: bool = True
    default_partitions: Collection[int] = ()
    """Those that NICo takes for defaults by their names."""
    nmx_problem: str = ""
    """With no live GPUs and no problem, the site has no NVLink."""


def is_terminating(instance: Instance) -> bool:
    return instance.state in ("TERMINATING", "TERMINATED")


def is_free(host: Host, instance: Instance | None) -> bool:
    return instance is None and step_of(host.state).stage is ReleaseStage.READY


def look(
    release: Release,
    host: Host,
    instance: Instance | None,
    reports: Sequence[HealthReport],
    fabrics: Fabrics,
    now: datetime,
) -> ReleaseLook:
    step = step_of(host.state)
    seen = ReleaseLook(
        standing=Standing.UNDER_WAY,
        step=step.name,
        state=host.state,
        state_version=host.state_version,
        patience=step.sla,
        held=any(report.source == RELEASE_SOURCE for report in reports),
        kept_out=any(report.source == KEEP_OUT_SOURCE for report in reports),
    )
    if instance is not None and instance.id != release.instance:
        remark = f"instance {instance.id} of tenant {instance.tenant}"
        return seen.model_copy(update={"standing": Standing.NEW_TENANT, "remark": remark})
    if instance is not None and not is_terminating(instance):
        remark = "It is still provisioning, and NICo acts on a release only after that."
        return seen.model_copy(
            update={"standing": Standing.IN_USE, "remark": remark * (step.stage is ReleaseStage.PROVISIONING)}
        )
    if is_free(host, instance):
        return seen.model_copy(update=_when_ready(release, host, reports, fabrics))
    blocker = waiting_for(host)
    fix = FIXES.get(blocker.kind) if blocker else None
    fix = fix if step.stage is (ReleaseStage.RELEASING if fix is Fix.POWER_CYCLE else ReleaseStage.FAILED) else None
    barred = why_barred(host, reports) if fix else None
    if blocker is not None and blocker.owner is Owner.UFM and fabrics.ufm_problems:
        outage = ufm_outage(fabrics.ufm_problems)
        blocker = outage.model_copy(update={"evidence": f"{outage.evidence} {blocker.evidence}"})
    if instance is not None and step.stage is ReleaseStage.PROVISIONING:
        blocker = _in_provisioning(host, blocker)
    return seen.model_copy(update={"blocker": blocker, "stuck": is_stuck(host, now), "fix": fix, "barred": barred})


def _in_provisioning(host: Host, wait: Finding | None) -> Finding:
    fact = f"The release is stuck in provisioning ({host.state}): NICo acts on it only once that has finished."
    return Finding(
        kind=IN_PROVISIONING,
        owner=wait.owner if wait else Owner.UNKNOWN,
        evidence=f"{fact} {wait.evidence if wait else ''}".strip(),
        fix=wait.fix if wait else "Find out what provisioning waits for.",
        command=_show(host),
    )


def _when_ready(release: Release, host: Host, reports: Sequence[HealthReport], fabrics: Fabrics) -> dict[str, object]:
    if leftover := _pkeys_left(release, host, fabrics) or _gpus_left(release, host, fabrics):
        return {"standing": Standing.DIRTY, "blocker": leftover, "stuck": leftover.kind == UFM_DOWN}
    if host.alerts is None:
        fix = "Check NICo's health service."
        unknown = _finding(host, "health_unknown", Owner.UNKNOWN, "NICo shows no health for the host.", fix)
        return {"standing": Standing.UNUSABLE, "blocker": unknown}
    # The stored reports too, because a Replace report hides the others from the aggregate.
    alerts = [alert for alert in host.alerts if alert.id != OUR_ALERT]
    alerts += [alert for report in reports if report.source != RELEASE_SOURCE for alert in report.alerts]
    if barring := next((alert for alert in alerts if PREVENT_ALLOCATIONS in alert.classifications), None):
        finding = alert_finding(host, barring)
        outage = finding.owner is Owner.UFM and fabrics.ufm_problems
        blocker = ufm_outage(fabrics.ufm_problems) if outage else finding
        return {"standing": Standing.UNUSABLE, "blocker": blocker, "quarantine": _quarantine(host)}
    others = sorted({gpu.partition or 0 for gpu in _outside_defaults(host, fabrics)})
    remark = (
        f"Its GPUs are in NVLink partition {', '.join(map(str, others))}, of no tenant; check that it is a default."
    )
    ailing = ", ".join(f"{gpu.guid} is {gpu.health}" for gpu in _own(host, fabrics) if gpu.health != "HEALTHY")
    warning = f"But the next tenant gets GPUs that are not healthy on NVLink ({ailing}); tell nmx."
    return {"standing": Standing.CLEAN, "remark": " ".join([warning] * bool(ailing) + [remark] * bool(others))}


def _quarantine(host: Host) -> Finding | None:
    """By the aggregate alone: a report that a Replace report hides keeps no tenant off the host."""
    barring = [alert for alert in host.alerts or () if PREVENT_ALLOCATIONS in alert.classifications]
    reported = [alert for alert in barring if alert.id in _FOR_REPAIR]
    return _QUARANTINED.on(host, describe(reported[0])) if reported else None


def _pkeys_left(release: Release, host: Host, fabrics: Fabrics) -> Finding | None:
    """NICo's own alert clears when it can see no keys at all, so only keys that are seen to be empty count."""
    if not (release.ib_guids or (host.has_infiniband and fabrics.has_infiniband)):
        return None
    ports = {port.guid: port for port in host.ib_ports or ()}
    if fabrics.ufm_problems:
        return ufm_outage(fabrics.ufm_problems)  # whatever NICo shows of the ports may be old
    keys = {guid: [key for key in port.pkeys or () if key != _DEFAULT_PKEY] for guid, port in ports.items()}
    if bound := [f"{guid} has {', '.join(left)}" for guid, left in keys.items() if left]:
        fix = "NICo unbinds its own keys once UFM takes changes. Remove any other key in UFM."
        return _finding(host, "pkeys_left", Owner.UFM, f"P_Keys are still bound: {'; '.join(bound)}.", fix)
    # A port that the tenant never had, and that is on no fabric while the others are, is not cabled.
    seen = {guid for guid, port in ports.items() if port.pkeys is not None}
    cabled = [guid for guid, port in ports.items() if port.active or port.fabric]
    unseen = [guid for guid in dict.fromkeys([*release.ib_guids, *cabled]) if guid not in seen]
    if unseen or not (seen or release.instance):
        evidence = f"NICo cannot see the P_Keys of {', '.join(unseen) or 'any port'}."
        return _finding(host, "pkeys_unknown", Owner.UFM, evidence, "Check that UFM lists those ports.")
    return None


def _gpus_left(release: Release, host: Host, fabrics: Fabrics) -> Finding | None:
    """A release never waits for NVLink, and NICo's record of it can be stale."""
    on_a_fabric = release.had_nvlink or bool(fabrics.nmx_problem) or fabrics.live_gpus is not None
    if not on_a_fabric:
        return None
    own = _own(host, fabrics)
    # NICo may drop its record of a partition before the fabric does. A record with no number could be any.
    tenants = {
        *release.nvlink_partitions,
        *(p.number for p in fabrics.tenant_partitions if p.domain == host.nvlink_domain),
    }
    if left := [gpu for gpu in _outside_defaults(host, fabrics) if gpu.partition in tenants or None in tenants]:
        evidence = f"{len(left)} of its GPUs are still in a tenant's NVLink partition, number {left[0].partition}."
        fix = "Check NICo's partition monitor and NMX-C. Never edit the partition by hand."
        return _finding(host, "gpus_in_tenant_partition", Owner.NMX, evidence, fix, "nvl-partition show")
    if not own or len(own) < len(host.gpu_guids):
        why = fabrics.nmx_problem or f"A live read shows {len(own)} of the {len(host.gpu_guids)} in its nvlink_info."
        evidence = f"Cannot tell which NVLink partition its GPUs are in. {why}"
        command = f"machine nvlink-info show {host.id}"
        return _finding(host, "nvlink_unknown", Owner.NMX, evidence, "Check that NICo reaches NMX-C.", command)
    return None


def _own(host: Host, fabrics: Fabrics) -> list[LiveGpu]:
    return [gpu for gpu in fabrics.live_gpus or () if gpu.guid in host.gpu_guids]


def _outside_defaults(host: Host, fabrics: Fabrics) -> list[LiveGpu]:
    defaults = {*_DEFAULT_PARTITIONS, *fabrics.default_partitions}
    return [gpu for gpu in _own(host, fabrics) if gpu.partition not in defaults]


def _show(host: Host) -> str:
    return f"nico-admin-cli -f json machine show {host.id}"


def _finding(host: Host, kind: str, owner: Owner, evidence: str, fix: str, command: str = "") -> Finding:
    line = f"nico-admin-cli {command}" if command else _show(host)
    return Finding(kind=kind, owner=owner, evidence=evidence, fix=fix, command=line, machines=(host.id,))
