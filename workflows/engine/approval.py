"""Asking a person."""

import asyncio
import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from temporalio import workflow

from fleetmend.contracts.durations import spoken
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.policy import BackupNeed, Policy, PolicyQuery
from fleetmend.contracts.requests import VmRequest
from fleetmend.contracts.results import Answer, Gate, Phase
from fleetmend.workflows.engine.calls import load_policies
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import NeedsHuman, Stopped
from fleetmend.workflows.engine.notices import how_to_answer, tell_of_gate


@dataclass(frozen=True)
class Question:
    action: str
    identity: str
    data_at_risk: str
    always: bool = False
    """Whether it is asked even in mode auto."""
    may_waive_backup: bool = False
    waives_backup: bool = False


@contextlib.contextmanager
def asking(question: Question) -> Iterator[Gate]:
    run = current_run()
    asked = (question.action, question.identity, question.data_at_risk)
    gate = run.gatekeeper.open(*asked, run.policy.waits.approval, question.may_waive_backup, question.waives_backup)
    run.board.set(gate=gate)
    run.board.show(
        Phase.AWAITING_APPROVAL,
        f"Waiting for approval: {question.action}",
        how_to_answer(gate),
    )
    telling = asyncio.create_task(tell_of_gate(gate)) if run.policy.notifies else None
    try:
        yield gate
    finally:
        if telling is not None:
            telling.cancel()
        run.gatekeeper.close()
        run.board.set(gate=None)


def refusal(answer: Answer) -> str:
    return f"{answer.by} said no" + (f" ({answer.note})" if answer.note else "")


def needs_approval(question: Question) -> bool:
    run = current_run()
    lapsed = workflow.now() - run.policy.waits.approval_lasts
    approved = any(a.approved and a.action == question.action and a.at >= lapsed for a in run.gatekeeper.answers)
    return (question.always or run.mode is not Mode.AUTO) and not approved


async def approved_if_needed(question: Question, *, withdrawn: Callable[[], bool] = bool) -> None:
    """Returns with no answer, too, once the question is `withdrawn`."""
    run = current_run()
    keeper, waits = run.gatekeeper, run.policy.waits
    run.stop_if_cancelled()
    if not needs_approval(question):
        return
    with asking(question) as gate, contextlib.suppress(asyncio.TimeoutError):
        await workflow.wait_condition(
            lambda: run.called_off or keeper.gate is None or withdrawn(),
            timeout=waits.approval,
            timeout_summary="Wait for approval: see the User Metadata tab",
        )
    run.stop_if_cancelled()
    if withdrawn():
        return
    answer = keeper.answer_to(gate)
    if answer is None:
        summary = f"Nobody answered within {spoken(waits.approval)}, so this was not done: {question.action}"
        raise NeedsHuman("approval_expired", summary, "Run this again and approve it, if the fault is still there.")
    if not answer.approved:
        raise Stopped("rejected", f"{refusal(answer)} to this: {question.action}")


async def require_leave_to_act() -> None:
    """Reads the config again, since it may have become stricter while the run waited."""
    run = current_run()
    vm = run.board.status.target if isinstance(run.request, VmRequest) else None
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
