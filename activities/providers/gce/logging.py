"""Google's straggler log, read from Cloud Logging.

A project has 60 calls a minute for all its users, so every search has a budget of pages.
"""

import json
import math
from collections.abc import AsyncIterator, Iterator, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

import httpx

from fleetmend.activities.errors import AdapterError, Denied, Permanent, Transient
from fleetmend.activities.providers.gce.readings import SharedReading
from fleetmend.activities.providers.gce.tokens import GoogleLogin
from fleetmend.activities.web import NoReply, session
from fleetmend.config.pools import GceSettings
from fleetmend.contracts.workloads import LogFindings, LogSearch
from fleetmend.diagnosis.gce.google_errors import is_per_minute_quota

_GOOGLE = "https://logging.googleapis.com"
_LOG = "compute.googleapis.com%2Fworkload_diagnostic"
_DETECTION = "suspectedStragglersDetection"
_PAGES_FOR_SUSPECTS, _PAGES_FOR_ANY = 7, 3
_LONGEST_SENT = 15_000  # Google takes 20,000
_LONGEST_SHOWN = 2_000
_CHECK_NETWORK = "Check the worker's route to Cloud Logging, then run this again."


class StragglerLog:
    def __init__(self, settings: GceSettings, login: GoogleLogin, timeout: float) -> None:
        self._url = f"{settings.logging_endpoint or settings.endpoint or _GOOGLE}/v2/entries:list"
        self._login, self._timeout = login, timeout

    async def search(self, search: LogSearch) -> LogFindings:
        """What was found before a failure is kept, beside the reason why there may be more."""
        wanted = _Wanted(search.instance_ids)
        suspected: dict[str, datetime] = {}
        latencies: dict[str, float | None] = {}
        seen, failure = False, None
        try:
            async for page in self._pages(search.project, _with_suspects(search, _LONGEST_SENT), _PAGES_FOR_SUSPECTS):
                seen = seen or bool(page)
                for entry in page:
                    at = _time_of(entry) or search.since
                    for vm, latency in wanted.named_in(entry):
                        if at >= suspected.get(vm, at):
                            suspected[vm], latencies[vm] = at, latency
            seen = seen or await self._has_entries(search)
        except AdapterError as error:
            failure = error
        return LogFindings(
            suspected=suspected,
            latency_ms={vm: latency for vm, latency in latencies.items() if latency is not None},
            has_entries=None if failure and not seen else seen,
            unfinished=f"{failure.message} {failure.fix}".strip() if failure else None,
            worth_retrying=isinstance(failure, Transient),
            filter=_with_suspects(search, _LONGEST_SHOWN),
        )

    async def try_reading(self, search: LogSearch) -> None:
        """One call, which raises whatever would keep a search from starting."""
        request = {"resourceNames": [f"projects/{search.project}"], "filter": _in_range(search), "pageSize": 1}
        await self._list(search.project, request)

    async def _has_entries(self, search: LogSearch) -> bool:
        async for page in self._pages(search.project, _in_range(search), _PAGES_FOR_ANY):
            if page:
                return True
        return False

    async def _pages(self, project: str, matching: str, most: int) -> AsyncIterator[list[Any]]:
        request = {
            "resourceNames": [f"projects/{project}"],
            "filter": matching,
            "orderBy": "timestamp desc",
            "pageSize": 1000,
        }
        reading = SharedReading()
        for _ in range(most):
            entries, token = await reading.call(partial(self._list, project, request))
            yield entries
            # Only the lack of a token ends a search: an empty page means that Google has not looked everywhere yet.
            if not token:
                return
            request["pageToken"] = token
        message = f"Cloud Logging had not finished searching the straggler log after {most} pages."
        raise Permanent("search_incomplete", message, fix="Run this again with a shorter --since.")

    async def _list(self, project: str, request: dict[str, Any]) -> tuple[list[Any], str]:
        headers = await self._login.headers(self._url)
        try:
            async with session(self._url, None, self._timeout) as client:
                reply = await client.post(self._url, json=request, headers=headers)
        except NoReply as error:
            raise Transient(
                "google_unreachable", f"No reply from Cloud Logging ({error}).", fix=_CHECK_NETWORK
            ) from None
        if reply.status_code == 401:
            self._login.forget()
        if reply.status_code != 200:
            raise _refusal(reply, project)
        try:
            page = reply.json()
        except ValueError:
            page = None
        # An empty object is how Google says "none", so some other service's object must not pass for one.
        if isinstance(page, dict) and (not page or page.keys() & {"entries", "nextPageToken"}):
            entries, token = page.get("entries") or [], page.get("nextPageToken") or ""
            if isinstance(entries, list) and isinstance(token, str):
                return entries, token
        raise Transient("google_unreachable", "Cloud Logging's reply is not a page of entries.", fix=_CHECK_NETWORK)


