"""A run's status from what Temporal stores about it, which needs no worker."""

from typing import Any

from temporalio.api.failure.v1 import Failure
from temporalio.client import (
    Client,
    WorkflowExecution,
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowFailureError,
)
from temporalio.exceptions import ApplicationError

from fleetmend.contracts.converter import data_converter
from fleetmend.contracts.names import HOST_MEMO, QUIET, STATUS_MEMO
from fleetmend.contracts.results import CUT_SHORT, Hosting, NodeState, Outcome, Phase, Result, RunStatus


async def status_of(execution: WorkflowExecution) -> RunStatus:
    memo: dict[str, Any] = await execution.memo_value(STATUS_MEMO, {})
    known = {"run_id": execution.id, "runbook": execution.workflow_type, "started_at": execution.start_time}
    known["execution"] = execution.run_id
    status = RunStatus.model_validate({"target": "", "summary": "Waiting for a worker."} | memo | known)
    if execution.status in (None, WorkflowExecutionStatus.RUNNING):
        # The memo may be a moment ahead of the run's end.
        return status.model_copy(update={"outcome": None, "reason": None})
    return (
        status
        if status.outcome is not None
        else cut_short(status, execution.status.name.lower() if execution.status else "ended")
    )


def cut_short(status: RunStatus, how: str) -> RunStatus:
    """A run that Temporal ended from outside, so that none of its own tidying up was done."""
    then = f" `fleetmend retry {status.run_id}` takes it up where it stopped." if how in CUT_SHORT else ""
    return status.model_copy(
        update={
            "outcome": Outcome.NEEDS_HUMAN if status.node_state is NodeState.HELD else Outcome.STOPPED,
            "reason": how,
            "phase": Phase.DONE,
            "gate": None,
            "summary": f"The run was ended in Temporal ({how}) at this point: {status.summary}",
            "next_step": f"Anything that was sent goes on, and nobody follows it.{then}",
        }
    )


async def open_details(description: WorkflowExecutionDescription) -> dict[str, Any]:
    raw = description.raw_description
    hosting: Hosting | None = await description.memo_value(HOST_MEMO, None, type_hint=Hosting)
    failures = [step.last_failure for step in raw.pending_activities if step.HasField("last_failure")]
    # What the last look of the step in hand saw, such as how much has been copied.
    looks = [failure for failure in failures if failure.HasField("application_failure_info")]
    errors = [failure for failure in failures if failure.application_failure_info.type != "NotYet"]
    details = {
        "progress": "; ".join(sorted(look.message for look in looks if look.message != QUIET)),
        "error": "; ".join(sorted(error.message for error in errors)),
        "error_since": min(filter(None, map(_since, errors)), default=None),
        "cancel_requested": raw.workflow_extended_info.cancel_requested,
        "served_by": hosting and hosting.command,
    }
    return {key: value for key, value in details.items() if value}


def _since(error: Failure) -> str | None:
    said = data_converter.payload_converter.from_payloads(error.application_failure_info.details.payloads[:1])
    return said[0].get("since") if said and isinstance(said[0], dict) else None


def how_to_serve(status: RunStatus) -> str:
    command = status.details.get("served_by")
    if command:
        return f"Only its own command serves it: {command}"
    return "Start `fleetmend worker`. One that was started before this runbook was installed needs a restart."


async def stored_result(temporal: Client, run_id: str, execution_id: str) -> Result | None:
    handle = temporal.get_workflow_handle(run_id, run_id=execution_id, result_type=Result)
    try:
        result: Result = await handle.result(follow_runs=False)
    except WorkflowFailureError as error:
        if isinstance(error.cause, ApplicationError) and error.cause.type == Outcome.NEEDS_HUMAN:
            return Result.model_validate(error.cause.details[0])
        return None
    return result
