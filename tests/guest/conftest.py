import itertools
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest

from tests.guest.machine import Machine, unavailable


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


class Mount:
    """Mounts a tmpfs, or with `durable` an ext4 image."""

    def __init__(self, images: Path) -> None:
        self.points: list[Path] = []
        self._images = (str(images / str(number)) for number in itertools.count())

    def __call__(self, point: Path, size: str = "8m", *, durable: bool = False) -> None:
        point.mkdir(exist_ok=True)
        commands = [["mount", "-t", "tmpfs", "-o", f"size={size}", "test", str(point)]]
        if durable:
            image = next(self._images)
            commands = [["mkfs.ext4", "-q", image, size], ["mount", "-o", "loop", image, str(point)]]
        try:
            for command in commands:
                subprocess.run(command, check=True, capture_output=True)
        except (OSError, subprocess.CalledProcessError):
            unavailable("mounting is not permitted here")
        self.points.append(point)

    def undo(self, point: Path) -> None:
        subprocess.run(["umount", "--lazy", str(point)], check=True)
        self.points.remove(point)


@pytest.fixture
def mount(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Mount]:
    mount = Mount(tmp_path_factory.mktemp("images"))
    yield mount
    for point in mount.points[::-1]:
        mount.undo(point)
