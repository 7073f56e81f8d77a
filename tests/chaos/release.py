"""The last release's `fleetmend serve`, which has a wave's runs until the upgrade."""

import asyncio
import os
import sys
from contextlib import suppress
from urllib.parse import quote

import httpx

from fleetmend.simulator.cluster.process import Child
from tests.upgrade.release import install, unpack

_PATIENCE = 180


class Release:
    def __init__(self, config, url):
        folder, self._url = config.parent, url
        environment = os.environ | {"PYTHONPATH": install(folder / "installed", unpack(folder / "release"))}
        command = [sys.executable, "-m", "fleetmend", "serve", "--config", str(config)]
        self._child = Child(command, folder / "release.log", environment, folder)
        self.replaced = asyncio.Event()
        """Set once one of our workers is ready."""

    async def ready(self):
        async with asyncio.timeout(_PATIENCE):
            while "Gateway ready" not in (said := self._child.log.read_text()):
                assert self._child.running, said
                await asyncio.sleep(0.1)

    async def post(self, path, body):
        """None if it was not taken. Our own client would send fields that the release does not know."""
        with suppress(httpx.TransportError):
            async with httpx.AsyncClient(trust_env=False, timeout=30) as http:
                reply = await http.post(self._url + path, json=body)
            assert reply.status_code not in (400, 422), reply.text
            return reply.json() if reply.is_success else None
        return None

    async def start(self, request):
        inputs = request.model_dump(mode="json", exclude_defaults=True)
        started = await self.post("/v1/runs", inputs | {"runbook": request.runbook})
        return started and started["run_id"]

    async def answer(self, run_id, verb, **decision):
        await self.post(f"/v1/runs/{quote(run_id, safe='')}/{verb}", decision)

    def terminate(self):
        self._child.terminate()

    async def stopped(self):
        while self._child.running:
            await asyncio.sleep(0.1)

    def kill(self):
        self._child.kill()
