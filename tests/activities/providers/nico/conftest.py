import pytest

from fleetmend.simulator.nico import NicoSite
from tests.activities.providers.nico.scripted import connected, scripted_nico
from tests.drill import SPEEDUP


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
