"""The one way to disturb a machine: approval → turn → drain → secure the data → check again → act once.

A `Disruption` supplies what is particular to one act. Whatever has lapsed by the last check is obtained again.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import datetime
from typing import Any, Generic, TypeVar, overload

from temporalio import workflow

from fleetmend.activities.guard.leases import LEASE_LOST
from fleetmend.contracts.guard import Lease
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.nodes import NodePhase
from fleetmend.contracts.results import Phase, Question
from fleetmend.diagnosis.backup_plan import BackupPlan
from fleetmend.workflows.engine.approval import (
    approved_if_needed,
    await_correlation,
    needs_approval,
    require_config_still_allows,
)
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallFailed, CallInDoubt, CallRefused, End, NeedsHuman, Stopped
from fleetmend.workflows.maintenance.draining import Drain
from fleetmend.workflows.maintenance.evidence import Evidence
from fleetmend.workflows.maintenance.inspection import require_unchanged
from fleetmend.workflows.maintenance.lease import GuardHold
from fleetmend.workflows.maintenance.local_ssd import LocalSsd
from fleetmend.workflows.maintenance.mandates import require_mandate
from fleetmend.workflows.maintenance.out_of_service import GONE, OutOfServiceNode
from fleetmend.workflows.maintenance.place import Place

T = TypeVar("T")

REPEAT_OFFENDER = "repeat_offender"
_MOST_ROUNDS = 20
_LONGEST_NOTED = 100


class Disruption(ABC, Generic[T]):
    only_moves_work = False
    """It keeps work off the machine and mends nothing, so a repeat offender needs no person for it."""
    always_asks = False
    drain_is_the_act = False
    checks_as_it_sends = False
    """Its activity looks at the machine itself, so no look is needed after the drain."""
    proves_itself = False
    """It finds out for itself what an earlier run has sent. Any other is noted, and a retry never repeats it."""
    persists = True
    """If not, `disrupt` returns None at the first hitch, for a caller that then judges the machine afresh."""

    def __init__(
        self,
        hold: GuardHold,
        drain: Drain | None = None,
        backup: LocalSsd | None = None,
        *,
        evidence: Evidence | None = None,
    ) -> None:
        """`evidence` is being saved meanwhile, and the act waits for that."""
        self.hold, self.drain, self.backup, self.evidence = hold, drain, backup, evidence
        if drain is not None:
            drain.backs_up = backup is not None

    async def cordon(self) -> None:
        """Comes first, and needs nobody's approval."""

    @abstractmethod
    async def question(self) -> Question: ...

    async def ask(self, question: Question) -> None:
        """Returns with no answer if the question is withdrawn."""
        await approved_if_needed(question)

    async def take_turn(self) -> bool:
        await self.hold.turn()
        return True

    async def is_due(self) -> bool:
        """A fresh look at the machine."""
        return True

    async def evict(self, drain: Drain) -> None:
        await drain.evict()

    async def save_evidence(self) -> None:
        if self.evidence is not None:
            await self.evidence.saved()

    @abstractmethod
    async def act(self, checked_at: datetime) -> T | None:
        """One attempt. None asks for another, after all the checks have been made again."""

    async def despite(self, end: End) -> T:
        """Raises `end`, unless the act turns out to have been done."""
        raise end

    def commits(self, done: T) -> bool:
        """Whether the run must now follow it to its end, whoever cancels."""
        return True


@overload
async def disrupt(disruption: Disruption[T], /) -> T | None: ...
@overload
async def disrupt(
    place: Place,
    service: OutOfServiceNode,
    act: Callable[[Lease], Awaitable[T]],
    *,
    action: str,
    risk: str,
    repairs: bool = False,
    backup: LocalSsd | None = None,
) -> T | None: ...
async def disrupt(
    place: Any,
    service: Any = None,
    act: Any = None,
    *,
    action: str = "",
    risk: str = "",
    repairs: bool = False,
    backup: LocalSsd | None = None,
) -> Any:
    """Takes a `Disruption`, or the parts of a plain one, whose `act` is called once the node is empty.

    `action` and `risk` are sentences for whoever approves. The activity that acts must first `confirm` the lease.
    `repairs` says that the act mends the machine's faults, so that older evidence of one is stale.
    """
    if not isinstance(place, Disruption):
        plain = _PlainDisruption(place, service, act, Question(action, place.vm.identity, risk), backup)
        return await plain.run(repairs=repairs)
    run, disruption = current_run(), place
    was_committed, number = run.committed, run.sent.next_number() if not disruption.proves_itself else None
    try:
        skipped = number is not None and await _was_sent_before(disruption, number)
        done = None if skipped else await _in_rounds(disruption, number)
    except Stopped as stop:
        if was_committed and disruption.persists and stop.reason not in GONE:
            # An earlier act of this run has left the machine half done.
            raise NeedsHuman(stop.reason, stop.summary, "Finish what the run began, or retry it.") from None
        raise
    if skipped or (done is not None and disruption.commits(done)):
        run.committed = True
        if disruption.backup is not None:
            disruption.backup.erasure_is_coming = True
    return done


