"""Saved deliveries: one JSON document, a list of them, or one after another as in JSON Lines."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pydantic import ValidationError

from fleetmend.contracts.alerts import Delivery, Source
from fleetmend.contracts.base import Record
from fleetmend.contracts.mistakes import explain
from fleetmend.contracts.text import Moment
from fleetmend.decoding import saved_text
from fleetmend.diagnosis.alerts.reading import BadDelivery, read_json
from fleetmend.diagnosis.alerts.sources import SENDERS, delivery_from, recognise

_NOT_SPACE = re.compile(r"[^ \t\r\n]")


class _Envelope(Record):
    body: Any
    at: Moment | None = None
    source: Source | None = None


@dataclass(frozen=True)
class Recording:
    at: datetime
    delivery: Delivery


def read_recordings(saved: bytes, now: datetime) -> list[Recording]:
    """In order of time. One that does not say when it came is taken to come with its latest alert."""
    found = []
    for number, document in enumerate(_documents(saved), 1):
        try:
            found.append(_read(document))
        except BadDelivery as error:
            raise BadDelivery(f"Delivery {number}: {error}") from None
    if not found:
        raise BadDelivery("It holds no deliveries.")
    at, recordings = next((at for at, _ in found if at), now), []
    for own_time, delivery in found:
        at = own_time or at
        recordings.append(Recording(at.astimezone(UTC), delivery))
    return sorted(recordings, key=lambda recording: recording.at)


def _documents(saved: bytes) -> Iterator[Any]:
    try:
        text, decoder, place = saved_text(saved), json.JSONDecoder(), 0
        while found := _NOT_SPACE.search(text, place):
            start = place = found.start()
            _, place = decoder.raw_decode(text, start)
            document = read_json(text[start:place].encode())
            yield from document if isinstance(document, list) else [document]
    except UnicodeError:
        raise BadDelivery("It is not text in UTF-8 or UTF-16.") from None
    except (ValueError, RecursionError) as error:
        line = text.count("\n", 0, place) + 1
        raise BadDelivery(f"The JSON that begins on line {line} cannot be read: {error}.") from None


def _read(document: Any) -> tuple[datetime | None, Delivery]:
    wrapped = isinstance(document, dict) and "body" in document
    try:
        envelope = _Envelope.model_validate(document if wrapped else {"body": document})
    except ValidationError as error:
        raise BadDelivery(f"{explain(error, _Envelope)}.") from None
    body = read_json(envelope.body.encode()) if isinstance(envelope.body, str) else envelope.body
    if (source := envelope.source or recognise(body)) is None or source not in SENDERS:
        raise BadDelivery(f"It is not from any of {', '.join(each for each in Source if each in SENDERS)}.")
    delivery = delivery_from(source, body)
    times = (time for alert in delivery.alerts for time in (alert.started_at, alert.vouched_at))
    return envelope.at or max((time for time in times if time and time.year >= 2000), default=None), delivery
