import pytest

from fleetmend.activities.schedulers.kubernetes.scheduler import KubernetesScheduler
from fleetmend.activities.schedulers.protocol import nodes_named
from fleetmend.config.kubernetes import KubernetesSettings
from tests.activities.schedulers.kubernetes.test_client import opened

pytestmark = pytest.mark.slow


async def test_twelve_alerts_read_their_own_nodes_and_never_list_the_fleet(cluster):
    names = [cluster.add_node(f"gpu-{n}").name for n in range(12)]
    settings = KubernetesSettings(kubeconfig=cluster.kubeconfig)

    async with opened(settings) as api:
        found = await nodes_named(KubernetesScheduler(api, settings), [*names, "absent"])

    assert {node.name for node in found} == set(names)
    assert [entry.verb for entry in cluster.requests()] == ["get"] * 13
