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
# Container-Optimized OS has a read-only root. A path whose disk is not mounted falls on one of these instead.
_COS_ROOTS = (("/mnt/stateful_partition", "ext4"), ("/mnt/disks", "tmpfs"))


@dataclass(frozen=True)
class Mount:
    point: str
    kind: str
    device: str
    """major:minor, which bind mounts of one file system share."""
    local_ssd: bool


class Disks:
    def __init__(self, system: str = "/", *, in_container: bool = False) -> None:
        """`system` is the directory that holds proc, sys and dev. A container must share the host's processes."""
        self._system = Path(system)
        self._named = {link.resolve().name for link in self._system.glob("dev/disk/by-id/google-local-*")}
        self.visible: dict[str, Mount] = {}
        """The mounts as this process sees them."""
        with suppress(FileNotFoundError):
            self.visible = self._table("self")
        # In a container every hostPath is a mount, even a bare directory of the boot disk. Only the host can tell.
        self.mounts = self._table("1") if in_container else self.visible

    def holding(self, path: str) -> Mount:
        """The guest's mount that a path is on, or would be on if it were created."""
        real = os.path.realpath(path)
        seen, named = _innermost(self.visible, real), _innermost(self.mounts, real)
        if seen.device == named.device:
            return named
        # The path is a link on the host, or was bound before its disk was mounted. What counts is where I/O goes.
        same = [mount for mount in self.mounts.values() if mount.device == seen.device]
        return same[0] if same else _innermost(self.mounts, "/")

    def on_root(self, path: str) -> bool:
        roots = [mount for mount in self.mounts.values() if (mount.point, mount.kind) in _COS_ROOTS]
        return self.holding(path).device in {mount.device for mount in (_innermost(self.mounts, "/"), *roots)}

    def _table(self, process: str) -> dict[str, Mount]:
        lines = (self._system / "proc" / process / "mountinfo").read_bytes().splitlines()
        return {mount.point: mount for mount in map(self._parse, lines)}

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


def _innermost(mounts: dict[str, Mount], path: str) -> Mount:
    points = [point for point in mounts if is_within(path, point)]
    return mounts[max(points, key=len)] if points else Mount("/", "", "", local_ssd=False)


def _unescape(octal: re.Match[bytes]) -> bytes:
    return bytes([int(octal[1], 8)])
