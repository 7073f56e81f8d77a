"""A run's side of the intake: the decision on its incident, and saying how it ended."""

import contextlib
from datetime import timedelta

from temporalio import workflow
from temporalio.exceptions import FailureError

from fleetmend.contracts.alerts import Disposition
from fleetmend.contracts.intake import IncidentDecision, RunEnded
from fleetmend.workflows.engine.ends import End, NeedsHuman, NothingToDo, Refused

# Long enough for a worker to find that the intake was terminated.
_MOST_TRIES, _BETWEEN_TRIES = 8, timedelta(seconds=20)


def end_for(decision: IncidentDecision) -> End | None:
    ends = {Disposition.BYSTANDER: NothingToDo, Disposition.SHARED_FAULT: NeedsHuman, Disposition.STORM: Refused}
    return ends[decision.fate](decision.fate, decision.summary, decision.next_step) if decision.fate in ends else None


async def tell_intake(intake: str, ended: RunEnded) -> None:
    for _ in range(_MOST_TRIES):
        with contextlib.suppress(FailureError):
            return await workflow.get_external_workflow_handle(intake).signal("run_ended", ended)
        if not ((ended.stopped or ended.unanswered) and workflow.patched("await-the-intakes-successor")):
            break
        await workflow.sleep(_BETWEEN_TRIES, summary="Wait for the intake's successor")
    return None
