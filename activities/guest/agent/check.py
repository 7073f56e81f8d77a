"""The site's own check: a shell command with a time limit."""

from __future__ import annotations

import os
import signal
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

from fleetmend.activities.guest.agent.failure import printable

_LONGEST_SUMMARY = 500
_LAST_LINES = 5
_TAIL_BYTES = 4096
_LAST_WORDS = 1.0


def run_check(command: str, timeout: float) -> dict[str, object]:
    reading, writing = os.pipe()
    shell = subprocess.Popen(["/bin/sh", "-c", command], stdout=writing, stderr=writing, start_new_session=True)
    os.close(writing)
    tail = bytearray()
    reader = threading.Thread(target=_keep_tail, args=(reading, tail), daemon=True)
    reader.start()
    try:
        status: int | None = shell.wait(timeout)
    except subprocess.TimeoutExpired:
        # Not waited for: a process that is stuck in a GPU's driver never ends.
        status = None
        kill_family(shell.pid)
    # Something left in the background may hold the pipe open.
    reader.join(_LAST_WORDS)
    return verdict(status, timeout, tail.decode(errors="replace"))


def verdict(status: int | None, timeout: float, output: str) -> dict[str, object]:
    """`status` is None for a check that ran out of time."""
    if status is None:
        ending = f"timed out after {timeout:g} s"
    else:
        ending = f"exit status {status}" if status >= 0 else f"killed by signal {-status}"
    lines = [" ".join(line.split()) for line in output.splitlines() if line.strip()]
    last = " / ".join(map(printable, lines[-_LAST_LINES:]))
    room = _LONGEST_SUMMARY - len(f"{ending}: ")
    return {"passed": status == 0, "summary": f"{ending}: {last[-room:]}" if last else ending}


def _keep_tail(pipe: int, tail: bytearray) -> None:
    while chunk := os.read(pipe, 1 << 16):
        tail[:] = (tail + chunk)[-_TAIL_BYTES:]


def kill_family(leader: int) -> None:
    """A process group is not enough: `timeout`, `sudo` and `mpirun` each start their own."""
    relatives = {}
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError, ValueError):
            _, parent, _, session = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:4]
            relatives[pid] = {int(parent), int(session)}
    family = {leader}
    while more := {pid for pid in relatives.keys() - family if relatives[pid] & family}:
        family |= more
    for pid in family:
        # Its group too, for what it has forked since the listing.
        for kill in (os.killpg, os.kill):
            with suppress(OSError):
                kill(pid, signal.SIGKILL)
