"""Which node a VM is, for nodes that are not named after their VM.

The API cannot select by providerID, so one listing serves all of a worker's runs. An answer is only a hint: the
caller reads that node and checks its providerID.
"""

import asyncio
import time

from fleetmend.activities.schedulers.kubernetes.client import KubeApi
from fleetmend.activities.schedulers.kubernetes.digests import vm_path

SECONDS_BETWEEN_LISTINGS = 60.0


class NodeIndex:
    def __init__(self, api: KubeApi) -> None:
        self._api = api
        self._names: dict[str, str] = {}
        self._asked_for: set[str] = set()
        self._listing = asyncio.Lock()
        self._listed_at: float | None = None

    def name_of(self, vm: str) -> str | None:
        self._asked_for.add(vm)
        return self._names.get(vm)

    async def refresh(self) -> None:
        """Does nothing if the last listing is recent."""
        async with self._listing:
            if self._listed_at is not None and time.monotonic() - self._listed_at < SECONDS_BETWEEN_LISTINGS:
                return
            found = [
                (raw["metadata"]["creationTimestamp"], vm, raw["metadata"]["name"])
                async for raw in self._api.each("/api/v1/nodes")
                if (vm := vm_path(raw))
            ]
            # A node that is away for repair usually comes back under its old name.
            away = {vm: name for vm, name in self._names.items() if vm in self._asked_for}
            # Of two nodes that claim one VM, the newer is the live one.
            self._names = away | {vm: name for _, vm, name in sorted(found)}
            self._listed_at = time.monotonic()
