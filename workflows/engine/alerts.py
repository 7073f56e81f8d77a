"""A run's side of the intake: the alerts behind it, the ruling on its incident, and saying how it ended."""

import asyncio
import contextlib
from datetime import datetime, timedelta

from temporalio import workflow
from temporalio.exceptions import FailureError

from fleetmend.contracts.alerts import Disposition, Fault
from fleetmend.contracts.durations import moment
from fleetmend.contracts.intake import Alerted, IncidentDecision, RunEnded
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.results import NodeState, Outcome, Phase, Result
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import End, NeedsHuman, NothingToDo, Refused

# In real time whatever `speedup` says. Waits are counted, not timed, since the worker may have been away.
_ONE_WAIT = timedelta(minutes=5)
_MOST_WAITS = 12
_STOPPED_BY = (
    Disposition.STORM,
    "breaker_tripped",
    "budget_full",
    "paused",
    "queue_full",
    "guard_silent",
    "intent_open",
)
# Long enough for a worker to find that the intake was terminated.
_MOST_TRIES, _BETWEEN_TRIES = 8, timedelta(seconds=20)


def describe_evidence(fault: Fault) -> str:
    code = "" if fault.xid is None else f", {fault.cause}"
    gpus = f", on {fault.gpus[0] if len(fault.gpus) == 1 else f'{len(fault.gpus)} GPUs'}" if fault.gpus else ""
    return f"{fault.name}{code} from {fault.source}{gpus}, since {moment(fault.evidence_at)}. {fault.summary}".strip()


def end_for(ruling: IncidentDecision) -> End | None:
    ends = {Disposition.BYSTANDER: NothingToDo, Disposition.SHARED_FAULT: NeedsHuman, Disposition.STORM: Refused}
    return ends[ruling.fate](ruling.fate, ruling.summary, ruling.next_step) if ruling.fate in ends else None


async def await_ruling() -> None:
    """Returns at once unless the run is the first of an incident that is still open. No answer means no."""
    run = current_run()
    if run.alerted is None or not run.alerted.awaits_ruling:
        return None
    if run.ruling is None:
        run.board.show(Phase.CORRELATING, "Waiting to see whether its neighbours alert too.")
    for _ in range(_MOST_WAITS):
        with contextlib.suppress(asyncio.TimeoutError):
            if run.ruling is None:
                await workflow.wait_condition(
                    lambda: run.ruling is not None or run.called_off,
                    timeout=_ONE_WAIT,
                    timeout_summary="Wait for the correlation window",
                )
            return run.stop_if_cancelled()
    summary = "The intake never said whether other machines had alerted too, so nothing was drained or sent."
    raise NeedsHuman("intake_silent", summary, "See `fleetmend status --alerts`, then start a run by hand.")


def ask_if_an_echo(repaired_at: datetime | None) -> None:
    """A second report would be of a healthy host."""
    run = current_run()
    if run.may_be_an_echo and repaired_at and run.evidence_at - repaired_at < run.policy.cooldown:
        run.lower_mode(Mode.APPROVE)
        run.evidence.append(f"Its host was repaired at {moment(repaired_at)}, and this alert may be an echo.")


async def report_to_intakes(result: Result) -> None:
    """Goes on until no alert has joined meanwhile: Temporal does not let a run end with a signal unread."""
    run = current_run()
    while run.unreported:
        alerted = run.unreported.pop(0)
        stopped = _is_stopped(alerted, result)
        joined = alerted.faults if alerted is not run.alerted else alerted.faults[1:]
        ended = RunEnded(
            machine=alerted.machine,
            incident=alerted.incident,
            outcome=result.outcome,
            reason=result.reason,
            observed=run.requested_mode is Mode.OBSERVE,
            settled_at=run.settled_at,
            unanswered=tuple(fault for fault in joined if not stopped and _is_unanswered(fault, result)),
            # The intake has kept those of a storm that it knew of.
            stopped=alerted.faults
            if stopped and not (result.reason == Disposition.STORM and alerted is run.alerted)
            else (),
            summary=result.summary[:400] if stopped else "",
        )
        await _tell_intake(alerted.intake, ended)


async def _tell_intake(intake: str, ended: RunEnded) -> None:
    for _ in range(_MOST_TRIES):
        with contextlib.suppress(FailureError):
            return await workflow.get_external_workflow_handle(intake).signal("run_ended", ended)
        if not ((ended.stopped or ended.unanswered) and workflow.patched("await-the-intakes-successor")):
            break
        await workflow.sleep(_BETWEEN_TRIES, summary="Wait for the intake's successor")
    return None


def _is_stopped(alerted: Alerted, result: Result) -> bool:
    """Whether the run leaves its machine in service for a reason that says nothing about the fault."""
    if result.outcome is Outcome.REFUSED:
        return result.reason in _STOPPED_BY or alerted.started_by is not None
    return result.reason == Disposition.SHARED_FAULT and result.node_state is not NodeState.HELD


def _is_unanswered(fault: Fault, result: Result) -> bool:
    run = current_run()
    if result.node_state is NodeState.HELD or result.outcome is Outcome.STOPPED:
        return False
    if run.ruling is not None and run.ruling.fate is not Disposition.STARTED:
        return run.ruling.fate is Disposition.BYSTANDER and not fault.knock_on
    if result.outcome is Outcome.REPAIRED:
        return run.settled_at is not None and fault.evidence_at > run.settled_at
    newer = result.outcome is Outcome.NOTHING_TO_DO and fault.evidence_at > run.evidence_at
    return newer or fault not in run.assessed_faults
