"""A group that imports a command on use, so that `status` does not wait for the worker's or a cluster's libraries."""

import importlib
from collections.abc import Mapping
from typing import Any

import click


class LazyGroup(click.Group):
    def __init__(self, *, modules: Mapping[str, str], **settings: Any) -> None:
        """`modules` gives each command's module in this package, or with a dot, anywhere in fleetmend."""
        super().__init__(**settings)
        self._modules = modules

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._modules:
            return None
        name = self._modules[cmd_name]
        module = importlib.import_module(f"fleetmend.{name}" if "." in name else f"fleetmend.cli.{name}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command
