"""Whether the installed code can carry on with the runs that are open. Replaying calls no activity."""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass

from temporalio.client import Client
from temporalio.worker import Replayer

from fleetmend.contracts.converter import data_converter
from fleetmend.contracts.names import RECORD, TASK_QUEUE, quoted
from fleetmend.contracts.text import shortened
from fleetmend.workers.interceptors import FleetmendInterceptor
from fleetmend.workers.registry import workflow_classes
from fleetmend.workers.sandbox import workflow_runner


@dataclass(frozen=True)
class Replayed:
    run_id: str
    problem: str | None


def replayer(*, distrust_ours: bool = False) -> Replayer:
    return Replayer(
        workflows=workflow_classes(),
        data_converter=data_converter,
        workflow_runner=workflow_runner(distrust_ours=distrust_ours),
        interceptors=[FleetmendInterceptor()],
    )


async def replay_open_runs(client: Client) -> AsyncIterator[Replayed]:
    """The guard, the intakes, the records and the notices too."""
    queues = f"TaskQueue STARTS_WITH {quoted(TASK_QUEUE)} OR WorkflowId STARTS_WITH '{RECORD}.'"
    ours = f"({queues}) AND ExecutionStatus = 'Running'"
    async with replayer().workflow_replay_iterator(client.list_workflows(ours).map_histories()) as results:
        async for result in results:
            failure = result.replay_failure
            yield Replayed(result.history.workflow_id, _gist(failure) if failure else None)


def _gist(failure: Exception) -> str:
    """The SDK quotes the whole of a Rust structure."""
    message = re.search(r'message: "((?:[^"\\]|\\.)+)"', str(failure))
    return shortened(message[1] if message else str(failure), 400)
