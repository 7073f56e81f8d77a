"""A disk with one of everything, and a way to compare disks that shares no code with the agent."""

import hashlib
import os
import struct
from pathlib import Path

from tests.activities.guest.machine import Machine

ODD_NAMES = (
    "two words",
    "new\nline",
    "$(touch pwned); '\"",
    "-rf",
    "[a]*?#1",
    "模型",
    os.fsdecode(b"\xff\xfe"),
)


def fill(vm: Machine) -> None:
    for name in ODD_NAMES:
        vm.write(f"odd/{name}", os.fsencode(name))
    vm.write("nothing", b"")
    vm.write("run.sh").chmod(0o750)
    vm.write("frozen/file").chmod(0o400)
    (vm.ssd / "frozen").chmod(0o500)
    (vm.ssd / "empty/deeper").mkdir(parents=True)
    model = vm.write("model.bin", os.urandom(1_500_000))
    os.utime(model, ns=(1, 1_600_000_000_123_456_789))
    os.link(model, vm.ssd / "odd/hard")
    (vm.ssd / "latest").symlink_to("model.bin")
    (vm.ssd / "dangling").symlink_to("nowhere")
    (vm.ssd / "outside").symlink_to(vm.home)
    deep = vm.write(f"{'long' * 30}/{'name' * 30}", b"deep")
    deep.chmod(0o600)
    os.setxattr(deep, "user.a=b%", b"\0\xff\n")
    os.setxattr(deep, "system.posix_acl_access", SHARED_WITH_ONE)
    os.setxattr(deep.parent, "system.posix_acl_default", SHARED_WITH_ONE)
    os.setxattr(deep.parent, "user.kind", b"dataset")
    (vm.ssd / "far").symlink_to(deep)
    if os.geteuid() == 0:
        os.chown(vm.ssd / "run.sh", 3_000_000_000, 3_000_000_001)  # as OS Login gives out
        os.chown(model, 1234, 5678)


def acl(*entries: tuple[int, int, int]) -> bytes:
    """As the kernel stores one: each entry has a tag, permissions and an id."""
    return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)


# user::rw- user:1234:rw- group::--- mask::rw- other::---
SHARED_WITH_ONE = acl((1, 6, -1), (2, 6, 1234), (4, 0, -1), (16, 6, -1), (32, 0, -1))


def snapshot(root: Path, *, time_unit: int = 1) -> dict[str, tuple[object, ...]]:
    found: dict[str, tuple[object, ...]] = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            status = path.lstat()
            content: object = None
            if path.is_symlink():
                content = path.readlink()
            elif path.is_file():
                with path.open("rb") as file:
                    content = (hashlib.file_digest(file, "sha256").hexdigest(), status.st_nlink)
            owner = (status.st_uid, status.st_gid)
            names = os.listxattr(path, follow_symlinks=False)
            xattrs = {name: os.getxattr(path, name, follow_symlinks=False) for name in names}
            mtime = status.st_mtime_ns // time_unit
            found[str(path.relative_to(root))] = (status.st_mode, owner, mtime, content, xattrs)
    return found


def as_tar_keeps_it(root: Path) -> dict[str, tuple[object, ...]]:
    return snapshot(root, time_unit=10**9)
