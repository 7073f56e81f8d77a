import pytest

from fleetmend.config.settings import merged
from tests.drill import FILES


@pytest.fixture
def serve(drill, cluster):
    async def serve(*, pool=None, **keys):
        kubernetes = {"kubeconfig": str(cluster.kubeconfig), "kubelet_dir": cluster.kubelet_dir_template}
        await drill.serve(pool=merged({"kubernetes": kubernetes}, pool or {}), **keys)

    return serve


@pytest.fixture
def vm(fleet):
    return fleet.add_vm("gpu-1", files=FILES)


@pytest.fixture
async def node(cluster, vm, serve):
    node = cluster.add_node(vm=vm)
    await serve()
    return node


def our_marks(node):
    return [key for key in (*node.labels, *node.annotations) if key.startswith("fleetmend")]


def evictions(cluster):
    return [entry for entry in cluster.writes() if entry.subresource == "eviction"]
