"""`fleetmend backups`: what is stored at the pools' destinations, and deleting it when asked."""

import asyncio
import sys
from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, TypeVar

import click
from pydantic_core import to_json

from fleetmend.cli.common import current_config, run_to_end, say, temporal
from fleetmend.cli.options import a_duration, config_option, json_option, ssh_host_option
from fleetmend.cli.rendering import columns
from fleetmend.client.asynchronous import Client
from fleetmend.config.settings import Config
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.errors import FleetmendError
from fleetmend.contracts.requests import backup_location
from fleetmend.contracts.sizes import spoken_size
from fleetmend.contracts.text import counted

if TYPE_CHECKING:
    from fleetmend.workers.backups import Listed

F = TypeVar("F", bound=Callable[..., int])


class _ListsByDefault(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        named = args and args[0] in (*self.commands, *ctx.help_option_names)
        return super().parse_args(ctx, args if named else ["list", *args])


@click.group(cls=_ListsByDefault, subcommand_metavar="[MACHINE] | prune [MACHINE]")
def backups() -> None:
    """List the backups of one machine or of all, or prune them.

    It looks through a running VM, with your own credentials: run it where the worker runs.
    """


def _choosing(command: F) -> F:
    for option in (
        config_option,
        json_option,
        ssh_host_option,
        click.option("--backup-to", metavar="DESTINATION", help="Where to look. Default: backup.destination."),
        click.option("--pool", help="Default: every pool of VMs."),
        click.argument("machine", required=False),
    ):
        option(command)
    return command


def _locations(_context: click.Context, _option: click.Parameter, typed: tuple[str, ...]) -> set[str]:
    try:
        return set(map(backup_location, typed))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@backups.command("list")
@_choosing
def list_(machine: str | None, pool: str | None, as_json: bool, **flags: Any) -> int:
    """List backups, oldest first. This is the default."""
    from fleetmend.workers.backups import Catalog

    config = _config(flags)

    async def show() -> int:
        async with Catalog(config, pool, machine) as catalog:
            try:
                async with temporal(config, create=False) as connection:
                    await catalog.learn_what_is_needed(Client(connection))
            except FleetmendError as error:
                say(f"Cannot tell which backups are owed: {error}")
            found = await catalog.read()
        for problem in catalog.problems:
            say(problem)
        if as_json:
            click.echo(to_json({"backups": found, "problems": catalog.problems}))
        elif found or not catalog.problems:
            click.echo(_table(found) if found else "No backups were found.")
        return 1 if catalog.problems else 0

    return run_to_end(show())


@backups.command()
@_choosing
@click.option("--older-than", metavar="DURATION", callback=a_duration, help="Only those older than this, such as 30d.")
@click.option("--location", "locations", multiple=True, callback=_locations, help="Only this one. Repeatable.")
@click.option("--unrestored", is_flag=True, help="Also those that were never restored, and may be the only copy.")
@click.option("--yes", is_flag=True, help="Delete without asking.")
def prune(
    machine: str | None,
    pool: str | None,
    older_than: timedelta | None,
    locations: set[str],
    unrestored: bool,
    yes: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    """Show which backups would be deleted, and delete them once you say so.

    With no filter it chooses them all. One that is owed is never deleted, and
    neither is any of a machine that a run is working on.
    """
    from fleetmend.workers.backups import Catalog

    config = _config(flags)

    async def delete() -> int:
        async with temporal(config, create=False) as connection, Catalog(config, pool, machine) as catalog:
            await catalog.learn_what_is_needed(client := Client(connection))
            chosen = _chosen(await catalog.read(), older_than, locations)
            spared = {each.location: why for each in chosen if (why := _why_kept(each, unrestored=unrestored))}
            doomed, deleted = [each for each in chosen if each.location not in spared], []
            say(_table(chosen) if chosen else "No backup matches.")
            for why, count in Counter(spared.values()).items():
                say(f"Keeping {counted(count, 'backup')}: {why}.")
            if doomed and (yes or await _confirmed(doomed, may_ask=not as_json)):
                deleted = await catalog.delete(doomed, client)
        kept = [each for each in chosen if each not in deleted]
        for problem in catalog.problems:
            say(problem)
        if as_json:
            click.echo(to_json({"deleted": deleted, "kept": kept, "problems": catalog.problems}))
        else:
            click.echo(f"Deleted {_amount(deleted)}; kept {len(kept)}.")
        return 1 if catalog.problems or locations & spared.keys() else 0

    return run_to_end(delete())


def _config(flags: dict[str, Any]) -> Config:
    backup = {"destination": flags["backup_to"]} if flags["backup_to"] else {}
    backup |= {"ssh": {"host": flags["ssh_host"]}} if flags["ssh_host"] else {}
    config, pool = current_config(), {"backup": backup}
    return current_config({"pools": dict.fromkeys(config.pools, pool), "pool_defaults": pool}) if backup else config


def _chosen(found: "list[Listed]", older_than: timedelta | None, locations: set[str]) -> "list[Listed]":
    if unknown := locations - {each.location for each in found}:
        raise FleetmendError(f"No backup was found at {min(unknown)}, so nothing was deleted.")
    newest = datetime.now(UTC) - (older_than or timedelta(0))
    return [each for each in found if each.started_at < newest and (not locations or each.location in locations)]


def _why_kept(each: "Listed", *, unrestored: bool) -> str | None:
    if each.needed:
        return "a restore is owed" if each.owed else "a run is working on the machine"
    if each.may_be_the_only_copy and not unrestored:
        return "no restore is on record, so there may be no other copy. --unrestored deletes such backups too"
    return None


async def _confirmed(doomed: "list[Listed]", *, may_ask: bool) -> bool:
    if not (may_ask and sys.stdin.isatty()):
        say(f"To delete {_amount(doomed)}, add --yes.")
        return False
    return await asyncio.to_thread(click.confirm, f"Delete {_amount(doomed)} for good?", err=True)


def _amount(found: "list[Listed]") -> str:
    return f"{counted(len(found), 'backup')} ({spoken_size(sum(each.bytes for each in found))})"


def _table(found: "list[Listed]") -> str:
    now = datetime.now(UTC)
    rows = [
        (each.machine, f"{spoken(now - each.started_at)} ago", spoken_size(each.bytes), each.state, each.location)
        for each in found
    ]
    return columns([("MACHINE", "MADE", "SIZE", "STATE", "LOCATION"), *rows])
