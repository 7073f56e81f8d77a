"""Starts a run when NodeD raises a fault. Every worker of a site watches; the runs' ids and memos keep them to one."""

import asyncio
import logging
from datetime import datetime
from functools import partial

from fleetmend.activities.ascend.inventory import CONFIG_MAPS
from fleetmend.activities.schedulers.kubernetes.client import Json, KubeApi
from fleetmend.client.asynchronous import Client
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.pingmesh_runs import PingmeshFault
from fleetmend.diagnosis.pingmesh.faults import NODED_PREFIX, PUBLIC_FAULT_LABEL, faults_in
from fleetmend.workers.detectors.loops import attempt

_log = logging.getLogger(__name__)


class FaultWatch:
    def __init__(self, client: Client, api: KubeApi, pool: str, mode: Mode) -> None:
        self._client, self._api, self._pool = client, api, pool
        self._mode = Mode.OBSERVE if mode is Mode.OBSERVE else None
        self._due: dict[str, datetime] = {}
        """By node: the onset of its newest open fault, until a run has been started for that."""
        self._started: dict[str, datetime] = {}
        self.news = asyncio.Event()

    async def listen(self) -> None:
        async for configmap in self._api.watch(CONFIG_MAPS, labelSelector=f"{PUBLIC_FAULT_LABEL}=true"):
            self._read(configmap)

    async def start_runs(self) -> None:
        for node, since in list(self._due.items()):
            await attempt(f"No run could be started for NodeD's fault on {node} yet", partial(self._start, node, since))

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
            self.news.set()

    async def _start(self, node: str, since: datetime) -> None:
        # No evidence time, since the node's clock may be off, and the run reads fresh results anyway.
        request = PingmeshFault(target=node, pool=self._pool, mode=self._mode)
        if await self._client.start_once(request, episode=since.isoformat()):
            self._started[node] = since
            if self._due.get(node) == since:
                del self._due[node]
