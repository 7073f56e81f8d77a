"""The commands that restore a backup, or do without one."""

from collections.abc import Sequence

from fleetmend.contracts.guard import Owed
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.requests import FaultReason, FaultReport, RestoreBackup
from fleetmend.contracts.text import inert
from fleetmend.workflows.engine.commands import command, evidence_flag


def report_without_backup(vm: Machine, reasons: Sequence[FaultReason]) -> str:
    said = [word for reason in reasons for word in ("--reason", inert(str(reason), 200))]
    # With this run's evidence, so that a host which the VM has moved to since is left alone.
    seen = evidence_flag()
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
