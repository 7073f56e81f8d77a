"""What holds for every workflow and activity, whoever wrote it."""

from typing import Any

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.worker import (
    ActivityInboundInterceptor,
    ExecuteActivityInput,
    Interceptor,
    StartActivityInput,
    StartLocalActivityInput,
    WorkflowInboundInterceptor,
    WorkflowInterceptorClassInput,
    WorkflowOutboundInterceptor,
)

from fleetmend.activities.errors import OutcomeUnknown, Transient
from fleetmend.activities.heartbeats import Heartbeating
from fleetmend.activities.kinds import Kind, kind_of
from fleetmend.activities.records import write_before_sending


class FleetmendInterceptor(Interceptor):
    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return Heartbeating(_RecordedFirst(_RepeatedIfSafe(next)))

    def workflow_interceptor_class(self, input: WorkflowInterceptorClassInput) -> type[WorkflowInboundInterceptor]:
        return _Inbound


class _RecordedFirst(ActivityInboundInterceptor):
    """No call that cannot be undone is made before the machine's record has the execution that makes it."""

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        if kind_of(activity.info().activity_type) is Kind.ONCE:
            await write_before_sending()
        return await super().execute_activity(input)


class _RepeatedIfSafe(ActivityInboundInterceptor):
    """A lost reply is only a passing fault to an activity that is declared safe to repeat."""

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        try:
            return await super().execute_activity(input)
        except OutcomeUnknown as doubt:
            if kind_of(activity.info().activity_type) is Kind.ONCE:
                raise
            raise Transient(doubt.reason, doubt.message, fix=doubt.fix) from None


class _Inbound(WorkflowInboundInterceptor):
    def init(self, outbound: WorkflowOutboundInterceptor) -> None:
        super().init(_OnlyDeclaredEffects(outbound))


class _OnlyDeclaredEffects(WorkflowOutboundInterceptor):
    def start_activity(self, input: StartActivityInput) -> workflow.ActivityHandle[Any]:
        _admit(input)
        return super().start_activity(input)

    def start_local_activity(self, input: StartLocalActivityInput) -> workflow.ActivityHandle[Any]:
        _admit(input)
        return super().start_local_activity(input)


def _admit(input: StartActivityInput | StartLocalActivityInput) -> None:
    kind = kind_of(input.activity)
    if kind is not Kind.READ:
        workflow.instance().require_leave_to_write(input.activity)
    if kind is Kind.ONCE:
        input.retry_policy = RetryPolicy(maximum_attempts=1)
