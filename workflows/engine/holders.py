"""Who holds what at the guard, and what a run still holds there although a Reset has made it forget."""

import contextlib
from typing import Any

from temporalio import workflow

from fleetmend.activities.guard.leases import read_guard
from fleetmend.contracts.guard_status import GuardQuestion, GuardStatus
from fleetmend.contracts.results import NodeState, Outcome, Result
from fleetmend.workflows.engine import commands
from fleetmend.workflows.engine.calls import call
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallFailed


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
                result = _in_doubt(result, name)
    return result


def _in_doubt(result: Result, name: str) -> Result:
    """What it had begun under its turn may be going on, and this run is not following it."""
    summary = f"The run was reset while it was disrupting {name}, and cannot go on from there. {result.summary}"
    ending = {"outcome": Outcome.NEEDS_HUMAN, "reason": "outcome_unknown", "summary": summary}
    return result.model_copy(update=ending | {"next_step": f"Look at {name}: a repair may be under way."})
