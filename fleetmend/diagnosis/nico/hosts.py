"""What one host's state, alerts and validation say."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime

from fleetmend.contracts.diagnoses import Validation
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.nico import Finding, HealthAlert, HealthReport, Host, Instance
from fleetmend.contracts.owners import Owner
from fleetmend.diagnosis.nico import wait_causes
from fleetmend.diagnosis.nico.alerts import PREVENT_DELETION, VALIDATION_FAILED, alert_finding, describe
from fleetmend.diagnosis.nico.causes import SHOW_HEALTH, SHOW_MACHINE, NicoCause, clipped
from fleetmend.diagnosis.nico.grouping import Gravity, Lead
from fleetmend.diagnosis.nico.waits import ReleaseStage, is_stuck, reason_of, step_of, waiting_for

ROUTINE = ("host_update", "dpu_settling")
_NO_FAULT = (*ROUTINE, "maintenance")
_IDS = re.compile(r"\S*\d\S*")

_RELEASE_BLOCKED = NicoCause(
    "release_blocked",
    Owner.UNKNOWN,
    "Search the controller's log for this machine's id, and mend the dependency that it names. Do not force-delete.",
    SHOW_MACHINE,
)
_RELEASE_REFUSED = NicoCause(
    "release_blocked", Owner.OPERATOR, "Ask whoever set that alert to finish their work and lift it.", SHOW_HEALTH
)
_IN_PROVISIONING = NicoCause("release_stuck_in_provisioning", Owner.UNKNOWN, "Mend what provisioning waits for.")
_HEALTH_UNKNOWN = NicoCause("health_unknown", Owner.UNKNOWN, "Check NICo's health service.", SHOW_HEALTH)
_HEALTH_MASKED = NicoCause(
    "health_masked", Owner.OPERATOR, "Ask whoever set that report to remove it, or to use Merge.", SHOW_HEALTH
)
_INSTANCE_FAILED = NicoCause("instance_failed", Owner.UNKNOWN, wait_causes.UNKNOWN_WAIT.fix, "instance show {host}")


def lateness(host: Host, now: datetime) -> str:
    if host.entered_at is None:
        return "for an unknown time"
    sla = host.sla if host.sla is not None else step_of(host.state).sla
    return f"for {spoken(max(now, host.entered_at) - host.entered_at)}{f' (SLA {spoken(sla)})' if sla else ''}"


def host_leads(host: Host, instance: Instance | None, now: datetime) -> list[Lead]:
    """An alert that explains why the host is stuck is not a second finding."""
    of_state = list(state_leads(host, instance, now))
    said = " ".join(lead.finding.evidence for lead in of_state if lead.gravity is Gravity.BLOCKING)
    return [*of_state, *alert_leads(host, host.alerts and [a for a in host.alerts if describe(a) not in said])]


def state_leads(host: Host, instance: Instance | None, now: datetime) -> Iterator[Lead]:
    step, stuck = step_of(host.state), is_stuck(host, now)
    releasing = instance is not None and instance.state == "TERMINATING"
    wait = waiting_for(host)
    if wait is None and stuck:
        wait = wait_causes.UNKNOWN_WAIT.on(host, f"{host.state}: {reason_of(host) or 'an error with no text'}")
    if wait is None:
        if instance is not None and instance.state in ("FAILED", "INVALID"):
            yield Lead(_INSTANCE_FAILED.on(host, f"Instance {instance.id} is {instance.state}."))
        return
    if (
        stuck
        and wait.kind == wait_causes.UNKNOWN_WAIT.kind
        and step.stage in (ReleaseStage.RELEASING, ReleaseStage.CLEANING)
    ):
        wait = _RELEASE_BLOCKED.on(host, wait.evidence)
    # With no SLA for it, nothing would ever call an unknown state late.
    unknown = wait.kind == wait_causes.UNKNOWN_STATE.kind
    gravity = Gravity.BLOCKING if stuck else Gravity.NOTE if unknown else Gravity.WAITING
    timing = f"{'Stuck' if stuck else 'In this state'} {lateness(host, now)}"
    variant = f"{step.name} {_IDS.sub('', reason_of(host)[:200])}" if wait.owner is Owner.UNKNOWN else ""
    yield Lead(_saying(wait, f"{timing}: {wait.evidence}"), gravity, variant)
    if releasing and step.stage is ReleaseStage.PROVISIONING:
        evidence = (
            f"Its release was asked for, but NICo acts on that only once {clipped(host.state, 200)} has finished."
        )
        yield Lead(replace(_IN_PROVISIONING, owner=wait.owner).on(host, evidence), max(gravity, Gravity.FAULT))


def alert_leads(host: Host, alerts: Sequence[HealthAlert] | None) -> Iterator[Lead]:
    if alerts is None:
        yield Lead(_HEALTH_UNKNOWN.on(host, "NICo shows no health for it."), Gravity.NOTE)
    for alert in alerts or ():
        finding = alert_finding(host, alert)
        gravity = Gravity.NOTE if finding.kind in _NO_FAULT else Gravity.FAULT
        yield Lead(finding, gravity, alert.id if finding.owner is Owner.UNKNOWN else "")
        if PREVENT_DELETION in alert.classifications:
            yield Lead(_RELEASE_REFUSED.on(host, f"NICo would refuse its release: {describe(alert)}"), Gravity.NOTE)


def hidden_leads(host: Host, reports: Sequence[HealthReport]) -> Iterator[Lead]:
    """A Replace report stands in for the aggregate, so the others must be read one by one."""
    if mask := next((report for report in reports if report.replaces), None):
        yield Lead(_HEALTH_MASKED.on(host, f"The report from {mask.source} replaces all others."), Gravity.NOTE)
        yield from alert_leads(host, [alert for report in reports if not report.replaces for alert in report.alerts])


def validation_leads(host: Host, validation: Validation | None) -> Iterator[Lead]:
    if validation is not None and validation.status == "failed":
        tests = [f"{t.name} (`{t.command}`) exited with {t.exit_code}: {t.error}" for t in validation.failed]
        evidence = f"Its newest validation ({validation.context}) failed. {'; '.join(tests)}"
        yield Lead(VALIDATION_FAILED.on(host, evidence))


def _saying(finding: Finding, evidence: str) -> Finding:
    return finding.model_copy(update={"evidence": evidence})
