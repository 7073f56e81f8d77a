"""Lengths of time as people write and read them."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1, "w": 7 * 86400}
PART = r"(\d+(?:\.\d+)?)\s*(w(?:eeks?|ks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"


def _parse(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value
    text = str(value).strip().lower()
    if re.fullmatch(f"(?:{PART})+", text):
        return sum(float(amount) * UNITS[unit[0]] for amount, unit in re.findall(PART, text))
    if text.startswith("p"):
        return text.upper()
    # A bare number is refused: `approval: 24` could mean seconds or hours.
    raise ValueError(f"{value!r} is not a duration; write it with a unit, like 90s, 15m, 2h, 21d or 3w")


Duration = Annotated[timedelta, Field(gt=timedelta(0), le=timedelta(days=365)), BeforeValidator(_parse)]


def _no_month(value: Any) -> Any:
    if isinstance(value, str) and re.match(r"[\d.]+\s*M(?:$|\s*[\d.]+\s*[dDwW])", value.strip()):
        raise ValueError(f"{value!r} could mean minutes or months; write it like 15m or 30d")
    return value


Age = Annotated[Duration, BeforeValidator(_no_month)]
"""How far back, which people also count in months."""


def spoken(length: timedelta) -> str:
    seconds = length.total_seconds()
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{round(seconds, 1 if seconds < 10 else 0):g} s"


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def roughly(length: timedelta) -> str:
    seconds = max(round(length.total_seconds()), 0)
    days, hours, minutes = seconds // 86400, seconds // 3600, seconds // 60
    if days >= 2:
        return f"{days} d {hours % 24} h"
    if hours:
        return f"{hours} h {minutes % 60} min"
    return f"{minutes} min" if minutes else f"{seconds} s"
