"""Who starts and stops the server, however they come and go."""

import asyncio
import contextlib
import os
import shutil
import signal
from pathlib import Path

import pytest

from fleetmend.config.state import ServerRecord, running_server
from fleetmend.workers.embedded.presence import worker_is_present, worker_present
from fleetmend.workers.embedded.server import EmbeddedError, embedded_server
from tests.workers.embedded.processes import (
    MEMBER,
    eventually,
    first_line,
    is_alive,
    joined,
    namespaces,
    python,
    use_private_ports,
)

pytestmark = pytest.mark.slow


async def test_members_that_start_together_share_a_server_which_outlives_each_of_them(tmp_path: Path) -> None:
    with python(MEMBER, tmp_path) as interrupted, python(MEMBER, tmp_path) as killed:
        first, second = await joined(interrupted), await joined(killed)
        async with embedded_server(tmp_path) as record:
            assert first == second == record

            os.killpg(interrupted.pid, signal.SIGINT)
            os.killpg(killed.pid, signal.SIGKILL)
            await eventually(lambda: interrupted.poll() and killed.poll())

            assert record.marker in await namespaces(record)
            assert running_server(tmp_path) == record

    assert not is_alive(record.pid)
    assert running_server(tmp_path) is None


async def test_killing_the_last_member_leaves_no_orphan(tmp_path: Path) -> None:
    with python(MEMBER, tmp_path) as member:
        record = await joined(member)

    await eventually(lambda: not is_alive(record.pid) and not is_alive(record.keeper_pid))
    assert running_server(tmp_path) is None


async def test_joining_while_the_server_stops_gives_a_new_one_and_never_two(tmp_path: Path) -> None:
    with python(MEMBER, tmp_path) as member:
        old = await joined(member)
    await eventually(lambda: running_server(tmp_path) is None)

    async with embedded_server(tmp_path) as new:
        assert not is_alive(old.pid)
        assert new.marker in await namespaces(new)


async def test_members_that_leave_together_return_with_the_server_stopped(tmp_path: Path) -> None:
    everyone = asyncio.Barrier(3)

    async def visit() -> int:
        async with embedded_server(tmp_path) as record:
            await everyone.wait()
        return record.pid

    (pid,) = set(await asyncio.gather(visit(), visit(), visit()))

    assert not is_alive(pid)


@pytest.mark.parametrize("victim", ["pid", "keeper_pid"])
async def test_a_killed_server_or_keeper_comes_back_on_the_same_ports(tmp_path: Path, victim: str) -> None:
    use_private_ports(tmp_path)
    async with embedded_server(tmp_path) as old:

        def replacement() -> ServerRecord | None:
            now = running_server(tmp_path)
            return now if now != old else None

        os.kill(getattr(old, victim), signal.SIGKILL)
        new = await eventually(replacement)

        assert (new.address, new.ui_url) == (old.address, old.ui_url)
        assert not is_alive(old.pid)
        assert old.marker in await namespaces(old)


async def test_deleting_the_directory_interrupts_its_members_and_stops_the_server(tmp_path: Path) -> None:
    state_dir = tmp_path / "state"
    stack = contextlib.AsyncExitStack()
    record = await stack.enter_async_context(embedded_server(state_dir))
    shutil.rmtree(state_dir)

    with pytest.raises(EmbeddedError, match="was deleted while in use"):
        async with stack:
            await asyncio.sleep(60)

    await eventually(lambda: not is_alive(record.pid))
    assert not state_dir.exists()


async def test_a_worker_is_present_until_it_leaves_or_dies(tmp_path: Path) -> None:
    worker = (
        "import pathlib, sys, time\n"
        "from fleetmend.workers.embedded.presence import worker_present\n"
        "with worker_present(pathlib.Path(sys.argv[1])): print(flush=True); time.sleep(240)"
    )
    assert not worker_is_present(tmp_path / "never-used")

    with python(worker, tmp_path) as process:
        await first_line(process)
        with worker_present(tmp_path):
            assert worker_is_present(tmp_path)
        assert worker_is_present(tmp_path)

    looks = [asyncio.to_thread(worker_is_present, tmp_path) for _ in range(200)]
    assert not any(await asyncio.gather(*looks))
