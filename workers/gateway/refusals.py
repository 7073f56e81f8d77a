"""Every answer that is not a success, in one shape."""

from collections.abc import Collection, Mapping
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException

from fleetmend.contracts.base import Record
from fleetmend.contracts.errors import NotAccepted, RunNotFound, TemporalUnavailable
from fleetmend.contracts.mistakes import suggest
from fleetmend.contracts.text import one_line
from fleetmend.diagnosis.alerts.reading import BadDelivery

_HEADERS = {
    # Browsers and Cloud Monitoring send a password only once they are challenged for it.
    401: {"WWW-Authenticate": 'Basic realm="fleetmend", charset="UTF-8"'},
    503: {"Retry-After": "5"},
}
# Never 429: Alertmanager does not retry it.
_ERRORS: Mapping[type[Exception], tuple[int, str]] = {
    BadDelivery: (400, "unreadable_body"),
    RunNotFound: (404, "no_such_run"),
    NotAccepted: (409, "not_accepted"),
    TemporalUnavailable: (503, "temporal_unavailable"),
}


class Problem(Record):
    error: str
    """A stable code."""
    message: str
    """The cause, for people."""


class Refusal(Exception):
    def __init__(self, status: int, error: str, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.problem = status, Problem(error=error, message=one_line(message))
        self.headers = {**_HEADERS.get(status, {}), **(headers or {})}


EXPECTED: tuple[type[Exception], ...] = (Refusal, HTTPException, RequestValidationError, *_ERRORS)


def unauthenticated(message: str) -> Refusal:
    return Refusal(401, "unauthenticated", message)


def known_pool(pool: str | None, pools: Collection[str]) -> str | None:
    """A pause of a mistyped pool would stop nothing, and its report would show no fault."""
    if pool and pool not in pools:
        raise Refusal(422, "bad_input", f"There is no pool {pool[:100]} ({suggest(pool, pools)})")
    return pool or None


async def refuse(request: Request, error: Exception) -> Response:
    refusal = logged_refusal(request, error)
    return Response(refusal.problem.model_dump_json(), refusal.status, refusal.headers, "application/json")


def logged_refusal(request: Request, error: Exception) -> Refusal:
    refusal = _as_refusal(error)
    request.state.log["error"] = refusal.problem.error
    # The others can quote what was typed, and a token gets pasted in the oddest places.
    if refusal.status in (400, 401, 403, 413, 415, 503):
        request.state.log["cause"] = refusal.problem.message
    return refusal


def _mistake(error: Mapping[str, Any]) -> str:
    said = "no such parameter" if error["type"] == "extra_forbidden" else error["msg"].removeprefix("Value error, ")
    return f"{error['loc'][-1]}: {said}"


def _as_refusal(error: Exception) -> Refusal:
    match error:
        case Refusal():
            return error
        case HTTPException(status_code=405):
            return Refusal(405, "wrong_method", "This route does not take that method.", error.headers)
        case HTTPException():
            return Refusal(error.status_code, "no_such_route", "There is no such route. /openapi.json lists them.")
        case RequestValidationError():
            mistakes = "; ".join(map(_mistake, error.errors()[:10]))
            return Refusal(422, "bad_input", f"Bad query: {mistakes}.")
    for kind, (status, code) in _ERRORS.items():
        if isinstance(error, kind):
            return Refusal(status, code, str(error))
    return Refusal(500, "internal_error", "This is a bug in fleetmend. The gateway's log has the traceback.")
