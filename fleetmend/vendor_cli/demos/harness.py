"""What every demo has: real worker processes, and a result at the end."""

import asyncio
import contextlib
import signal
import subprocess
import sys
from collections.abc import Coroutine, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar

import click

from fleetmend.cli.common import say
from fleetmend.cli.following import follow_aloud
from fleetmend.client.asynchronous import Client
from fleetmend.contracts.errors import FleetmendError
from fleetmend.contracts.results import RunStatus
from fleetmend.diagnosis.report import report

T = TypeVar("T")


class Workers:
    def __init__(self, config: Path) -> None:
        self._config, self._log = config, config.parent / "worker.log"
        self.started: list[subprocess.Popen[bytes]] = []

    def start(self) -> int:
        with self._log.open("ab") as log:
            command = [sys.executable, "-m", "fleetmend", "worker", "--config", str(self._config)]
            self.started.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log))
        return self.started[-1].pid

    async def ready(self) -> None:
        while "Worker ready" not in self._log.read_text():
            await asyncio.sleep(0.1)

    async def serve(self, step: Coroutine[Any, Any, T]) -> T:
        """Waits for a step that needs the worker, unless that ends by itself."""
        task = asyncio.create_task(step)
        try:
            while not (await asyncio.wait([task], timeout=1))[0]:
                if self.started[-1].poll() not in (None, -signal.SIGKILL):
                    last_line = self._log.read_text().strip().rpartition("\n")[2]
                    raise FleetmendError(f"The demo's worker ended early: {last_line}")
        finally:
            task.cancel()
        return task.result()

    async def follow(self, client: Client, run_id: str, people: Coroutine[Any, Any, None] | None) -> RunStatus:
        """`people` plays whoever answers the run, or mends what it waits for."""
        playing = asyncio.create_task(people) if people else None
        try:
            return await self.serve(follow_aloud(client, run_id, check_worker=False, ask=False))
        finally:
            if playing is not None:
                playing.cancel()


@contextlib.contextmanager
def running_workers(config: Path) -> Iterator[Workers]:
    workers = Workers(config)
    workers.start()
    try:
        yield workers
    finally:
        for process in workers.started:
            process.kill()
            process.wait()


@dataclass(frozen=True)
class Viewer:
    as_json: bool
    keep: bool

    async def show(self, status: RunStatus, link: str | None, seen: dict[str, Any], rows: dict[str, object]) -> None:
        """`seen` is for programs, and `rows` for people. With `keep`, it then waits to be stopped."""
        if self.as_json:
            details = status.details | {"demo": seen | {"temporal_ui": link}}
            click.echo(status.result().model_copy(update={"details": details}).model_dump_json())
        else:
            click.echo(f"\n{report(status)}\n\n{click.style('What was seen', bold=True)}")
            click.echo("".join(f"  {label:<16}  {value}\n" for label, value in rows.items()))
            click.echo(f"Temporal UI: {link}")
        say("The UI stays up until Ctrl-C." if self.keep else "The UI stops with the demo; --keep leaves it up.")
        if self.keep:
            await asyncio.Event().wait()


class Demo(Protocol):
    @property
    def story(self) -> str: ...

    async def play(self, root: Path, viewer: Viewer) -> bool:
        """Whether it went as its story says."""
