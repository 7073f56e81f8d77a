"""A listing of everything under the configured paths."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from fleetmend.activities.guest.agent.disks import Disks
from fleetmend.activities.guest.agent.failure import blame, printable

STAGING = ".fleetmend-restore"
_TYPES = {stat.S_IFDIR: "directory", stat.S_IFREG: "file", stat.S_IFLNK: "symlink"}


@dataclass
class Entry:
    path: str
    type: str
    mode: int
    uid: int
    gid: int
    mtime_ns: int
    ctime_ns: int
    size: int = 0
    allocated: int = 0
    """The size without holes."""
    target: str = ""
    """What a symlink points to."""
    same_as: str = ""
    """For a hard link, the name under which the content is stored."""
    sha256: str = ""

    @classmethod
    def of(cls, path: str, status: os.stat_result) -> Entry:
        kind = _TYPES.get(stat.S_IFMT(status.st_mode), "special")
        owner = (status.st_uid, status.st_gid)
        entry = cls(path, kind, stat.S_IMODE(status.st_mode), *owner, status.st_mtime_ns, status.st_ctime_ns)
        if kind == "file":
            entry.size, entry.allocated = status.st_size, min(status.st_size, status.st_blocks * 512)
        elif kind == "symlink":
            entry.target = os.readlink(path)
        return entry

    @property
    def has_content(self) -> bool:
        return self.type == "file" and not self.same_as

    @property
    def version(self) -> list[int]:
        """Changes whenever the content does: a program can set mtime back, but not ctime."""
        return [self.size, self.mtime_ns, self.ctime_ns]

    def looks_like(self, other: Entry) -> bool:
        def outward(entry: Entry) -> tuple[object, ...]:
            mtime = entry.mtime_ns if entry.type == "file" else None
            return (entry.type, entry.mode, entry.uid, entry.gid, entry.size, entry.target, mtime)

        return outward(self) == outward(other)


@dataclass
class Tree:
    entries: dict[str, Entry] = field(default_factory=dict)
    special: list[str] = field(default_factory=list)
    """Sockets, FIFOs and devices."""
    tops: list[str] = field(default_factory=list)
    """The paths, and each Local SSD that is mounted below one."""
    warnings: list[str] = field(default_factory=list)


def scan(paths: Iterable[str], disks: Disks, reason: str = "source_unreadable") -> Tree:
    """Follows a link only where it is itself one of the paths. Parents are listed before their children."""
    tree = Tree(tops=list(paths))
    first_names: dict[tuple[int, int], str] = {}
    roots = set(tree.tops)
    pending = sorted(roots, reverse=True)
    while pending:
        path = pending.pop()
        # What vanishes during the scan is simply not there.
        with blame(reason, f"read {path}"), suppress(FileNotFoundError):
            status = os.stat(path, follow_symlinks=path in roots)
            entry = Entry.of(path, status)
            if entry.type == "special":
                tree.special.append(path)
                continue
            if entry.type == "file" and status.st_nlink > 1:
                first = first_names.setdefault((status.st_dev, status.st_ino), path)
                entry.same_as = "" if first == path else first
            if entry.type == "directory":
                pending += [child for child in _children(path, tree, disks) if child not in roots]
            tree.entries[path] = entry
    tree.entries = dict(sorted(tree.entries.items()))
    return tree


def _children(path: str, tree: Tree, disks: Disks) -> list[str]:
    mount = disks.visible.get(os.path.realpath(path))
    if mount and path not in tree.tops:
        if not mount.local_ssd:
            tree.warnings.append(f"{printable(path)} is another file system ({mount.kind}), and is left out.")
            return []
        tree.tops.append(path)
    names = set(os.listdir(path))
    if path in tree.tops:
        names -= {"lost+found", STAGING}
        with suppress(OSError):
            if os.listdir(f"{path}/lost+found"):
                tree.warnings.append(f"{printable(path)}/lost+found is not empty, and is left out.")
    return [f"{path}/{name}" for name in sorted(names, reverse=True)]
