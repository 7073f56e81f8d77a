"""Hosts on bare metal, and a worker for them."""

import uuid

import pytest

from fleetmend.config.settings import merged
from fleetmend.simulator.metal import Rack
from tests.drill import SPEEDUP, Drill


@pytest.fixture
def rack(tmp_path):
    with Rack(tmp_path / "rack", SPEEDUP) as rack:
        # A pool of its own keeps a test's runs apart from the others on the same server.
        rack.pool = f"metal-{uuid.uuid4().hex[:8]}"
        yield rack


class MetalDrill(Drill):
    async def serve(self, **keys):
        deadlines = {"boot": "4d", "guest": "2d"} | keys.pop("deadlines", {})
        # With these, a guest that a busy machine makes late for its 3 s raises no question.
        machines = {name: {"url": host.url, "serial": host.uuid} for name, host in self.fleet.hosts.items()}
        pool = merged({"redfish": {"machines": machines}}, keys.pop("pool", {}))
        await super().serve(state_dir=self.fleet.root / "state", deadlines=deadlines, pool=pool, **keys)

    async def begin(self, model, target="gpu-1", **request):
        if self._worker is None:
            await self.serve()
        return (await self.client.start(model(target=target, pool=self.fleet.pool, **request))).run_id

    async def do(self, model, target="gpu-1", **request):
        return await self.result(await self.begin(model, target, **request))


@pytest.fixture
async def metal(connection, rack):
    drill = MetalDrill(connection, rack)
    yield drill
    await drill.stop_worker()
