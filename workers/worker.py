"""The worker: runbooks on one queue, the guard and the records on others, and each site's activities on its own."""

import asyncio
import contextlib
import importlib
import inspect
from collections import Counter
from collections.abc import AsyncIterator, Callable, Collection
from datetime import timedelta
from typing import Any

from temporalio.client import Client
from temporalio.service import RPCError
from temporalio.worker import Worker

from fleetmend.activities.guard.leases import preview_guard, read_guard, tell_guard
from fleetmend.activities.guard.surroundings import GuardActivities
from fleetmend.activities.guest.activities import GuestActivities
from fleetmend.activities.guest.evidence import EvidenceActivities
from fleetmend.activities.guest.gpus import GpuActivities
from fleetmend.activities.guest.polling import PinnedGuests
from fleetmend.activities.intake import IntakeActivities
from fleetmend.activities.intake_succession import take_up_intake
from fleetmend.activities.notify.activities import NotifyActivities
from fleetmend.activities.other_runs import (
    await_ending,
    await_result,
    find_earlier_backup,
    find_last_repair,
    find_open_children,
    find_own_calls,
    find_parent,
    find_set_aside,
    find_unrestored,
    find_work_since,
)
from fleetmend.activities.policy import PolicyActivities
from fleetmend.activities.providers.nico.partitions_runs import await_nvlink_runs, find_nvlink_episode
from fleetmend.activities.providers.registry import ProviderRegistry
from fleetmend.activities.schedulers.activities import SchedulerActivities
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.client.guard import inquire, noted
from fleetmend.client.unrestored import note_unrestored
from fleetmend.config.settings import Config
from fleetmend.contracts.errors import ConfigError
from fleetmend.contracts.guard_status import GuardStatus
from fleetmend.contracts.mistakes import suggest
from fleetmend.contracts.names import GUARD, TASK_QUEUE, site_queue
from fleetmend.workers.handover import hand_over
from fleetmend.workers.interceptors import FleetmendInterceptor
from fleetmend.workers.listing import list_at_start
from fleetmend.workers.nearby import MOST_AT_ONCE, NEARBY, NearbyLimits
from fleetmend.workers.records import import_runs, revive_records, serving_records
from fleetmend.workers.registry import runbooks
from fleetmend.workers.replay import BUILD
from fleetmend.workers.revival import reviving_intakes
from fleetmend.workers.sandbox import workflow_runner
from fleetmend.workers.search_attributes import register_search_attributes
from fleetmend.workflows.system.guard import Guard
from fleetmend.workflows.system.intake import Intake
from fleetmend.workflows.system.notice import Notifier
from fleetmend.workflows.system.shadow import ShadowGuard

_SHARED: dict[str, Any] = {
    "build_id": BUILD,
    "interceptors": [FleetmendInterceptor()],
    # They share one interpreter, so more at once would only make each miss its timeout and be replayed.
    "max_concurrent_workflow_tasks": 8,
    # Each takes a third of a megabyte. A run that waits for days can be replayed when its news comes.
    "max_cached_workflows": 500,
    # How long a workflow waits for a dead worker before another may take it.
    "sticky_queue_schedule_to_start_timeout": timedelta(seconds=2),
}