def describe_disruption(place: Place, backup: BackupPlan | None, *, always_asks: bool = False) -> list[str | None]:
    """For a plan: what comes between the cordon and the backup."""
    ask = "Ask for approval, unless the mode is auto." if current_run().policy.mode is not Mode.AUTO else None
    ask = "Ask a person to approve, whatever the mode." if always_asks else ask
    ask = "Ask a person to approve, and to waive the backup." if backup and backup.declined else ask
    return [backup.describe_check() if backup else None, ask, place.describe_drain()]


async def adopt(node: OutOfServiceNode) -> None:
    """In place of `disrupt`, for an act that someone has sent already: the run can only follow it."""
    await node.cordon(NodePhase.REPAIRING)
    current_run().committed = True


def require_no_repeat(disruption: Disruption[Any]) -> None:
    """Mode auto never disrupts a repeat offender by itself. Whoever is asked about one is told."""
    offence = disruption.hold.repeat_offence
    if offence and current_run().mode is Mode.AUTO and not (disruption.only_moves_work or disruption.always_asks):
        summary = f"{offence} Another repair is unlikely to help, so none was asked for."
        again = " --again" * hasattr(current_run().request, "again")
        raise NeedsHuman(REPEAT_OFFENDER, summary, f"Find the cause. To go ahead even so, use --mode approve{again}.")


async def _was_sent_before(disruption: Disruption[Any], number: int) -> bool:
    """By the run that this one takes up."""
    if (earlier := current_run().sent.acts.get(number)) is None:
        return False
    await disruption.cordon()
    if not earlier.finished or earlier.action != (await disruption.question()).action[:_LONGEST_NOTED]:
        summary = f"An earlier run may have done this, so nothing more is done: {earlier.action}"
        raise NeedsHuman("outcome_unknown", summary, "Look at the machine. If it is still needed, start a new run.")
    return True


async def _act(disruption: Disruption[T], number: int | None, action: str, checked_at: datetime) -> T | None:
    if number is None:
        return await disruption.act(checked_at)
    run, backup = current_run(), disruption.backup
    calls_before = run.sent.calls_made

    def note(sent: bool | None) -> None:
        run.sent.note(number, action[:_LONGEST_NOTED], finished=sent)
        if backup is not None:
            backup.erasure_is_coming = sent is not None

    note(False)
    run.display.show(Phase.ACTING, action)
    try:
        done = await disruption.act(checked_at)
    except CallInDoubt as doubt:
        # This reason keeps the guard's note of the intent, also when the worker died.
        raise NeedsHuman("outcome_unknown", doubt.summary, doubt.next_step) from None
    except CallFailed as failure:
        if run.sent.calls_made > calls_before:
            raise NeedsHuman(
                "partly_done", f"Only a part of this was done: {action} {failure.summary}", "Finish it by hand."
            ) from None
        # After any other failure, the call itself may have done a part.
        if isinstance(failure, CallRefused) or failure.reason == LEASE_LOST:
            note(None)
        raise
    note(True if done is not None and disruption.commits(done) else None)
    return done


async def _in_rounds(disruption: Disruption[T], number: int | None) -> T | None:
    question, action, hitches = None, "", 0
    while hitches < _MOST_ROUNDS:
        try:
            try:
                if question is None:
                    action, question = await _take_out(disruption)
                checked_at = await _get_ready(disruption, question)
            except End as end:
                if isinstance(end, CallFailed) and end.reason == LEASE_LOST:
                    raise
                return await disruption.despite(end)
            done = await _act(disruption, number, action, checked_at) if checked_at else None
            if done is not None or not disruption.persists:
                return done
            if checked_at:
                continue
        except CallFailed as failure:
            # An act confirms its lease first, so neither of these has sent anything.
            was_busy = number is not None and isinstance(failure, CallRefused) and failure.reason == "guard_silent"
            if not (failure.reason == LEASE_LOST or was_busy) or not disruption.persists:
                raise
        hitches += 1
        # A turn that is asked for anew must meet the windows and the rate again.
        await disruption.hold.give_back_turn(even_if_kept=True)
    name = disruption.hold.machine.name
    summary = f"{name} was left as it is: new work kept arriving on it, or the guard kept being paused or busy."
    next_step = "Look for pods that tolerate the cordon, then run this again."
    return await disruption.despite(NeedsHuman("never_ready_to_act", summary, next_step))


