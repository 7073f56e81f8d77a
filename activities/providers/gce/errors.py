"""From whatever the Google libraries raise to our three errors."""

import json
from typing import Any

from fleetmend.activities.errors import AdapterError, Denied, OutcomeUnknown, Permanent, Transient
from fleetmend.diagnosis.gce import google_errors

_LOG_IN = (
    "Run `gcloud auth application-default login` on the worker's machine, "
    "or point GOOGLE_APPLICATION_CREDENTIALS at a credentials file."
)
_CHECK_NETWORK = "Check the worker's route to Compute Engine, then run this again."


def translate(error: Exception, doing: str, *, writes: bool) -> AdapterError:
    from google.api_core.exceptions import GoogleAPICallError
    from google.auth import exceptions as auth
    from google.protobuf.json_format import ParseError

    if isinstance(error, GoogleAPICallError):
        return _from_reply(error, doing, writes=writes)
    if isinstance(error, auth.DefaultCredentialsError):
        return Denied("no_credentials", f"No Google credentials: {_first_sentence(error)}", fix=_LOG_IN)
    # Tokens are fetched before a request or after its 401, so the request itself has not taken effect.
    # The library wraps a metadata server's passing failure in an error that it marks as final.
    if any(isinstance(e, auth.TransportError) for e in (error, error.__cause__)) or getattr(error, "retryable", False):
        return Transient("google_unreachable", "Cannot get a Google access token.", fix=_CHECK_NETWORK)
    if isinstance(error, auth.GoogleAuthError):
        return Denied("bad_credentials", f"Google did not accept the credentials to {doing}.", fix=_LOG_IN)
    if not isinstance(error, OSError | ValueError | ParseError):
        raise error  # a bug, which must not pass for a bad network
    message = f"No usable reply from Compute Engine when trying to {doing} ({type(error).__name__})."
    return (OutcomeUnknown if writes else Transient)("google_unreachable", message, fix=_CHECK_NETWORK)


def _from_reply(error: Any, doing: str, *, writes: bool) -> AdapterError:
    status = int(error.code or 0)
    body = _error_body(error.response)
    text = json.dumps(body)
    meaning = google_errors.meaning_of(text)
    said = " ".join(str(body.get("message", "")).split())[:300].rstrip(".")
    code = "" if meaning.token in said else f" {meaning.token}"
    message = f"Google answered {status}{code} when asked to {doing}" + (f": {said}." if said else ".")
    if google_errors.is_per_minute_quota(status, text):
        fix = "The project's per-minute API quota is used up. Find what uses it, then run this again."
        return Transient("api_quota", message, fix=fix)
    if meaning is google_errors.STOCKOUT:
        return Transient(meaning.reason, message, fix=meaning.fix)
    if status == 408 or not 400 <= status < 500:
        return (OutcomeUnknown if writes else Transient)("google_unavailable", message, fix=_CHECK_NETWORK)
    if meaning is google_errors.ALLOWANCE:
        # A bare token may still be the per-minute quota, which only waiting can rule out.
        return Transient(meaning.reason if writes else "api_quota", message, fix=meaning.fix if writes else "")
    if meaning is not google_errors.UNKNOWN:
        return Permanent(meaning.reason, message, fix=meaning.fix)
    if status == 401:
        return Denied("bad_credentials", message, fix=_LOG_IN)
    if status == 403:
        fix = "Give the worker's Google identity a role from docs/setup/google-access.md on the project."
        return Denied("permission_denied", message, fix=fix)
    return Permanent("not_found" if status == 404 else meaning.reason, message, fix=meaning.fix)


def _error_body(response: Any) -> dict[str, Any]:
    try:
        return dict(response.json()["error"])
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}


def _first_sentence(error: Exception) -> str:
    return str(error.args[0] if error.args else "").split(". ")[0].rstrip(".")[:200] + "."
