"""A run's line in its machine's record. What it sends is written there by the sending activity itself."""

import asyncio
import contextlib
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from fleetmend.activities.records import write_own_line
from fleetmend.contracts.names import MACHINE_MEMO, RECORD_QUEUE
from fleetmend.contracts.records import LineOrder
from fleetmend.contracts.results import Phase, Result
from fleetmend.workflows.engine.display import Display
from fleetmend.workflows.engine.tasks import may_fail_unheard

_PATCH = "machine-record"


def open_line(key: str, display: Display) -> None:
    """In the background, and once the run has something new to show, so that it takes no time from the cordon."""

    async def write_later(shown: str) -> None:
        await workflow.wait_condition(lambda: display.fields.summary != shown)
        if display.fields.phase is not Phase.DONE:
            await _write(LineOrder(key=key))

    if key and workflow.patched(f"{_PATCH}-opened"):
        workflow.upsert_memo({MACHINE_MEMO: key})
        may_fail_unheard(asyncio.create_task(write_later(display.fields.summary)))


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
