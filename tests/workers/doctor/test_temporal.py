import contextlib
from datetime import UTC, datetime, timedelta

import grpc
import pytest
from google.protobuf.duration_pb2 import Duration
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest

from fleetmend.config.settings import Config
from fleetmend.contracts.alerts import Alert, Delivery
from fleetmend.diagnosis.alerts.routing import Router
from fleetmend.workers.doctor import temporal
from fleetmend.workers.identity import was_started_otherwise, worker_identity
from fleetmend.workers.registry import runbooks
from fleetmend.workers.schedules import apply_schedules, schedule_id, wanted_schedules
from tests.drill import config_keys, eventually

pytestmark = pytest.mark.slow

MODELS = {name: runbook.request_model for name, runbook in runbooks().items()}
XID = {"match": {"alertname": "GpuXidError", "severity": ["page", "critical"]}, "runbook": "triage-gpu-fault"}
SICK = {"match": {"alertname": "HostSick"}, "runbook": "report-faulty-host"}
SCHEDULES = {"yearly": {"runbook": "report-faulty-host", "target": "gpu-1", "cron": "0 0 29 2 *"}}


@pytest.fixture
def address(connection):
    return connection.temporal.service_client.config.target_host


@pytest.fixture
def examine(doctor, drill, address):
    async def examine(*, sites=(), **keys):
        options = {"queues": temporal.Queues(drill.queue, drill.guard), "sites": sites}
        return await doctor(options=options, **config_keys(drill.fleet, **{"temporal": {"address": address}} | keys))

    return examine


async def polled(examine, **keys):
    async def report():
        found = await examine(**keys)
        return set(found.statuses("worker").values()) == {"ok"} and found

    return await eventually(report)


@contextlib.asynccontextmanager
async def recording(address):
    """Stands before the server, which keeps no log of requests."""
    methods = set()

    class Relay(grpc.GenericRpcHandler):
        def service(self, details):
            async def relay(request, context):
                methods.add(details.method.rpartition("/")[2])
                try:
                    return await channel.unary_unary(details.method)(request)
                except grpc.aio.AioRpcError as error:
                    await context.abort(error.code(), error.details())

            return grpc.unary_unary_rpc_method_handler(relay)

    async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        server = grpc.aio.server(handlers=[Relay()])
        port = server.add_insecure_port("127.0.0.1:0")
        await server.start()
        try:
            yield f"127.0.0.1:{port}", methods
        finally:
            await server.stop(None)


async def test_only_the_site_without_a_worker_fails(examine, drill):
    pools = {"far": drill.fleet.pool_config() | {"site": "far"}}
    await drill.serve(sites=["default"], pools=pools)
    await polled(examine, pools=pools, sites=["default"])

    report = await examine(pools=pools)

    assert report.statuses("worker") == {
        "worker.runbooks": "ok",
        "worker.guard": "ok",
        "worker.site.default": "ok",
        "worker.site.far": "failed",
    }
    assert "fleetmend worker --site far" in report["worker.site.far"].fix
    assert report["temporal"].status == report["search_attributes"].status == "ok"


async def test_poller_that_is_listed_but_silent_is_no_worker(examine, drill, monkeypatch):
    await drill.serve()
    await polled(examine)
    monkeypatch.setattr(temporal, "LONGEST_SILENCE", timedelta())

    check = (await examine())["worker.site.default"]

    assert check.status == "failed"
    assert "has polled" in check.summary


async def test_new_namespace_lacks_attributes_and_gets_only_reads(examine, drill, address):
    name = drill.queue
    request = RegisterNamespaceRequest(namespace=name, workflow_execution_retention_period=Duration(seconds=86400))
    await drill.temporal.workflow_service.register_namespace(request)

    async with recording(address) as (relay, methods):

        async def known():
            keys = {"routes": [SICK], "schedules": SCHEDULES, "temporal": {"address": relay, "namespace": name}}
            report = await examine(**keys)
            return "lacks" in report["search_attributes"].summary and report

        report = await eventually(known)

    assert f"--namespace {name} --name FleetmendRunbook --type Keyword" in report["search_attributes"].fix
    assert set(report.statuses("worker").values()) == {"failed"}
    assert methods == {
        *("GetSystemInfo", "DescribeNamespace", "DescribeTaskQueue", "DescribeWorkflowExecution", "DescribeSchedule"),
        *("CountWorkflowExecutions", "ListWorkflowExecutions"),
    }


