"""A Cloud Monitoring incident, from a webhook or out of a Pub/Sub message."""

from typing import Any

from fleetmend.contracts.alerts import Alert, Disposition, Source
from fleetmend.diagnosis.alerts.fields import (
    UNNAMED,
    Malformed,
    has,
    inactive,
    labels_in,
    section,
    shown,
    text,
    time_in,
    word,
)
from fleetmend.diagnosis.alerts.senders.cloud_logging import MACHINE_RESOURCES
from fleetmend.diagnosis.alerts.senders.kernel_lines import with_lines


def is_incident(document: Any) -> bool:
    return has(document, "incident", dict)


def read_incident(source: Source, document: dict[str, Any]) -> list[Alert]:
    alert = _read_alert(source, document)
    # Any workload can print a line like the kernel's.
    if alert.fate is not None or word(alert.labels.get("resource_type")) not in MACHINE_RESOURCES:
        return [alert]
    return with_lines(alert, [*alert.labels.values(), alert.summary])


def _read_alert(source: Source, document: dict[str, Any]) -> Alert:
    labels: dict[str, str] = {}
    try:
        incident = section(document["incident"], "incident")
        labels = {"alertname": text(incident.get("policy_name")) or UNNAMED}
        if word(document.get("version")) == "test":
            return inactive(source, labels, Disposition.TEST, "a test of the notification channel")
        labels = _labels(incident) | labels
        state = incident.get("state")
        if word(state) == "closed":
            return inactive(source, labels, Disposition.RESOLVED, "the incident is closed")
        if word(state) != "open":
            raise Malformed(f"incident.state is {shown(state)}; expected open or closed")
        started_at = time_in(incident.get("started_at"), "incident.started_at")
        return Alert(source=source, labels=labels, summary=text(incident.get("summary")), started_at=started_at)
    except Malformed as error:
        return inactive(source, labels, Disposition.MALFORMED, error)


def _labels(incident: dict[str, Any]) -> dict[str, str]:
    resource = section(incident.get("resource"), "incident.resource")
    metric = section(incident.get("metric"), "incident.metric")
    about = {
        "condition_name": incident.get("condition_name"),
        "severity": incident.get("severity"),
        "resource_type": resource.get("type"),
    }
    # The resource's come last, so that nothing else can pose as its project or id.
    labels = (
        labels_in(about, "incident")
        | labels_in(incident.get("policy_user_labels"), "incident.policy_user_labels")
        | labels_in(metric.get("labels"), "incident.metric.labels")
        | labels_in(resource.get("labels"), "incident.resource.labels")
    )
    return {label: value for label, value in labels.items() if value != "__missing__"}
