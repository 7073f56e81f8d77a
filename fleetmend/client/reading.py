"""A run's status from what Temporal stores about it, which needs no worker."""

from typing import Any

from temporalio.client import WorkflowExecution, WorkflowExecutionDescription, WorkflowExecutionStatus

from fleetmend.contracts.names import STATUS_MEMO
from fleetmend.contracts.results import NodeState, Outcome, Phase, RunStatus


async def status_of(execution: WorkflowExecution) -> RunStatus:
    memo: dict[str, Any] = await execution.memo_value(STATUS_MEMO, {})
    known = {"run_id": execution.id, "runbook": execution.workflow_type, "started_at": execution.start_time}
    status = RunStatus.model_validate({"target": "", "summary": "Waiting for a worker."} | memo | known)
    if execution.status in (None, WorkflowExecutionStatus.RUNNING):
        # The memo may be a moment ahead of the run's end.
        return status.model_copy(update={"outcome": None, "reason": None})
    return status if status.outcome is not None else _cut_short(status, execution)


def _cut_short(status: RunStatus, execution: WorkflowExecution) -> RunStatus:
    """A run that Temporal ended from outside, so that none of its own tidying up was done."""
    how = execution.status.name.lower() if execution.status else "ended"
    return status.model_copy(
        update={
            "outcome": Outcome.NEEDS_HUMAN if status.node_state is NodeState.HELD else Outcome.STOPPED,
            "reason": how,
            "phase": Phase.DONE,
            "gate": None,
            "summary": f"The run was ended in Temporal ({how}) at this point: {status.summary}",
            "next_step": "Look at the machine: anything that was sent goes on, and nobody follows it.",
        }
    )


def progress_of(description: WorkflowExecutionDescription) -> str | None:
    """What the last look of the step in hand saw, such as how much has been copied."""
    for pending in description.raw_description.pending_activities:
        if pending.last_failure.HasField("application_failure_info"):
            return pending.last_failure.message
    return None
