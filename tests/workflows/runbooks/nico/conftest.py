from types import MappingProxyType

import pytest

from fleetmend.config.settings import merged
from tests.activities.providers.nico.conftest import either_site as either_site
from tests.activities.providers.nico.conftest import site as site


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
