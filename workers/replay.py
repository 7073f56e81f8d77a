"""Whether the installed code can carry on with the runs that are open. Replaying calls no activity."""

import re
from collections.abc import AsyncIterator
from dataclasses import dataclass
from importlib.metadata import version

from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowHistory
from temporalio.worker import Replayer
from temporalio.workflow import NondeterminismError

from fleetmend.contracts.converter import data_converter
from fleetmend.contracts.names import RECORD, TASK_QUEUE, quoted
from fleetmend.contracts.text import shortened
from fleetmend.workers.interceptors import FleetmendInterceptor
from fleetmend.workers.registry import runbooks, workflow_classes
from fleetmend.workers.sandbox import workflow_runner

BUILD = f"fleetmend {version('fleetmend')}"
"""Temporal notes it beside each step that a worker takes. The first release did not say."""


@dataclass(frozen=True)
class Replayed:
    run_id: str
    problem: str | None
    is_handed_over: bool = False
    """Whether a new worker would start a successor for it, so that the problem is none."""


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
            handed_over = no_longer_replays(failure) and _gets_a_successor(result.history)
            yield Replayed(result.history.workflow_id, _gist(failure) if failure else None, handed_over)


def _gets_a_successor(history: WorkflowHistory) -> bool:
    """From the first new worker. One on a command's own queue would wait for that command."""
    queue = history.events[0].workflow_execution_started_event_attributes.task_queue.name
    return queue == TASK_QUEUE and all(map(may_be_handed_over, history.events))


def may_be_handed_over(event: HistoryEvent) -> bool:
    """Must hold for a run's every event: it is of a built-in runbook, and only earlier releases have worked on it."""
    if runbook := event.workflow_execution_started_event_attributes.workflow_type.name:
        # A site's runbook that does not replay has more likely been changed by the site.
        return runbook in runbooks() and runbooks()[runbook].__module__.startswith("fleetmend.")
    return is_earlier(event.workflow_task_completed_event_attributes.worker_version.build_id)


def no_longer_replays(failure: Exception | None) -> bool:
    """Any other failure may be this machine's, such as a pause that the SDK takes for a deadlock."""
    return isinstance(failure, NondeterminismError) or "Failed decoding arguments" in str(failure)


def is_earlier(build: str) -> bool:
    def numbers(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", text)[:3]]

    return not build.startswith("fleetmend ") or numbers(build) < numbers(BUILD)


def _gist(failure: Exception) -> str:
    """The SDK quotes the whole of a Rust structure."""
    message = re.search(r'message: "((?:[^"\\]|\\.)+)"', str(failure))
    return shortened(message[1] if message else str(failure), 400)
