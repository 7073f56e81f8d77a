"""The installed runbooks, ours and a site's alike."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from fleetmend.contracts.errors import ConfigError
from fleetmend.workers.workflow_names import workflow_name
from fleetmend.workflows.engine.base import Runbook
from fleetmend.workflows.system.guard import Guard
from fleetmend.workflows.system.intake import Intake
from fleetmend.workflows.system.notice import Notifier
from fleetmend.workflows.system.record import RecordKeeper
from fleetmend.workflows.system.shadow import ShadowGuard


@cache
def runbooks() -> dict[str, type[Runbook[Any, Any]]]:
    """Raises if one cannot be used: a worker without it would leave its open runs standing."""
    found: dict[str, type[Runbook[Any, Any]]] = {}
    entries = entry_points(group="fleetmend.runbooks")
    # A site's runbook keeps its name when a later release has one of that name too.
    theirs = {entry.name for entry in entries if not entry.module.startswith("fleetmend.")}
    for entry in entries:
        if entry.name in theirs and entry.module.startswith("fleetmend."):
            continue
        runbook = _load(entry)
        if found.setdefault(entry.name, runbook) is not runbook:
            raise ConfigError(f"Both {found[entry.name].__module__} and {entry.module} have a runbook {entry.name}.")
    return found


def workflow_classes() -> list[type]:
    return [*runbooks().values(), Guard, Intake, Notifier, RecordKeeper, ShadowGuard]


def _load(entry: EntryPoint) -> type[Runbook[Any, Any]]:
    whose = f"The runbook {entry.name} ({entry.value})"
    try:
        runbook = entry.load()
    except Exception as error:
        raise ConfigError(f"{whose} cannot be imported: {type(error).__name__}: {error}") from None
    if not (isinstance(runbook, type) and issubclass(runbook, Runbook) and hasattr(runbook, "request_model")):
        raise ConfigError(f"{whose} must subclass Runbook, and set request_model.")
    if {workflow_name(runbook), getattr(runbook.request_model, "runbook", None)} != {entry.name}:
        raise ConfigError(f"{whose} needs that same name in @workflow.defn(name=…), and as its request's `runbook`.")
    return runbook
