import asyncio

import pytest

from tests.drill import REPORT, eventually, written
from tests.workers.gateway.support import ALERTS, ROUTES, group

pytestmark = pytest.mark.slow


async def test_identical_bodies_to_two_gateways_at_once_give_one_repair(drill, fleet, open_gateway):
    fleet.add_vm("gpu-1", local_ssds=0)
    await drill.serve(routes=ROUTES)
    gateways, body = [await open_gateway(), await open_gateway()], group("gpu-1")

    replies = await asyncio.gather(*(http.post(ALERTS, json=body) for http in gateways))

    async def settled():
        counts = (await gateways[0].get("/v1/alerts")).json()["counts"]
        return counts if sum(counts.values()) == 2 else None

    assert [reply.status_code for reply in replies] == [200, 200]
    assert await eventually(settled) == {"started": 1, "duplicate": 1}
    [run] = await eventually(drill.client.list)
    assert (await drill.result(run.run_id)).outcome == "repaired"
    assert written(fleet) == [REPORT]
