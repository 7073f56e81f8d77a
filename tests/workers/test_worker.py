import pytest
from temporalio import activity
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest
from temporalio.client import Client, WorkflowFailureError
from temporalio.worker import Worker

from fleetmend import ConfigError
from fleetmend.activities.policy import PolicyActivities
from fleetmend.config.settings import Config
from fleetmend.workers.interceptors import FleetmendInterceptor
from fleetmend.workers.sandbox import workflow_runner
from fleetmend.workers.search_attributes import register_search_attributes
from tests.workers.careless import Careless


@pytest.fixture
async def careless(drill):
    calls = []

    @activity.defn
    async def cut_power():
        calls.append(activity.info().attempt)
        raise RuntimeError("no reply")

    async def run(**request):
        return await drill.temporal.execute_workflow("careless", request, id=drill.queue, task_queue=drill.queue)

    await register_search_attributes(drill.temporal)
    async with Worker(
        drill.temporal,
        task_queue=drill.queue,
        workflows=[Careless],
        activities=[cut_power, PolicyActivities(Config(mode="auto")).load_policy],
        workflow_runner=workflow_runner([Careless]),
        interceptors=[FleetmendInterceptor()],
    ):
        yield run, calls


@pytest.mark.slow
async def test_undeclared_activity_never_runs_in_an_observe_run(careless):
    run, calls = careless

    assert (await run(target="in assess", mode="observe"))["reason"] == "write_while_observing"
    assert (await run(target="later", mode="observe"))["details"]["plan"] == ["Cut the power."]
    assert calls == []


@pytest.mark.slow
async def test_undeclared_activity_is_tried_only_once(careless):
    run, calls = careless

    with pytest.raises(WorkflowFailureError):
        await run(target="later")

    assert calls == [1]


async def test_worker_that_cannot_register_search_attributes_names_the_command(connection):
    service = connection.temporal.service_client
    request = RegisterNamespaceRequest(namespace="full", workflow_execution_retention_period={"seconds": 86400})
    await service.workflow_service.register_namespace(request)
    # A SQL store has room for ten keyword attributes.
    taken = {f"Taken{n}": "INDEXED_VALUE_TYPE_KEYWORD" for n in range(10)}
    await service.operator_service.add_search_attributes(
        AddSearchAttributesRequest(namespace="full", search_attributes=taken)
    )

    with pytest.raises(ConfigError, match="search-attribute create --namespace full --name FleetmendRunbook"):
        await register_search_attributes(Client(service, namespace="full"))
