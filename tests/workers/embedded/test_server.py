"""What the server keeps, which ports it takes, and what it says when it cannot start."""

import asyncio
import contextlib
import os
import signal
import socket
import stat
from pathlib import Path

import pytest
from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice.v1 import AddSearchAttributesRequest
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.common import SearchAttributeKey, SearchAttributePair, TypedSearchAttributes
from temporalio.service import RPCError

from fleetmend.config.state import running_server
from fleetmend.workers.embedded.binary import find_temporal
from fleetmend.workers.embedded.keeper import is_free
from fleetmend.workers.embedded.server import EmbeddedError, embedded_server
from tests import drill
from tests.workers.embedded.processes import eventually, is_alive, namespaces, use_private_ports, write_script

pytestmark = pytest.mark.slow

NODE = SearchAttributeKey.for_keyword("Node")


async def start_run(client: Client, name: str) -> None:
    attributes = TypedSearchAttributes([SearchAttributePair(NODE, name)])
    await client.start_workflow("any", id=name, task_queue="unserved", search_attributes=attributes)


async def enter(state_dir: Path, *, create: bool = True, binary: Path | None = None) -> None:
    async with embedded_server(state_dir, create=create, binary=binary):
        pass


async def test_runs_attributes_retention_and_ports_survive_a_restart(
    tmp_path: Path, capfd: pytest.CaptureFixture[str]
) -> None:
    port = use_private_ports(tmp_path)
    async with embedded_server(tmp_path) as first:
        client = await Client.connect(first.address)
        await client.operator_service.add_search_attributes(
            AddSearchAttributesRequest(
                namespace="default", search_attributes={"Node": IndexedValueType.INDEXED_VALUE_TYPE_KEYWORD}
            )
        )

        async def is_in_the_cache() -> bool:
            with contextlib.suppress(RPCError):
                await client.count_workflows("Node = 'any'")
                return True
            return False

        await drill.eventually(is_in_the_cache)
        await start_run(client, "gpu-1")

    async with embedded_server(tmp_path, create=False) as second:
        client = await Client.connect(second.address)
        await start_run(client, "gpu-2")
        earlier = await client.get_workflow_handle("gpu-1").describe()
        default = await client.workflow_service.describe_namespace(DescribeNamespaceRequest(namespace="default"))

    assert earlier.typed_search_attributes[NODE] == "gpu-1"
    assert default.config.workflow_execution_retention_ttl.ToTimedelta().days == 30
    assert first.address == second.address == f"127.0.0.1:{port}"
    assert first.marker == second.marker
    assert capfd.readouterr().out == ""


async def test_a_new_directory_is_private_and_ignores_the_users_temporal_settings(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setenv("TEMPORAL_TLS", "true")
    monkeypatch.setenv("TEMPORAL_PROFILE", "production")
    state_dir = tmp_path / "odd name?#%" / "state"

    await enter(state_dir)

    assert stat.S_IMODE(state_dir.stat().st_mode) == 0o700
    assert stat.S_IMODE((state_dir / "temporal.db").stat().st_mode) == 0o600


async def test_directories_that_want_the_same_ports_at_once_each_get_their_own(tmp_path: Path) -> None:
    state_dirs = [tmp_path / name for name in "abc"]
    use_private_ports(*state_dirs)
    everyone = asyncio.Barrier(len(state_dirs))

    async def visit(state_dir: Path) -> tuple[str, ...]:
        async with embedded_server(state_dir) as record:
            await everyone.wait()
            assert await namespaces(record) == {"default", "temporal-system", record.marker}
        return record.address, record.ui_url, record.marker

    visits = await asyncio.gather(*map(visit, state_dirs))

    assert len({value for values in visits for value in values}) == 9


@pytest.mark.parametrize("offset", [0, 1], ids=["server", "ui"])
async def test_a_stranger_on_the_last_port_is_never_contacted(tmp_path: Path, offset: int) -> None:
    port = use_private_ports(tmp_path)
    with socket.create_server(("127.0.0.1", port + offset)) as stranger:
        stranger.setblocking(False)

        async with embedded_server(tmp_path) as record:
            assert record.address != f"127.0.0.1:{port}"

        with pytest.raises(BlockingIOError):
            stranger.accept()


async def test_a_port_taken_during_the_start_is_given_up(tmp_path: Path) -> None:
    port = use_private_ports(tmp_path)
    held_up = write_script(
        tmp_path / "slow-temporal",
        f'touch chosen; while [ ! -e taken ]; do sleep 0.05; done; exec "{find_temporal()}" "$@"',
    )
    entering = asyncio.create_task(enter(tmp_path, binary=held_up))
    await eventually((tmp_path / "chosen").exists)

    with socket.create_server(("127.0.0.1", port + 1)):
        (tmp_path / "taken").touch()
        await entering

    assert f':{port}"' not in (tmp_path / "server.json").read_text()


async def test_losing_the_address_to_a_stranger_interrupts_the_member(tmp_path: Path) -> None:
    port = use_private_ports(tmp_path)
    stack = contextlib.AsyncExitStack()
    record = await stack.enter_async_context(embedded_server(tmp_path))
    os.kill(record.keeper_pid, signal.SIGSTOP)
    os.kill(record.pid, signal.SIGKILL)
    await eventually(lambda: is_free(port))

    with socket.create_server(("127.0.0.1", port)):
        os.kill(record.keeper_pid, signal.SIGKILL)
        with pytest.raises(EmbeddedError, match="another program took"):
            async with stack:
                await asyncio.sleep(60)

    assert running_server(tmp_path) is None


async def test_a_first_start_that_is_cancelled_leaves_no_process_and_no_broken_database(
    tmp_path: Path,
) -> None:
    stuck = write_script(tmp_path / "stuck", "echo half > temporal.db; echo $$ > p; mv p pid; exec sleep 240")
    entering = asyncio.create_task(enter(tmp_path, binary=stuck))
    await eventually((tmp_path / "pid").exists)

    entering.cancel()
    await asyncio.wait([entering])

    assert not is_alive(int((tmp_path / "pid").read_text()))
    await enter(tmp_path)


async def test_a_damaged_database_is_quoted_and_left_as_it_is(tmp_path: Path) -> None:
    (tmp_path / "temporal.db").write_text("damaged" * 1000)

    with pytest.raises(EmbeddedError, match=r"file is not a database.*\nNext: .*temporal\.db is damaged"):
        await enter(tmp_path)

    assert (tmp_path / "temporal.db").read_text() == "damaged" * 1000


async def test_another_program_named_temporal_is_quoted(tmp_path: Path) -> None:
    other = write_script(tmp_path / "temporal", "echo 'no such command: server' >&2; exit 2")

    with pytest.raises(EmbeddedError, match=r"no such command: server\nNext: .* is the Temporal CLI"):
        await enter(tmp_path, binary=other)


async def test_a_state_directory_that_cannot_be_made_names_the_setting(tmp_path: Path) -> None:
    (tmp_path / "file").touch()

    with pytest.raises(EmbeddedError, match=r"Not a directory\. Set state_dir"):
        await enter(tmp_path / "file" / "state")


async def test_a_reader_never_starts_an_empty_server(tmp_path: Path) -> None:
    with pytest.raises(EmbeddedError, match="no Temporal database yet"):
        await enter(tmp_path / "state", create=False)

    assert not (tmp_path / "state").exists()
