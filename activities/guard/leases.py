"""A run's dealings with the guard. No answer means no."""

import contextlib
from collections.abc import Iterator
from datetime import datetime

from temporalio import activity
from temporalio.service import RPCError

from fleetmend.activities.errors import Permanent, Transient
from fleetmend.activities.kinds import read, write
from fleetmend.client.guard import inquire, post
from fleetmend.contracts.guard import Ask, Confirmation, GuardStatus, Intend, Lease, Letter, Reply

LEASE_LOST = "lease_lost"
_FIX = "Check that a worker is running, and the guard's workflow in Temporal."


@contextlib.contextmanager
def reaching_the_guard() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        raise Transient("guard_silent", f"The guard did not answer: {error.message}.", fix=_FIX) from None


def _execution() -> str:
    return activity.info().workflow_run_id or ""


@write
async def tell_guard(letter: Letter) -> None:
    if isinstance(letter.event, Ask):
        letter = letter.model_copy(update={"event": letter.event.model_copy(update={"execution": _execution()})})
    with reaching_the_guard():
        await post(activity.client(), letter)


@read
async def preview_guard(letter: Letter) -> Reply | None:
    with reaching_the_guard():
        return await inquire(activity.client(), letter.guard, "preview", Reply, letter.event)


@read
async def read_guard(guard: str) -> GuardStatus | None:
    with reaching_the_guard():
        return await inquire(activity.client(), guard, "status", GuardStatus)


async def confirm(lease: Lease, *, intent_until: datetime | None = None, disrupts: bool = True) -> datetime | None:
    """Raises unless the lease stands. With `intent_until`, has the guard note that a call is about to be sent.

    Returns the end of the settling period if another execution's intent is still open.
    """
    intent = intent_until and Intend(lease=lease, execution=_execution(), until=intent_until)
    with reaching_the_guard():
        # Even with nothing to say: a terminated guard still answers queries, but only a living one counts.
        await post(activity.client(), Letter(guard=lease.guard, event=intent))
        said = await inquire(activity.client(), lease.guard, "confirm", Confirmation, lease)
    if said is None:
        raise Transient("guard_silent", "The guard is busy or rebuilding its ledger.", fix=_FIX)
    if not (said.may_disrupt if disrupts else said.holds):
        raise Permanent(LEASE_LOST, "The guard has been paused, or no longer holds this machine for the run.", fix=_FIX)
    if intent and said.intent_by is None:
        raise Transient("guard_silent", "The guard did not note the intent.", fix=_FIX)
    return said.intent_until if intent and said.intent_by != intent.execution else None
