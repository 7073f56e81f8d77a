"""One practice cluster for each test process, started on first use and empty for each test."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import pytest

from fleetmend.simulator.cluster import Cluster

# Not a session fixture, of which each conftest that imported it would start its own.
RUNNING = pytest.StashKey[Cluster]()


def _running_cluster(config: pytest.Config, root: Path) -> Cluster:
    stack = ExitStack()
    config.add_cleanup(stack.close)
    return stack.enter_context(Cluster(root))


@pytest.fixture
def cluster(pytestconfig: pytest.Config, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    if RUNNING not in pytestconfig.stash:
        pytestconfig.stash[RUNNING] = _running_cluster(pytestconfig, tmp_path_factory.mktemp("cluster"))
    cluster = pytestconfig.stash[RUNNING]
    cluster.clear()  # of what the last test's workers wrote after its own clearing
    yield cluster
    cluster.clear()
