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
from fleetmend.contracts.acts import Trail
from fleetmend.contracts.machines import Vm
from fleetmend.contracts.results import Phase


async def _others(target: str, condition: str = "") -> AsyncIterator[WorkflowExecution]:
    query = f"{names.TARGET.name} = {names.quoted(target)}{condition}"
    try:
        async for execution in activity.client().list_workflows(query):
            if execution.run_id != activity.info().workflow_run_id:
                yield execution
    except RPCError as error:
        raise Transient("temporal_unavailable", f"Temporal cannot list runs: {error.message}") from None


async def earlier_trails(target: str) -> list[Trail]:
    """Newest first. The activity that sends calls this itself, because a Reset would replay an earlier answer."""
    trails = [
        await execution.memo_value(names.TRAIL_MEMO, None, type_hint=Trail) async for execution in _others(target)
    ]
    return sorted(filter(None, trails), key=lambda trail: trail.run_started_at, reverse=True)


@read
async def find_earlier_backup(vm: Vm) -> Trail | None:
    """The trail of another execution that backed up this VM since it last started."""
    boot = (vm.id, vm.last_start)
    trails = [t for t in await earlier_trails(vm.path) if t.backup and (t.vm.id, t.vm.last_start) == boot]
    return max(trails, key=lambda trail: (trail.finished, bool(trail.intents)), default=None)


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
