"""An embedded server that cannot write to its state_dir."""

import dataclasses
import io
from pathlib import Path

import httpx

from fleetmend import Client
from fleetmend.config.settings import Config
from fleetmend.workers.embedded.launch import start_failure
from fleetmend.workers.gateway.server import running_gateway

CLOSED = Path("/proc")  # even to root


async def test_gateway_is_not_ready_and_names_the_folder_only_in_its_log(connection, caplog):
    client = Client(dataclasses.replace(connection, state_dir=CLOSED))
    async with (
        running_gateway(client, Config(gateway={"listen": "127.0.0.1:0"})) as url,
        httpx.AsyncClient(trust_env=False, timeout=30) as http,
    ):
        reply = await http.get(f"{url}/readyz")

    assert (reply.status_code, "state_dir" in reply.text, "/proc" in reply.text) == (503, True, False)
    assert "cannot write to its state_dir, /proc" in caplog.text


def test_failed_start_names_the_folder():
    assert "cannot write to its state_dir, /proc" in str(start_failure(CLOSED, Path("temporal"), io.BytesIO()))
