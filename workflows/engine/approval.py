"""Whether a run may go on: a person's approval, the config, and the intake's word on its incident."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from datetime import timedelta

from temporalio import workflow

from fleetmend.contracts.durations import spoken
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.policy import BackupNeed, Policy, PolicyQuery
from fleetmend.contracts.requests import VmRequest
from fleetmend.contracts.results import Answer, Gate, Phase, Question
from fleetmend.workflows.engine.calls import load_policies
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import NeedsHuman, Stopped
from fleetmend.workflows.engine.notices import how_to_answer, tell_of_gate

# In real time whatever `speedup` says. Waits are counted, not timed, since the worker may have been away.
_ONE_WAIT = timedelta(minutes=5)
_MOST_WAITS = 12


@contextlib.contextmanager
def asking(question: Question) -> Iterator[Gate]:
    run = current_run()
    gate = run.gates.open(question, run.policy.waits.approval)
    run.display.set(gate=gate)
    run.display.show(Phase.AWAITING_APPROVAL, f"Waiting for approval: {question.action}", how_to_answer(gate))
    telling = asyncio.create_task(tell_of_gate(gate)) if run.policy.notifies else None
    try:
        yield gate
    finally:
        if telling is not None:
            telling.cancel()
        run.gates.close()
        run.display.set(gate=None)


def refusal(answer: Answer) -> str:
    return f"{answer.by} said no" + (f" ({answer.note})" if answer.note else "")


def needs_approval(question: Question) -> bool:
    run = current_run()
    approved = run.gates.has_approved(question.action, run.policy.waits.approval_lasts)
    return (question.always or run.mode is not Mode.AUTO) and not (approved or run.gates.is_covered(question))


async def approved_if_needed(question: Question, *, withdrawn: Callable[[], bool] = bool) -> None:
    """Returns with no answer, too, once the question is `withdrawn`."""
    run = current_run()
    gates, waits = run.gates, run.policy.waits
    run.stop_if_cancelled()
    if not needs_approval(question):
        return
    with asking(question) as gate, contextlib.suppress(asyncio.TimeoutError):
        await workflow.wait_condition(
            lambda: run.called_off or gates.gate is None or withdrawn(),
            timeout=waits.approval,
            timeout_summary="Wait for approval: see the User Metadata tab",
        )
    run.stop_if_cancelled()
    if withdrawn():
        return
    answer = gates.answer_to(gate)
    if answer is None:
        summary = f"Nobody answered within {spoken(waits.approval)}, so this was not done: {question.action}"
        raise NeedsHuman("approval_expired", summary, "Run this again and approve it, if the fault is still there.")
    if not answer.approved:
        raise Stopped("rejected", f"{refusal(answer)} to this: {question.action}")


async def require_config_still_allows() -> None:
    """Reads the config again, since it may have become stricter while the run waited."""
    run = current_run()
    vm = run.target if isinstance(run.request, VmRequest) else None
    current, *_ = await load_policies(PolicyQuery(pool=run.policy.pool, vm=vm))
    run.lower_mode(current.mode)
    run.stop_if_cancelled()
    if run.mode is Mode.OBSERVE:
        summary = "The config's mode was lowered to observe, so the run did not act."
        raise Stopped("mode_lowered", summary, "Run this again once the mode allows it.")
    if not run.committed and (run.policy.no_drain > current.no_drain or _strictness(current) > _strictness(run.policy)):
        summary = "The config now asks for a backup or a drain that this run would not make, so the run did not act."
        raise Stopped("policy_tightened", summary, "Start a new run.")


def _strictness(policy: Policy) -> int:
    return -list(BackupNeed).index(policy.backup.need)


async def await_correlation() -> None:
    """Returns at once unless the run is the first of an incident that is still open. No answer means no."""
    run = current_run()
    if run.alerts.first is None or not run.alerts.first.awaits_ruling:
        return None
    if run.alerts.decision is None:
        run.display.show(Phase.CORRELATING, "Waiting to see whether its neighbours alert too.")
    for _ in range(_MOST_WAITS):
        with contextlib.suppress(asyncio.TimeoutError):
            if run.alerts.decision is None:
                await workflow.wait_condition(
                    lambda: run.alerts.decision is not None or run.called_off,
                    timeout=_ONE_WAIT,
                    timeout_summary="Wait for the correlation window",
                )
            return run.stop_if_cancelled()
    summary = "The intake never said whether other machines had alerted too, so nothing was drained or sent."
    raise NeedsHuman("intake_silent", summary, "See `fleetmend status --alerts`, then start a run by hand.")
