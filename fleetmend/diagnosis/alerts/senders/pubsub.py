"""A Pub/Sub push. Whatever it holds is acknowledged: a refusal would slow the whole subscription for days."""

import base64
from datetime import datetime
from typing import Any

from fleetmend.contracts.alerts import Alert, Disposition, Source
from fleetmend.diagnosis.alerts.fields import Malformed, has, inactive, section, shown, text, time_in
from fleetmend.diagnosis.alerts.reading import BadDelivery, read_json
from fleetmend.diagnosis.alerts.senders.cloud_logging import is_log_entry, read_entry
from fleetmend.diagnosis.alerts.senders.cloud_monitoring import is_incident, read_incident


def is_push(document: Any) -> bool:
    return has(document, "message", dict) or is_log_entry(document)


def read_push(document: Any, hint: str) -> list[Alert]:
    """`hint` says where else to send it, should it be neither of the two things that Pub/Sub carries."""
    try:
        content, published_at = _unwrap(document) if has(document, "message", dict) else (document, None)
        if is_log_entry(content):
            return read_entry(content)
        if is_incident(content):
            return [_dated(alert, published_at) for alert in read_incident(Source.PUBSUB, content)]
        why = "the message is neither a Cloud Monitoring incident nor a log entry"
        raise Malformed(f"{why}. {hint}" if hint else why)
    except Malformed as error:
        return [inactive(Source.PUBSUB, {}, Disposition.MALFORMED, error)]


def _unwrap(envelope: dict[str, Any]) -> tuple[Any, datetime | None]:
    message = section(envelope["message"], "message")
    published_at = time_in(message.get("publishTime") or message.get("publish_time"), "message.publishTime")
    data = message.get("data")
    try:
        # Protobuf's JSON allows either alphabet, with or without padding.
        return read_json(base64.urlsafe_b64decode(text(data) + "==")), published_at
    except (ValueError, BadDelivery) as error:
        cause = error if isinstance(error, BadDelivery) else "It is not base64."
        raise Malformed(f"message.data is {shown(data)}; expected JSON in base64. {cause}") from None


def _dated(alert: Alert, published_at: datetime | None) -> Alert:
    # An unwrapped message does not say when it was published, and may have waited for a week.
    vouched_at = published_at or alert.started_at
    if vouched_at is None and alert.fate is None:
        why = "message.publishTime and incident.started_at are missing, so the incident's age is unknown"
        return inactive(Source.PUBSUB, alert.labels, Disposition.MALFORMED, why)
    return alert.model_copy(update={"vouched_at": vouched_at})
