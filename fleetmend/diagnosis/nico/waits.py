"""What a NICo host is waiting on, who owns that, and whether it has waited too long."""

import re
from dataclasses import replace
from datetime import datetime

from fleetmend.contracts.nico import Finding, Host
from fleetmend.diagnosis.nico import wait_causes as causes
from fleetmend.diagnosis.nico.alerts import (
    DPU_SILENT,
    PREVENT_STATE_CHANGES,
    alert_finding,
    cause_of,
    describe,
    ufm_outage,
)
from fleetmend.diagnosis.nico.causes import NicoCause, clipped
from fleetmend.diagnosis.nico.steps import ReleaseStage, Step, by_state, step_of

__all__ = ["ReleaseStage", "Step", "alert_finding", "is_stuck", "reason_of", "step_of", "ufm_outage", "waiting_for"]

_PAST_SLA = re.compile(
    r'.*?defined by the SLA\. handler outcome: (?:Wait\("(.*?)(?:"\))?|DoNothing|(.*))\s*', re.I | re.S
)
_ASSIGNED_FAILURE = re.compile(r"cause: (\w+)", re.I)


def reason_of(host: Host) -> str:
    """Without the wrapper that NICo puts around it once the SLA has passed."""
    wrapped = _PAST_SLA.fullmatch(host.wait_reason)
    return ((wrapped[1] or wrapped[2] or "") if wrapped else host.wait_reason).strip()


def is_stuck(host: Host, now: datetime) -> bool:
    step = step_of(host.state)
    if host.above_sla or host.errored or step.stage is ReleaseStage.FAILED or step.needs_person:
        return True
    # Maintenance takes NICo's SLA away, but does not pause the host.
    return host.sla is None and step.sla is not None and now - (host.entered_at or now) > step.sla


def waiting_for(host: Host) -> Finding | None:
    """Whether or not it is late. NICo names only the first unmet check, so mending this may reveal another."""
    step, reason = step_of(host.state), reason_of(host)
    if step.stage is ReleaseStage.READY or (step.stage is ReleaseStage.ASSIGNED and not reason):
        return None
    cause = _cause(host, step, reason)
    evidence = clipped(host.state, 240) + (
        f" ({host.failure})" if step.stage is ReleaseStage.FAILED and host.failure else ""
    )
    evidence += f": {clipped(reason, 450)}" if reason else ""
    if cause is causes.HEALTH_BLOCK:
        return _blocked_by_alert(host, step, evidence)
    if cause is causes.DPU_NETWORK_CONFIG:
        if lost := next((alert for alert in host.alerts or () if cause_of(alert) is DPU_SILENT), None):
            return _dead_dpu(step).on(host, f"{evidence} - {describe(lost)}")
        if step.stage is not ReleaseStage.RELEASING:
            cause = causes.DPU_TENANT_CONFIG
    return cause.on(host, evidence)


def _cause(host: Host, step: Step, reason: str) -> NicoCause:
    usual = by_state(causes.BY_STATE, host.state)
    if step.stage is ReleaseStage.FAILED:
        return usual or _failure(host)
    lowered = reason.lower()
    if named := next((cause for text, cause in causes.BY_REASON.items() if text in lowered), None):
        return named
    # An unknown text may be about anything, NICo's own database included, unless the state itself is the trouble.
    if usual and (not reason or step.needs_person):
        return usual
    return causes.UNKNOWN_STATE if step.stage is ReleaseStage.UNKNOWN and step.sla is None else causes.UNKNOWN_WAIT


def _failure(host: Host) -> NicoCause:
    # Only the cause's name is read: the error beside it is free text.
    inner = _ASSIGNED_FAILURE.search(host.state)
    after_slash = host.state.partition("/")[2] if host.state.lower().startswith("failed/") else ""
    name = (after_slash or (inner[1] if inner else (host.failure or "").rpartition("/")[2])).lower()
    return next(cause for start, cause in causes.BY_FAILURE.items() if name.startswith(start))


def _blocked_by_alert(host: Host, step: Step, evidence: str) -> Finding:
    blockers = [alert for alert in host.alerts or () if PREVENT_STATE_CHANGES in alert.classifications]
    if not blockers:
        return causes.HEALTH_BLOCK.on(host, evidence)
    # A dead DPU explains its other alerts.
    blockers.sort(key=lambda alert: cause_of(alert) is not DPU_SILENT)
    cause = cause_of(blockers[0])
    cause = _dead_dpu(step) if cause is DPU_SILENT else replace(cause, kind=causes.HEALTH_BLOCK.kind)
    return cause.on(host, f"{evidence} - {'; '.join(map(describe, blockers[:3]))}")


def _dead_dpu(step: Step) -> NicoCause:
    return causes.DPU_NETWORK_CONFIG if step.stage is ReleaseStage.RELEASING else DPU_SILENT
