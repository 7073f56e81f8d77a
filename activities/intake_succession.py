"""What a new intake takes up from one that was terminated."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from temporalio import activity
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.history.v1 import WorkflowExecutionSignaledEventAttributes as Signal
from temporalio.client import WorkflowExecutionStatus
from temporalio.common import RawValue
from temporalio.service import RPCError

from fleetmend.activities.errors import Transient
from fleetmend.activities.guard.leases import reaching_the_guard
from fleetmend.activities.kinds import read
from fleetmend.client.connection import TIMEOUT
from fleetmend.client.guard import earlier_executions, inquire
from fleetmend.contracts.intake import IntakeHandover

# Temporal refuses every query to a workflow whose last task kept failing, and termination does not change that.
_WAS_STUCK = "Workflow Task in failed state"


@read
async def take_up_intake() -> IntakeHandover:
    """Its state. The signals that it had not read are sent on, since there may be more than one payload holds."""
    client, info = activity.client(), activity.info()
    intake, left, signals = info.workflow_id or "", IntakeHandover(files={}), list[Signal]()
    with reaching_the_guard():
        for earlier in await earlier_executions(client, intake, info.workflow_run_id):
            if earlier.status is WorkflowExecutionStatus.CONTINUED_AS_NEW:
                raise Transient("intake_unlisted", "Temporal does not list the intake's last execution yet.")
            found, unread = await _left_by(intake, earlier.run_id)
            left, signals = (
                IntakeHandover(files=found.files, forgetful=left.forgetful or found.forgetful),
                unread + signals,
            )
            if left.files:
                break
        successor = client.get_workflow_handle(intake, run_id=info.workflow_run_id)
        for signal in signals:
            await successor.signal(
                signal.signal_name, args=[*map(RawValue, signal.input.payloads)], rpc_timeout=TIMEOUT
            )
    return left


async def _left_by(intake: str, execution: str) -> tuple[IntakeHandover, list[Signal]]:
    client, handover = activity.client(), None
    events = (await client.get_workflow_handle(intake, run_id=execution).fetch_history()).events
    if any(event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED for event in events):
        # A query replays a workflow even after its termination.
        try:
            handover = await inquire(client, intake, "bequest", IntakeHandover, execution=execution)
        except RPCError as error:
            if _WAS_STUCK not in error.message:
                raise
    started_runs = any(e.event_type == EventType.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_INITIATED for e in events)
    if handover is None:
        # It cannot say, so all that it was ever given is read again.
        handover = IntakeHandover(files=await _first_state(events), forgetful=started_runs)
    seen, unread = Counter[str](), []
    for signal in (event.workflow_execution_signaled_event_attributes for event in events):
        seen[signal.signal_name] += 1
        if signal.signal_name and seen[signal.signal_name] > handover.signals.get(signal.signal_name, 0):
            unread.append(signal)
    return handover, unread


async def _first_state(events: Sequence[HistoryEvent]) -> dict[str, Any]:
    """Handed over, or taken up from a predecessor, which Temporal may have deleted since."""
    decode = activity.client().data_converter.decode
    taking_up = {
        event.event_id
        for event in events
        if event.activity_task_scheduled_event_attributes.activity_type.name == take_up_intake.__name__
    }
    for done in (event.activity_task_completed_event_attributes for event in events):
        if done.scheduled_event_id in taking_up:
            return IntakeHandover.model_validate((await decode(done.result.payloads))[0]).files
    given = events[0].workflow_execution_started_event_attributes.input.payloads
    return dict((await decode(given[1:2]))[0] or {}) if given[1:] else {}
