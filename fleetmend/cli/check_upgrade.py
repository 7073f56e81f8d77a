"""`fleetmend check-upgrade`."""

import json
from pathlib import Path

import click

from fleetmend.cli.common import current_config, run_to_end, say, temporal
from fleetmend.cli.options import config_option, json_option
from fleetmend.config.settings import Config
from fleetmend.contracts.text import counted
from fleetmend.workers import unserved
from fleetmend.workers.logs import configure_logging
from fleetmend.workers.replay import Replayed, replay_open_runs


@click.command("check-upgrade")
@json_option
@config_option
def check_upgrade(as_json: bool, config_file: Path | None) -> int:
    """Replay every open run on this version, before its workers are started. It changes nothing."""
    configure_logging(narrate=False)
    return run_to_end(_check(current_config(), as_json))


async def _check(config: Config, as_json: bool) -> int:
    async with temporal(config, create=False) as connection:
        say(f"Replaying the open runs of {connection.description}.")
        with connection.explaining_errors():
            runs = [run async for run in replay_open_runs(connection.temporal)]
            lacking = await unserved.unserved_runs(connection.temporal, config) if config.pools else {}
    broken = [run for run in runs if run.problem and not run.is_handed_over]
    handed_over = [run.run_id for run in runs if run.is_handed_over]
    if handed_over:
        say(f"These do not replay, so the first new worker starts a successor for each: {', '.join(handed_over)}.")
    stranded = [Replayed(run_id, f"the config has no {lack}") for run_id, lack in lacking.items()]
    if as_json:
        successors = {"handed_over": handed_over} if handed_over else {}
        failures = [{"run_id": run.run_id, "problem": run.problem} for run in broken + stranded]
        click.echo(json.dumps({"replayed": len(runs), "failures": failures} | successors))
    elif broken:
        click.echo("".join(f"{run.run_id}: {run.problem}\n" for run in broken))
        click.echo(f"This version cannot carry on with {len(broken)} of {counted(len(runs), 'open workflow')}.")
        click.echo("Keep the old workers until those have ended, or install the runbook that they need.")
        click.echo("A change to the steps of a runbook of your own belongs behind `workflow.patched`.")
    elif lacking:
        click.echo(f"{unserved.explain(lacking)} {unserved.FIX}")
    else:
        click.echo(f"This version can carry on with all that is open: {counted(len(runs), 'workflow')}.")
    return 1 if broken or lacking else 0
