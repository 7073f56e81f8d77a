"""Temporal, and what it knows of workers, routes and schedules. No server is started: its timers would fire."""

import asyncio
import os
import shutil
from collections.abc import Collection
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.service import RPCError, RPCStatusCode

from fleetmend.client.connection import LONGEST_SILENCE, TIMEOUT, Connection, connect, external_server
from fleetmend.client.guard import noted
from fleetmend.client.intake import Intakes
from fleetmend.config.settings import Config
from fleetmend.config.state import running_server
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.errors import FleetmendError
from fleetmend.contracts.guard_status import GuardStatus
from fleetmend.contracts.names import GUARD, TASK_QUEUE, site_queue
from fleetmend.contracts.text import counted, some
from fleetmend.diagnosis.alerts.overlap import route_key, shadowed
from fleetmend.workers import unserved
from fleetmend.workers.doctor.checks import Check, Checks, collect, failed, failure, ok, unchecked, warning
from fleetmend.workers.doctor.settings import route_name
from fleetmend.workers.embedded.presence import worker_is_present
from fleetmend.workers.identity import was_started_otherwise
from fleetmend.workers.schedules import schedule_id
from fleetmend.workers.search_attributes import missing_search_attributes

_START = "Run `fleetmend serve`, or `fleetmend worker`."
_RESTART = "Restart it: until then it acts as it was started. One that has just been stopped is listed for 75 s more."


@dataclass(frozen=True)
class Queues:
    runbooks: str = TASK_QUEUE
    guard: str = GUARD


async def examine_temporal(
    config: Config, pools: Collection[str], sites: Collection[str], queues: Queues, seconds: float
) -> list[Check]:
    try:
        embedded = external_server(config) is None
        if embedded and running_server(config.state_dir) is None:
            no_worker = failed("worker", f"No worker is running on {config.state_dir}.", _START)
            return [_not_started(config), no_worker, *_left_out(config)]
        connection = await connect(config)
    except FleetmendError as error:
        fix = "Correct the config's temporal keys or the TEMPORAL_… variables."
        if "no namespace" in str(error):
            fix = "Correct temporal.namespace, or create it with `temporal operator namespace create`."
        return [failure("temporal", error, fix), unchecked("worker", "That needs Temporal."), *_left_out(config)]
    workers = _workers(connection, config, sites, queues, config.state_dir if embedded else None)
    parts = {
        "search_attributes": _search_attributes(connection),
        "worker": workers,
        "pauses": _pauses(connection, queues),
        "runs.served": _served(connection, config, queues),
        "faults.waiting": _waiting(connection, queues),
        "routes.matched": _matches(connection, config, pools, queues),
        "schedules.running": _schedules(connection, config, queues),
    }
    if problem := connection.storage_problem():
        return [failed("temporal", problem, "Mend that; the server then goes on by itself.")]
    found = await asyncio.gather(*(collect(name, _explained(connection, p), seconds) for name, p in parts.items()))
    reached = ok("temporal", f"Reached {connection.description}, namespace {connection.temporal.namespace}.")
    return [reached, *(check for checks in found for check in checks)]


async def _explained(connection: Connection, checks: Checks) -> Checks:
    with connection.explaining_errors():
        async for check in checks:
            yield check


def _left_out(config: Config) -> list[Check]:
    wanted = {"search_attributes": True, "routes.matched": config.routes, "schedules.running": config.schedules}
    return [unchecked(name, "That needs Temporal.") for name, applies in wanted.items() if applies]


def _not_started(config: Config) -> Check:
    folder = next(path for path in (config.state_dir, *config.state_dir.parents) if os.path.exists(path))
    if not (os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)):
        summary = f"The embedded server could not keep its database in {config.state_dir}."
        return failed("temporal", summary, "Set state_dir to a directory that this user can write to.")
    if (binary := config.temporal.binary) and not shutil.which(os.path.expanduser(binary)):
        return failed("temporal", f"{binary} is not an executable file.", "Correct temporal.binary, or remove it.")
    why = "No temporal.address is set, and the embedded server is not running."
    return unchecked("temporal", why, "`fleetmend serve` starts it.")


async def _search_attributes(connection: Connection) -> Checks:
    if missing := await missing_search_attributes(connection.temporal):
        flags = " ".join(f"--name {name} --type Keyword" for name in missing)
        fix = (
            "A worker adds them as it starts, if it may. Otherwise run `temporal operator search-attribute create "
            f"--namespace {connection.temporal.namespace} {flags}`, or add them in Temporal Cloud's namespace settings."
        )
        yield failed("search_attributes", f"The namespace lacks {', '.join(missing)}.", fix)
    else:
        yield ok("search_attributes", "The namespace has all of fleetmend's.")


