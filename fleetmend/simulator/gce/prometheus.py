"""Prometheus's query API over the fleet's two metrics. Of PromQL it knows only selectors with `=` matchers."""

import math
import re
import time
from collections.abc import Callable, Iterator, Mapping

from fleetmend.simulator.clock import read_rfc3339
from fleetmend.simulator.gce.errors import Json
from fleetmend.simulator.gce.job import Job
from fleetmend.simulator.gce.service import Reply, status_of
from fleetmend.simulator.gce.traffic import Request
from fleetmend.simulator.gce.vm import Vm
from fleetmend.simulator.gce.world import World

SPEED, CLOCK = "job_steps_per_second", "gpu_sm_clock_mhz"
FULL_CLOCK_MHZ = 1980
MOST_POINTS = 11_000
LOOKBACK_SECONDS = 300

_MATCHER = r"""\s*([A-Za-z_]\w*)\s*=\s*("[^"\\]*"|'[^'\\]*')\s*"""
_SELECTOR = re.compile(rf"\s*({SPEED}|{CLOCK})\s*(?:\{{((?:{_MATCHER},)*(?:{_MATCHER}|\s*))\}}\s*)?")
_UNITS = {"y": 365 * 86400, "w": 7 * 86400, "d": 86400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_DURATION = re.compile("".join(rf"(?:(\d+){unit})?" for unit in _UNITS))
_ERROR_TYPES = {400: "bad_data", 404: "not_found", 422: "execution", 500: "internal"}

Series = tuple[dict[str, str], list[float | None]]


class Prometheus:
    def __init__(self, world: World, jobs: Mapping[str, Job]) -> None:
        self._world, self._jobs = world, jobs

    def answer(self, request: Request) -> Reply:
        try:
            data = (self._instant if request.method == "prometheus.query" else self._range)(request.query)
        except ValueError as error:
            return self._refusal(400, str(error))
        return 200, {"status": "success", "data": data}

    def injected(self, error: int | str, status: int | None) -> Reply:
        return self._refusal(status_of(error, status))

    def _refusal(self, status: int, message: str = "the query could not be served") -> Reply:
        return status, {"status": "error", "errorType": _ERROR_TYPES.get(status, "unavailable"), "error": message}

    def _instant(self, form: Mapping[str, str]) -> Json:
        at = _milliseconds(form, "time", read_rfc3339) if form.get("time") else round(time.time() * 1000)
        found = self._evaluate(form, range(at, at + 1))
        return {"resultType": "vector", "result": [{"metric": labels, "value": points[0]} for labels, points in found]}

    def _range(self, form: Mapping[str, str]) -> Json:
        start, end = _milliseconds(form, "start", read_rfc3339), _milliseconds(form, "end", read_rfc3339)
        if end < start:
            raise ValueError('invalid parameter "end": end timestamp must not be before start time')
        if (step := _milliseconds(form, "step", _read_duration)) <= 0:
            raise ValueError(
                'invalid parameter "step": zero or negative query resolution step widths are not accepted. '
                "Try a positive integer"
            )
        if (end - start) // step > MOST_POINTS:
            raise ValueError(
                "exceeded maximum resolution of 11,000 points per timeseries. "
                "Try decreasing the query resolution (?step=XX)"
            )
        found = self._evaluate(form, range(start, end + 1, step))
        return {"resultType": "matrix", "result": [{"metric": labels, "values": points} for labels, points in found]}

    def _evaluate(self, form: Mapping[str, str], ticks: range) -> Iterator[tuple[Json, list[list[float | str]]]]:
        if not (selector := _SELECTOR.fullmatch(form.get("query", ""))):
            raise ValueError(
                f'invalid parameter "query": parse error: the simulator knows only {SPEED} and {CLOCK}, with = matchers'
            )
        matchers = [(label, value[1:-1]) for label, value in re.findall(_MATCHER, selector[2] or "")]
        now = time.time()
        # The future repeats the latest sample, for as long as Prometheus looks back.
        moments = [tick / 1000 for tick in ticks if tick / 1000 < now + LOOKBACK_SECONDS]
        with self._world.lock:
            found = list(self._series(selector[1], matchers, [min(at, now) for at in moments]))
        for labels, values in found:
            pairs = zip(moments, values, strict=True)
            if points := [_point(at, value) for at, value in pairs if value is not None]:
                yield labels, points

    def _series(self, metric: str, matchers: list[tuple[str, str]], moments: list[float]) -> Iterator[Series]:
        label, names = ("job", sorted(self._jobs)) if metric == SPEED else ("node", sorted(self._world.vms))
        for name in names:
            labels = {"__name__": metric, label: name}
            if any(labels.get(key, "") != value for key, value in matchers):
                continue
            if metric == SPEED:
                yield labels, self._jobs[name].speeds(moments)
            else:
                yield labels, [_clock(self._world.vms[name], at) for at in moments]


def _clock(vm: Vm, at: float) -> float | None:
    """A VM remembers only its latest stop, so that is the only gap."""
    stopped = vm.last_stop or -math.inf
    started = math.inf if vm.status != "RUNNING" else vm.last_start if vm.last_stop else -math.inf
    return None if stopped <= at < started else FULL_CLOCK_MHZ * vm.pace_at(at)


def _point(at: float, value: float) -> list[float | str]:
    return [int(at) if at.is_integer() else at, f"{value:.12g}"]


def _milliseconds(form: Mapping[str, str], name: str, read: Callable[[str], float]) -> int:
    """Each parameter is a number of seconds, or else what `read` takes."""
    text = form.get(name, "")
    try:
        return round(1000 * (float(text) if re.fullmatch(r"[\d.eE+-]+", text) else read(text)))
    except (ValueError, OverflowError):
        kind = "duration" if name == "step" else "timestamp"
        raise ValueError(f'invalid parameter "{name}": cannot parse "{text}" to a valid {kind}') from None


def _read_duration(text: str) -> float:
    if not text or not (match := _DURATION.fullmatch(text)):
        raise ValueError(text)
    return sum(int(count) * unit for count, unit in zip(match.groups("0"), _UNITS.values(), strict=True))
