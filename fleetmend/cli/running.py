"""One `fleetmend run`: hosting a worker if none serves, starting or joining the run, and showing how it ends."""

import asyncio
import contextlib
import hashlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import click
from temporalio.exceptions import TemporalError
from temporalio.service import RPCError

from fleetmend.activities.providers.registry import site_from_environment
from fleetmend.cli.common import say, temporal, warn_of_speedup
from fleetmend.cli.following import follow_aloud
from fleetmend.client.asynchronous import Client
from fleetmend.client.connection import TIMEOUT, Connection, external_server
from fleetmend.client.executions import Executions
from fleetmend.client.open_runs import id_to_use
from fleetmend.config.settings import Config
from fleetmend.contracts.errors import ConfigError, FleetmendError, RunNotFound
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.names import GUARD, HOST_MEMO, TASK_QUEUE
from fleetmend.contracts.requests import MayReport, Request
from fleetmend.contracts.results import Hosting, NodeState, Outcome, RunStatus
from fleetmend.diagnosis.report import report
from fleetmend.workers.embedded.presence import worker_is_present
from fleetmend.workers.worker import running_worker


@dataclass(frozen=True)
class Retrying:
    run_id: str
    had_own_worker: bool
    start: Callable[[Client], Awaitable[RunStatus]]


@dataclass(frozen=True)
class Launch:
    request: Request
    config: Config
    flagged_config: Config
    """`config` with this command's flags over it."""
    pool_flags: dict[str, Any]
    detach: bool
    as_json: bool
    command_to_act: str
    retrying: Retrying | None = None


@dataclass(frozen=True)
class _Placement:
    request: Request
    queue: str
    hosted_config: Config | None
    """None if a worker elsewhere serves the run."""


async def launch(wanted: Launch) -> int:
    warn_of_speedup(wanted.config)
    async with contextlib.AsyncExitStack() as stack:
        connection = await stack.enter_async_context(temporal(wanted.config, create=True))
        place = await _place(wanted, connection)
        client = Client(connection, place.queue, None if place.queue == TASK_QUEUE else _hosting(wanted))
        if place.hosted_config is not None and not wanted.detach:
            with connection.explaining_errors():
                await stack.enter_async_context(
                    running_worker(connection.temporal, place.hosted_config, task_queue=place.queue)
                )
        status = await (wanted.retrying.start(client) if wanted.retrying else client.start(place.request))
        verb = "Joined the open run" if status.details["joined_open_run"] else "Started"
        say(f"{verb} {status.run_id} on {connection.description}.")
        if status.details["joined_open_run"] and place.queue == TASK_QUEUE and wanted.pool_flags:
            say(
                f"That run's own backup stands. `fleetmend approve {status.run_id} --no-backup` waives it when it asks."
            )
        if wanted.detach:
            await _leave(client, status, place, wanted)
            return 0
        if link := connection.link(status.run_id):
            say(f"Temporal UI: {link}")
        try:
            status = await follow_aloud(client, status.run_id, check_worker=place.hosted_config is None)
            if place.hosted_config is not None and place.request.leaves_runs_open:
                status = await _see_its_runs_through(client, status)
        except asyncio.CancelledError:
            await _leave(client, status, place, wanted)
            raise
        if place.hosted_config is not None and status.outcome is not Outcome.PLANNED:
            # So that the guard reads the run's last message before its worker leaves.
            with contextlib.suppress(FleetmendError):
                await client.guard(fresh=True)
            await _see_notice_off(connection, status)
        if not wanted.as_json and status.node_state is NodeState.UNTOUCHED:
            # An earlier run may hold it.
            with contextlib.suppress(RPCError):
                [status] = await Executions(connection.temporal, GUARD).as_they_stand([status])
    if status.outcome is Outcome.PLANNED and _could_act(wanted, place, status):
        status = status.model_copy(update={"next_step": _how_to_act(wanted, status)})
    click.echo(status.result().model_dump_json() if wanted.as_json else "\n" + report(status))
    return status.result().outcome.exit_code


async def _see_its_runs_through(client: Client, sweep: RunStatus) -> RunStatus:
    """They would stand still once this command's worker had left. The worst of their endings becomes the sweep's."""
    ended = [await follow_aloud(client, run["run_id"], check_worker=False) for run in sweep.details.get("runs", ())]
    if not ended:
        return sweep
    worst = max([sweep, *ended], key=lambda status: status.result().outcome.exit_code)
    runs = [
        run | {"outcome": end.outcome, "reason": end.reason}
        for run, end in zip(sweep.details["runs"], ended, strict=True)
    ]
    ending = {
        "summary": " ".join(status.summary for status in (sweep, *ended)),
        "next_step": " ".join(status.next_step for status in ended).strip(),
        "details": sweep.details | {"runs": runs},
    }
    return sweep.model_copy(update=ending | {"outcome": worst.outcome, "reason": worst.reason})


async def _see_notice_off(connection: Connection, status: RunStatus) -> None:
    """It is delivered by this command's worker, which is about to leave."""
    if notice := status.details.get("notice"):
        try:
            await asyncio.wait_for(connection.temporal.get_workflow_handle(notice).result(), TIMEOUT.total_seconds())
        except (TimeoutError, TemporalError):
            say("A channel has not taken the notification of this result. Try `fleetmend notify --test`.")