async def _workers(
    connection: Connection, config: Config, sites: Collection[str], queues: Queues, state_dir: Path | None
) -> Checks:
    # Beside the embedded server a lock tells at once what the list of pollers takes a minute to.
    if state_dir and not await asyncio.to_thread(worker_is_present, state_dir):
        yield failed("worker", f"No worker is running on {state_dir}.", _START)
        return
    workflows, activities = TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW, TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY
    wanted = [
        ("worker.runbooks", queues.runbooks, workflows, _START),
        ("worker.guard", queues.guard, workflows, _START),
    ]
    for site in sites:
        fix = f"Run `fleetmend worker --site {site}` with this config, where that site's credentials are."
        wanted.append((f"worker.site.{site}", site_queue(queues.runbooks, site), activities, fix))
    for name, queue, kind, fix in wanted:
        silences = await connection.silences(queue, kind)
        if live := [worker for worker, silence in silences.items() if silence <= LONGEST_SILENCE]:
            ago = spoken(max(min(silences.values()), timedelta()))
            yield ok(name, f"The queue {queue} is polled by {some(live)}, last {ago} ago.")
            if queue == queues.runbooks and (stale := [each for each in live if was_started_otherwise(each, config)]):
                summary = f"{some(stale)} was started with other modes, budgets, backup policies or runbooks."
                yield warning("config.running", summary, _RESTART)
        elif silences:
            yield failed(name, f"No worker has polled the queue {queue} for {spoken(min(silences.values()))}.", fix)
        else:
            yield failed(name, f"No worker polls the queue {queue}.", fix)


async def _pauses(connection: Connection, queues: Queues) -> Checks:
    status = await noted(connection.temporal, queues.guard, GuardStatus)
    for pause in status.pauses if status else ():
        summary = f"No disruption begins in {pause.pool or 'any pool'}. Paused by {pause.by}: {pause.reason}."
        yield warning("pauses", summary, "When that is over, run `fleetmend resume`.")


async def _served(connection: Connection, config: Config, queues: Queues) -> Checks:
    if runs := await unserved.unserved_runs(connection.temporal, config, queues.runbooks):
        yield failed("runs.served", unserved.explain(runs), unserved.FIX)


async def _waiting(connection: Connection, queues: Queues) -> Checks:
    for pool, backlog in (await Intakes(connection.temporal, queues.runbooks).backlogs()).items():
        if backlog.stopped:
            summary = f"Stopped in pool {pool}, with no run: {counted(backlog.stopped, 'fault')}."
            yield warning("faults.waiting", summary, "`fleetmend faults` lists them, to be started or discarded.")


async def _matches(connection: Connection, config: Config, pools: Collection[str], queues: Queues) -> Checks:
    hidden = shadowed(config.routes)
    routes = {n: route for n, route in enumerate(config.routes) if config.pool_of(route) in pools and n not in hidden}
    if not routes:
        return
    logs = await Intakes(connection.temporal, queues.runbooks).logs()
    matched = {key for log in logs.values() for key in log.matched}
    idle = [place for place, route in routes.items() if route_key(route) not in matched]
    for place in idle:
        fix = (
            "If such an alert has fired, hold the route against the unmatched ones in `fleetmend status --alerts`."
            if logs
            else "No alert has arrived at all. Point a sender at the gateway; see docs/setup/alert-sources.md."
        )
        yield warning("routes.matched", f"{route_name(config, place)} has never matched an alert.", fix)
    if not idle:
        yield ok("routes.matched", f"Every route has matched an alert ({len(routes)}).")


async def _schedules(connection: Connection, config: Config, queues: Queues) -> Checks:
    name, running = "schedules.running", 0
    for key in config.schedules:
        handle = connection.temporal.get_schedule_handle(schedule_id(queues.runbooks, key))
        try:
            paused = (await handle.describe(rpc_timeout=TIMEOUT)).schedule.state.paused
        except RPCError as error:
            if error.status is not RPCStatusCode.NOT_FOUND:
                raise
            fix = "Start or restart a worker with this config. Only then does Temporal judge a cron line."
            yield warning(name, f"schedules.{key} is not in Temporal yet.", fix)
            continue
        if paused:
            fix = f"Run `temporal schedule toggle --unpause --schedule-id {handle.id}`."
            yield warning(name, f"schedules.{key} is paused.", fix)
        running += not paused
    if running and running == len(config.schedules):
        yield ok(name, f"Temporal runs {counted(running, 'schedule')}.")
