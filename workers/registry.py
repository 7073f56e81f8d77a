"""The installed runbooks, ours and a site's alike."""

from functools import cache
from importlib.metadata import entry_points
from typing import Any

from fleetmend.workflows.base import Runbook


@cache
def runbooks() -> dict[str, type[Runbook[Any, Any]]]:
    return {entry.name: entry.load() for entry in entry_points(group="fleetmend.runbooks")}
