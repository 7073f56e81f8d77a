"""`fleetmend doctor`: checks what a worker needs, and changes nothing."""

import itertools
import json
import os
import shutil
import sys
import textwrap
from collections import Counter
from pathlib import Path

import click

from fleetmend.cli.common import chosen_config_file, current_config, run_to_end
from fleetmend.cli.options import config_option, json_option
from fleetmend.config.settings import Config
from fleetmend.contracts.errors import ConfigError
from fleetmend.contracts.text import counted
from fleetmend.workers.doctor.checks import Check, Status, failure, unchecked

_COLOURS = {Status.OK: "green", Status.WARNING: "yellow", Status.FAILED: "red", Status.UNCHECKED: "cyan"}
_STATUS_WIDTH = max(map(len, Status))


@click.command()
@click.option("--pool", "pools", multiple=True, help="Of the pools, check only this one. Repeatable.")
@click.option("--site", "sites", multiple=True, help="Check only what this site's worker needs. Repeatable.")
@click.option("--try-writes", is_flag=True, help="Also run a backup's Jobs, and write a trial file to its destination.")
@config_option
@json_option
def doctor(
    pools: tuple[str, ...], sites: tuple[str, ...], try_writes: bool, config_file: Path | None, as_json: bool
) -> int:
    """Check the config, Temporal, the workers and each pool.

    It changes nothing, and uses your own credentials: run it where the worker runs. Exits with 1 if a check failed.
    """
    # Not at the top, so that `fleetmend --help` does not wait for every adapter.
    from fleetmend.workers.doctor.examination import examine

    try:
        config = current_config()
    except ConfigError as error:
        fix = "Correct that; docs/reference/configuration.md lists the keys, and `fleetmend init` writes a new config."
        rest = unchecked("everything_else", "That needs a config that loads.")
        return _report([failure("config", error, fix), rest], None, as_json)
    source = chosen_config_file() or os.environ.get("FLEETMEND_CONFIG")

    async def examine_and_report() -> int:
        checks = await examine(
            config, source=str(source) if source else None, pools=pools, sites=sites, try_writes=try_writes
        )
        return _report(checks, config, as_json)

    return run_to_end(examine_and_report())


def _report(checks: list[Check], config: Config | None, as_json: bool) -> int:
    counts = Counter(check.status for check in checks)
    if as_json:
        listed = [check.model_dump(mode="json") for check in checks]
        click.echo(json.dumps({"ok": not counts[Status.FAILED], "checks": listed}))
    else:
        width = max(len(check.name) for check in checks)
        for pool, own in itertools.groupby(checks, lambda check: check.pool):
            if pool and config:
                mode, site = config.mode.lowered_to(config.pools[pool].mode), config.pools[pool].site
                click.secho(f"\nPool {pool} (mode {mode}, site {site})", bold=True)
            for check in own:
                _show(check, width)
        click.echo(
            f"\n{counts[Status.FAILED]} failed, {counted(counts[Status.WARNING], 'warning')}, "
            f"{counts[Status.UNCHECKED]} unchecked, {counts[Status.OK]} ok."
        )
    return 1 if counts[Status.FAILED] else 0


def _show(check: Check, width: int) -> None:
    indent = _STATUS_WIDTH + width + 4
    lines = _wrapped(check.summary, indent)
    if check.fix and check.status is not Status.OK:
        # Unwrapped, so that a command in it can be copied.
        lines.append(f"{'Next' if check.status is Status.UNCHECKED else 'Fix'}: {check.fix}")
    status = click.style(check.status.ljust(_STATUS_WIDTH), fg=_COLOURS[check.status])
    click.echo(f"{status}  {check.name:{width}}  " + f"\n{' ' * indent}".join(lines))


def _wrapped(text: str, indent: int) -> list[str]:
    if not sys.stdout.isatty():
        return [text]
    room = max(shutil.get_terminal_size().columns - indent, 40)
    return textwrap.wrap(text, room, break_long_words=False, break_on_hyphens=False)
