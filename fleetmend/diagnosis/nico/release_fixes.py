"""Whether a call to NICo that cannot be undone may be made now. None of them takes a request id."""

from collections.abc import Sequence

from fleetmend.contracts.durations import moment
from fleetmend.contracts.nico import HealthReport, Host, Instance
from fleetmend.contracts.releases import Fix, Fixing, FixIntent
from fleetmend.diagnosis.nico.release import is_terminating
from fleetmend.diagnosis.nico.release_bars import NO_DELETION, all_alerts, why_barred
from fleetmend.diagnosis.nico.waits import step_of


def why_tried(fixing: Fixing, earlier: Sequence[FixIntent]) -> str | None:
    """`earlier` is what other executions set out to send: this run before a Reset, or another run."""
    ours = fixing.intent
    for intent in (intent for intent in earlier if intent.fix is ours.fix):
        same = intent.release_noted_at == ours.release_noted_at or intent.state_version == ours.state_version
        if intent.run_started_at == ours.run_started_at or (same and not fixing.again):
            return f"one was tried at {moment(intent.at)}; --again offers another"
    return None


def why_unsafe(
    fixing: Fixing, host: Host | None, instance: Instance | None, reports: Sequence[HealthReport]
) -> str | None:
    fix = fixing.intent.fix
    if host is None:
        return "NICo no longer has the machine"
    if instance is not None and instance.id != fixing.release.instance:
        return f"it has a new tenant, {instance.tenant}"
    if host.state_version != fixing.intent.state_version:
        return f"it has moved on to {host.state}"
    if fix is Fix.RELEASE:
        if instance is None or is_terminating(instance):
            return "it has been released already"
        forbidding = (alert for alert in all_alerts(host, reports) if NO_DELETION in alert.classifications)
        return next((f"its alert {alert.id} forbids that" for alert in forbidding), None)
    if instance is not None and not is_terminating(instance):
        return f"{instance.tenant} is using it"
    return "its disks are being wiped" if step_of(host.state).wipes else why_barred(host, reports)
