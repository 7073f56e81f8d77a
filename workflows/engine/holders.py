"""Who holds what at the guard, and what a run still holds there although a Reset has made it forget."""

import contextlib
from typing import Any

from temporalio import workflow

from fleetmend.activities.guard.leases import read_guard
from fleetmend.activities.other_runs import find_own_calls
from fleetmend.contracts.guard_status import GuardQuestion, GuardStatus
from fleetmend.contracts.records import OwnCallsQuery
from fleetmend.contracts.results import NodeState, Result
from fleetmend.workflows.engine import commands
from fleetmend.workflows.engine.calls import call
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallFailed, End, NeedsHuman


async def ask_the_guard(summary: str, **narrowed_to: Any) -> GuardStatus | None:
    """The keywords are a `GuardQuestion`'s."""
    return await call(read_guard, GuardQuestion(guard=current_run().policy.guard, **narrowed_to), summary)


async def with_forgotten_holds(result: Result) -> Result:
    """Taken back to before its ask, a run may end early, and would call a machine untouched that it has cordoned."""
    run, info, guard = current_run(), workflow.info(), None
    is_certain = run.found_own_trail and run.node_state is NodeState.UNTOUCHED
    is_possible = run.may_have_been_reset and run.node_state is not NodeState.HELD and bool(run.candidates)
    if not (is_certain or (is_possible and workflow.patched("ask-for-forgotten-holds"))):
        return result
    with contextlib.suppress(CallFailed):
        guard = await ask_the_guard("Ask the guard what this run held before its Reset", run_id=info.workflow_id)
    for holder in guard.holders if guard else ():
        is_ours = holder.run_id == info.workflow_id and holder.since >= info.workflow_start_time
        if is_ours and holder.state != "waiting" and holder.machine not in run.accounted_for:
            name = holder.node or holder.machine
            run.node_state = NodeState.HELD
            run.display.notes.append(f"Before it was reset, this run took {name} out of service, and it stays so.")
            run.display.afterwards = f"{commands.command('release', name)} checks it and gives it back."
            if holder.disrupting and workflow.patched("forgotten-turn-needs-a-person"):
                end = _in_doubt(name, result.summary)
                ending = {"reason": end.reason, "summary": end.summary, "next_step": end.next_step}
                result = result.model_copy(update=ending | {"outcome": end.outcome})
    return result


async def doubt_after_a_reset(name: str, end: End) -> NeedsHuman | None:
    """For a run that ends early as if it had done nothing. What it ends for may be the work of its own call."""
    run = current_run()
    if run.committed or isinstance(end, NeedsHuman) or not run.must_look_back("look-for-forgotten-calls"):
        return None
    query = OwnCallsQuery(key=run.machine_key, began_at=workflow.info().workflow_start_time)
    with contextlib.suppress(CallFailed):
        if not await call(find_own_calls, query, "Look for calls from before the Reset"):
            return None
    return _in_doubt(name, end.summary)


def _in_doubt(name: str, why_it_ends: str) -> NeedsHuman:
    summary = f"The run was reset, and has lost track of what it may have sent for {name}. {why_it_ends}"
    return NeedsHuman("outcome_unknown", summary, f"Look at {name}: a repair may be under way.")
