"""A run's dealings with the guard. No answer means no."""

import asyncio
import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime

from temporalio import activity
from temporalio.service import RPCError

from fleetmend.activities.errors import Permanent, Transient
from fleetmend.activities.guard.line import line_to
from fleetmend.activities.kinds import read, write
from fleetmend.client.guard import inquire
from fleetmend.contracts.guard import Ask, GuardMessage, Intend, Lease, Reply
from fleetmend.contracts.guard_status import GuardQuestion, GuardStatus

LEASE_LOST = "lease_lost"
_MOST_LOOKS = 20  # about ten seconds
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
async def tell_guard(message: GuardMessage) -> None:
    if isinstance(message.event, Ask):
        message = message.model_copy(update={"event": message.event.model_copy(update={"execution": _execution()})})
    with reaching_the_guard():
        await line_to(activity.client(), message.guard).post(message)


@read
async def preview_guard(message: GuardMessage) -> Reply | None:
    with reaching_the_guard():
        return await inquire(activity.client(), message.guard, "preview", Reply, message.event)


@read
async def read_guard(question: GuardQuestion | str) -> GuardStatus | None:
    """The guard's id alone asks for everything."""
    guard = question if isinstance(question, str) else question.guard
    with reaching_the_guard():
        status = await inquire(activity.client(), guard, "status", GuardStatus)
    return status if status is None or isinstance(question, str) else question.narrow(status)


async def confirm(lease: Lease, *, intent_until: datetime | None = None, disrupts: bool = True) -> datetime | None:
    """Raises unless the lease stands. With `intent_until`, has the guard note that a call is about to be sent.

    Returns the end of the settling period if another execution's intent is still open.
    """
    line = line_to(activity.client(), lease.guard)
    intent = Intend(lease=lease, execution=_execution(), until=intent_until) if intent_until else None
    with reaching_the_guard():
        if intent is not None:
            await line.post(GuardMessage(guard=lease.guard, event=intent))
        for look in range(_MOST_LOOKS):
            await asyncio.sleep(0.05 * look)
            if (leases := await line.leases()) is None:
                if not look:
                    await line.post(GuardMessage(guard=lease.guard))
                continue
            if not leases.allow(lease, disrupts=disrupts):
                message = "The guard has been paused, or no longer holds this machine for the run."
                raise Permanent(LEASE_LOST, message, fix=_FIX)
            if intent is None:
                return None
            by, until = leases.intents.get(lease.hold_id, ("", intent.until))
            if (by, until) == (intent.execution, intent.until):
                return None
            if by not in ("", intent.execution) and datetime.now(UTC) < until:
                return until
    raise Transient("guard_silent", "The guard is busy or rebuilding its ledger.", fix=_FIX)
