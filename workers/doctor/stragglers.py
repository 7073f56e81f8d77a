"""What triage-slow-workload reads: Cloud Logging, and the pool's PromQL."""

import re
from collections.abc import Awaitable
from datetime import UTC, datetime, timedelta

from fleetmend.activities.errors import AdapterError
from fleetmend.activities.prometheus import readings
from fleetmend.activities.prometheus.client import Prometheus
from fleetmend.activities.providers.gce.logging import StragglerLog
from fleetmend.contracts.workload_requests import SlowWorkload
from fleetmend.contracts.workloads import LogSearch, SpeedQuery
from fleetmend.workers.doctor.checks import Check, Checks, failed, failure, ok, unchecked, warning
from fleetmend.workers.doctor.pool import Pool

_LOOK_BACK = timedelta(minutes=10)
# They stand in for a workload's, since none is being triaged.
_VARIABLES = dict.fromkeys(("job", "namespace"), "fleetmend-doctor")


async def straggler_log(pool: Pool) -> Checks:
    project, now = pool.settings.gce.project or "", datetime.now(UTC)
    search = LogSearch(pool=pool.name, project=project, instance_ids=(), since=now - _LOOK_BACK, until=now)
    try:
        await StragglerLog(pool.settings.gce, pool.login, pool.timeout).try_reading(search)
    except AdapterError as error:
        if _triages(pool):
            yield failure("logging", error)
        else:
            yield warning("logging", f"{error.message} Only {SlowWorkload.runbook} reads that log.", error.fix)
    else:
        yield ok("logging", f"Can read the straggler log of {project}.")


def _triages(pool: Pool) -> bool:
    config = pool.config
    starts = [(route.runbook, config.pool_of(route)) for route in config.routes]
    starts += [(schedule.runbook, schedule.pool or pool.name) for schedule in config.schedules.values()]
    configured = pool.settings.gce.logging_endpoint or pool.settings.stragglers.model_fields_set
    return bool(configured) or (SlowWorkload.runbook, pool.name) in starts


async def promql(pool: Pool) -> Checks:
    settings, now = pool.settings.stragglers, datetime.now(UTC)
    if settings.prometheus is None:
        return
    if not (settings.speed or settings.node_queries):
        yield unchecked("promql", "There is no query to try.", "Set stragglers.speed or stragglers.node_queries.")
    prometheus = Prometheus(settings.prometheus, pool.login, pool.timeout)
    query = SpeedQuery(pool=pool.name, variables=_VARIABLES, start=now - _LOOK_BACK, end=now)
    if settings.speed:
        yield await _speed(settings.speed, readings.speed(prometheus, settings.speed, query))
    for answer in await readings.node_readings(prometheus, settings.node_queries, query):
        name = f"promql.{answer.query}"
        if answer.problem:
            yield failed(name, answer.problem, f"Mend stragglers.node_queries.{answer.query}, or its server.")
        else:
            yield _answered(name, settings.node_queries[answer.query], bool(answer.values))


async def _speed(promql: str, reading: Awaitable[list[float]]) -> Check:
    try:
        return _answered("promql.speed", promql, bool(await reading))
    except AdapterError as error:
        return failure("promql.speed", error)


def _answered(name: str, promql: str, has_data: bool) -> Check:
    if has_data:
        return ok(name, "The query gives data.")
    if re.search(r"\$\{?[A-Za-z_]", promql):
        return ok(name, "The server accepts the query, with a made-up workload for its variables.")
    return warning(name, "The query gives no data now.", "Try it in Prometheus while a workload runs.")
