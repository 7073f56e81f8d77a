"""What the guard needs to know of the config, of the runs and of its own past."""

import asyncio
from datetime import UTC, datetime, timedelta

from temporalio import activity
from temporalio.client import WorkflowExecutionStatus

from fleetmend.activities.guard.leases import reaching_the_guard
from fleetmend.activities.kinds import read
from fleetmend.client.guard import describe, earlier_executions, inquire
from fleetmend.client.reading import status_of
from fleetmend.config.policy import limits_at
from fleetmend.config.settings import Config
from fleetmend.contracts.base import Record
from fleetmend.contracts.guard import HeldBy, RunSeen, Surroundings
from fleetmend.contracts.names import site_queue
from fleetmend.contracts.results import NodeState
from fleetmend.diagnosis.ledger.ledger import Ledger

_AT_ONCE = 10


class Inheritance(Record):
    had_predecessor: bool
    ledger: Ledger | None = None
    ended_at: datetime | None = None


class GuardActivities:
    def __init__(self, config: Config, workflow_queue: str) -> None:
        self._config = config
        self._workflow_queue = workflow_queue

    @read
    async def read_limits(self) -> Surroundings:
        config = self._config
        return Surroundings(
            limits=limits_at(config, datetime.now(UTC)),
            execution=activity.info().workflow_run_id or "",
            tick=max(timedelta(seconds=30) / config.speedup, timedelta(seconds=2)),
            remind_after=max(config.deadlines.held / config.speedup, timedelta(seconds=2)) if config.notify else None,
            swept_pools={
                name: site_queue(self._workflow_queue, pool.site)
                for name, pool in config.served_pools.items()
                if pool.has_scheduler
            },
            paced=True,
        )

    @read
    async def check_runs(self, holds: list[HeldBy]) -> list[RunSeen]:
        at, seen = datetime.now(UTC), list[RunSeen]()
        with reaching_the_guard():
            for first in range(0, len(holds), _AT_ONCE):
                seen += await asyncio.gather(*(_look_at(hold, at) for hold in holds[first : first + _AT_ONCE]))
        return seen

    @read
    async def find_inheritance(self) -> Inheritance:
        """The ledger of the execution before this one: a query replays a workflow even after its termination."""
        info = activity.info()
        guard = info.workflow_id or ""
        with reaching_the_guard():
            ended = await earlier_executions(activity.client(), guard, info.workflow_run_id)
            for earlier in ended:
                if earlier.status is WorkflowExecutionStatus.CONTINUED_AS_NEW:
                    # Whatever continued it is unreadable, and may have granted more.
                    break
                if ledger := await inquire(activity.client(), guard, "ledger", Ledger, execution=earlier.run_id):
                    return Inheritance(had_predecessor=True, ledger=ledger, ended_at=earlier.close_time)
        return Inheritance(had_predecessor=bool(ended))


async def _look_at(hold: HeldBy, at: datetime) -> RunSeen:
    # The latest execution, since after a Reset that is the one which carries on.
    latest = await describe(activity.client(), hold.run_id)
    if latest is None or latest.close_time is None:
        return RunSeen(hold_id=hold.hold_id, at=at, alive=latest is not None)
    ended_itself = latest.run_id == hold.execution and latest.status is WorkflowExecutionStatus.COMPLETED
    tidy = ended_itself and (await status_of(latest)).node_state is not NodeState.HELD
    return RunSeen(hold_id=hold.hold_id, at=at, alive=False, tidy=tidy)
