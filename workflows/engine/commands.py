"""The commands that a run suggests, whole, so that they work as they are printed."""

import shlex
from collections.abc import Iterable
from datetime import UTC
from itertools import pairwise

from temporalio import workflow

from fleetmend.contracts.names import HOST_MEMO
from fleetmend.contracts.results import Hosting
from fleetmend.workflows.engine.children import has_own_worker
from fleetmend.workflows.engine.context import current_run


def command(*words: str, keeping: Iterable[str] = ()) -> str:
    """With those flags of the command that serves this run, if one does, without which it would not find its way."""
    kept, request = _own_flags("--config", "--pool", *keeping), current_run().request
    if request is not None and request.pool and "--pool" not in kept:
        kept += ["--pool", request.pool]
    return f"`{shlex.join(['fleetmend', *words, *kept])}`"


def evidence_flag() -> list[str]:
    return ["--evidence-at", f"{current_run().evidence_at.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"]


def _own_flags(*wanted: str) -> list[str]:
    hosting: Hosting | None = workflow.memo_value(HOST_MEMO, None, type_hint=Hosting)
    given, kept = shlex.split(hosting.command) if hosting else [], []
    for flag, value in pairwise([*given, ""]):
        if flag in wanted:
            kept += [flag] if flag == "--no-drain" else [flag, value]
    return kept


def retry_command() -> str:
    return f"`{shlex.join(['fleetmend', 'retry', workflow.info().workflow_id, *_own_flags('--config')])}`"


def then_again() -> str:
    return ("" if has_own_worker() else "If that changes the config, restart the workers. ") + "Then run this again."
