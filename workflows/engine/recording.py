"""A run's line in its machine's record. What it sends is written there by the sending activity itself."""

import contextlib
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from fleetmend.activities.records import write_own_line
from fleetmend.contracts.names import MACHINE_MEMO, RECORD_QUEUE
from fleetmend.contracts.records import LineOrder
from fleetmend.contracts.results import Result
from fleetmend.workflows.engine.tasks import may_fail_unheard

_PATCH = "machine-record"


def open_line(key: str) -> None:
    """In the background, so that no cordon waits for it."""
    if key and workflow.patched(f"{_PATCH}-opened"):
        workflow.upsert_memo({MACHINE_MEMO: key})
        may_fail_unheard(_write(LineOrder(key=key)))


async def close_line(key: str, result: Result) -> None:
    if key and workflow.patched(f"{_PATCH}-closed"):
        # If this is lost, the record closes the line itself.
        with contextlib.suppress(ActivityError):
            await _write(LineOrder(key=key, result=result))


def _write(entry: LineOrder) -> workflow.ActivityHandle[None]:
    return workflow.start_activity(
        write_own_line,
        entry,
        summary="Write in the machine's record",
        task_queue=RECORD_QUEUE,
        start_to_close_timeout=timedelta(seconds=10),
        retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=10), maximum_attempts=8),
    )
