from types import MappingProxyType

import pytest

from fleetmend.config.settings import merged
from fleetmend.simulator.nico import NicoSite
from tests.drill import SPEEDUP
from tests.workflows.runbooks.nico.scripted import connected, scripted_nico


@pytest.fixture
def site(tmp_path):
    with NicoSite(tmp_path / "site", speedup=SPEEDUP) as site:
        yield site


@pytest.fixture(params=["older", "newer"])
def either_site(request, tmp_path):
    with NicoSite(tmp_path / "either-site", speedup=SPEEDUP, layout=request.param) as site:
        yield site


@pytest.fixture
async def script():
    async with scripted_nico() as script:
        yield script


@pytest.fixture
async def client(script):
    async with connected(address=script.address, plaintext=True) as client:
        yield client


@pytest.fixture
def serve_site(drill):
    async def serve(site, **keys):
        """Starts `drill`'s worker, or replaces it. `pool={"nico": {...}}` adds to the site's own keys."""
        pool = merged(site.pool_config(), keys.pop("pool", {}))
        ours = {"speedup": site.speedup, "deadlines": {"release": "30d", "partition": "30d"}, "pools": {"site": pool}}
        keys = merged(ours, keys)
        # Not a dict, so that it replaces the drill's own pool instead of being merged with it.
        await drill.serve(**keys | {"pools": MappingProxyType(keys["pools"])})
        return drill

    return serve
