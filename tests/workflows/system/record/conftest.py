import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.service import RPCError, RPCStatusCode

from fleetmend.client.guard import describe
from tests.drill import eventually


@pytest.fixture
async def no_listing(drill, monkeypatch):
    """Temporal refuses to list, from when the worker has started."""
    await drill.serve()

    async def refuse(*_, **__):
        raise RPCError("namespace rate limit exceeded", RPCStatusCode.RESOURCE_EXHAUSTED, b"")

    monkeypatch.setattr(drill.temporal.workflow_service, "list_workflow_executions", refuse)


async def terminate(drill, run_id, **why):
    await drill.temporal.get_workflow_handle(run_id).terminate(**why)


async def outlive_retention(drill, status):
    execution = WorkflowExecution(workflow_id=status.run_id, run_id=status.execution)
    await drill.temporal.workflow_service.delete_workflow_execution(
        DeleteWorkflowExecutionRequest(namespace=drill.temporal.namespace, workflow_execution=execution)
    )

    async def gone():
        return await describe(drill.temporal, status.run_id, status.execution) is None

    await eventually(gone, 120)
