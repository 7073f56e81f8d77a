"""The options that commands share. Apart from the rest, so that an offline command loads no Temporal."""

from datetime import timedelta
from pathlib import Path

import click

config_option = click.option(
    "--config", "config_file", type=click.Path(path_type=Path), help="The config file. Default: FLEETMEND_CONFIG."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document and nothing else.")
ssh_host_option = click.option(
    "--ssh-host", metavar="HOST", help="The VM's name in ssh_config or DNS. Default: {name}."
)


def a_duration(_context: click.Context, _option: click.Parameter, typed: str | None) -> timedelta | None:
    # Here, so that `fleetmend --help` loads no model.
    from pydantic import TypeAdapter, ValidationError

    from fleetmend.contracts.durations import Age

    try:
        return None if typed is None else TypeAdapter[timedelta](Age).validate_python(typed)
    except ValidationError as error:
        raise click.BadParameter(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
