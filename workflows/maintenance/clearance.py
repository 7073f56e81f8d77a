"""Leave to disturb a machine's work: a person's where the mode asks for it, the guard's, and the config's.

The way to it is `take_turn`, a fresh look at the machine, `is_still_allowed`, and only then the
eviction or the act. Whatever has lapsed by then is obtained again in the next of `in_rounds`.
"""

from collections.abc import Awaitable, Callable
from typing import TypeVar

from fleetmend.activities.guard.leases import LEASE_LOST
from fleetmend.workflows.engine.approval import Question, approved_if_needed, needs_approval, require_leave_to_act
from fleetmend.workflows.engine.ends import CallFailed, NeedsHuman
from fleetmend.workflows.maintenance.draining import Drain
from fleetmend.workflows.maintenance.lease import GuardHold

T = TypeVar("T")

_MOST_ROUNDS = 20


async def take_turn(
    guarded: GuardHold,
    question: Question,
    drain: Drain | None,
    *,
    withdrawn: Callable[[], bool] = bool,
    once_approved: Callable[[], object] = bool,
) -> bool:
    """The long waits come first, so that no turn is kept through them. False if the question was `withdrawn`."""
    if needs_approval(question):
        await guarded.give_back_turn()
        await approved_if_needed(question, withdrawn=withdrawn)
        if withdrawn():
            return False
    once_approved()
    if drain is not None:
        await drain.prepare()
    await guarded.turn()
    return True


async def is_still_allowed(question: Question) -> bool:
    """False if the mode has fallen to approve, or the approval has lapsed."""
    await require_leave_to_act()
    return not needs_approval(question)


async def in_rounds(guarded: GuardHold, name: str, one_round: Callable[[], Awaitable[T | None]]) -> T:
    """Repeats `one_round` for as long as it returns None or loses its lease."""
    for _ in range(_MOST_ROUNDS):
        try:
            if (result := await one_round()) is not None:
                return result
        except CallFailed as failure:
            if failure.reason != LEASE_LOST:
                raise
        # A turn that is asked for anew must meet the windows and the rate again.
        await guarded.give_back_turn()
    summary = f"{name} was left as it is: new work kept arriving on it, or the guard kept being paused."
    raise NeedsHuman("never_ready_to_act", summary, "Look for pods that tolerate the cordon, then run this again.")
