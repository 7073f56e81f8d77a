"""`fleetmend serve`, and its two halves, `worker` and `gateway`.

Each half is imported on use, so that neither carries the other's libraries.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import click

from fleetmend.cli.common import current_config, run_to_end, say, temporal, warn_of_speedup
from fleetmend.cli.options import config_option
from fleetmend.client.asynchronous import Client
from fleetmend.client.connection import Connection, external_server
from fleetmend.config.settings import Config
from fleetmend.contracts.errors import ConfigError, TemporalUnavailable
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.requests import Request
from fleetmend.diagnosis.alerts.routing import Router
from fleetmend.workers import unserved
from fleetmend.workers.embedded.presence import worker_present
from fleetmend.workers.identity import worker_identity
from fleetmend.workers.logs import configure_logging
from fleetmend.workers.probes import Probes
from fleetmend.workers.registry import runbooks
from fleetmend.workers.schedules import apply_schedules, wanted_schedules

_site_option = click.option("--site", "sites", multiple=True, help="Serve only this site's pools. Repeatable.")


@click.command()
@_site_option
@config_option
def serve(sites: tuple[str, ...], config_file: Path | None) -> int:
    """Take alerts and carry out runs: a worker and a gateway."""
    return run_to_end(_serve(_worker_config(), sites), interrupted=0)


@click.command()
@_site_option
@click.option("--probes", metavar="HOST:PORT", help="Serve /healthz and /readyz there.")
@config_option
def worker(sites: tuple[str, ...], probes: str | None, config_file: Path | None) -> int:
    """Carry out runs until stopped."""
    return run_to_end(_work(_worker_config(), sites, _address(probes) if probes else None), interrupted=0)


@click.command()
@config_option
def gateway(config_file: Path | None) -> int:
    """Take alerts and REST calls, for workers elsewhere."""
    config = current_config()
    configure_logging(narrate=True)
    return run_to_end(_listen(config), interrupted=0)


def _worker_config() -> Config:
    config = current_config()
    if not config.pools and config.mode is not Mode.OBSERVE:
        raise ConfigError(f"In mode {config.mode} a worker needs pools; without them it could act on any VM.")
    # Only to refuse a bad route or schedule now, and not when its time comes.
    Router(config, _request_models())
    wanted_schedules(config, _request_models())
    configure_logging(narrate=True)
    warn_of_speedup(config)
    return config


def _address(typed: str) -> tuple[str, int]:
    host, colon, port = typed.rpartition(":")
    if not (port.isdecimal() and int(port) < 2**16):
        raise click.BadParameter("expected HOST:PORT, like 127.0.0.1:8081", param_hint="--probes")
    # As for gateway.listen, `:8081` is every interface.
    return host.strip("[]") or ("0.0.0.0" if colon else "127.0.0.1"), int(port)


def _request_models() -> dict[str, type[Request]]:
    return {name: runbook.request_model for name, runbook in runbooks().items()}


async def _serve(config: Config, sites: tuple[str, ...]) -> int:
    from fleetmend.workers.gateway.server import Gateway

    with contextlib.closing(Gateway(config)) as door:
        async with _working(config, sites) as connection, door.serving(Client(connection)) as url:
            await _announce(config, url)
    return 0


async def _work(config: Config, sites: tuple[str, ...], address: tuple[str, int] | None) -> int:
    async with contextlib.AsyncExitStack() as stack:
        probes = Probes()
        if address is not None:
            say(f"Probes on {address[0]}:{await stack.enter_async_context(probes.serving(*address))}")
        probes.connection = await stack.enter_async_context(_working(config, sites))
        stack.callback(setattr, probes, "connection", None)
        await asyncio.Event().wait()
    return 0


async def _listen(config: Config) -> int:
    from fleetmend.workers.gateway.server import Gateway

    async with contextlib.AsyncExitStack() as stack:
        door, client = stack.enter_context(contextlib.closing(Gateway(config))), None
        try:
            client = Client(await stack.enter_async_context(temporal(config, create=False)))
            say(f"Using {client.connection.description}.")
        except TemporalUnavailable as error:
            say(f"{error} Until it answers, callers get 503.")
        await _announce(config, await stack.enter_async_context(door.serving(client)))
    return 0


@contextlib.asynccontextmanager
async def _working(config: Config, sites: tuple[str, ...]) -> AsyncIterator[Connection]:
    from fleetmend.workers.detectors.running import detecting
    from fleetmend.workers.warming import load_libraries
    from fleetmend.workers.worker import running_worker

    async with contextlib.AsyncExitStack() as stack:
        connection = await stack.enter_async_context(temporal(config, create=True, identity=worker_identity(config)))
        load_libraries(config)
        stack.enter_context(_explaining_its_end(connection))
        if external_server(config) is None:
            stack.enter_context(worker_present(config.state_dir))
        with connection.explaining_errors():
            if runs := await unserved.unserved_runs(connection.temporal, config):
                raise ConfigError(f"{unserved.explain(runs)} {unserved.FIX}")
            await stack.enter_async_context(running_worker(connection.temporal, config, sites=sites))
            await apply_schedules(connection.temporal, wanted_schedules(config, _request_models()))
        await stack.enter_async_context(detecting(Client(connection), config, sites))
        stack.callback(asyncio.create_task(_log_storage_problems(connection)).cancel)
        if config.mode is not Mode.OBSERVE:
            # It then looks for nodes that carry our mark with no run.
            await Client(connection).wake_guard()
        pools = ", ".join(name for name, pool in config.pools.items() if not sites or pool.site in sites)
        say(f"Worker ready on {connection.description}: mode {config.mode}, pools {pools or 'none'}.")
        if connection.ui_url:
            say(f"Temporal UI: {connection.ui_url}")
        stack.callback(say, "Stopping, once the calls in flight have been answered. Open runs are kept.")
        yield connection


async def _log_storage_problems(connection: Connection) -> None:
    while connection.state_dir:
        if problem := await asyncio.to_thread(connection.storage_problem):
            logging.getLogger(__name__).error(problem)
        await asyncio.sleep(15)


@contextlib.contextmanager
def _explaining_its_end(connection: Connection) -> Iterator[None]:
    """The SDK polls through an outage for ever, but gives up on a server that refuses it."""
    try:
        yield
    except RuntimeError as error:
        if not str(error).endswith("worker failed"):
            raise
        raise TemporalUnavailable(
            f"The worker has stopped, because {connection.description} refuses it. Open runs are kept. "
            "Check its API key or certificate, and that the namespace exists; `fleetmend doctor` says which."
        ) from None


async def _announce(config: Config, url: str) -> None:
    """Then waits to be stopped."""
    if not config.gateway.callers:
        say("There are no gateway.callers, so anyone on this machine can start and approve runs.")
    if not config.routes:
        say("There are no routes, so alerts are recorded and start nothing.")
    say(f"Gateway ready on {url}")
    await asyncio.Event().wait()
