"""What the tests of nodes, drains, GKE and the client share."""

import asyncio

import pytest

from fleetmend.activities.schedulers.kubernetes.client import KubeApi
from fleetmend.activities.schedulers.kubernetes.scheduler import KubernetesScheduler
from fleetmend.config.kubernetes import KubernetesSettings
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.nodes import Claim


class RacedApi(KubeApi):
    """Lets someone else act between our read and our write."""

    def __init__(self, settings, timeout, before_writes):
        super().__init__(settings, timeout)
        self._before_writes = iter(before_writes)

    async def request(self, method, *args, **options):
        if method != "GET" and (act := next(self._before_writes, None)):
            act()
        return await super().request(method, *args, **options)


@pytest.fixture
async def connect(cluster):
    opened = []

    def connect(before_writes=(), timeout=30, **keys):
        settings = KubernetesSettings(**{"kubeconfig": cluster.kubeconfig, **keys})
        opened.append(RacedApi(settings, timeout, before_writes))
        return KubernetesScheduler(opened[-1], settings)

    yield connect
    for api in opened:
        await api.close()


def vm_named(name):
    return Vm(project="p", zone="z", name=name, id="1", status="RUNNING", machine_type="a3-ultragpu-8g")


def claim_on(node, hold="hold-1"):
    return Claim(pool="train", node=node.name, uid=node.uid, hold_id=hold, run_id=f"run-of-{hold}")


def marks_on(node):
    return [key for key in (*node.labels, *node.annotations) if key.startswith("fleetmend/")]


async def eventually(look, holds=bool):
    async with asyncio.timeout(60):
        while True:
            seen = look()
            if holds(seen := await seen if asyncio.iscoroutine(seen) else seen):
                return seen
            await asyncio.sleep(0.02)
