"""What `history`, `report` and `audit` share: a period, three formats, and a client that only reads."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import click
from pydantic_core import to_json

from fleetmend.cli.common import run_to_end, say, temporal, temporal_config
from fleetmend.cli.options import a_duration, config_option, json_option
from fleetmend.client.asynchronous import Client

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., int])


def period_options(default: str | None) -> Callable[[F], F]:
    def add(command: F) -> F:
        since = f"How far back to look, such as 7d. Default: {default or 'all'}."
        for option in (
            json_option,
            config_option,
            click.option("--csv", "in_csv", is_flag=True, help="Print a table for a spreadsheet."),
            click.option("--since", metavar="DURATION", default=default, callback=a_duration, help=since),
        ):
            option(command)
        return command

    return add


def print_reading(
    read: Callable[[Client], Awaitable[T]],
    for_people: Callable[[T], str],
    for_a_spreadsheet: Callable[[T], str],
    *,
    in_csv: bool,
    as_json: bool,
) -> int:
    if in_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    config = temporal_config()

    async def show() -> int:
        async with temporal(config, create=False) as connection:
            say(f"Reading {connection.description}.")
            found = await read(Client(connection))
        if in_csv:
            click.echo(for_a_spreadsheet(found), nl=False)
        else:
            click.echo(to_json(found) if as_json else for_people(found))
        return 0

    return run_to_end(show())
