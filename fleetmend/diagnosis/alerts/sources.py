"""From any sender's document to the one event type. `SENDERS` is the one place where a source is registered."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from fleetmend.contracts.alerts import Alert, Delivery, Source
from fleetmend.diagnosis.alerts.reading import BadDelivery, read_json
from fleetmend.diagnosis.alerts.senders import alertmanager, cloud_monitoring, nvsentinel, pubsub


@dataclass(frozen=True)
class AlertSender:
    expected: str
    """Its document, as a refusal describes it."""
    fields: Mapping[str, Any]
    """JSON Schema: enough to tell the payloads apart. The rest is the sender's to define."""
    fits: Callable[[Any], bool]
    read: Callable[[Any], Delivery | Iterable[Alert]]
    own_key: str | None = None
    """Tells it from a sender further down whose documents have the same shape."""
    may_sign: bool = False
    """It can sign its body in place of sending a token."""
    token_in_query: bool = False
    never_refused: bool = False
    """It would send a refused message again for days, and hold up the others meanwhile."""


SENDERS = {
    Source.GRAFANA: AlertSender(
        'a Grafana webhook, which is an object with a list "alerts"',
        {"alerts": {"type": "array"}},
        alertmanager.is_group,
        partial(alertmanager.read_group, Source.GRAFANA),
        own_key="orgId",
        may_sign=True,
    ),
    Source.ALERTMANAGER: AlertSender(
        'an Alertmanager webhook, which is an object with a list "alerts"',
        {"alerts": {"type": "array"}},
        alertmanager.is_group,
        partial(alertmanager.read_group, Source.ALERTMANAGER),
    ),
    Source.CLOUD_MONITORING: AlertSender(
        'a Cloud Monitoring notification, which is an object with an object "incident"',
        {"incident": {"type": "object"}},
        cloud_monitoring.is_incident,
        partial(cloud_monitoring.read_incident, Source.CLOUD_MONITORING),
        token_in_query=True,
    ),
    Source.NVSENTINEL: AlertSender(
        'an NVSentinel CloudEvent, which is an object with "specversion"',
        {"specversion": {"const": "1.0"}},
        nvsentinel.is_cloud_event,
        nvsentinel.read_event,
    ),
    Source.PUBSUB: AlertSender(
        'a Pub/Sub push, which is an object with an object "message"',
        {"message": {"type": "object"}},
        pubsub.is_push,
        lambda document: pubsub.read_push(document, _redirection(document, Source.PUBSUB)),
        never_refused=True,
    ),
}


def read_delivery(source: Source, body: bytes) -> Delivery:
    return delivery_from(source, read_json(body))


def delivery_from(source: Source, document: Any) -> Delivery:
    """Raises BadDelivery only if the document as a whole has another shape."""
    sender = SENDERS[source]
    if not (sender.never_refused or sender.fits(document)):
        raise BadDelivery(f"The body is not {sender.expected}. {_redirection(document, source)}".strip())
    found = sender.read(document)
    return found if isinstance(found, Delivery) else Delivery(source=source, alerts=tuple(found))


def recognise(document: Any) -> Source | None:
    for source, sender in SENDERS.items():
        if sender.fits(document) and (sender.own_key is None or sender.own_key in document):
            return source
    return None


def _redirection(document: Any, sent_to: Source) -> str:
    """Empty unless it looks like another source's."""
    source = recognise(document)
    return "" if source in (None, sent_to) else f"It looks like a delivery for /v1/alerts/{source}: send it there."
