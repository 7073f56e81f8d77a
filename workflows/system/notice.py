"""Telling people. Each notice is a workflow of its own, so that its sender never waits for a channel."""

import asyncio
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError

from fleetmend.activities.notify.activities import NotifyActivities
from fleetmend.activities.notify.records import Parcel, SentNotice, SentNotices
from fleetmend.contracts.names import NOTICE
from fleetmend.contracts.notices import Notice

_HEARTBEAT = timedelta(seconds=10)
_LONGEST_ATTEMPT = timedelta(minutes=5)


@workflow.defn(name=NOTICE)
class Notifier:
    @workflow.run
    async def run(self, notice: Notice) -> SentNotices:
        audience = await workflow.execute_activity_method(
            NotifyActivities.find_audience, notice, start_to_close_timeout=_HEARTBEAT
        )
        parcels = audience.parcels(notice)
        return SentNotices(channels=tuple(await asyncio.gather(*(_deliver(p, audience.patience) for p in parcels))))

    def require_leave_to_write(self, activity: str) -> None:
        """A message changes nothing in the fleet, so it is sent in every mode."""


async def _deliver(parcel: Parcel, patience: timedelta) -> SentNotice:
    # The second round is sure to have its chance: the worker may have been away for all of the first.
    for deadline, attempts in ((patience, 0), (None, 3)):
        try:
            await workflow.execute_activity_method(
                NotifyActivities.deliver_notice,
                parcel,
                summary=f"Notify {parcel.channel}",
                retry_policy=RetryPolicy(maximum_attempts=attempts, maximum_interval=_LONGEST_ATTEMPT),
                schedule_to_close_timeout=deadline,
                start_to_close_timeout=_LONGEST_ATTEMPT,
                heartbeat_timeout=_HEARTBEAT,
            )
        except ActivityError as error:
            if workflow.cancellation_reason() is not None:
                raise
            lost = f"{parcel.channel} was not notified: the worker died or hung"
            problem = error.cause.message if isinstance(error.cause, ApplicationError) else lost
        else:
            return SentNotice(channel=parcel.channel, delivered=True)
    workflow.logger.error("Gave up: %s", problem)
    return SentNotice(channel=parcel.channel, delivered=False, problem=problem)
