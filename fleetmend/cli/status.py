"""`fleetmend status`."""

import json
from pathlib import Path

import click

from fleetmend.cli import rendering
from fleetmend.cli.common import config_option, current_config, json_option, run_to_end, say, suggesting_runs, temporal
from fleetmend.client.asynchronous import Client
from fleetmend.config.settings import Config


@click.command()
@click.argument("run_id", metavar="[RUN]", required=False)
@click.option("--limit", type=click.IntRange(0), default=50, show_default=True, help="How many finished runs to list.")
@config_option
@json_option
def status(run_id: str | None, limit: int, config_file: Path | None, as_json: bool) -> int:
    """List open and recent runs, or show one."""
    return run_to_end(_status(current_config(), run_id, limit, as_json))


async def _status(config: Config, run_id: str | None, limit: int, as_json: bool) -> int:
    async with temporal(config, create=False) as connection:
        say(f"Reading {connection.description}.")
        client = Client(connection)
        if run_id is not None:
            async with suggesting_runs(client, run_id):
                run = await client.status(run_id)
            click.echo(run.model_dump_json() if as_json else rendering.report(run, connection.link(run_id)))
        elif as_json:
            click.echo(json.dumps({"runs": [run.model_dump(mode="json") for run in await client.list(limit=limit)]}))
        else:
            runs = await client.list(limit=limit)
            click.echo(rendering.table(runs) if runs else "No runs.")
    return 0
