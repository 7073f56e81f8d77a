"""What other executions have done to the same machine, read from Temporal's list of runs.

The list lags a little, so this narrows the window for two runs that start together and is not a lock.
"""

from collections.abc import AsyncIterator

from temporalio import activity
from temporalio.client import WorkflowExecution
from temporalio.service import RPCError

from fleetmend.activities.errors import Transient
from fleetmend.activities.kinds import read
from fleetmend.contracts import names
from fleetmend.contracts.acts import Intent
from fleetmend.contracts.results import Phase


async def _others(target: str, condition: str = "") -> AsyncIterator[WorkflowExecution]:
    query = f"{names.TARGET.name} = {names.quoted(target)}{condition}"
    try:
        async for execution in activity.client().list_workflows(query):
            if execution.run_id != activity.info().workflow_run_id:
                yield execution
    except RPCError as error:
        raise Transient("temporal_unavailable", f"Temporal cannot list runs: {error.message}") from None


async def earlier_intents(target: str) -> list[Intent]:
    """Called inside the activity that sends, because a Reset would replay an answer got before it."""
    return [
        intent
        async for execution in _others(target)
        for intent in await execution.memo_value(names.INTENTS_MEMO, [], type_hint=list[Intent])
    ]


@read
async def find_run_ahead(target: str) -> str | None:
    """The id of another open run that has this machine, or started first and may take it."""
    info = activity.info()
    assert info.workflow_id is not None
    ours = await activity.client().get_workflow_handle(info.workflow_id).describe()
    async for other in _others(target, " AND ExecutionStatus = 'Running'"):
        phase = other.typed_search_attributes.get(names.PHASE)
        if other.id == ours.id or other.id.endswith(".plan") or phase == Phase.DONE:
            continue
        if phase != Phase.ASSESSING or (other.start_time, other.id) < (ours.start_time, ours.id):
            return other.id
    return None
