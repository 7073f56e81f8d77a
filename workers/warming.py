"""Loads the vendors' libraries as a worker starts, so that its first alert does not wait for them."""

import importlib

from fleetmend.activities.providers.gce import library
from fleetmend.config.settings import Config
from fleetmend.contracts.requests import GCE


def load_libraries(config: Config) -> None:
    """Only those between an alert and its cordon, for a worker that has routes."""
    pools = config.pools.values() if config.routes else ()
    if any(pool.provider == GCE for pool in pools):
        for service in library.SERVICES:
            library.service(service)
    if any(pool.kubernetes for pool in pools):
        for name in ("client.rest", "config"):
            importlib.import_module(f"kubernetes.aio.{name}")
