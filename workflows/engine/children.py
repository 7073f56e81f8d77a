"""Starting another run or a notice, which outlives this one."""

import hashlib
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import FailureError, WorkflowAlreadyStartedError

from fleetmend.contracts.names import HOST_MEMO, NOTICE, STATUS_MEMO, UI_GUIDE
from fleetmend.contracts.notices import Notice
from fleetmend.contracts.requests import Request
from fleetmend.workflows.engine.tasks import left_running_if_cancelled, may_fail_unheard

MOST_NEW_RUNS = 25
"""Of one sweep. More than the default breaker admits, so that a site-wide false alarm trips it."""
_LONGEST_INCIDENT = 120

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


async def announce(notice: Notice) -> str | None:
    """Has the notice delivered, unless one of its incident and kind already was. Returns its id, or None if so."""
    return await left_running_if_cancelled(_start_notice(notice))


async def _start_notice(notice: Notice) -> str | None:
    notice_id = _id_of(notice)
    try:
        child = await workflow.start_child_workflow(
            NOTICE,
            notice,
            id=notice_id,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
        )
    except WorkflowAlreadyStartedError:
        return None
    except FailureError as error:
        workflow.logger.error("The notice %s was not started: %s", notice_id, error)
        return None
    may_fail_unheard(child)
    return notice_id


def _id_of(notice: Notice) -> str:
    incident = notice.incident
    if len(incident.encode()) > _LONGEST_INCIDENT:
        # Temporal would fail the caller's workflow task on a long id.
        incident = hashlib.sha256(incident.encode()).hexdigest()[:32]
    return f"{NOTICE}.{incident}.{notice.event}"
