import pytest
from temporalio.api.workflowservice.v1 import DescribeWorkflowExecutionRequest
from temporalio.service import RPCError, RPCStatusCode

from fleetmend.workers import handover, records
from fleetmend.workers.listing import list_at_start


@pytest.fixture
async def no_listing(drill, monkeypatch):
    """Temporal refuses to list, from when the worker has started."""
    await drill.serve()

    async def refuse(*_, **__):
        raise RPCError("namespace rate limit exceeded", RPCStatusCode.RESOURCE_EXHAUSTED, b"")

    monkeypatch.setattr(drill.temporal.workflow_service, "list_workflow_executions", refuse)


async def hand_over(temporal, queue):
    await handover.hand_over(temporal, await list_at_start(temporal, queue), queue)


async def import_runs(temporal, queue):
    await records.import_runs(temporal, await list_at_start(temporal, queue))


async def revive_records(temporal):
    await records.revive_records(temporal, await list_at_start(temporal, "no such queue"))


async def terminate(drill, run_id, **why):
    await drill.temporal.get_workflow_handle(run_id).terminate(**why)


def outlive_retention(drill, status, monkeypatch):
    """Temporal answers as it does of one that it has deleted. Really to delete one takes it half a minute."""
    service = drill.temporal.workflow_service
    describe, history = service.describe_workflow_execution, service.get_workflow_execution_history

    def forgetting(call):
        async def answer(request=None, **options):
            request = request or options.pop("req")
            if request.execution.workflow_id == status.run_id:
                found = await describe(
                    DescribeWorkflowExecutionRequest(namespace="default", execution=request.execution)
                )
                if found.workflow_execution_info.execution.run_id == status.execution:
                    raise RPCError("workflow not found", RPCStatusCode.NOT_FOUND, b"")
            return await call(request, **options)

        return answer

    monkeypatch.setattr(service, "describe_workflow_execution", forgetting(describe))
    monkeypatch.setattr(service, "get_workflow_execution_history", forgetting(history))
