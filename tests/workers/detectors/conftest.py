import contextlib

import pytest

from fleetmend.config.settings import Config
from fleetmend.workers.detectors.running import detecting
from tests.drill import config_keys, eventually


class Replicas:
    """A worker, and the detectors of two."""

    def __init__(self, drill):
        self._drill, self._stack = drill, contextlib.AsyncExitStack()

    async def serve(self, **keys):
        self._keys = keys
        await self._drill.serve(**keys)
        await self.restart()

    async def stop(self):
        await self._stack.aclose()

    async def restart(self):
        await self.stop()
        config = Config.model_validate(config_keys(self._drill.fleet, **self._keys))
        for _ in range(2):
            await self._stack.enter_async_context(detecting(self._drill.client, config))

    async def alerts(self, at_least=1):
        """What became of each, by its machine's name. Waits until so many have been decided."""

        async def decided():
            logs = (await self._drill.client.alerts()).values()
            enough = sum(count for log in logs for count in log.counts.values()) >= at_least
            return enough and [record for log in logs for record in log.recent]

        return await eventually(decided)

    async def started(self):
        async def found():
            return [record for record in await self.alerts() if record.fate == "started"]

        return await eventually(found)


@pytest.fixture
async def replicas(drill):
    yield (replicas := Replicas(drill))
    await replicas.stop()


@pytest.fixture
async def on_metal(metal):
    yield (replicas := Replicas(metal))
    await replicas.stop()
