"""Cloud Logging's entries.list, over the log that straggler detection writes.

An entry has the fields of the sample in Google's guide to monitoring.
"""

import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import NamedTuple

from fleetmend.simulator.gce import log_filters
from fleetmend.simulator.gce.errors import PROJECT_NUMBER, Json
from fleetmend.simulator.gce.service import Reply, status_of
from fleetmend.simulator.gce.traffic import Request
from fleetmend.simulator.gce.vm import Vm
from fleetmend.simulator.gce.world import World

LONGEST_FILTER = 20_000
LARGEST_PAGE = 1000
USUAL_PAGE = 50

_FIELDS = {"resourceNames": list, "filter": str, "orderBy": str, "pageSize": int, "pageToken": str}
_PARAMETERS = {"alt", "$alt", "prettyPrint"}
_ERRORS = {
    400: ("INVALID_ARGUMENT", "Request contains an invalid argument."),
    401: ("UNAUTHENTICATED", "Request had invalid authentication credentials."),
    403: ("PERMISSION_DENIED", "Permission 'logging.logEntries.list' denied for all log views."),
    404: ("NOT_FOUND", "Requested entity was not found."),
    429: (
        "RESOURCE_EXHAUSTED",
        "Quota exceeded for quota metric 'Read requests' and limit 'Read requests per minute' "
        f"of service 'logging.googleapis.com' for consumer 'project_number:{PROJECT_NUMBER}'.",
    ),
    500: ("INTERNAL", "Internal error encountered."),
    504: ("DEADLINE_EXCEEDED", "The request timed out."),
}


class _Detection(NamedTuple):
    at: float
    serial: int
    ids: tuple[str, ...]
    latencies_ms: tuple[float, ...]


@dataclass(frozen=True)
class _Search:
    fields: Json
    empty_pages: int = 0
    last: _Detection | None = None
    """A position rather than a count, so that entries that arrive between pages shift nothing."""


