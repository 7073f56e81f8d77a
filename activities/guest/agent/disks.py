"""What the guest has mounted, and which of it is Local SSD."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from fleetmend.activities.guest.agent.spec import is_within

# Not `nvme_card-pd`, which is Persistent Disk or Hyperdisk.
_LOCAL_SSD_MODEL = re.compile(r"nvme_card\d*")


@dataclass(frozen=True)
class Mount:
    point: str
    kind: str
    device: str
    """major:minor, which bind mounts of one file system share."""
    local_ssd: bool


class Disks:
    def __init__(self, system: str = "/") -> None:
        """`system` is the directory that holds proc, sys and dev."""
        self._system = Path(system)
        self._named = {link.resolve().name for link in self._system.glob("dev/disk/by-id/google-local-*")}
        self.mounts: dict[str, Mount] = {}
        with suppress(FileNotFoundError):
            for line in (self._system / "proc/self/mountinfo").read_bytes().splitlines():
                mount = self._parse(line)
                self.mounts[mount.point] = mount

    def holding(self, path: str) -> Mount:
        """The mount that a path is on, or would be on if it were created."""
        real = os.path.realpath(path)
        points = [point for point in self.mounts if is_within(real, point)]
        return self.mounts[max(points, key=len)] if points else Mount("/", "", "", local_ssd=False)

    def on_root(self, path: str) -> bool:
        return self.holding(path).device == self.holding("/").device

    def _parse(self, line: bytes) -> Mount:
        fields = [os.fsdecode(re.sub(rb"\\([0-7]{3})", _unescape, field)) for field in line.split(b" ")]
        kind, source = fields[fields.index("-", 6) + 1 :][:2]
        block = self._system / "sys/dev/block" / fields[2]
        if not block.exists() and source.startswith("/dev/"):
            # btrfs reports a device number of its own making.
            block = self._system / "sys/class/block" / (self._system / source[1:]).resolve().name
        return Mount(fields[4], kind, fields[2], self._is_local_ssd(block))

    def _is_local_ssd(self, link: Path) -> bool:
        block = link.resolve()
        if block.name in self._named:
            return True
        if (block / "partition").exists():
            return self._is_local_ssd(block.parent)
        with suppress(OSError):
            if _LOCAL_SSD_MODEL.fullmatch((block / "device/model").read_text().strip()):
                return True
        return any(self._is_local_ssd(member) for member in block.glob("slaves/*"))


def _unescape(octal: re.Match[bytes]) -> bytes:
    return bytes([int(octal[1], 8)])
