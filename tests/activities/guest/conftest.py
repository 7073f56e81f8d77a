import sys
from collections.abc import AsyncIterator
from pathlib import Path

import pytest

from tests.activities.guest.machine import Machine


@pytest.fixture
async def vm(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> AsyncIterator[Machine]:
    if sys.platform != "linux":
        pytest.skip("guests run Linux")
    # Keeps the developer's own ssh_config, keys and agent out of the tests.
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    machine = Machine(tmp_path)
    await machine.start()
    yield machine
    await machine.kill_jobs()
    await machine.close()
