"""A run that another controller asked for begins nothing once that has taken its request back."""

import asyncio
import contextlib
from datetime import timedelta

from fleetmend.activities.schedulers.activities import SchedulerActivities
from fleetmend.contracts.intake import Mandate
from fleetmend.workflows.engine.calls import PollRate, call, poll
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import NeedsHuman, Stopped

_FOR_EVER = timedelta(days=3650)


def _withdrawn(why: str) -> Stopped:
    return Stopped("request_withdrawn", f"{why} Nothing more was begun.", "NVSentinel asks again if the fault lasts.")


async def require_mandate() -> None:
    mandate = current_run().alerts.mandate
    if mandate and (why := await call(SchedulerActivities.check_mandate, mandate, "Read the request")):
        raise _withdrawn(why)


def watch_mandate() -> asyncio.Task[None] | None:
    """So that a run which waits for a person or for the budget need not wait on."""

    async def watch(mandate: Mandate) -> None:
        with contextlib.suppress(NeedsHuman):  # each step reads it for itself
            why = await poll(
                SchedulerActivities.watch_mandate, mandate, "Watch the request", _FOR_EVER, pace=PollRate.IDLE
            )
            run = current_run()
            run.interruption = run.interruption or _withdrawn(why)

    return asyncio.create_task(watch(mandate)) if (mandate := current_run().alerts.mandate) else None