async def _take_out(disruption: Disruption[Any]) -> tuple[str, Question]:
    """The bare action, and the whole question."""
    await disruption.cordon()
    require_no_repeat(disruption)
    if disruption.backup is not None:
        await disruption.backup.check_first()
    question = await disruption.question()
    offence = None if disruption.only_moves_work else disruption.hold.repeat_offence
    action = " ".join(filter(None, [question.action, offence]))
    whole = replace(question, action=action, always=question.always or disruption.always_asks)
    return question.action, disruption.backup.added_to(whole) if disruption.backup else whole


async def _get_ready(disruption: Disruption[Any], question: Question) -> datetime | None:
    """When the checks were made, or None if one of them calls for another round."""
    drain, backup = disruption.drain, disruption.backup
    # The long waits come first, so that no turn is kept through them.
    if needs_approval(question):
        await disruption.hold.give_back_turn()
        await disruption.ask(question)
        if needs_approval(question):
            return None
    if backup is not None:
        backup.copy_meanwhile()
    if drain is not None:
        await drain.prepare()
    if not await disruption.take_turn():
        return None
    if drain := None if disruption.drain_is_the_act else drain:
        if backup is not None:
            await backup.check_again()
        if await _is_due(disruption, question):
            await disruption.evict(drain)
        elif not isinstance(disruption, _PlainDisruption) or workflow.patched("no-look-after-a-hitch"):
            return None
    elif backup is not None and backup.survey_is_stale:
        await disruption.is_due()  # a backup of a machine that has moved would be owed to it for nothing
    await disruption.save_evidence()
    checked_at = await backup.secure() if backup else workflow.now()
    if disruption.checks_as_it_sends:
        ready = (drain is None or await drain.is_empty()) and await _is_still_allowed(question)
    else:
        ready = await _is_due(disruption, question) and (drain is None or await drain.is_empty())
    return checked_at if ready and (drain is None or await drain.vm_may_stop()) else None


async def _is_due(disruption: Disruption[Any], question: Question) -> bool:
    due = await disruption.is_due()
    return await _is_still_allowed(question) and due


async def _is_still_allowed(question: Question) -> bool:
    """False if the mode has fallen to approve, or the approval has lapsed."""
    await require_config_still_allows()
    await require_mandate()
    return not needs_approval(question)


class _PlainDisruption(Disruption[tuple[T]]):
    """Its result is wrapped, since an act may return None."""

    def __init__(
        self,
        place: Place,
        node: OutOfServiceNode,
        act: Callable[[Lease], Awaitable[T]],
        asked: Question,
        backup: LocalSsd | None,
    ) -> None:
        super().__init__(node.hold, node.drain(place.vm), backup)
        self._vm, self._node, self._act, self._asked = place.vm, node, act, asked

    async def run(self, *, repairs: bool) -> T | None:
        self._node.mends_faults = repairs
        (done,) = await disrupt(self) or (None,)
        self._node.back_at = workflow.now() if repairs else None
        self._node.show(NodePhase.REPAIRING)
        await self.hold.give_back_turn(acted=repairs)
        return done

    async def cordon(self) -> None:
        await self._node.cordon(NodePhase.DRAINING)
        await await_correlation()
        self.always_asks = bool(self.hold.repeat_offence) and not workflow.patched("one-rule-for-repeats")

    async def question(self) -> Question:
        jobs = await self.drain.describe() if self.drain else "Whatever runs on the VM is not drained."
        return replace(self._asked, data_at_risk=f"{self._asked.data_at_risk} {jobs}")

    async def is_due(self) -> bool:
        await require_unchanged(self._vm, "nothing was done to it", "Start a new run if it is still needed.")
        return True

    async def act(self, checked_at: datetime) -> tuple[T]:
        return (await self._act(self.hold.lease(turn=True)),)
