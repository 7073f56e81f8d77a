"""ExternalRemediationRequests on the real API server. The tests play NVSentinel's janitor."""

import uuid

import pytest

from fleetmend import ReleaseRequest
from fleetmend.activities.schedulers.kubernetes.remediation_requests import GROUP, PLURAL, REQUESTS
from fleetmend.contracts.errors import RunNotFound
from fleetmend.contracts.requests import GpuFault, run_id_for
from fleetmend.simulator.cluster.api import tolerating, wait_until
from tests.drill import ending, eventually, written

pytestmark = pytest.mark.slow

RELEASED, COMPLETE = "NVSentinelOwnershipReleased", "ExternalRemediationComplete"
DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


class Janitor:
    def __init__(self, cluster):
        self._cluster, self.name = cluster, f"err-{uuid.uuid4().hex[:8]}"

    def ask(self, node, action="fleetmend-repair", code="48"):
        event = {"nodeName": node, "checkName": "SysLogsXIDError", "errorCode": [code], "isFatal": True}
        event |= {"recommendedAction": "CUSTOM", "customRecommendedAction": action}
        body = {"apiVersion": f"{GROUP}/v1", "kind": "ExternalRemediationRequest", "metadata": {"name": self.name}}
        uid = self._cluster.api("POST", REQUESTS, body | {"spec": {"healthEvent": event}})["metadata"]["uid"]
        self.run_id = run_id_for(GpuFault.runbook, f"{uid}/{node}", None)
        self._node = f"/api/v1/nodes/{node}"
        self._cluster.api("PATCH", self._node, {"spec": {"unschedulable": True}})
        self._set("Unknown")
        return self

    def let_go(self):
        taint = {"key": f"{GROUP}/external-remediation", "value": self.name, "effect": "NoSchedule"}
        self._cluster.api("PATCH", self._node, {"spec": {"taints": [taint]}})
        self._set("True")
        return self

    def delete(self):
        self._cluster.api("DELETE", f"{REQUESTS}/{self.name}")

    def said(self, kind=COMPLETE):
        conditions = self._cluster.api("GET", f"{REQUESTS}/{self.name}")["status"]["conditions"]
        return next(each["status"] for each in conditions if each["type"] == kind)

    def _set(self, released):
        conditions = [{"type": RELEASED, "status": released}, {"type": COMPLETE, "status": "Unknown"}]
        self._cluster.api("PATCH", f"{REQUESTS}/{self.name}/status", {"status": {"conditions": conditions}})


@pytest.fixture
def janitor(cluster):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    names = {"plural": PLURAL, "kind": "ExternalRemediationRequest"}
    spec = {"group": GROUP, "scope": "Cluster", "names": names, "versions": [version]}
    with tolerating(409):
        cluster.api("POST", DEFINITIONS, {"metadata": {"name": f"{PLURAL}.{GROUP}"}, "spec": spec})

    def is_served():
        with tolerating(404):
            return cluster.api("DELETE", REQUESTS)

    wait_until(is_served, "the definition")
    return lambda: Janitor(cluster)


async def serve(replicas, cluster, **keys):
    kubernetes = {"kubeconfig": str(cluster.kubeconfig), "nvsentinel_actions": "fleetmend-*"}
    await replicas.serve(pool={"kubernetes": kubernetes}, **keys)


async def has_run(drill, request):
    try:
        return await drill.client.status(request.run_id)
    except RunNotFound:
        return None


def answers(cluster):
    return [entry for entry in cluster.writes() if entry.resource == PLURAL and entry.code == 200]


async def test_only_a_released_request_for_our_action_gets_a_run_and_one_answer(
    replicas, drill, fleet, cluster, janitor
):
    for n in (1, 2, 3):
        cluster.add_node(vm=fleet.add_vm(f"gpu-{n}", local_ssds=0))
    held_on, anothers = janitor().ask("gpu-2"), janitor().ask("gpu-3", "rma").let_go()
    await serve(replicas, cluster, mode="approve")

    request = janitor().ask("gpu-1").let_go()
    await eventually(lambda: has_run(drill, request))
    await drill.reaches(request.run_id, "awaiting_approval")
    await replicas.stop()
    await drill.client.approve(request.run_id, by="ops")
    assert (ending(await drill.result(request.run_id)), request.said()) == (
        ("repaired", "restarted", "returned"),
        "Unknown",
    )
    await replicas.restart()

    await eventually(lambda: request.said() == "True")
    assert (written(fleet), len(answers(cluster)), request.said(RELEASED)) == (["reset"], 1, "True")
    assert [await has_run(drill, each) for each in (held_on, anothers)] == [None, None]


async def test_deleted_request_stops_what_has_not_begun(replicas, drill, fleet, cluster, janitor):
    node = cluster.add_node(vm=fleet.add_vm("gpu-1", local_ssds=0))
    request = janitor().ask("gpu-1").let_go()
    await serve(replicas, cluster, mode="approve")
    await eventually(lambda: has_run(drill, request))
    await drill.reaches(request.run_id, "awaiting_approval")

    request.delete()

    assert ending(await drill.result(request.run_id)) == ("stopped", "request_withdrawn", "returned")
    assert (written(fleet), node.unschedulable, "fleetmend/phase" in node.labels) == ([], True, False)


@pytest.mark.parametrize("code", ["48", "13", "NO_XID"])
async def test_node_is_restarted_whatever_its_code_and_keeps_nvsentinels_cordon(
    replicas, fleet, cluster, janitor, code
):
    node = cluster.add_node(vm=(vm := fleet.add_vm("gpu-1", local_ssds=0, gpus=8)))
    request = janitor().ask("gpu-1", code=code).let_go()

    await serve(replicas, cluster, deadlines={"guest": "2d"})

    await eventually(lambda: request.said() != "Unknown")
    assert (request.said(), written(fleet), vm.gpus.resets, node.unschedulable) == ("True", ["reset"], [], True)


async def test_failure_is_said_and_is_taken_back_once_the_node_is_released(replicas, drill, fleet, cluster, janitor):
    cluster.add_node(vm=(vm := fleet.add_vm("gpu-1", local_ssds=0)))
    request = janitor().ask("gpu-1").let_go()
    await serve(replicas, cluster, mode="approve", deadlines={"approval": "1m"})

    await eventually(lambda: request.said() == "False")
    await drill.client.run(ReleaseRequest(target=vm.path, force=True, reason="mended by hand"))

    await eventually(lambda: request.said() == "True")
    assert (written(fleet), len(answers(cluster))) == ([], 2)