async def test_unknown_namespace_fails_and_the_pools_are_still_checked(examine, address):
    report = await examine(temporal={"address": address, "namespace": "nowhere"})

    assert "namespace create" in report["temporal"].fix
    assert report["worker"].status == report["search_attributes"].status == "unchecked"
    assert report["logging"].status == "ok"


async def test_match_is_remembered_when_routes_are_reordered(examine, drill, address):
    await drill.serve(routes=[XID, SICK])
    assert len((await examine(routes=[XID, SICK])).all("routes.matched")) == 2
    router = Router(Config.model_validate(config_keys(drill.fleet, routes=[XID, SICK])), MODELS)
    alert = Alert(source="grafana", labels={"alertname": "GpuXidError", "severity": "page", "node": "x", "xid": "79"})
    await drill.client.deliver(router.batches(Delivery(source="grafana", alerts=[alert]), datetime.now(UTC)))

    async def logged():
        return any(log.recent for log in (await drill.client.alerts()).values())

    await eventually(logged)
    respelt = XID | {"match": {"Severity": ["critical", "page"], "alertname": "gpuxiderror"}, "mode": "approve"}
    async with recording(address) as (relay, methods):
        check = (await examine(routes=[SICK, respelt], temporal={"address": relay}))["routes.matched"]

    assert (check.status, check.summary) == ("warning", "routes.0 (alertname=HostSick) has never matched an alert.")
    assert all(method.startswith(("Get", "Describe", "Count", "List")) for method in methods)
    assert (await examine(routes=[XID]))["routes.matched"].status == "ok"


async def test_schedule_that_does_not_run_is_warned_of(examine, drill):
    async def state():
        return (await examine(schedules=SCHEDULES))["schedules.running"].summary

    assert "not in Temporal yet" in await state()
    config = Config.model_validate(config_keys(drill.fleet, schedules=SCHEDULES))
    await apply_schedules(drill.temporal, wanted_schedules(config, MODELS), drill.queue)
    assert "runs 1 schedule" in await state()
    handle = drill.temporal.get_schedule_handle(schedule_id(drill.queue, "yearly"))
    await handle.pause()
    assert "is paused" in await state()
    await handle.delete()


def test_worker_that_was_started_with_another_config_is_pointed_out(shell, fleet):
    def running():
        checks = shell.run("doctor", "--json").json["checks"]
        assert "worker.runbooks" in [check["name"] for check in checks if check["status"] == "ok"]
        return [check["summary"] for check in checks if check["name"] == "config.running"]

    shell.configure(fleet, mode="approve")
    shell.start("worker").says("Worker ready")
    assert running() == []

    shell.configure(fleet, mode="observe")

    assert ["(mode approve, " in summary for summary in running()] == [True]


@pytest.mark.parametrize(
    ("keys", "differs"),
    [
        ({"state_dir": "/elsewhere"}, False),
        ({"budget": {"disrupting": 1}}, True),
        ({"pool": {"backup": {"policy": "skip"}}}, True),
    ],
)
def test_only_what_every_machine_shares_is_compared(fleet, keys, differs):
    worker = worker_identity(Config.model_validate(config_keys(fleet)))

    assert was_started_otherwise(worker, Config.model_validate(config_keys(fleet, **keys))) is differs


async def test_pause_is_pointed_out(examine, drill):
    await drill.serve()
    await drill.client.pause("upgrade", by="ops")

    async def pauses():
        return (await examine()).all("pauses")

    assert "Paused by ops: upgrade." in (await eventually(pauses))[0].summary
