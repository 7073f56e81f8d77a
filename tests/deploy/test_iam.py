"""The Google roles hold what the product's calls need, and nothing else."""

import inspect
import re
import uuid
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from fleetmend.activities.prometheus.client import Prometheus
from fleetmend.activities.providers.gce.client import Compute
from fleetmend.activities.providers.gce.logging import StragglerLog
from fleetmend.activities.providers.gce.tokens import GoogleLogin
from fleetmend.config.pools import GceSettings
from fleetmend.config.stragglers import PrometheusSettings
from fleetmend.contracts.machines import Action
from fleetmend.contracts.requests import FaultReason
from fleetmend.contracts.targets import VmName
from fleetmend.contracts.workloads import LogSearch
from fleetmend.diagnosis.gce.sub_blocks import report_of
from fleetmend.simulator.gce.contract import BY_LIBRARY, METHODS, OTHER_APIS
from fleetmend.simulator.gce.prometheus import SPEED
from tests.deploy.chart import ROOT

pytestmark = pytest.mark.slow

GOOGLES = [action for action in Action if action is not Action.POWER_CYCLE]
OF_SERVICE = {"entries": "logging.logEntries.list", "prometheus": "monitoring.timeSeries.list"}
NEEDS = {method.name: method.permission for method in (*METHODS.values(), *BY_LIBRARY)}
NEEDS |= {name: OF_SERVICE[name.partition(".")[0]] for name in OTHER_APIS.values()}


def role(name):
    found = yaml.safe_load((ROOT / f"deploy/gcp/{name}.yaml").read_text())
    assert found.keys() == {"title", "description", "stage", "includedPermissions"}
    return set(found["includedPermissions"])


class Recorded:
    def __init__(self, client):
        self._client = client
        calls = inspect.getmembers(client, inspect.iscoroutinefunction)
        self.untried = {name for name, _ in calls if not name.startswith("_")}

    def __getattr__(self, name):
        self.untried.discard(name)
        return getattr(self._client, name)


async def read_everything(fleet, compute, log, metrics):
    now, hour = datetime.now(UTC), timedelta(hours=1)
    vm = await compute.get_vm(fleet.project, fleet.zone, "gpu-0")
    await compute.refresh(vm)
    await compute.find_vms(VmName.parse(vm.path))
    await compute.list_vms()
    await compute.look_up([vm.name])
    await compute.search_vms(fleet.project, vm.name)
    await compute.reservation_mode(vm)
    await compute.operations(vm)
    await compute.sub_block_reports(vm.sub_block, (await compute.sub_block(vm, vm.sub_block)).id)
    await compute.get_operation(vm, "operation-1")
    await compute.permissions_among(vm, ["compute.instances.get"])
    await compute.named_in(vm.project, vm.zone, [vm.name])
    await compute.operations_on(vm.project, vm.zone, [vm.id])
    search = LogSearch(pool="p", project=fleet.project, instance_ids=(vm.id,), since=now - hour, until=now)
    await log.search(search)
    await log.try_reading(search)
    await metrics.at(SPEED, now)
    await metrics.between(SPEED, now - hour, now, 2)


async def test_roles_are_exactly_what_every_call_of_the_clients_needs(fleet):
    for number, action in enumerate(GOOGLES):
        fleet.add_vm(f"gpu-{number}", pending_repair="FAILURE_GPU" if action is Action.START_REPAIR else None)
    fleet.add_vm("stopped", status="TERMINATED")
    settings = GceSettings(**fleet.pool_config()["gce"])
    login, prometheus = GoogleLogin(settings.credentials, 30), PrometheusSettings(url=f"{fleet.endpoint}/prometheus")

    with closing(Compute(settings, 30)) as client:
        clients = [Recorded(c) for c in (client, StragglerLog(settings, login, 30), Prometheus(prometheus, login, 30))]
        await read_everything(fleet, *clients)
        assert {NEEDS[request.method] for request in fleet.requests()} == role("observe")
        assert fleet.writes() == []

        compute, vms = clients[0], {vm.name: vm for vm in await client.list_vms()}
        soon = datetime.now(UTC) + timedelta(minutes=5)
        for number, action in enumerate(GOOGLES):
            await compute.act(action, vms[f"gpu-{number}"], str(uuid.uuid4()), [FaultReason()], soon)
        sub_block = await compute.sub_block(vms["gpu-2"], vms["gpu-2"].sub_block)
        await compute.report_sub_block(report_of(sub_block, vms["gpu-2"], "hosts"), [FaultReason()], soon)
        await compute.host_keys(vms["stopped"])
        await compute.start(vms["stopped"], str(uuid.uuid4()))

    assert {NEEDS[request.method] for request in fleet.requests()} == role("act")
    assert [client.untried for client in clients] == [set()] * 3, "make the new call above, and mend the roles"


def test_no_call_that_the_simulator_answers_is_left_out():
    """Any new call has to be simulated before a test can make it, whichever module makes it."""
    assert set(NEEDS.values()) == role("act")


def test_only_the_known_clients_hold_google_credentials():
    sources = [
        path for top in ("activities", "workers", "workflows", "fleetmend") for path in (ROOT / top).rglob("*.py")
    ]
    holding = re.compile(r"google\.auth\.default|(from|import) google\.cloud|gce\.library import|login\.headers\(")

    holders = {str(path.resolve().relative_to(ROOT.resolve())) for path in sources if holding.search(path.read_text())}

    known = ("providers/gce/client", "providers/gce/logging", "providers/gce/tokens", "prometheus/client")
    known += ("providers/gce/pubsub",)  # its role is Google's own, on the subscription
    assert {path for path in holders if "simulator" not in path} == {f"activities/{name}.py" for name in known}


def test_manual_explains_each_permission():
    manual = (ROOT / "docs/setup/google-access.md").read_text()

    assert set(re.findall(r"^\| `(\w+\.\w+\.\w+)`", manual, re.MULTILINE)) == role("act")