class CloudLogging:
    def __init__(self, world: World) -> None:
        self.empty_pages: float = 0
        """This many empty pages with a token come first in each search. It may be infinite."""
        self.page_size: int | None = None
        """The most entries on a page, whatever is asked for."""
        self.quota: float = 60
        """Calls in a simulated minute."""
        self.numeric_ids = False
        """Instance ids are JSON numbers instead of strings."""
        self.writers: list[Callable[[], None]] = []
        """Called before each search, to add the entries that have fallen due."""
        self._world = world
        self._detections: list[_Detection] = []
        self._searches: dict[str, _Search] = {}
        self._calls: deque[float] = deque()

    def add_detection(
        self,
        vms_or_ids: Iterable[Vm | str | int],
        at: datetime | float | None = None,
        latencies_ms: Iterable[float] = (),
    ) -> None:
        """One entry that names these suspects, or nobody. `at` is now unless given."""
        ids = tuple(vm.id if isinstance(vm, Vm) else str(int(vm)) for vm in vms_or_ids)
        moment = at.timestamp() if isinstance(at, datetime) else time.time() if at is None else at
        with self._world.lock:
            self._detections.append(_Detection(moment, len(self._detections), ids, tuple(latencies_ms)))

    def answer(self, request: Request) -> Reply:
        with self._world.lock:
            if not self._within_quota():
                return self._refusal(429)
            try:
                fields = _checked(request)
                if set(fields["resourceNames"]) - {f"projects/{self._world.project}", f"projects/{PROJECT_NUMBER}"}:
                    return self._refusal(403)
                return 200, self._page(self._search(fields))
            except ValueError as error:
                return self._refusal(400, str(error))

    def injected(self, error: int | str, status: int | None) -> Reply:
        return self._refusal(status_of(error, status))

    def _refusal(self, status: int, message: str | None = None) -> Reply:
        name, usual = _ERRORS.get(status, ("UNAVAILABLE", "The service is currently unavailable."))
        return status, {"error": {"code": status, "message": message or usual, "status": name}}

    def _within_quota(self) -> bool:
        now = time.monotonic()
        while self._calls and self._calls[0] <= now - self._world.clock.real(timedelta(minutes=1)):
            self._calls.popleft()
        if len(self._calls) >= self.quota:
            return False
        self._calls.append(now)
        return True

    def _search(self, fields: Json) -> _Search:
        if not (token := fields.pop("pageToken", None)):
            for write in self.writers:
                write()
            return _Search(fields)
        search = self._searches.get(token)
        if search is None or search.fields != fields:
            raise ValueError("page_token doesn't match arguments from the request that generated it.")
        return search

    def _page(self, search: _Search) -> Json:
        try:
            matches = log_filters.parse(search.fields.get("filter", ""))
        except ValueError as error:
            raise ValueError(f"Unparseable filter: {error}") from None
        if search.empty_pages < self.empty_pages:
            return self._token(replace(search, empty_pages=search.empty_pages + 1))
        detections = sorted(self._detections, reverse=search.fields.get("orderBy") == "timestamp desc")
        start = detections.index(search.last) + 1 if search.last else 0
        size = min(search.fields.get("pageSize", USUAL_PAGE), self.page_size or LARGEST_PAGE)
        found = list(islice((one for one in detections[start:] if matches(self._entry(one))), size + 1))
        page = {"entries": [self._entry(one) for one in found[:size]]} if found else {}
        return page | (self._token(replace(search, last=found[size - 1])) if found[size:] else {})

    def _token(self, search: _Search) -> Json:
        token = secrets.token_urlsafe(24)
        self._searches[token] = search
        return {"nextPageToken": token}

    def _entry(self, detection: _Detection) -> Json:
        nodes: list[Json] = [{"instanceId": int(id) if self.numeric_ids else id} for id in detection.ids]
        for node, latency in zip(nodes, detection.latencies_ms, strict=False):
            node["latencyMs"] = latency
        at = datetime.fromtimestamp(detection.at, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        return {
            "logName": f"projects/{self._world.project}/logs/compute.googleapis.com%2Fworkload_diagnostic",
            "insertId": f"{detection.serial:012x}",
            "timestamp": at,
            "receiveTimestamp": at,
            "resource": {"type": "global", "labels": {"project_id": self._world.project}},
            # Protobuf's JSON leaves out a zero and an empty list.
            "jsonPayload": {"suspectedStragglersDetection": {"numNodes": len(nodes), "nodes": nodes} if nodes else {}},
        }


def _checked(request: Request) -> Json:
    """The body without the fields that are at their default, which protobuf cannot tell from absent ones."""
    if unknown := sorted(request.query.keys() - _PARAMETERS):
        raise ValueError(f'Unknown name "{unknown[0]}": Cannot bind query parameter.')
    if not isinstance(request.body, dict | None):
        raise ValueError("Invalid JSON payload received. Root element must be a message.")
    for name, value in (request.body or {}).items():
        if name not in _FIELDS:
            raise ValueError(f'Invalid JSON payload received. Unknown name "{name}": Cannot find field.')
        if value is not None and type(value) is not _FIELDS[name]:
            raise ValueError(f"Invalid value at '{name}': {value!r}")
    fields = {name: value for name, value in (request.body or {}).items() if value}
    if "resourceNames" not in fields:
        raise ValueError("At least one resource name is required.")
    for name in fields["resourceNames"]:
        if not isinstance(name, str) or not name.startswith(("projects/", "folders/", "organizations/")):
            raise ValueError(f"Received unexpected value parsing name {name!r}.")
    if len(fields.get("filter", "")) > LONGEST_FILTER:
        raise ValueError(f"The filter is longer than {LONGEST_FILTER} characters.")
    if fields.get("orderBy") not in (None, "timestamp asc", "timestamp desc"):
        raise ValueError('order_by must be "timestamp asc" or "timestamp desc".')
    if not 0 <= fields.get("pageSize", 0) <= LARGEST_PAGE:
        raise ValueError(f"page_size must be between 0 and {LARGEST_PAGE}.")
    return fields
