"""Answering NVSentinel's ExternalRemediationRequests: one run for each, and its outcome written back."""

import asyncio
import contextlib
from datetime import UTC, datetime
from functools import partial

from fleetmend.activities.schedulers.clients import Schedulers
from fleetmend.activities.schedulers.kubernetes.remediation_requests import REQUESTS, answer
from fleetmend.client.asynchronous import Client
from fleetmend.config.patterns import fits_any
from fleetmend.config.settings import Config
from fleetmend.contracts.errors import RunNotFound
from fleetmend.contracts.intake import Alerted, Mandate
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.requests import GpuFault, run_id_for
from fleetmend.contracts.results import RunStatus
from fleetmend.diagnosis.remediation_requests import RemediationRequest, completion_of
from fleetmend.workers.detectors.loops import attempt
from fleetmend.workers.detectors.nodes import is_in_pool


class Remediator:
    def __init__(self, client: Client, config: Config, pool: str, schedulers: Schedulers) -> None:
        self._client, self._config, self._pool = client, config, pool
        self._api, self._cluster = schedulers.kube_api(pool), schedulers.cluster(pool)
        self._mode = None if schedulers.may_act(pool) else Mode.OBSERVE
        self._open: dict[str, RemediationRequest] = {}
        self.news = asyncio.Event()

    async def listen(self) -> None:
        self._open = {}
        async for raw in self._api.watch(REQUESTS, on_deletion=self._forget):
            request = RemediationRequest.of(raw)
            if request.is_ours_to_answer and fits_any(request.action, self._api.settings.nvsentinel_actions):
                self._open[request.uid] = request
                self.news.set()
            else:
                self._forget(request.uid)

    def _forget(self, uid: str) -> None:
        self._open.pop(uid, None)

    async def see_to_all(self) -> None:
        for request in list(self._open.values()):
            await attempt(f"NVSentinel's request {request.name} is not answered yet", partial(self._see_to, request))

    async def _see_to(self, request: RemediationRequest) -> None:
        run_id = run_id_for(GpuFault.runbook, f"{request.uid}/{request.node}", self._mode)
        if (run := await self._run(run_id)) is None:
            return await self._start(request, run_id) if request.is_unanswered else None
        if self._mode is None and (completion := completion_of(run)) and (completion.is_done or request.is_unanswered):
            await answer(self._api, request, completion)
        return None

    async def _run(self, run_id: str) -> RunStatus | None:
        """Or the run that it gave way to."""
        with contextlib.suppress(RunNotFound):
            status = await self._client.status(run_id)
            first = status.details.get("first_run_id") if status.reason == "already_running" else None
            return await self._client.status(first) if first else status
        return None

    async def _start(self, request: RemediationRequest, run_id: str) -> None:
        node = await self._cluster.get_node(request.node)
        if node is None or not is_in_pool(self._config, self._pool, node):
            return  # another pool's, or nobody's of ours
        faults = request.faults(GpuFault.runbook, datetime.now(UTC))
        machine = node.vm if node.vm and self._config.pools[self._pool].redfish is None else node.name
        mandate = Mandate(pool=self._pool, name=request.name, uid=request.uid)
        alerted = Alerted(incident=request.uid, machine=machine, faults=tuple(faults), mandate=mandate)
        fault = GpuFault.model_validate(alerted.request_for(faults[0]) | {"pool": self._pool, "mode": self._mode})
        await self._client.start_mandated(fault, alerted, run_id)
