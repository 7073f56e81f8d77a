"""Prometheus metrics. All but the process's own are read from Temporal at the scrape, so that replicas agree."""

import asyncio
import collections
import logging
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import product

from prometheus_client import Counter, Histogram, ProcessCollector, disable_created_metrics, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from pydantic import ValidationError
from temporalio.api.enums.v1 import TaskQueueType

from fleetmend.client.connection import LONGEST_SILENCE
from fleetmend.client.reading import status_of
from fleetmend.config.settings import Config
from fleetmend.contracts.alerts import Disposition, Source
from fleetmend.contracts.errors import TemporalUnavailable
from fleetmend.contracts.guard import BREAKER, Caps
from fleetmend.contracts.guard_status import GuardStatus, Slot
from fleetmend.contracts.names import site_queue
from fleetmend.contracts.results import Outcome, Phase
from fleetmend.diagnosis.alerts.sources import SENDERS
from fleetmend.workers.gateway.link import PATIENCE_SECONDS, GatewayClient, Link

Reading = Callable[[GatewayClient], Awaitable[list[Metric]]]
Samples = Mapping[tuple[str, ...], float]

_OTHER = "(other)"
_LONGEST_READING_SECONDS = 300
_SLOTS = ("out_of_service", "disrupting")
# Temporal's list shows a run some time after it closed, and not in order.
_LONGEST_LAG = timedelta(minutes=5)
_BUCKETS = (1, 10, 60, 300, 900, 1800, 3600, 4 * 3600, 12 * 3600, 86400, 3 * 86400, 7 * 86400, 21 * 86400)

logger = logging.getLogger(__name__)


@dataclass
class _Scrape:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


