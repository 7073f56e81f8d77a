"""Starting another run, which outlives this one."""

from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.exceptions import WorkflowAlreadyStartedError

from fleetmend.contracts.names import HOST_MEMO, STATUS_MEMO, UI_GUIDE
from fleetmend.contracts.requests import Request
from fleetmend.workflows.engine.context import may_fail_unheard

MOST_NEW_RUNS = 25
"""Of one sweep. More than the default breaker admits, so that a site-wide false alarm trips it."""

Child = workflow.ChildWorkflowHandle[Any, Any]


def has_own_worker() -> bool:
    """Whether only the command that started this run serves its queue, and so its children's."""
    return workflow.memo_value(HOST_MEMO, None) is not None


async def start_child(
    request: Request, memo: Mapping[str, Any], *, timeout: timedelta | None = None, run_id: str | None = None
) -> Child | None:
    """None if it is open already."""
    try:
        child = await workflow.start_child_workflow(
            request.runbook,
            request.model_dump(mode="json", exclude_none=True),
            id=run_id or request.run_id,
            memo={STATUS_MEMO: {"target": request.target}, **memo},
            execution_timeout=timeout,
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
            static_summary=f"{request.runbook} for `{request.target}`",
            static_details=UI_GUIDE,
        )
    except WorkflowAlreadyStartedError:
        return None
    may_fail_unheard(child)
    return child
