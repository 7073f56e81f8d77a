"""Telling people. Each notice is a workflow of its own, so that its sender never waits for a channel."""

import asyncio
import hashlib
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import ActivityError, ApplicationError, FailureError, WorkflowAlreadyStartedError

from fleetmend.activities.notify.activities import NotifyActivities
from fleetmend.activities.notify.records import Parcel, SentNotice, SentNotices
from fleetmend.contracts.names import NOTICE
from fleetmend.contracts.notices import Notice
from fleetmend.workflows.engine.context import left_running_if_cancelled, may_fail_unheard

_HEARTBEAT = timedelta(seconds=10)
_LONGEST_ATTEMPT = timedelta(minutes=5)
_LONGEST_INCIDENT = 120


async def announce(notice: Notice) -> str | None:
    """Has the notice delivered, unless one of its incident and kind already was. Returns its id, or None if so."""
    return await left_running_if_cancelled(_start(notice))


async def _start(notice: Notice) -> str | None:
    notice_id = _id_of(notice)
    try:
        child = await workflow.start_child_workflow(
            Notifier.run,
            notice,
            id=notice_id,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
        )
    except WorkflowAlreadyStartedError:
        return None
    except FailureError as error:
        workflow.logger.error("The notice %s was not started: %s", notice_id, error)
        return None
    may_fail_unheard(child)
    return notice_id


def _id_of(notice: Notice) -> str:
    incident = notice.incident
    if len(incident.encode()) > _LONGEST_INCIDENT:
        # Temporal would fail the caller's workflow task on a long id.
        incident = hashlib.sha256(incident.encode()).hexdigest()[:32]
    return f"{NOTICE}.{incident}.{notice.event}"


@workflow.defn(name=NOTICE)
class Notifier:
    @workflow.run
    async def run(self, notice: Notice) -> SentNotices:
        audience = await workflow.execute_activity_method(
            NotifyActivities.find_audience, notice, start_to_close_timeout=_HEARTBEAT
        )
        parcels = [Parcel(channel=channel, notice=notice) for channel in audience.channels]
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
