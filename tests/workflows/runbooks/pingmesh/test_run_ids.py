"""One name in two pools has two runs, and one node has one, whether or not its pool was named."""

import pytest

from fleetmend import FaultReport, NicoRelease, PingmeshFault, ReleaseRequest, SlowWorkload
from tests.drill import eventually
from tests.workflows.runbooks.pingmesh.runs import inbox as inbox
from tests.workflows.runbooks.pingmesh.runs import ward as ward


@pytest.mark.parametrize(
    ("kind", "target", "ids"),
    [
        (PingmeshFault, "npu-01", 2),
        (ReleaseRequest, "npu-01", 2),
        (FaultReport, "gpu-1", 2),
        (SlowWorkload, "job/4711", 2),
        (FaultReport, "projects/my-project/zones/us-central1-a/instances/gpu-1", 1),
        (NicoRelease, "fm100ht" + "a" * 52, 1),
    ],
)
def test_pool_is_part_of_the_id_unless_the_target_is_unique(kind, target, ids):
    assert len({kind(target=target, pool=pool).run_id for pool in ("a", "b")}) == ids


@pytest.mark.slow
async def test_open_run_is_found_with_or_without_its_pool(ward, drill):
    first, second, _ = ward.build()
    ward.broken(first, 1), ward.broken(second, 2)
    await ward.serve()
    plain = (await drill.client.start(PingmeshFault(target=first.name))).run_id
    await drill.reaches(plain, "watching")
    pooled = await ward.watching(second)
    await eventually(lambda: ward.executions(pooled))

    assert await ward.start(first) == plain != ward.request(first).run_id
    assert (await drill.client.start(PingmeshFault(target=second.name))).run_id == pooled
    assert {(run["run_id"], run["started"]) for run in (await ward.run()).details["runs"]} == {
        (plain, False),
        (pooled, False),
    }
    assert (await drill.client.start(PingmeshFault(target=first.name, pool="other"))).run_id != plain
