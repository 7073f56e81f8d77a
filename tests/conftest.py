import gc
import os
import uuid

import pytest

from fleetmend.client.connection import connect
from fleetmend.config.settings import Config
from fleetmend.simulator import Fleet
from fleetmend.workers.embedded.server import embedded_server
from tests import selection, watchdog
from tests.activities.guest.node import Node
from tests.cloud_limits import cloud_limits as cloud_limits
from tests.cluster_fixtures import cluster as cluster
from tests.drill import SPEEDUP, Drill
from tests.metal_fixtures import metal as metal
from tests.metal_fixtures import rack as rack
from tests.selection import pytest_collection_modifyitems as pytest_collection_modifyitems
from tests.selection import pytest_terminal_summary as pytest_terminal_summary
from tests.slurm_fixtures import slurm as slurm
from tests.slurm_fixtures import slurm_daemons as slurm_daemons
from tests.watchdog import pytest_runtest_setup as pytest_runtest_setup
from tests.watchdog import pytest_runtest_teardown as pytest_runtest_teardown

# Nothing that a test runs may find the developer's own fleet, Temporal or Google credentials.
for name in list(os.environ):
    kept = name in ("FLEETMEND_REFERENCE_DATA", "FLEETMEND_TEMPORAL__BINARY")
    if name.startswith(("FLEETMEND_", "TEMPORAL_", "GOOGLE_")) and not kept:
        del os.environ[name]
os.environ["TEMPORAL_CONFIG_FILE"] = os.devnull
# On a busy machine the SDK takes a pause for a deadlock, and raises in whatever that thread is doing.
os.environ["TEMPORAL_DEBUG"] = "1"
for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP", "GCE_METADATA_ROOT"):
    os.environ[name] = "127.0.0.1:9"
# The suite is short of processor time, not of memory. These two are for Temporal, etcd and the API server, which
# otherwise spend a tenth of their time looking for work for a second thread.
os.environ.setdefault("GOGC", "400")
os.environ.setdefault("GOMAXPROCS", "1")
gc.set_threshold(50_000)


def pytest_configure(config):
    selection.register_marker(config)
    watchdog.pytest_configure(config)


def pytest_runtest_logreport(report):
    """Says at once what has failed, since the summary may be half an hour away."""
    if report.failed and "PYTEST_XDIST_WORKER" not in os.environ:
        causes = [line for line in report.longreprtext.splitlines() if line.startswith("E ")]
        print(f"\nFAILED {report.nodeid}", *(line[:300] for line in causes[:3]), sep="\n", flush=True)


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also run the tests that are marked slow")
    parser.addoption("--crowd", type=int, default=30, help="how many runs test_crowd starts at once")
    parser.addoption(
        "--record-histories", action="store_true", help="record what tests/workflows/replay/histories lacks"
    )


@pytest.fixture(scope="session")
async def connection(tmp_path_factory):
    # Loaded now, or the first test's short deadlines would pass while it loads.
    import google.cloud.compute_v1  # noqa: F401

    config = Config(state_dir=tmp_path_factory.mktemp("temporal"))
    async with embedded_server(config.state_dir):
        yield await connect(config)


@pytest.fixture
def fleet(tmp_path):
    # A project of its own keeps a test's runs apart from the others on the same server.
    with Fleet(tmp_path / "fleet", speedup=SPEEDUP, project=f"project-{uuid.uuid4().hex[:8]}") as fleet:
        yield fleet


@pytest.fixture
async def drill(connection, fleet):
    drill = Drill(connection, fleet)
    await drill.end_site_wide_runs()
    yield drill
    await drill.stop_worker()


@pytest.fixture
def real_guest(tmp_path_factory):
    node = Node(tmp_path_factory.mktemp("node"))
    yield node
    node.halt()
