"""One field of a sender's document, read however it is spelled, or refused with the reason."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from pydantic import TypeAdapter

from fleetmend.contracts.alerts import Alert, Disposition, Source

UNNAMED = "unnamed"

_UNIX_TIME = TypeAdapter(datetime)  # seconds or milliseconds
_NUMBER = re.compile(r"[-+]?[0-9.]+")
# As Go and fleetmend itself print a time: `10:27:08 +0100 CET`, `10:27:08 UTC`.
_SPACED_ZONE = re.compile(r" (?:([-+][0-9:]{2,5})(?: [A-Z]{1,5})?|UTC|GMT|Z)$")
_RFC_2822 = re.compile(r"(?:[A-Z]{3}, )?[0-9]{1,2} [A-Z]{3} [0-9]{4} [0-9:]{5,8} (?:[-+][0-9]{4}|UTC?|GMT)")


class Malformed(Exception):
    """One alert cannot be read. The message becomes its `why`."""


def inactive(source: Source, labels: Mapping[str, str], disposition: Disposition, why: object) -> Alert:
    return Alert(source=source, labels={"alertname": UNNAMED, **labels}, fate=disposition, why=str(why))


def shown(value: Any) -> str:
    if value is None or value == "":
        return "missing"
    if isinstance(value, dict | list):
        return "an object" if isinstance(value, dict) else "a list"
    return repr(text(value)[:60])


def text(value: Any) -> str:
    """Empty for anything but a string, a number or a truth value."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool):
        return str(value).lower()
    # A larger float has lost digits, and might pass for another instance's id.
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return str(value) if isinstance(value, int | float) else ""


def word(value: Any) -> str:
    return text(value).lower()


def section(value: Any, where: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise Malformed(f"{where} is {shown(value)}; expected an object")
    return value or {}


def labels_in(value: Any, where: str) -> dict[str, str]:
    """As in Prometheus, an empty label is an absent one."""
    sent = section(value, where).items()
    try:
        return {label: found for label, raw in sent if (found := str.strip(raw))}
    except TypeError:
        for label, raw in sent:
            if isinstance(raw, dict | list):
                raise Malformed(f"{where}.{label[:60]} is {shown(raw)}; expected text") from None
        return {label: found for label, raw in sent if (found := text(raw))}


def truth(value: Any, where: str) -> bool:
    if (said := word(value)) not in ("true", "false", "1", "0"):
        raise Malformed(f"{where} is {shown(value)}; expected true or false")
    return said in ("true", "1")


def time_in(value: Any, where: str) -> datetime | None:
    """None if it is absent, or is what a sender writes for absent: 0, 1970 or the year 1."""
    spelled = text(value)
    if spelled in ("", "0") and not isinstance(value, dict | list):
        return None
    time = _parse_time(spelled.upper()) if len(spelled) < 64 else None
    # Only near the present is a number surely Unix time, and not 20260302 or a spreadsheet's count of days.
    if time is None or (not 2000 <= time.year < 2100 and _NUMBER.fullmatch(spelled)):
        raise Malformed(f"{where} is {shown(value)}; expected a time like 2026-01-31T09:00:00Z, or Unix seconds")
    if time.year < 2000:
        return None
    if time.tzinfo is None:
        raise Malformed(f"{where} is {shown(value)}, which has no time zone; add Z or an offset")
    return time.astimezone(UTC) if time.year < 3000 else time


def _parse_time(spelled: str) -> datetime | None:
    try:
        if _NUMBER.fullmatch(spelled):
            return _UNIX_TIME.validate_python(spelled)
        if _RFC_2822.fullmatch(spelled):
            return parsedate_to_datetime(spelled)
        return datetime.fromisoformat(_SPACED_ZONE.sub(lambda zone: zone[1] or "Z", spelled))
    except ValueError:
        return None


def has(document: Any, key: str, kind: type = object) -> bool:
    return isinstance(document, dict) and key in document and isinstance(document[key], kind)
