"""Starts a run when NodeD raises a fault. Every worker of a site watches; the runs' ids and memos keep them to one."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Collection
from datetime import datetime

from fleetmend.activities.ascend.inventory import CONFIG_MAPS
from fleetmend.activities.errors import AdapterError
from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.activities.schedulers.kubernetes.client import Json, KubeApi
from fleetmend.client.asynchronous import Client
from fleetmend.config.settings import Config
from fleetmend.contracts.errors import FleetmendError
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.pingmesh_runs import PingmeshFault
from fleetmend.diagnosis.pingmesh.faults import NODED_PREFIX, PUBLIC_FAULT_LABEL, faults_in

_RETRY_SECONDS = 30
_log = logging.getLogger(__name__)


@contextlib.asynccontextmanager
async def watching_faults(client: Client, config: Config, sites: Collection[str] = ()) -> AsyncIterator[None]:
    schedulers = Schedulers(config)
    watches = [
        FaultWatch(client, schedulers.kube_api(name), name, config.mode.lowered_to(pool.mode), config.speedup)
        for name, pool in config.pools.items()
        if pool.ascend is not None and pool.ascend.watch and (not sites or pool.site in sites)
    ]
    tasks = [asyncio.create_task(work) for watch in watches for work in (watch.listen(), watch.start_runs())]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await schedulers.close()


class FaultWatch:
    def __init__(self, client: Client, api: KubeApi, pool: str, mode: Mode, speedup: float) -> None:
        self._client, self._api, self._pool = client, api, pool
        self._mode = Mode.OBSERVE if mode is Mode.OBSERVE else None
        self._retry_seconds = max(_RETRY_SECONDS / speedup, 1)
        self._due: dict[str, datetime] = {}
        """By node: the onset of its newest open fault, until a run has been started for that."""
        self._started: dict[str, datetime] = {}
        self._news = asyncio.Event()

    async def listen(self) -> None:
        while True:
            try:
                async for configmap in self._api.watch(CONFIG_MAPS, labelSelector=f"{PUBLIC_FAULT_LABEL}=true"):
                    self._read(configmap)
            except AdapterError as error:
                _log.error("Pool %s: NodeD's faults are not being watched. %s %s", self._pool, error.message, error.fix)
            except Exception:
                _log.exception("Pool %s: the watch on NodeD's faults failed, and starts again.", self._pool)
            await asyncio.sleep(self._retry_seconds)

    async def start_runs(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._news.wait(), self._retry_seconds)
            self._news.clear()
            for node, since in list(self._due.items()):
                try:
                    await self._start(node, since)
                except FleetmendError as error:
                    _log.error("No run could be started for NodeD's fault on %s yet: %s", node, error)
                except Exception:
                    _log.exception("No run could be started for NodeD's fault on %s.", node)

    def _read(self, configmap: Json) -> None:
        name = configmap["metadata"]["name"]
        if not name.startswith(NODED_PREFIX):
            return
        node = name.removeprefix(NODED_PREFIX)
        try:
            # A fault's id is the same in every episode, and its time is not.
            since = max((fault.since for fault in faults_in(configmap) if fault.since), default=None)
        except ValueError as error:
            _log.warning("Pool %s: %s.", self._pool, error)
            return
        if since is None or since == self._started.get(node):
            self._due.pop(node, None)
        else:
            self._due[node] = since
            self._news.set()

    async def _start(self, node: str, since: datetime) -> None:
        # No evidence time, since the node's clock may be off, and the run reads fresh results anyway.
        request = PingmeshFault(target=node, pool=self._pool, mode=self._mode)
        if await self._client.start_once(request, episode=since.isoformat()):
            self._started[node] = since
            if self._due.get(node) == since:
                del self._due[node]