async def _place(wanted: Launch, connection: Connection) -> _Placement:
    """A worker with flags of its own gets a queue of its own, so that they reach no other run."""
    config, request = wanted.config, wanted.request
    served = external_server(config) is not None or worker_is_present(config.state_dir)
    if not served and wanted.flagged_config.mode is Mode.OBSERVE:
        # As a dry run it has an id of its own, and cannot join a real run and stop it.
        request = request.model_copy(update={"mode": Mode.OBSERVE})
    private = wanted.flagged_config != config or not config.pools or request.mode is Mode.OBSERVE
    run_id = wanted.retrying.run_id if wanted.retrying else await id_to_use(connection.temporal, request)
    hosts = (private and not served) or (wanted.retrying is not None and wanted.retrying.had_own_worker)
    own_queue = f"{TASK_QUEUE}-{hashlib.sha256(run_id.encode()).hexdigest()[:12]}"
    queue = await _queue_of_open_run(connection, run_id, wanted) or (own_queue if hosts else TASK_QUEUE)
    if queue == own_queue:
        return _Placement(request, queue, wanted.flagged_config)
    # Shared workers take --no-backup from the request, and ask a person.
    if wanted.pool_flags and not (
        isinstance(request, MayReport) and wanted.pool_flags == {"backup": {"policy": "skip"}}
    ):
        raise ConfigError(
            "The backup, SSH and drain flags configure a worker that this command hosts, but this run belongs to "
            f"the shared workers of {connection.description}. Set the pool's `backup` or `no_drain` in their config."
        )
    return _Placement(request, queue, None if served else config)


def _hosting(wanted: Launch) -> Hosting:
    mode = f" --mode {wanted.request.mode}" if wanted.request.mode else ""
    # How the guest is reached may change while a run is open; what happens to its data may not.
    backup = {key: value for key, value in wanted.pool_flags.get("backup", {}).items() if key != "ssh"}
    flags = wanted.pool_flags | {"backup": backup}
    kind = wanted.request.pool_kind
    if kind and not wanted.config.pools and (site := site_from_environment(kind, wanted.config.pool_defaults)):
        flags[kind.value] = site
    return Hosting(command=wanted.command_to_act + mode, flags=flags)


async def _queue_of_open_run(connection: Connection, run_id: str, wanted: Launch) -> str | None:
    try:
        with connection.explaining_errors(run_id):
            described = await connection.temporal.get_workflow_handle(run_id).describe(rpc_timeout=TIMEOUT)
    except RunNotFound:
        return None
    if described.close_time:
        return None
    first: Hosting | None = await described.memo_value(HOST_MEMO, None, type_hint=Hosting)
    kind = wanted.request.pool_kind
    if first is not None and kind and first.flags.get(kind) != _hosting(wanted).flags.get(kind):
        raise ConfigError(
            f"Run {run_id} is open for the site at {first.flags.get(kind, 'another address')}. Let that command end, "
            "give each site its own FLEETMEND_STATE_DIR, or name both sites as pools in a config."
        )
    if first is not None and first.flags != _hosting(wanted).flags:
        raise ConfigError(
            f"Run {run_id} is open with other backup or drain flags, which it keeps. To go on with it, run:\n"
            f"  {first.command}\nTo change them, first `fleetmend cancel {run_id}`, and let that command end it."
        )
    return described.task_queue


async def _leave(client: Client, status: RunStatus, place: _Placement, wanted: Launch) -> None:
    run_id = status.run_id
    if place.hosted_config is not None:
        or_worker = ", or start `fleetmend worker`" if place.queue == TASK_QUEUE else ""
        again = "Repeat this command" + (" without --detach" if wanted.detach else "")
        say(f"The run is kept, but no worker is left running, so it stands still. {again} to go on{or_worker}.")
    elif await client.has_worker(run_id):
        say(f"The run goes on: a worker is running. See where it stands with `fleetmend status {run_id}`.")
    else:
        say("The run is kept, but no worker is running, so it stands still. Start `fleetmend worker`.")
    say(f"To stop it: `fleetmend cancel {run_id}`.")
    click.echo((await client.status(run_id)).model_dump_json() if wanted.as_json else run_id)


def _could_act(wanted: Launch, place: _Placement, status: RunStatus) -> bool:
    """Whether flags alone would do."""
    capped = "mode" in wanted.config.model_fields_set and wanted.config.mode is Mode.OBSERVE
    pool = wanted.config.served_pools.get(status.pool or "")
    return place.hosted_config is not None and not capped and pool is not None and pool.mode is not Mode.OBSERVE


def _how_to_act(wanted: Launch, status: RunStatus) -> str:
    blockers = {blocker["reason"] for blocker in status.details["blockers"]}
    command, first = f"{wanted.command_to_act} --mode approve", "To act"
    if "drain_not_configured" in blockers:
        command, first = f"{command} --no-drain", "Drain the node yourself. Then, to act"
    if "backup_not_configured" not in blockers:
        return f"{first}, run:\n  {command}"
    return (
        f"{first}, run:\n  {command} --backup-to gs://BUCKET/PREFIX\n"
        f"or, giving up the data on Local SSD:\n  {command} --no-backup"
    )
