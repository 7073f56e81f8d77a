"""The adapter, against OpenStack's Redfish emulator."""

import socket
import subprocess
import sys
import time
from pathlib import Path

import bcrypt
import pytest

from fleetmend.activities.errors import Denied
from fleetmend.contracts.machines import Action
from tests.activities.providers.redfish.conftest import machine, provider_of, restart
from tests.drill import eventually

pytestmark = pytest.mark.slow

UUIDS = {f"gpu-{n}": f"{str(n) * 8}-1111-4111-8111-111111111111" for n in (1, 2)}


@pytest.fixture
def pool(tmp_path):
    systems = [{"uuid": uuid, "name": name, "power_state": "On", "nics": []} for name, uuid in UUIDS.items()]
    (tmp_path / "password").write_text("secret\n")
    (tmp_path / "users").write_bytes(b"admin:" + bcrypt.hashpw(b"secret", bcrypt.gensalt(4)))
    settings = {"STATE_DIR": str(tmp_path / "state"), "AUTH_FILE": str(tmp_path / "users"), "FAKE_SYSTEMS": systems}
    (conf := tmp_path / "emulator.conf").write_text(
        "".join(f"SUSHY_EMULATOR_{k} = {v!r}\n" for k, v in settings.items())
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    program = Path(sys.executable).with_name("sushy-emulator")
    log = tmp_path / "emulator.log"
    with log.open("w") as output:
        command = [program, "--fake", "--config", conf, "-i", "127.0.0.1", "-p", str(port)]
        emulator = subprocess.Popen(command, stdout=output, stderr=output)
    try:
        while "Running on" not in log.read_text():
            assert emulator.poll() is None, log.read_text()
            time.sleep(0.05)
        machines = {name: f"http://127.0.0.1:{port}/redfish/v1/Systems/{uuid}" for name, uuid in UUIDS.items()}
        machines["gpu-1"] = {"url": f"http://127.0.0.1:{port}", "serial": UUIDS["gpu-1"]}  # found among the two
        yield {"redfish": {"user": "admin", "password_file": tmp_path / "password", "machines": machines}}
    finally:
        emulator.kill()
        emulator.wait()


async def test_restart_and_power_cycle_reach_only_their_own_system_and_leave_it_on(pool, tmp_path):
    provider = provider_of(pool)

    async def is_on():
        return (await machine(provider)).running

    assert [each.id for each in await provider.all_machines()] == [*UUIDS.values()]
    assert await restart(provider, Action.POWER_CYCLE)
    await eventually(is_on)
    assert await restart(provider, Action.RESET)
    await eventually(is_on)

    posts = [line for line in (tmp_path / "emulator.log").read_text().splitlines() if "POST /" in line]
    assert [(UUIDS["gpu-1"] in line, " 204 " in line) for line in posts] == [(True, True)] * 3
    assert await provider.event_log(await machine(provider)) is not None
    (tmp_path / "password").write_text("wrong")
    with pytest.raises(Denied, match="refused the login"):
        await machine(provider)
