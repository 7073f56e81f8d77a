"""The real processes that faults are done to: Temporal's server, the workers and the gateway."""

import asyncio
import json
import multiprocessing
import os
import signal
import time
from contextlib import suppress

from fleetmend import Client
from fleetmend.config.settings import Config
from fleetmend.contracts.errors import TemporalUnavailable
from fleetmend.simulator.cluster.process import Child
from fleetmend.workers.embedded.binary import find_temporal
from fleetmend.workers.embedded.launch import DYNAMIC_CONFIG, PRAGMAS
from tests.chaos.worker import PRELOADED, work
from tests.cloud_limits import LIMITS
from tests.ports import quiet_port

_PATIENCE = 180
# Temporal is what fills the cores, so it batches its work and collects its garbage seldom.
_TUNING = DYNAMIC_CONFIG | {
    "history.timerProcessorMaxTimeShift": "200ms",
    "history.timerProcessorMaxPollRPS": 20,
    "history.transferProcessorMaxPollRPS": 40,
}
_CLOUD = LIMITS | {"frontend.namespaceRPS.visibility": 30}
_GO = {"GOGC": "600", "GOMAXPROCS": "1"}
# A worker's imports take seconds, so each is forked from a process that has done nothing else.
_NURSERY = multiprocessing.get_context("forkserver")
_NURSERY.set_forkserver_preload(PRELOADED)


class Temporal:
    def __init__(self, folder, *, on_disk):
        """In memory it is faster, but cannot be restarted."""
        self._store = ["--db-filename", "temporal.db", *(f"--sqlite-pragma={p}" for p in PRAGMAS)] if on_disk else []
        self._folder, self._child, self._port = folder, None, quiet_port()
        self.address = f"127.0.0.1:{self._port}"

    async def start(self) -> Client:
        command = [str(find_temporal()), "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
        command += ["--port", str(self._port), "--log-level", "error", *self._store]
        command += [f"--dynamic-config-value={key}={json.dumps(value)}" for key, value in (_TUNING | _CLOUD).items()]
        deadline = time.monotonic() + _PATIENCE
        while time.monotonic() < deadline:
            # Someone may take one of its inner ports between its choosing and binding it.
            if self._child is None or not self._child.running:
                self.kill()
                self._child = Child(command, self._folder / "temporal.log", os.environ | _GO, self._folder)
            with suppress(TemporalUnavailable):
                return await Client.connect(Config(), address=self.address)
            await asyncio.sleep(0.2)
        raise TimeoutError(f"Temporal did not start; see {self._child.log}")

    def kill(self):
        if self._child:
            self._child.kill()


class Workers:
    """Or with another `command`, gateways."""

    def __init__(self, config, without, command="worker"):
        self._config, self._without, self._command = config, without, command
        self._all, self._awake = [], []

    def start(self):
        log = self._config.with_name(f"{self._command}-{len(self._all)}.log")
        process = _NURSERY.Process(target=work, args=(self._command, self._config, log, self._without))
        process.start()
        self._all.append(process)
        self._awake.append(process)
        self.log = log

    async def ready(self):
        async with asyncio.timeout(_PATIENCE):
            while not (self.log.exists() and f"{self._command.title()} ready" in self.log.read_text()):
                self.see_that_one_runs()
                await asyncio.sleep(0.1)

    def see_that_one_runs(self):
        """As a supervisor would, since a worker exits if Temporal is down when it starts."""
        if not any(process.is_alive() for process in self._awake):
            self.start()

    def kill(self):
        for process in self._all:
            process.kill()
            process.join()
        self._awake = []

    def freeze(self):
        frozen, self._awake = [process for process in self._awake if process.is_alive()], []
        for process in frozen:
            os.kill(process.pid, signal.SIGSTOP)
        return frozen

    def wake(self, frozen):
        for process in frozen:
            if process.is_alive():
                os.kill(process.pid, signal.SIGCONT)
        self._awake += frozen

    def retire(self, woken):
        """Gracefully, so that each finishes what it was doing, unless it has been frozen again."""
        for process in woken:
            if process in self._awake:
                self._awake.remove(process)
                process.terminate()
