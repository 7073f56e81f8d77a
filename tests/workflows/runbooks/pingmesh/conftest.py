from collections.abc import Iterator
from pathlib import Path

import pytest

from fleetmend.simulator.ascend import AscendSite
from fleetmend.simulator.cluster import Cluster


@pytest.fixture
def site(cluster: Cluster, tmp_path: Path) -> Iterator[AscendSite]:
    with AscendSite(cluster, tmp_path / "ascend", recover_after=0.3) as site:
        yield site
