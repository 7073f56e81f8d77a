"""Telling of Slurm jobs that a drain suspends, since nothing else shows why they stand still."""

import asyncio

from fleetmend.activities.schedulers.activities import SchedulerActivities
from fleetmend.contracts.text import some
from fleetmend.diagnosis.drain_plan import how_to_free
from fleetmend.workflows.engine.calls import call
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallFailed
from fleetmend.workflows.maintenance.marks import Marks

_PATIENCE_SECONDS = 60


async def say_what_stays_suspended(marks: Marks) -> None:
    """Looks afresh, since Slurm requeues a job when a VM stops."""
    if not (marks.suspends_jobs or marks.suspended):
        return
    looking = call(SchedulerActivities.list_workloads, marks.claim, "Look for jobs that are still suspended")
    try:
        # Slurm being down must not hold up the call for a person.
        work = await asyncio.wait_for(looking, _PATIENCE_SECONDS)
        jobs, verb = work.suspended, "is still"
    except (CallFailed, TimeoutError):
        jobs, verb = marks.suspended, "may still be"
    if jobs:
        current_run().display.notes.append(
            f"Job {some(each.job for each in jobs)} {verb} suspended on all its nodes, and stays so while fleetmend "
            f"holds one of them. {how_to_free(jobs)}"
        )
