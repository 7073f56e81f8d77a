"""The client for code that does not use asyncio."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import Coroutine, Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from fleetmend.client.asynchronous import Client
from fleetmend.contracts.guard import Pause
from fleetmend.contracts.guard_status import GuardStatus
from fleetmend.contracts.history import AuditEntry, History
from fleetmend.contracts.requests import Request
from fleetmend.contracts.results import Answer, Result, RunStatus
from fleetmend.contracts.waiting import Chosen, WaitingFault

if TYPE_CHECKING:
    from fleetmend.config.settings import Config

T = TypeVar("T")


class BlockingClient:
    """`Client`, with the same methods, on an event loop of its own. Close it, or use it in a `with`."""

    def __init__(self, config: Config | str | Path | None = None, *, address: str | None = None) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="fleetmend-client", daemon=True)
        self._thread.start()
        try:
            self._client = self._wait(Client.connect(config, address=address))
        except BaseException:
            self.close()
            raise

    def start(self, request: Request, *, by: str | None = None) -> RunStatus:
        return self._wait(self._client.start(request, by=by))

    def run(self, request: Request) -> Result:
        return self._wait(self._client.run(request))

    def retry(self, run_id: str, *, by: str | None = None, no_backup: bool = False) -> RunStatus:
        return self._wait(self._client.retry(run_id, by=by, no_backup=no_backup))

    def result(self, run_id: str) -> Result:
        return self._wait(self._client.result(run_id))

    def follow(self, run_id: str) -> Iterator[RunStatus]:
        statuses = self._client.follow(run_id)

        async def following() -> RunStatus:
            return await anext(statuses)

        with contextlib.suppress(StopAsyncIteration):
            while True:
                yield self._wait(following())

    def status(self, run_id: str) -> RunStatus:
        return self._wait(self._client.status(run_id))

    def list(self, *, open_only: bool = False, limit: int = 50) -> list[RunStatus]:
        return self._wait(self._client.list(open_only=open_only, limit=limit))

    def history(self, machine: str | None = None, *, since: datetime | None = None) -> History:
        return self._wait(self._client.history(machine, since=since))

    def audit(self, *, since: datetime | None = None) -> Sequence[AuditEntry]:
        return self._wait(self._client.audit(since=since))

    def approve(
        self,
        run_id: str,
        *,
        by: str | None = None,
        note: str | None = None,
        gate: str | None = None,
        no_backup: bool = False,
    ) -> Answer:
        return self._wait(self._client.approve(run_id, by=by, note=note, gate=gate, no_backup=no_backup))

    def reject(
        self,
        run_id: str,
        *,
        by: str | None = None,
        note: str | None = None,
        gate: str | None = None,
        keep_out: bool = False,
    ) -> Answer:
        return self._wait(self._client.reject(run_id, by=by, note=note, gate=gate, keep_out=keep_out))

    def cancel(self, run_id: str, *, by: str | None = None, note: str | None = None, keep_out: bool = False) -> None:
        self._wait(self._client.cancel(run_id, by=by, note=note, keep_out=keep_out))

    def guard(self, *, fresh: bool = False) -> GuardStatus | None:
        return self._wait(self._client.guard(fresh=fresh))

    def pause(self, reason: str, *, by: str | None = None, pool: str | None = None) -> Pause:
        return self._wait(self._client.pause(reason, by=by, pool=pool))

    def resume(self, reason: str | None = None, *, everything: bool = False, by: str | None = None) -> Sequence[Pause]:
        return self._wait(self._client.resume(reason, everything=everything, by=by))

    def waiting_faults(self) -> Sequence[WaitingFault]:
        return self._wait(self._client.waiting_faults())

    def start_faults(
        self,
        machines: Sequence[str] = (),
        *,
        causes: Sequence[str] = (),
        pool: str | None = None,
        by: str | None = None,
    ) -> Chosen:
        return self._wait(self._client.start_faults(machines, causes=causes, pool=pool, by=by))

    def discard_faults(
        self,
        machines: Sequence[str] = (),
        *,
        causes: Sequence[str] = (),
        pool: str | None = None,
        by: str | None = None,
    ) -> Chosen:
        return self._wait(self._client.discard_faults(machines, causes=causes, pool=pool, by=by))

    def close(self) -> None:
        if not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _wait(self, call: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(call, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C
