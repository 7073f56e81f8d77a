"""Real workers and gateways, on a namespace behind TLS."""

import asyncio
import re
import uuid

import httpx
import pytest
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, RegisterNamespaceRequest
from temporalio.client import Client as TemporalClient

from fleetmend.contracts.names import SEARCH_ATTRIBUTES
from fleetmend.simulator import Repair
from fleetmend.workers.search_attributes import register_search_attributes
from tests.cli.conftest import wait_until
from tests.drill import REPORT
from tests.workers.gateway.support import report
from tests.workers.gateway.test_processes import ANY_PORT, call, url_of

pytestmark = pytest.mark.slow


def start_worker(shell, *words):
    worker = shell.start("worker", "--probes", "127.0.0.1:0", *words)
    worker.says("Probes on")
    worker.probe = lambda path: (
        httpx.get(
            f"http://{re.search(r'Probes on (.+)', worker.err)[1]}{path}", trust_env=False, timeout=30
        ).status_code
    )
    return worker


@pytest.fixture
def configure(shell, fleet, front, namespace):
    front.keys = {"secret"}
    temporal = front.settings("admin") | {"namespace": namespace, "api_key_file": front.key_file("secret")}
    return lambda **keys: shell.configure(fleet, temporal=temporal, gateway=ANY_PORT, speedup=600, **keys)


def test_each_site_is_served_by_its_own_workers_whichever_gateway_is_asked(shell, fleet, front, configure):
    east, west = (fleet.add_vm(f"{site}-1", local_ssds=0) for site in ("east", "west"))
    pools = {
        site: {"site": site, "gce": fleet.pool_config()["gce"] | {"names": f"{site}-*"}} for site in ("east", "west")
    }
    configure(pools={"sim": pools["east"], "far": pools["west"]}, deadlines={"api": "4d"})
    workers = [start_worker(shell, "--site", "east") for _ in range(2)]
    gateways = [url_of(gateway) for gateway in [shell.start("gateway") for _ in range(2)]]
    wait_until(lambda: [worker.probe("/readyz") for worker in workers] == [200, 200])

    runs = [
        call("POST", f"{url}/v1/runs", json=report(vm)).json() for url, vm in zip(gateways, (east, west), strict=True)
    ]

    def outcome(run):
        return call("GET", f"{gateways[1]}/v1/runs/{run['run_id']}").json()["outcome"]

    assert wait_until(lambda: outcome(runs[0])) == "repaired"
    assert (outcome(runs[1]), [request for request in fleet.requests() if "west-1" in str(request)]) == (None, [])
    start_worker(shell, "--site", "west")
    assert wait_until(lambda: outcome(runs[1])) == "repaired"
    assert len(fleet.requests(REPORT)) == 2
    front.keys = set()
    assert [workers[0].probe(path) for path in ("/healthz", "/readyz", "/")] == [200, 503, 404]


def test_sigterm_lets_a_send_finish_and_the_next_workers_carry_on(shell, fleet, configure):
    vm = fleet.add_vm("gpu-1", local_ssds=0, repair=Repair(depleted=True))
    configure(deadlines={"request": "20s"})
    old = start_worker(shell)
    fleet.on_request(REPORT, old.process.terminate)
    fleet.delay_reply_to(REPORT, 7)
    run_id = shell.run("run", "report-faulty-host", "gpu-1", "--detach").out.strip()

    wait_until(lambda: fleet.requests(REPORT) and old.probe("/readyz") == 503)
    assert old.wait().code == 0
    check = shell.run("check-upgrade", "--json")
    assert (check.code, check.json) == (0, {"replayed": 3, "failures": []})  # the run, the guard and the record
    vm.repair.depleted = False
    start_worker(shell)

    result = wait_until(lambda: (status := shell.run("status", run_id, "--json").json)["outcome"] and status)
    assert (result["outcome"], result["details"]["adopted"], len(fleet.requests(REPORT))) == ("repaired", False, 1)


async def test_workers_that_start_together_register_each_attribute_once(connection):
    service = connection.temporal.service_client
    for _ in range(3):
        name = f"fleet-{uuid.uuid4().hex[:8]}"
        await service.workflow_service.register_namespace(
            RegisterNamespaceRequest(namespace=name, workflow_execution_retention_period={"seconds": 86400})
        )

        await asyncio.gather(*(register_search_attributes(TemporalClient(service, namespace=name)) for _ in range(3)))

        found = await service.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace=name))
        assert sorted(found.config.custom_search_attribute_aliases.values()) == sorted(
            k.name for k in SEARCH_ATTRIBUTES
        )
