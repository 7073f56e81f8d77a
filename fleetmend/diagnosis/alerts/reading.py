"""From a request's bytes to a JSON document that is safe to hand on."""

import contextlib
import json
import re
from typing import Any

from pydantic_core import from_json

from fleetmend.contracts.errors import FleetmendError
from fleetmend.decoding import saved_text

# A parsed `{}` is twenty times its text. 32 MB of real alerts stay far below these.
_MOST_CONTAINERS = 1_000_000
_MOST_VALUES = 4_000_000
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_CAUSES = {
    "recursion": "it is nested too deeply",
    "number out of range": "a number is too long",
    "integer string conversion": "a number is too long",
}


class BadDelivery(FleetmendError):
    """Sending the same body again would not help."""


def read_json(body: bytes) -> Any:
    if body.count(b"{") + body.count(b"[") > _MOST_CONTAINERS or body.count(b",") > _MOST_VALUES:
        raise BadDelivery("The body is nested too deeply or holds too many values. Send it in smaller parts.")
    # Plain UTF-8 first: as text, one emoji makes a body four times its size.
    with contextlib.suppress(ValueError):
        return from_json(body, allow_inf_nan=False)
    try:
        text = saved_text(body)
    except UnicodeDecodeError as error:
        raise BadDelivery(f"The body is not {error.encoding} text (byte {error.start}). Send it as UTF-8.") from None
    if not text or text.isspace():
        raise BadDelivery("The body is empty. Send a JSON document.")
    try:
        # Unlike the standard library's parser, this one limits nesting to what pydantic and Temporal can take.
        return from_json(_without_lone_surrogates(text), allow_inf_nan=False)
    except (ValueError, RecursionError) as error:
        raise BadDelivery(f"The body cannot be read as JSON: {_cause(text, str(error))}.") from None


def _without_lone_surrogates(text: str) -> str | bytes:
    """Half an emoji, left by a sender that cut a summary short, must not cost the whole delivery."""
    if not _SURROGATE.search(text):
        return text
    return json.dumps(json.loads(text), ensure_ascii=False).encode(errors="replace")


def _cause(text: str, complaint: str) -> str:
    if cause := next((cause for clue, cause in _CAUSES.items() if clue in complaint), None):
        return cause
    if "expected value" in complaint or "invalid number" in complaint:
        word = next((word for word in ("NaN", "Infinity") if word in text), None)
        return f"{complaint} (JSON has no {word})" if word else complaint
    return complaint
