"""Work inside a VM."""

from datetime import UTC, datetime, timedelta
from typing import TypeVar

from temporalio import workflow

from fleetmend.activities.guest.activities import GuestActivities
from fleetmend.contracts.backups import Backup, BackupSpec, CheckResult, GuestCommand, GuestJob, SiteCheck
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.machines import Machine
from fleetmend.workflows.engine.calls import Activity, PollRate, poll
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallFailed, Overdue
from fleetmend.workflows.maintenance.place import Place

T = TypeVar("T")


def backup_spec(vm: Machine, name: str, at: datetime | None = None, **changes: object) -> BackupSpec:
    # The start time survives a Reset, so a run that is reset finds its own backup.
    started = (at or workflow.info().workflow_start_time).astimezone(UTC)
    return current_run().policy.backup.spec_for(vm, f"{started:%Y%m%dT%H%M%S.%f}Z-{name}").model_copy(update=changes)


def guest_job(
    vm: Machine, node: str | None, spec: BackupSpec, backup: Backup | None = None, **more: object
) -> GuestJob:
    """Each has an id of its own, so that no answer to an earlier one passes for its answer."""
    run = current_run()
    job = GuestJob(pool=run.policy.pool, vm=vm, node=node, spec=spec, patience=run.policy.waits.guest)
    return job.model_copy(update={"backup": backup, "check_id": f"{workflow.now():%Y%m%dT%H%M%S%f}", **more})


async def wait_for_guest(
    activity: Activity[T], job: GuestJob | SiteCheck, summary: str, *, despite_cancel: bool = False
) -> T:
    run = current_run()
    deadline = run.policy.waits.backup
    waiting = poll(activity, job, summary, deadline, pace=PollRate.FAST)
    try:
        # Once Google is going to stop the VM, a cancel must not take its files away too.
        return await (waiting if run.committed or despite_cancel else run.unless_cancelled(waiting))
    except Overdue as late:
        cause = f"The guest had not finished after {spoken(deadline)} ({late.summary})."
        raise CallFailed("guest_overdue", cause, "Raise deadlines.backup, or give it less to do.") from None


async def run_in_guest(
    place: Place, command: str, *arguments: str, timeout: timedelta = timedelta(minutes=10)
) -> CheckResult:
    """Runs one of the runbook's `guest_commands`, as the site's check is run. `arguments` reach it as $1, $2.

    It must be safe to repeat, since a retry runs it again. Put one that is not into the `act` of `disrupt`.
    """
    policy = current_run().policy
    job = GuestCommand(
        pool=policy.pool,
        vm=place.vm,
        node=place.machine.node,
        check_id=workflow.uuid4().hex,
        patience=policy.waits.guest,
        name=command,
        arguments=arguments,
        timeout=timeout,
    )
    return await wait_for_guest(GuestActivities.run_guest_command, job, f"Run {command} on {place.vm.name}")


def new_check_id() -> str:
    return f"{workflow.now():%Y%m%dT%H%M%S%f}"