@contextlib.asynccontextmanager
async def running_worker(
    client: Client, config: Config, *, sites: Collection[str] = (), task_queue: str = TASK_QUEUE, guard: str = GUARD
) -> AsyncIterator[None]:
    """Serves until the block ends. With no `sites`, it serves all that the config names."""
    known = sorted({pool.site for pool in config.served_pools.values()})
    for site in sites:
        if site not in known:
            raise ConfigError(f"No pool has site {site} ({suggest(site, known)}).")
    await register_search_attributes(client)
    # A command's own queue shares the fleet's guard, and so the fleet's past.
    shares_the_past = guard == GUARD and task_queue.startswith(TASK_QUEUE)
    listing = await list_at_start(client, TASK_QUEUE if shares_the_past else task_queue)
    await asyncio.gather(import_runs(client, listing), revive_records(client, listing))
    # Google's, Kubernetes' and Apprise's libraries share what this loads, and each is first imported in a thread of
    # its own. If two race to it, Python can leave one with half a module, for good.
    importlib.import_module("google.auth.transport.requests")
    schedulers = Schedulers(config)
    providers = ProviderRegistry(config, schedulers)
    guests = PinnedGuests(config, providers, schedulers)
    activities: list[Callable[..., Any]] = [
        *_methods(
            *providers.activities(),
            GuestActivities(config, guests, {name: each.guest_commands for name, each in runbooks().items()}),
            GpuActivities(config, guests, schedulers),
            EvidenceActivities(config, providers, guests),
            SchedulerActivities(schedulers, providers),
        ),
        *(await_result, find_earlier_backup, find_last_repair, find_unrestored, preview_guard, read_guard, tell_guard),
        *(await_ending, find_parent, find_work_since, await_nvlink_runs, find_nvlink_episode),
        *(find_open_children, find_own_calls, find_set_aside),
        *dict.fromkeys(own for runbook in runbooks().values() for own in runbook.activities),
    ]
    if twice := [name for name, count in Counter(each.__name__ for each in activities).items() if count > 1]:
        raise ConfigError(f"Two activities are named {twice[0]}. Rename the one in the site's own runbook.")
    # Long enough for a send in flight to bring its answer home.
    grace = 1.25 * config.deadlines.request
    serves_every_site = set(sites or known) == set(known)
    nearby: dict[str, Any] = {
        "interceptors": [NearbyLimits(serves_every_site=serves_every_site), FleetmendInterceptor()],
        "max_concurrent_workflow_tasks": MOST_AT_ONCE + 4,
    }
    await hand_over(client, listing, task_queue)
    workers = [
        *(
            Worker(
                client,
                task_queue=site_queue(task_queue, site),
                activities=activities,
                graceful_shutdown_timeout=grace,
                **_SHARED,
            )
            for site in sites or known
        ),
        guard_worker(client, config, task_queue, guard),
        Worker(
            client,
            task_queue=task_queue,
            workflows=[*runbooks().values(), Intake, Notifier, ShadowGuard],
            activities=[
                *(each for each in activities if each.__name__ in NEARBY),
                *_methods(PolicyActivities(config, guard, serves_every_site=serves_every_site)),
                *_methods(IntakeActivities(config, task_queue, guard, serves_every_site=serves_every_site)),
                *_methods(NotifyActivities(config)),
                take_up_intake,
            ],
            workflow_runner=workflow_runner(),
            graceful_shutdown_timeout=grace,
            **_SHARED | nearby,
        ),
    ]
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(schedulers.close)
        stack.push_async_callback(providers.close)
        await stack.enter_async_context(serving_records(client))
        for worker in workers:
            await stack.enter_async_context(worker)
        stack.push_async_callback(_stop_together, workers)
        await _recall_owed_restores(client, guard)
        await stack.enter_async_context(reviving_intakes(client, config, task_queue))
        yield


async def _recall_owed_restores(client: Client, guard: str) -> None:
    # If this fails, `release` still finds them for itself.
    with contextlib.suppress(RPCError):
        status = await noted(client, guard, GuardStatus)
        if status is not None and status.unlisted:
            status = await inquire(client, guard, "status", GuardStatus)
        if status is not None:
            await note_unrestored(client, guard, status)


async def _stop_together(workers: list[Worker]) -> None:
    """One by one, the last would go on taking new work, and their grace periods would add up."""
    await asyncio.gather(*(worker.shutdown() for worker in workers))


def guard_worker(client: Client, config: Config, task_queue: str = TASK_QUEUE, guard: str = GUARD) -> Worker:
    return Worker(
        client,
        task_queue=guard,
        workflows=[Guard, Notifier],
        activities=_methods(GuardActivities(config, task_queue), NotifyActivities(config)),
        workflow_runner=workflow_runner(),
        graceful_shutdown_timeout=config.deadlines.request,
        **_SHARED,
    )


def _methods(*objects: object) -> list[Callable[..., Any]]:
    members = [member for activities in objects for member in inspect.getmembers(activities, inspect.ismethod)]
    return [method for name, method in members if not name.startswith("_")]
