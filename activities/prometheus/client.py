"""Prometheus's query API, which Cloud Monitoring, Thanos and Mimir serve too. No error quotes a reply."""

import asyncio
import math
import re
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import httpx

from fleetmend.activities.credentials import load_secret
from fleetmend.activities.errors import AdapterError, Denied, Permanent, Transient
from fleetmend.activities.providers.gce.tokens import GoogleLogin
from fleetmend.activities.web import NoReply, session
from fleetmend.config.stragglers import PrometheusSettings

_CHECK_SERVER = "Check that the worker can reach the pool's stragglers.prometheus.url, and that Prometheus is well."
_CHECK_URL = "Check the pool's stragglers.prometheus.url, which ends before /api/v1."


@dataclass(frozen=True)
class Series:
    labels: dict[str, str]
    values: list[float]
    """The finite ones, oldest first."""


class Prometheus:
    def __init__(self, settings: PrometheusSettings, login: GoogleLogin, timeout: float) -> None:
        self._settings, self._login, self._timeout = settings, login, timeout

    async def at(self, query: str, time: datetime) -> list[Series]:
        return await self._ask("query", query=query, time=_seconds(_milliseconds(time)))

    async def between(self, query: str, start: datetime, end: datetime, points: int) -> list[Series]:
        # Prometheus counts in whole milliseconds. What is left over comes off the start, so that the end is read.
        first, last = _milliseconds(start), _milliseconds(end)
        step = max(1, (last - first) // (points - 1))
        first = max(first, last - step * (points - 1))
        return await self._ask(
            "query_range", query=query, start=_seconds(first), end=_seconds(last), step=_seconds(step)
        )

    async def _ask(self, method: str, **parameters: str) -> list[Series]:
        url = f"{self._settings.url}/api/v1/{method}"
        headers = httpx.Headers(await self._headers(url), encoding="utf-8")
        try:
            async with session(url, self._settings.ca_file, self._timeout) as client:
                # GET is the one method that Cloud Monitoring documents.
                reply = await client.get(url, params=parameters, headers=headers)
        except NoReply as error:
            raise Transient("metrics_unreachable", f"No reply from Prometheus ({error}).", fix=_CHECK_SERVER) from None
        if reply.status_code == 401:
            self._login.forget()
        if not reply.is_success:
            raise self._refusal(reply)
        try:
            return await asyncio.to_thread(_series_in, reply)  # a series for each GPU of a fleet is megabytes
        except (AttributeError, LookupError, TypeError, ValueError):
            raise Permanent("metrics_unreadable", "The reply is not a query's result.", fix=_CHECK_URL) from None

    async def _headers(self, url: str) -> dict[str, str]:
        if self._settings.google:
            return await self._login.headers(url)
        if file := self._settings.token_file:
            return {"Authorization": f"Bearer {await asyncio.to_thread(load_secret, file, 'a token for Prometheus')}"}
        return {}

    def _refusal(self, reply: httpx.Response) -> AdapterError:
        status = reply.status_code
        if status in (400, 422):
            place = re.search(r"\b(\d{1,4}):(\d{1,5}): parse error", reply.text)
            why = f"a parse error at line {place[1]}, column {place[2]}" if place else f"HTTP {status}"
            fix = "Try the query in Prometheus, which says why, and mend it in the pool's `stragglers`."
            return Permanent("bad_query", f"Prometheus refused the query ({why}).", fix=fix)
        message = f"Prometheus answered HTTP {status}."
        if status in (401, 403):
            fix = (
                "Give the worker's Google identity monitoring.timeSeries.list (roles/monitoring.viewer)."
                if self._settings.google
                else "Put a token that may query in the pool's stragglers.prometheus.token_file."
            )
            return Denied("metrics_forbidden", message, fix=fix)
        if status in (408, 429, 499) or status >= 500:
            return Transient("metrics_unreachable", message, fix=_CHECK_SERVER)
        return Permanent("metrics_refused", message, fix=_CHECK_URL)


def _series_in(reply: httpx.Response) -> list[Series]:
    body = reply.json()
    if body["status"] != "success":
        raise ValueError("an error that came as a success")
    # Other warnings come with only the data that could be collected, and a partial sum would pass for a change.
    # That includes the count of omitted warnings, which could be of any kind.
    if any(not str(warning).startswith("PromQL ") for warning in body.get("warnings") or ()):
        raise Transient("metrics_partial", "The metrics server could read only part of its data.", fix=_CHECK_SERVER)
    kind, result = body["data"]["resultType"], body["data"]["result"]
    if kind in ("scalar", "string"):
        return [Series({}, _finite([result] if kind == "scalar" else []))]
    return [
        Series(
            {name: str(value) for name, value in (series.get("metric") or {}).items()},
            # A native histogram has neither key.
            _finite([series["value"]] if "value" in series else series.get("values") or []),
        )
        for series in result or ()
    ]


def _finite(samples: list[Any]) -> list[float]:
    return [value for _, text in samples if math.isfinite(value := float(text))]


def _milliseconds(time: datetime) -> int:
    return round(time.timestamp() * 1000)


def _seconds(milliseconds: int) -> str:
    return f"{milliseconds / 1000:.3f}"
