"""Work inside a VM."""

from collections.abc import Sequence
from datetime import UTC
from typing import TypeVar

from temporalio import workflow

from fleetmend.contracts.backups import Backup, BackupSpec, GuestJob, SiteCheck
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.machines import Vm
from fleetmend.workflows.ends import CallFailed, Overdue
from fleetmend.workflows.state import current_run
from fleetmend.workflows.steps.calls import Activity, Pace, poll

T = TypeVar("T")


def backup_spec(vm: Vm, paths: Sequence[str], name: str, *, require_mount: bool) -> BackupSpec:
    destination = current_run().policy.backup.destination
    assert destination is not None
    # The start time survives a Reset, so a run that is reset finds its own backup.
    started = workflow.info().workflow_start_time.astimezone(UTC)
    location = f"{destination}/{vm.name}-{vm.id}/{started:%Y%m%dT%H%M%S.%f}Z-{name}"
    return BackupSpec(paths=tuple(paths), location=location, destination=destination, require_mount=require_mount)


def guest_job(vm: Vm, spec: BackupSpec, backup: Backup | None = None) -> GuestJob:
    run = current_run()
    return GuestJob(
        pool=run.policy.pool, vm=vm, node=run.node, spec=spec, patience=run.policy.waits.guest, backup=backup
    )


async def wait_for_guest(activity: Activity[T], job: GuestJob | SiteCheck, summary: str) -> T:
    run = current_run()
    deadline = run.policy.waits.backup
    waiting = poll(activity, job, summary, deadline, pace=Pace.BRISK)
    try:
        # Once Google is going to stop the VM, a cancel must not take its files away too.
        return await (waiting if run.committed else run.unless_cancelled(waiting))
    except Overdue as late:
        cause = f"The guest had not finished after {spoken(deadline)} ({late.summary})."
        raise CallFailed("guest_overdue", cause, "Raise deadlines.backup, or give it less to do.") from None