class Metrics:
    def __init__(self, config: Config, runbooks: Collection[str], link: Link) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._config, self._runbooks, self._link = config, runbooks, link
        self._pools = list(config.served_pools)
        self._process = ProcessCollector(namespace="fleetmend", registry=None)
        self._deliveries = Counter(
            "fleetmend_deliveries", "Deliveries that this process answered.", ["source", "status"], registry=None
        )
        self._runs = Counter(
            "fleetmend_runs", "Runs ended since this gateway started.", ["runbook", "pool", "outcome"], registry=None
        )
        self._phases = Histogram(
            "fleetmend_phase_seconds",
            "Time that those runs spent in each phase.",
            ["runbook", "phase"],
            buckets=_BUCKETS,
            registry=None,
        )
        # increase() misses the first event of a series that did not begin at zero.
        for source, status in product(SENDERS, (200, 400, 401, 403, 413, 415, 500, 503)):
            self._deliveries.labels(source, status)
        for labels in product(runbooks, self._pools, Outcome):
            self._runs.labels(*labels)
        self._closed_since = datetime.now(UTC)
        self._counted: dict[str, datetime] = {}
        self._dispositions: dict[str | None, dict[Disposition, int]] = {}
        self._readings: dict[Reading, asyncio.Task[list[Metric] | None]] = {}

    def count_delivery(self, source: Source, status: int) -> None:
        self._deliveries.labels(source, status).inc()

    async def scrape(self) -> bytes:
        """What Temporal did not tell in time is left out, since a stale number would pass for a fresh one."""
        for reading in (self._open_runs, self._closed_runs, self._alerts, self._guard, self._workers):
            # A reading outlives a scrape that gave up on it, and the next scrape joins it.
            if reading not in self._readings or self._readings[reading].done():
                self._readings[reading] = asyncio.create_task(self._read(reading))
        done, _ = await asyncio.wait(self._readings.values(), timeout=PATIENCE_SECONDS)
        told = [families for task in done if (families := task.result()) is not None]
        families = [
            _gauge("temporal_up", "Whether Temporal answered this scrape.", [], {(): bool(told)}),
            *self._deliveries.collect(),
            *self._process.collect(),
            *(family for families in told for family in families),
        ]
        return generate_latest(_Scrape(sorted(families, key=lambda family: family.name)))

    async def close(self) -> None:
        for task in self._readings.values():
            task.cancel()
        await asyncio.gather(*self._readings.values(), return_exceptions=True)

    async def _read(self, reading: Reading) -> list[Metric] | None:
        try:
            async with self._link.client(_LONGEST_READING_SECONDS) as client:
                return await reading(client)
        except TemporalUnavailable:
            return None
        except ValidationError:
            # Such as a phase that only a newer worker knows, which must not cost the other metrics.
            logger.exception("Some metrics are left out: Temporal holds a status that this gateway cannot read.")
            return []

    async def _open_runs(self, client: GatewayClient) -> list[Metric]:
        runs = await client.list(open_only=True)
        counts = _tally(
            product(self._runbooks, [phase for phase in Phase if phase is not Phase.DONE]),
            (((self._runbook(run.runbook), run.phase), 1) for run in runs),
        )
        # By run, so that a rule can tell one long wait from many short ones.
        lapses: Samples = {(self._pool(r.pool), r.run_id): r.gate.expires_at.timestamp() for r in runs if r.gate}
        return [
            _gauge("open_runs", "Runs that are open.", ["runbook", "phase"], counts),
            _gauge("approval_expiry_timestamp_seconds", "When an open question lapses.", ["pool", "run_id"], lapses),
        ]

    async def _workers(self, client: GatewayClient) -> list[Metric]:
        queues = dict.fromkeys((client.task_queue, client.guard_id), TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW)
        for pool in self._config.served_pools.values():
            queues[site_queue(client.task_queue, pool.site)] = TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY
        counts: Samples = {(queue,): await _live_workers(client, queue, kind) for queue, kind in queues.items()}
        return [_gauge("workers", "Workers that have polled a task queue lately.", ["queue"], counts)]

    async def _closed_runs(self, client: GatewayClient) -> list[Metric]:
        async for execution in client.closed_since(self._closed_since):
            if execution.close_time and execution.run_id not in self._counted:
                self._counted[execution.run_id] = execution.close_time
                run = await status_of(execution)
                self._runs.labels(self._runbook(run.runbook), self._pool(run.pool), run.outcome).inc()
                for phase, seconds in run.phase_seconds.items():
                    self._phases.labels(self._runbook(run.runbook), phase).observe(seconds)
        if self._counted:
            self._closed_since = max(self._closed_since, max(self._counted.values()) - _LONGEST_LAG)
            # A store may round times, and so list a run from just before the mark once more.
            kept_since = self._closed_since - timedelta(seconds=1)
            self._counted = {run: closed for run, closed in self._counted.items() if closed >= kept_since}
        return [*self._runs.collect(), *self._phases.collect()]

    async def _alerts(self, client: GatewayClient) -> list[Metric]:
        # An intake that is continuing as new can be missing from the list, which must not look like a reset.
        self._dispositions |= {pool: log.counts for pool, log in (await client.alerts()).items() if log.counts}
        counts = _tally(
            product(
                ["", *self._pools],
                (disposition for disposition in Disposition if disposition is not Disposition.WAITING),
            ),
            (
                ((self._pool(pool), disposition), n)
                for pool, dispositions in self._dispositions.items()
                for disposition, n in dispositions.items()
            ),
        )
        return [_counter("alerts", "Alerts whose disposition is settled.", ["pool", "fate"], counts)]

    async def _guard(self, client: GatewayClient) -> list[Metric]:
        budget, pools = self._config.budget, [(pool,) for pool in self._pools]
        unused = Caps(out_of_service=budget.out_of_service, disrupting=budget.disrupting)
        guard = await client.guard() or GuardStatus(caps=unused, holders=(), pauses=())
        caps = {("", slot): getattr(guard.caps, slot) for slot in _SLOTS} | {
            (name, slot): getattr(pool.budget, slot) for name, pool in self._config.pools.items() for slot in _SLOTS
        }
        caps |= {(self._pool(pool), Slot.CONFIRMED.value): cap for pool, cap in guard.confirmed_caps.items()}
        now, meters = datetime.now(UTC), [((self._pool(pool),), meter) for pool, meter in guard.meters.items()]
        hours = _tally(pools, ((pool, meter.seconds_at(now) / 3600) for pool, meter in meters))
        out = _tally(pools, ((pool, meter.out) for pool, meter in meters))
        pauses = _tally([("",), *pools], (((self._pool(pause.pool),), 1) for pause in guard.pauses))
        tripped = any(pause.by == BREAKER for pause in guard.pauses)
        families = [
            _gauge("slots_cap", "The budget.", ["pool", "slot"], {k: n for k, n in caps.items() if n is not None}),
            _gauge("pauses", "Pauses in force.", ["pool"], pauses),
            _gauge("breaker_tripped", "Whether the breaker has paused the fleet.", [], {(): tripped}),
            _gauge("accelerators_out_of_service", "Accelerators out of service.", ["pool"], out),
            _counter("accelerator_hours_out_of_service", "Accelerators out of service, over time.", ["pool"], hours),
        ]
        return families if guard.unlisted else [*families, *self._slots(guard)]

    def _slots(self, guard: GuardStatus) -> list[Metric]:
        holders = [(self._pool(holder.pool), holder) for holder in guard.holders]
        used = _tally(
            product(self._pools, _SLOTS),
            [
                *(((pool, holder.slot.value), holder.state != "waiting") for pool, holder in holders),
                *(((pool, "disrupting"), holder.disrupting) for pool, holder in holders),
            ],
        )
        states = _tally(
            product(self._pools, ("waiting", "active", "held", "orphaned")),
            (((pool, holder.state), 1) for pool, holder in holders),
        )
        return [
            _gauge("slots_used", "Machines that count against the budget.", ["pool", "slot"], used),
            _gauge("machines", "Machines that have a slot, or wait for one.", ["pool", "state"], states),
        ]

    def _pool(self, pool: str | None) -> str:
        return pool if pool in self._pools else _OTHER if pool else ""

    def _runbook(self, runbook: str) -> str:
        return runbook if runbook in self._runbooks else _OTHER


async def _live_workers(client: GatewayClient, queue: str, kind: TaskQueueType.ValueType) -> int:
    return sum(silence <= LONGEST_SILENCE for silence in (await client.connection.silences(queue, kind)).values())


def _tally(zeros: Iterable[tuple[str, ...]], amounts: Iterable[tuple[tuple[str, ...], float]]) -> Samples:
    totals = collections.defaultdict(float, dict.fromkeys(zeros, 0.0))
    for labels, amount in amounts:
        totals[labels] += amount
    return totals


def _gauge(name: str, meaning: str, labels: list[str], samples: Samples) -> Metric:
    return _filled(GaugeMetricFamily(f"fleetmend_{name}", meaning, labels=labels), samples)


def _counter(name: str, meaning: str, labels: list[str], samples: Samples) -> Metric:
    return _filled(CounterMetricFamily(f"fleetmend_{name}", meaning, labels=labels), samples)


def _filled(family: GaugeMetricFamily | CounterMetricFamily, samples: Samples) -> Metric:
    for labels, value in samples.items():
        family.add_metric(labels, value)
    return family
