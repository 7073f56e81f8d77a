"""Real processes for these tests, and ways to look at them from outside."""

import asyncio
import contextlib
import json
import os
import random
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from temporalio.api.workflowservice.v1 import ListNamespacesRequest
from temporalio.client import Client

from fleetmend.config.state import RECORD, ServerRecord
from fleetmend.workers.embedded.keeper import is_free

T = TypeVar("T")

MEMBER = """
import asyncio, pathlib, sys
from fleetmend.workers.embedded.server import embedded_server

async def main():
    async with embedded_server(pathlib.Path(sys.argv[1])) as record:
        print(record.model_dump_json(), flush=True)
        await asyncio.sleep(240)

asyncio.run(main())
"""


@contextlib.contextmanager
def python(program: str, *arguments: Path) -> Iterator[subprocess.Popen[str]]:
    """Run a program in a process group of its own, as a shell would."""
    # A test run in the background inherits an ignored SIGINT.
    program = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{program}"
    with subprocess.Popen(
        [sys.executable, "-c", program, *arguments], stdout=subprocess.PIPE, text=True, process_group=0
    ) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)


async def first_line(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    return await asyncio.to_thread(process.stdout.readline)


async def joined(member: subprocess.Popen[str]) -> ServerRecord:
    return ServerRecord.model_validate_json(await first_line(member))


def is_alive(pid: int) -> bool:
    """A zombie is dead: in a container, nobody may ever reap it."""
    try:
        if sys.platform == "linux":
            state = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2]
        else:
            state = subprocess.check_output(["ps", "-o", "stat=", "-p", str(pid)], text=True)
    except (OSError, subprocess.CalledProcessError):
        return False
    return not state.strip().startswith(("Z", "X"))


async def eventually(look: Callable[[], T | None]) -> T:
    async with asyncio.timeout(60):
        while not (found := look()):
            await asyncio.sleep(0.02)
    return found


async def namespaces(record: ServerRecord) -> set[str]:
    client = await Client.connect(record.address)
    listing = await client.workflow_service.list_namespaces(ListNamespacesRequest())
    return {namespace.namespace_info.name for namespace in listing.namespaces}


def write_script(path: Path, body: str) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def use_private_ports(*state_dirs: Path) -> int:
    """Pretend that the last start used a port, and the next one up, for which no other test competes."""
    port = next(p for p in random.sample(range(12000, 19000), 100) if is_free(p) and is_free(p + 1))
    for state_dir in state_dirs:
        state_dir.mkdir(exist_ok=True)
        record = {"address": f"127.0.0.1:{port}", "ui_url": f"http://127.0.0.1:{port + 1}"}
        (state_dir / RECORD).write_text(json.dumps(record))
    return port
