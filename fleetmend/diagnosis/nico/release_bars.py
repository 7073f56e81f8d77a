"""What in a host's health forbids rebooting it. `reports` are its own and its DPUs'."""

from collections.abc import Sequence

from fleetmend.contracts.nico import OUR_ALERT, OUR_SOURCES, HealthAlert, HealthReport, Host

# What NICo's own monitors report is a symptom. Whatever else prevents something is someone's hold.
_MONITORS = (
    *OUR_SOURCES,
    "forge-dpu-agent",
    "ib-cleanup-validation",
    "ib-port-down-monitor",
    "machine-validation",
    "scout",
    "site-explorer",
    "sku-validation",
)
_SENSORS = "hardware-health."
# For an alert that is only in the aggregate, which names no source.
_SYMPTOMS = (OUR_ALERT, "HeartbeatTimeout", "FailedValidationTest", "IbPortDown", "IbCleanupPending", "Bgp")
NO_DELETION = "PreventInstanceDeletion"
_NO_REBOOTS = "StopRebootForAutomaticRecoveryFromStateMachine"


def all_alerts(host: Host, reports: Sequence[HealthReport]) -> list[HealthAlert]:
    return [*(host.alerts or ()), *(alert for report in reports for alert in report.alerts)]


def leak(host: Host, reports: Sequence[HealthReport]) -> str | None:
    """NICo powers a leaking tray off, which silences its DPU too."""
    words = [report.source for report in reports if report.alerts]
    words += [word for alert in all_alerts(host, reports) for word in (alert.id, *alert.classifications)]
    return next((f"it may be leaking ({word})" for word in words if "leak" in word.lower()), None)


def why_barred(host: Host, reports: Sequence[HealthReport]) -> str | None:
    if leaking := leak(host, reports):
        return leaking
    if forbidding := next((alert for alert in all_alerts(host, reports) if _NO_REBOOTS in alert.classifications), None):
        return f"its alert {forbidding.id} forbids reboots"
    if host.maintenance:
        return f"it is in maintenance ({host.maintenance})"
    for report in reports:
        is_monitor = report.source in _MONITORS or report.source.startswith(_SENSORS)
        if report.replaces or (not is_monitor and any(map(_prevents, report.alerts))):
            return f"{report.source} has a hold on it"
    if host.alerts is None:
        return "NICo shows no health for it"
    explained = {alert.id for report in reports for alert in report.alerts}
    others = [a for a in host.alerts if _prevents(a) and a.id not in explained and not a.id.startswith(_SYMPTOMS)]
    return f"it is held by {others[0].id}, perhaps through its rack" if others else None


def _prevents(alert: HealthAlert) -> bool:
    return any(kind.startswith("Prevent") for kind in alert.classifications)
