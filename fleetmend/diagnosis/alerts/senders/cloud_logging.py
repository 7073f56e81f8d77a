"""A LogEntry that a log sink published: the kernel's own line about a GPU or a switch."""

from typing import Any

from fleetmend.contracts.alerts import Alert, Disposition, Source
from fleetmend.diagnosis.alerts.fields import Malformed, has, inactive, labels_in, section, shown, text, time_in, word
from fleetmend.diagnosis.alerts.senders.kernel_lines import lines_in

XID_LOGGED = "GpuXidLogged"
MACHINE_RESOURCES = ("gce_instance", "k8s_node")


def is_log_entry(document: Any) -> bool:
    return has(document, "logName")


def read_entry(entry: dict[str, Any]) -> list[Alert]:
    """One alert for each code, since an entry from a serial console can hold several lines."""
    labels = {"alertname": "LogEntry"}
    try:
        resource = section(entry.get("resource"), "resource")
        kind = word(resource.get("type"))
        about = {"resource_type": kind, "log_name": text(entry.get("logName"))}
        labels = labels_in(resource.get("labels"), "resource.labels") | about | labels
        if not (lines := lines_in(_message(entry))):
            why = "the log entry reports no Xid, SXid or GPU that has fallen off the bus"
            return [inactive(Source.PUBSUB, labels, Disposition.NOT_ACTIONABLE, why)]
        labels["alertname"] = XID_LOGGED
        # Any workload can print such a line.
        if kind not in MACHINE_RESOURCES:
            why = f"resource.type is {shown(kind)}; only the log of a {' or '.join(MACHINE_RESOURCES)} is believed"
            return [inactive(Source.PUBSUB, labels, Disposition.NOT_ACTIONABLE, why)]
        if (at := time_in(entry.get("timestamp"), "timestamp")) is None:
            raise Malformed("timestamp is missing, so the log entry's age is unknown")
    except Malformed as error:
        return [inactive(Source.PUBSUB, labels, Disposition.MALFORMED, error)]
    return [
        Alert(source=Source.PUBSUB, labels=labels | line.labels, summary=line.text, started_at=at, vouched_at=at)
        for line in lines
    ]


def _message(entry: dict[str, Any]) -> str:
    payload = section(entry.get("jsonPayload"), "jsonPayload")
    # The Ops Agent writes `message`, and journald `MESSAGE`.
    return text(entry.get("textPayload")) or text(payload.get("message")) or text(payload.get("MESSAGE"))
