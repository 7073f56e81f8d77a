"""Alertmanager's webhook, and Grafana's, which only adds fields to it."""

from typing import Any

from fleetmend.contracts.alerts import Alert, Delivery, Disposition, Source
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
from fleetmend.diagnosis.alerts.senders.kernel_lines import with_lines

# More than fit in 32 MB, unless they are nearly empty.
_MOST_ALERTS = 60_000
_MOST_TRUNCATED = 10_000_000


def is_group(document: Any) -> bool:
    return has(document, "alerts", list)


def read_group(source: Source, document: dict[str, Any]) -> Delivery:
    listed = document["alerts"]
    alerts = tuple(alert for raw in listed[:_MOST_ALERTS] for alert in _read_alert(source, raw))
    return Delivery(source=source, alerts=alerts, truncated=_truncated(document) + len(listed[_MOST_ALERTS:]))


def _truncated(document: dict[str, Any]) -> int:
    try:
        return int(min(max(0, float(text(document.get("truncatedAlerts")))), _MOST_TRUNCATED))
    except ValueError:
        return 0


def _read_alert(source: Source, raw: Any) -> list[Alert]:
    labels: dict[str, str] = {}
    try:
        alert = section(raw, "the alert")
        if not (labels := labels_in(alert.get("labels"), "labels")):
            raise Malformed("the alert has no labels")
        if "alertname" not in labels:
            labels["alertname"] = next((v for label, v in labels.items() if label.lower() == "alertname"), UNNAMED)
        annotations = found if isinstance(found := alert.get("annotations"), dict) else {}
        if verdict := _verdict(alert.get("status"), labels, annotations):
            return [inactive(source, labels, *verdict)]
        summary = text(annotations.get("summary")) or text(annotations.get("description"))
        started_at = time_in(alert.get("startsAt"), "startsAt")
        firing = Alert(source=source, labels=labels, summary=summary, started_at=started_at)
        # A rule on logs, such as Loki's, can quote the kernel's line in either.
        return with_lines(firing, [*labels.values(), *map(text, annotations.values())])
    except Malformed as error:
        return [inactive(source, labels, Disposition.MALFORMED, error)]


def _verdict(status: Any, labels: dict[str, str], annotations: dict[str, Any]) -> tuple[Disposition, str] | None:
    """Grafana's marks count on both routes, since it can send through an Alertmanager."""
    # Only the alert's own status: a firing group can hold resolved alerts.
    if word(status) == "resolved":
        return Disposition.RESOLVED, "the sender says that it has stopped firing"
    if word(status) != "firing":
        raise Malformed(f"status is {shown(status)}; expected firing or resolved")
    name = labels["alertname"].lower()
    if name == "testalert":
        return Disposition.TEST, "a test of the contact point"
    # A rule that is set to fire on no data or an error keeps its own name and labels.
    reason = word(annotations.get("grafana_state_reason"))
    if name == "datasourceerror" or "error" in reason:
        return Disposition.MONITORING_FAILURE, "Grafana's query failed"
    if name == "datasourcenodata" or "nodata" in reason.replace(" ", ""):
        return Disposition.MONITORING_FAILURE, "Grafana's query found no data"
    if "datasource_uid" in labels and "ref_id" in labels:
        return (
            Disposition.MONITORING_FAILURE,
            "Grafana's query failed or found no data: it set datasource_uid and ref_id",
        )
    return None
