"""The commands that a run suggests, whole, so that they work as they are printed."""

import shlex
from collections.abc import Iterable, Sequence
from datetime import UTC
from itertools import pairwise

from temporalio import workflow

from fleetmend.contracts.guard import Owed
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.names import HOST_MEMO
from fleetmend.contracts.requests import FaultReason, FaultReport, RestoreBackup
from fleetmend.contracts.results import Hosting
from fleetmend.contracts.text import inert
from fleetmend.workflows.engine.children import has_own_worker
from fleetmend.workflows.engine.context import current_run


def command(*words: str, keeping: Iterable[str] = ()) -> str:
    """With those flags of the command that serves this run, if one does, without which it would not find its way."""
    hosting: Hosting | None = workflow.memo_value(HOST_MEMO, None, type_hint=Hosting)
    given, kept = shlex.split(hosting.command) if hosting else [], []
    for flag, value in pairwise([*given, ""]):
        if flag in ("--config", "--pool", *keeping):
            kept += [flag] if flag == "--no-drain" else [flag, value]
    request = current_run().request
    if request is not None and request.pool and "--pool" not in kept:
        kept += ["--pool", request.pool]
    return f"`{shlex.join(['fleetmend', *words, *kept])}`"


def then_again() -> str:
    restart = "" if has_own_worker() else " If that changes the config, restart the workers."
    return f"Then run this again.{restart}"


def report_without_backup(vm: Machine, reasons: Sequence[FaultReason]) -> str:
    said = [word for reason in reasons for word in ("--reason", inert(str(reason), 200))]
    # With this run's evidence, so that a host which the VM has moved to since is left alone.
    seen = ["--evidence-at", f"{current_run().evidence_at.astimezone(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"]
    words = ["run", FaultReport.runbook, vm.path, *said, *seen, "--no-backup", "--mode", "approve"]
    return command(*words, keeping=("--ssh-host", "--no-drain"))


def restore(vm: str, location: str | None = None) -> str:
    source = ["--from", location] if location else []
    return command("run", RestoreBackup.runbook, vm, *source, keeping=("--ssh-host",))


def how_to_settle(owed: Owed, *, force: bool = False) -> str:
    """`force` is for a machine that cannot be checked."""
    waiver = ["--force"] * force + ["--no-restore", "--reason", "WHY"]
    name = owed.machine.node or owed.machine.key
    return (
        f"{restore(owed.vm)} restores its files, and {command('release', name)} then gives it back. "
        f"To do without them: {command('release', name, *waiver)}."
    )
