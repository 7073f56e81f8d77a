"""`fleetmend pause` and `resume`."""

import asyncio
import contextlib
import json
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import click
from pydantic_core import to_json

from fleetmend.cli.common import chosen_config_file, run_to_end, say, temporal, whole_config
from fleetmend.cli.options import config_option, json_option
from fleetmend.cli.rendering import backlogs, describe_pause
from fleetmend.client.asynchronous import Client
from fleetmend.client.connection import TIMEOUT, external_server
from fleetmend.config.loading import load_temporal_only
from fleetmend.config.policy import pools_for
from fleetmend.config.settings import Config
from fleetmend.contracts.errors import NotAccepted
from fleetmend.contracts.guard import Pause
from fleetmend.contracts.text import LONGEST_LINE, one_line
from fleetmend.workers.embedded.presence import worker_is_present
from fleetmend.workers.logs import configure_logging
from fleetmend.workers.worker import guard_worker


@click.command()
@click.argument("words", metavar="[REASON]", required=False)
@click.option("--reason", help="Why. `status` and every waiting run show it.")
@click.option("--pool", help="Pause only this pool.")
@click.option("--by", help="Who pauses. Default: your user name.")
@config_option
@json_option
def pause(
    words: str | None, reason: str | None, pool: str | None, by: str | None, config_file: Path | None, as_json: bool
) -> int:
    """Let no disruption begin; repairs under way still finish."""
    if not (why := one_line(reason or words or "")):
        raise click.UsageError("Say why, with --reason.")
    if max(len(why), len(by or "")) > LONGEST_LINE:
        raise click.UsageError(f"Nothing was paused: a reason or a name may have at most {LONGEST_LINE} characters.")
    if config := whole_config():
        pools_for(config, pool, None)
    elif pool:
        say(f"The name {pool} could not be checked. Without --pool, every pool is paused.")

    async def send() -> int:
        async with _guard(config, create=True) as client:
            await client.pause(why, by=by, pool=pool)
            return await _report(client, lambda pauses: any(p.reason == why for p in pauses), as_json)

    return run_to_end(send())


@click.command()
@click.argument("words", metavar="[REASON]", required=False)
@click.option("--reason", help="The pause to lift, where there are several.")
@click.option("--all", "everything", is_flag=True, help="Lift every pause, the breaker's too.")
@click.option("--by", help="Who resumes. Default: your user name.")
@config_option
@json_option
def resume(
    words: str | None, reason: str | None, everything: bool, by: str | None, config_file: Path | None, as_json: bool
) -> int:
    """Lift a pause, or reset the breaker."""
    config = whole_config()

    async def send() -> int:
        async with _guard(config, create=False) as client:
            try:
                lifted = await client.resume(reason or words, everything=everything, by=by)
            except NotAccepted as refusal:
                click.echo(json.dumps({"error": str(refusal)}) if as_json else refusal, err=not as_json)
                return 1
            for pause in lifted:
                say(f"Lifted: {pause.reason}")
            return await _report(client, lambda pauses: not any(p in lifted for p in pauses), as_json)

    return run_to_end(send())


@contextlib.asynccontextmanager
async def _guard(whole: Config | None, *, create: bool) -> AsyncIterator[Client]:
    """The guard is not run on part of a config, which would have another budget."""
    config = whole or load_temporal_only(chosen_config_file())
    configure_logging(narrate=False)
    async with contextlib.AsyncExitStack() as stack:
        connection = await stack.enter_async_context(temporal(config, create=create))
        say(f"Using {connection.description}.")
        if whole and external_server(config) is None and not worker_is_present(config.state_dir):
            await stack.enter_async_context(guard_worker(connection.temporal, config))
        yield Client(connection)


async def _report(client: Client, taken: Callable[[tuple[Pause, ...]], bool], as_json: bool) -> int:
    pauses: tuple[Pause, ...] = ()
    try:
        async with asyncio.timeout(TIMEOUT.total_seconds()):
            while not taken(pauses := status.pauses if (status := await client.guard()) else ()):
                await asyncio.sleep(0.1)
    except TimeoutError:
        say("That is recorded, and applies as soon as a worker runs the guard. Until then nothing is granted.")
        if not as_json:
            return 0
    waiting = await client.backlogs()
    if as_json:
        click.echo(to_json({"pauses": pauses, **({"backlogs": waiting} if waiting else {})}))
    else:
        paused = "\n".join(map(describe_pause, pauses)) or "Nothing is paused."
        click.echo(f"{paused}\n{backlogs(waiting)}".strip())
    return 0
