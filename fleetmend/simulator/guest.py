"""The inside of a VM: its disks, which are directories, and its processes, which are real.

This is no sandbox. A guest's commands run as the simulator's user and see the machine's whole file system.
"""

import os
import shlex
import shutil
import signal
import stat
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

from fleetmend.simulator import kernel
from fleetmend.simulator.gpus import Gpus
from fleetmend.simulator.layouts import LAYOUTS, LayoutName

MARKER = "SIMULATED_GUEST"
"""Inherited by everything that a guest starts, however it detaches."""
_HIDING = "hiding"
# Programs that are hidden from guests wherever they would act on something real.
_REAL = {
    ("nvidia-smi", "nvidia-bug-report.sh", "dcgmi", "all_reduce_perf"): ("/dev/nvidiactl", "/dev/dxg"),
    ("systemctl",): ("/run/systemd/system",),
}


def install_python(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "prelude.py").write_text(kernel.PRELUDE)
    prelude = shlex.quote(f"exec(open({str(directory / 'prelude.py')!r}).read(), {{}})\n")
    programs = {
        # Not a symlink, through which Python would not find its virtual environment.
        "python3": f"""for word; do
    shift
    if [ "$last" = -c ] && [ -n "${kernel.VARIABLE}" ]; then set -- "$@" {prelude}"$word"; else set -- "$@" "$word"; fi
    last=$word
done
exec {shlex.quote(sys.executable)} "$@"
""",
        # So that no guest reaches this machine's own.
        "sudo": '[ "$1" = -n ] && shift\nexec "$@"\n',
        "nsenter": 'while [ "$1" != -- ]; do shift; done\nshift\nexec "$@"\n',
    }
    (directory / _HIDING).mkdir(exist_ok=True)
    for names, signs in _REAL.items():
        programs |= {f"{_HIDING}/{name}": "exit 127\n" for name in names if any(map(os.path.exists, signs))}
    for name, script in programs.items():
        (directory / name).write_text(f"#!/bin/sh\n{script}")
        (directory / name).chmod(0o755)


def check_file_name(name: str) -> str:
    path = PurePosixPath(name)
    if path.is_absolute() or ".." in path.parts or not path.parts:
        raise ValueError(f"{name!r} is not a relative path inside the Local SSD")
    return name


class Guest:
    def __init__(
        self,
        directory: Path,
        programs: Path,
        layout: LayoutName = "single",
        local_ssds: int | None = None,
        shared: Path | None = None,
        gpus: int = 0,
    ) -> None:
        """With no count of `local_ssds`, it has this machine's own kernel."""
        self._layout, self._local_ssds, self._shared = LAYOUTS[layout], local_ssds, shared
        self.disks = [directory / mount for mount in self._layout.mounts]
        self.ssd = self.disks[0]
        self._kernel, self._has_kernel = directory / "kernel", False
        self.home = directory / "home"
        self.tmp = directory / "tmp"
        self.boots = 0
        self.dmi: dict[str, str] = {}
        """What its firmware says of the machine. With that, its uptime is its own too."""
        self.booted_at = time.time() - 86400
        self._boot_shown: int | None = None
        self.gpus = Gpus(directory / "gpus", gpus) if gpus else None
        self.hang_ups: set[Callable[[], object]] = set()
        """One for each open SSH connection."""
        self._programs = programs
        self._marker = os.urandom(16).hex()
        self._has_run = False
        for path in (*self.disks, self.home, self.tmp):
            path.mkdir(parents=True, exist_ok=True)
        self.boot()

    def boot(self) -> None:
        self.write(self._layout.at_boot())

    def write(self, files: Mapping[str, bytes | str], disk: int = 0) -> None:
        for name, content in files.items():
            path = self.disks[disk] / check_file_name(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)

    def log_in(self, user: str) -> dict[str, str]:
        """The environment of a new session. Only PATH is inherited, so no credential reaches the guest."""
        self._has_run = True
        if self._local_ssds is not None and not self._has_kernel:  # not before, since a fleet may have thousands
            shutil.rmtree(self._kernel, ignore_errors=True)
            kernel.write_kernel(self._kernel, self._local_ssds, self.disks, self._layout.binds, self._shared)
            self._has_kernel = True
        if self._has_kernel and self._boot_shown != self.boots:
            kernel.write_new_boot(self._kernel)
            self._boot_shown = self.boots
        if self._has_kernel and self.dmi:
            kernel.write_firmware(self._kernel, self.dmi, time.time() - self.booted_at)
        if self._has_kernel and self.gpus:
            self.gpus.write_ports(self._kernel)
        path = [self._programs, *([self.gpus.programs] if self.gpus else []), self._programs / _HIDING]
        return {
            MARKER: self._marker,
            kernel.VARIABLE: str(self._kernel) if self._has_kernel else "",
            "PATH": os.pathsep.join([*map(str, path), os.environ.get("PATH", os.defpath)]),
            "HOME": str(self.home),
            "TMPDIR": str(self.tmp),
            "XDG_STATE_HOME": str(self.home / ".local/state"),
            "XDG_CACHE_HOME": str(self.home / ".cache"),
            "USER": user,
            "LOGNAME": user,
            "SHELL": "/bin/sh",
            "LANG": "C.UTF-8",
        }

    def halt(self) -> None:
        """End every connection and process, as a loss of power does."""
        self.boots += 1
        for hang_up in list(self.hang_ups):
            hang_up()
        if self._has_run:
            _kill_marked(f"{MARKER}={self._marker}".encode())
            self._has_run = False
        if self.gpus:
            self.gpus.boot()

    def wipe_ssd(self) -> None:
        for disk in self.disks:
            _empty(disk)

    def wipe_boot_disk(self) -> None:
        _empty(self.home)
        _empty(self.tmp)


def _kill_marked(marker: bytes) -> None:
    # Two clean looks, because a process shows no environment while it is in the middle of an exec.
    clean_looks, deadline = 0, time.monotonic() + 5
    while clean_looks < 2 and time.monotonic() < deadline:
        pids = _marked(marker)
        clean_looks = 0 if pids else clean_looks + 1
        for pid in pids:
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.002)


def _marked(marker: bytes) -> list[int]:
    if not Path("/proc/self/environ").exists():  # macOS
        listing = subprocess.run(["ps", "-xEww", "-o", "pid=,command="], capture_output=True, check=False)
        return [int(line.split()[0]) for line in listing.stdout.splitlines() if marker in line.split()]
    pids = []
    for entry in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if marker in Path("/proc", entry, "environ").read_bytes().split(b"\0"):
                pids.append(int(entry))
    return pids


def _empty(directory: Path) -> None:
    """Remove what a directory holds, even if a guest made part of it read-only or removed it."""
    directory.mkdir(parents=True, exist_ok=True)
    directory.chmod(directory.stat().st_mode | stat.S_IRWXU)
    for parent, children, _ in os.walk(directory):
        for child in (Path(parent, name) for name in children):
            if not child.is_symlink():
                child.chmod(stat.S_IRWXU)
    for entry in directory.iterdir():
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
