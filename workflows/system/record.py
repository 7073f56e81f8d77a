"""A machine's record: one workflow per machine, which keeps it past retention. Its judgement is diagnosis/records."""

import asyncio
import contextlib
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError

from fleetmend.activities.records import read_open_lines
from fleetmend.client.records import WRITE
from fleetmend.contracts.names import RECORD
from fleetmend.contracts.records import MachineRecord, RunLine
from fleetmend.diagnosis.records import bounded

# Few, because every reader fetches the whole history.
MOST_WRITES = 12
# Well within the shortest retention, which is a day.
_CHECK_OPEN_LINES_AFTER = timedelta(hours=4)


@workflow.defn(name=RECORD)
class RecordKeeper:
    """Readers take the input and the signals from the history, so all else that it learns goes into its next input."""

    @workflow.init
    def __init__(self, record: MachineRecord) -> None:
        self._record, self._writes = record, 0

    @workflow.run
    async def run(self, record: MachineRecord) -> None:
        await workflow.wait_condition(lambda: self._is_full() or bool(self._record.open_lines))
        with contextlib.suppress(asyncio.TimeoutError):
            await workflow.wait_condition(self._is_full, timeout=_CHECK_OPEN_LINES_AFTER)
        if self._record.open_lines:
            with contextlib.suppress(ActivityError):  # the next execution tries again
                lines = await workflow.execute_activity(
                    read_open_lines,
                    record.key,
                    start_to_close_timeout=timedelta(seconds=30),
                    retry_policy=RetryPolicy(maximum_attempts=3),
                )
                self._record = self._record.with_lines(lines)
        workflow.continue_as_new(bounded(self._record).model_dump(mode="json", exclude_defaults=True))

    def _is_full(self) -> bool:
        return self._writes >= MOST_WRITES

    @workflow.signal(name=WRITE)
    def write(self, lines: list[RunLine]) -> None:
        self._record, self._writes = self._record.with_lines(lines), self._writes + max(len(lines), 1)
