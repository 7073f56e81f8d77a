"""What a guest's kernel says of its disks and its boot. Its `python3` is shown these, not this machine's own."""

import re
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

VARIABLE = "SIMULATED_KERNEL"

# Runs ahead of any `python3 -c` in a guest. A mount namespace would need root, and Linux.
PRELUDE = f"""
import builtins, io, os
shown = ("/sys/", "/dev/disk/", "/dev/nvme", "/dev/md", "/proc/self/mountinfo/", "/proc/1/mountinfo/", "/proc/swaps/")
shown += ("/proc/sys/kernel/random/boot_id/",)
shown += ("/proc/uptime/",) * os.path.exists(os.environ["{VARIABLE}"] + "/proc/uptime")
def redirected(call, root=os.environ["{VARIABLE}"]):
    def redirect(path=".", *rest, **named):
        if isinstance(path, (str, os.PathLike)) and (str(path) + "/").startswith(shown):
            path = root + str(path)
        return call(path, *rest, **named)
    return redirect
for name in ("stat", "lstat", "listdir", "scandir", "readlink"):
    setattr(os, name, redirected(getattr(os, name)))
builtins.open = io.open = redirected(io.open)
"""


def write_kernel(root: Path, disks: int, mounts: Sequence[Path], binds: Mapping[str, str], shared: Path | None) -> None:
    """`shared` is a network file system."""
    table = [_mount("259:0", "/", "/", "ext4", "/dev/nvme0n1")]
    table += [_mount("0:50", "/", str(shared), "nfs", "filer:/backups")] if shared else []
    _block(root, "nvme0n1", "259:0", "nvme_card-pd")
    for number in range(disks):
        _block(root, f"nvme1n{number + 1}", f"259:{number + 1}", "nvme_card")
        _link(root / f"dev/disk/by-id/google-local-nvme-ssd-{number}", f"../../nvme1n{number + 1}")
    for place, point in enumerate(mounts[:disks]):
        members = range(place + 1, disks + 1, len(mounts))
        name, device = (f"md{place}", f"9:{place}") if members[1:] else (f"nvme1n{members[0]}", f"259:{members[0]}")
        if members[1:]:
            _block(root, name, device)
            for member in members:
                _link(root / f"sys/class/block/{name}/slaves/nvme1n{member}", f"../../nvme1n{member}")
                _link(root / f"sys/class/block/nvme1n{member}/holders/{name}", f"../../{name}")
        table.append(_mount(device, "/", str(point), "ext4", f"/dev/{name}"))
        table += [_mount(device, f"/{of}", at, "ext4", f"/dev/{name}") for of, at in binds.items() if not place]
    for process in ("self", "1"):
        _file(root / "proc" / process / "mountinfo", "".join(table))
    _file(root / "proc/swaps", "Filename\tType\tSize\tUsed\tPriority\n")


def write_new_boot(root: Path) -> None:
    _file(root / "proc/sys/kernel/random/boot_id", f"{uuid.uuid4()}\n")


def write_firmware(root: Path, dmi: Mapping[str, str], uptime: float) -> None:
    for name, text in dmi.items():
        _file(root / "sys/class/dmi/id" / name, f"{text}\n")
    _file(root / "proc/uptime", f"{uptime:.2f} 0.00\n")


def _mount(device: str, root: str, point: str, kind: str, source: str) -> str:
    escaped = re.sub(r"[ \t\n\\]", lambda found: f"\\{ord(found[0]):03o}", point)
    return f"30 1 {device} {root} {escaped} rw,relatime shared:1 - {kind} {source} rw\n"


def _block(root: Path, name: str, device: str, model: str = "") -> None:
    _file(root / "dev" / name, "")
    _file(root / "sys/class/block" / name / "dev", f"{device}\n")
    if model:
        _file(root / "sys/class/block" / name / "device/model", f"{model:<40}\n")
    _link(root / "sys/dev/block" / device, f"../../class/block/{name}")


def _file(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Whole, since a session that is under way may be reading it.
    path.with_name(f".{path.name}").write_text(text)
    path.with_name(f".{path.name}").replace(path)


def _link(path: Path, target: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