def _in_range(search: LogSearch) -> str:
    since, until = (f"{at.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}" for at in (search.since, search.until))
    return f'logName="projects/{search.project}/logs/{_LOG}" AND timestamp>="{since}" AND timestamp<="{until}"'


def _with_suspects(search: LogSearch, longest: int) -> str:
    anyones = f"{_in_range(search)} AND jsonPayload.{_DETECTION}.numNodes>0"
    ids = " OR ".join(f"jsonPayload.{_DETECTION}.nodes.instanceId={json.dumps(vm)}" for vm in search.instance_ids)
    ours = f"{anyones} AND ({ids})"
    return ours if ids and len(ours) <= longest else anyones


class _Wanted:
    """An entry may name other workloads' VMs too."""

    def __init__(self, ids: Sequence[str]) -> None:
        self._ids = set(ids)
        # A number in a jsonPayload is a double, which rounds a 64-bit id.
        self._rounded = {float(vm): vm for vm in ids if vm.isdecimal()}

    def named_in(self, entry: Any) -> Iterator[tuple[str, float | None]]:
        nodes = _field(entry, "jsonPayload", _DETECTION, "nodes")
        for node in nodes if isinstance(nodes, list) else [nodes]:
            named = _field(node, "instanceId")
            vm = self._rounded.get(named, "") if isinstance(named, float) else str(named)
            if vm in self._ids:
                yield vm, _latency_of(node)


def _latency_of(node: Any) -> float | None:
    try:
        latency = float(_field(node, "latencyMs"))
    except (TypeError, ValueError, OverflowError):
        return None
    return latency if math.isfinite(latency) else None


def _field(value: Any, *path: str) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def _time_of(entry: Any) -> datetime | None:
    try:
        return datetime.fromisoformat(_field(entry, "timestamp")).astimezone(UTC)
    except (TypeError, ValueError):
        return None


def _refusal(reply: httpx.Response, project: str) -> AdapterError:
    status = reply.status_code
    message = f"Cloud Logging answered {status} when asked for the straggler log of {project}."
    if is_per_minute_quota(status, reply.text) or status == 429:
        fix = "The project's quota of 60 reads a minute is used up. Find what uses it, then run this again."
        return Transient("api_quota", message, fix=fix)
    if status == 408 or status >= 500:
        return Transient("google_unavailable", message, fix=_CHECK_NETWORK)
    if status == 401:
        return Denied("bad_credentials", message, fix="Renew the worker's Google credentials.")
    if status == 403 and "SERVICE_DISABLED" in reply.text:
        return Denied("api_disabled", message, fix="Run `gcloud services enable logging.googleapis.com`.")
    if status == 403:
        fix = "Give the worker's Google identity logging.logEntries.list (roles/logging.viewer) on the project."
        return Denied("permission_denied", message, fix=fix)
    fix = "Check the project and the pool's gce.logging_endpoint, and try the filter in the Logs Explorer."
    return Permanent("google_error", message, fix=fix)
