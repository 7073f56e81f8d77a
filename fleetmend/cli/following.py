"""Live progress, and asking for approval at the terminal."""

import asyncio
import contextlib
import os
import re
import sys
import termios
import time

import click

from fleetmend.cli import rendering
from fleetmend.cli.common import say
from fleetmend.client.asynchronous import Client
from fleetmend.client.reading import how_to_serve
from fleetmend.contracts.errors import FleetmendError
from fleetmend.contracts.results import Gate, Phase, RunStatus
from fleetmend.diagnosis.report import failing, question

_SECONDS_BETWEEN_PROGRESS = 10
_SECONDS_BETWEEN_WORKER_CHECKS = 60


async def follow_aloud(client: Client, run_id: str, *, check_worker: bool, ask: bool = True) -> RunStatus:
    """The run's last status."""
    watchdog = asyncio.create_task(_warn_without_worker(client, run_id)) if check_worker else None
    prompt: asyncio.Task[None] | None = None
    step, last_gist, progress_at = None, "", 0.0
    try:
        async for status in client.follow(run_id):
            if status.run_id != run_id:
                say(f"Run {status.run_id} has this machine already; following that one.")
                run_id = status.run_id
            if (status.summary, status.gate) != step:
                step, progress_at = (status.summary, status.gate), 0.0
                _cancel(prompt)
                prompt = _announce(client, status, ask)
            progress = f"Failing {error}" if (error := failing(status)) else status.details.get("progress", "")
            # Figures that only creep on are shown now and then; anything else, at once.
            gist = re.sub(r"[\d.]+", "", progress)
            if progress and (gist != last_gist or time.monotonic() - progress_at > _SECONDS_BETWEEN_PROGRESS):
                say(f"{'':22}{progress}")
                last_gist, progress_at = gist, time.monotonic()
    finally:
        _cancel(watchdog)
        _cancel(prompt)
    return status


def _cancel(task: asyncio.Task[None] | None) -> None:
    if task is not None:
        task.cancel()


def _announce(client: Client, status: RunStatus, ask: bool) -> asyncio.Task[None] | None:
    if status.gate is None or status.details.get("cancel_requested"):
        if status.phase not in (Phase.QUEUED, Phase.DONE):
            say(rendering.progress_line(status))
        return None
    say(f"\n{click.style('Approval needed', bold=True, fg='yellow')}\n{question(status.gate)}")
    if ask and _has_terminal():
        return asyncio.create_task(_ask(client, status.run_id, status.gate))
    say(f"Answer with {status.next_step}\n")
    return None


def _has_terminal() -> bool:
    if sys.stdin is None or not sys.stdin.isatty():
        return False
    try:
        # A background job that reads the terminal is suspended, and its worker with it.
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return True


async def _ask(client: Client, run_id: str, gate: Gate) -> None:
    # What was typed before the question is no answer to it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    while True:
        click.echo("Approve? [yes/no] ", err=True, nl=False)
        if not (line := await _read_line()):
            say(f"\nStill waiting; answer with `fleetmend approve {run_id}` or `fleetmend reject {run_id}`.")
            return
        if (typed := line.strip().lower()) in ("y", "yes", "n", "no"):
            try:
                await (client.approve if typed[0] == "y" else client.reject)(
                    run_id, note="answered at the terminal", gate=gate.id
                )
            except FleetmendError as error:
                say(str(error))
            else:
                return


async def _read_line() -> str:
    loop, descriptor, readable = asyncio.get_running_loop(), sys.stdin.fileno(), asyncio.Event()
    loop.add_reader(descriptor, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(descriptor)
    return os.read(descriptor, 1024).decode(errors="replace")


async def _warn_without_worker(client: Client, run_id: str) -> None:
    while True:
        with contextlib.suppress(FleetmendError):
            if not await client.has_worker(run_id):
                say(f"No worker answers, so the run stands still. {how_to_serve(await client.status(run_id))}")
        await asyncio.sleep(_SECONDS_BETWEEN_WORKER_CHECKS)
