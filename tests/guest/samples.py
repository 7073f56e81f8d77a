"""A disk with one of everything, and a way to compare disks that shares no code with the agent."""

import hashlib
import os
from pathlib import Path

from tests.guest.machine import Machine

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
    if os.geteuid() == 0:
        os.chown(model, 1234, 5678)


def snapshot(root: Path) -> dict[str, tuple[object, ...]]:
    found: dict[str, tuple[object, ...]] = {}
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in folders + files):
            status = path.lstat()
            content: object = None
            if path.is_symlink():
                content = path.readlink()
            elif path.is_file():
                content = (hashlib.sha256(path.read_bytes()).hexdigest(), status.st_nlink)
            owner = (status.st_uid, status.st_gid)
            found[str(path.relative_to(root))] = (status.st_mode, owner, status.st_mtime_ns, content)
    return found
