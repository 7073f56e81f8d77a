"""Running the machine's own programs, from a login or from a privileged container, with a limit that always holds."""

from __future__ import annotations

import os
import subprocess
import threading
from typing import IO, NamedTuple

from fleetmend.activities.guest.agent.check import kill_family
from fleetmend.activities.guest.agent.failure import printable

NOT_FOUND = 127
ON_THE_HOST = ("nsenter", "--target=1", "--mount", "--uts", "--ipc", "--net", "--")
_MOST_BYTES = 256 << 20
_LAST_WORDS = 1.0
# Beyond PATH: where GKE and Container-Optimized OS install the driver, and the GPU Operator's driver container.
_WHEREVER_IT_IS = f"""
PATH=$PATH:/usr/sbin:/sbin
command -v "$0" >/dev/null && exec "$@"
for top in /home/kubernetes/bin/nvidia /var/lib/nvidia; do
    if [ -x "$top/bin/$0" ]; then export PATH="$top/bin:$PATH" LD_LIBRARY_PATH="$top/lib64"; exec "$@"; fi
done
[ -x "/run/nvidia/driver/usr/bin/$0" ] && exec chroot /run/nvidia/driver "$@"
exit {NOT_FOUND}
"""


class Ran(NamedTuple):
    status: int | None
    """None if it ran out of time."""
    output: bytes
    errors: bytes

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace")

    @property
    def last_words(self) -> str:
        said = (self.errors.strip() or self.output.strip())[-1000:].decode(errors="replace")
        return printable(" ".join(" ".join(said.splitlines()[-3:]).split()))


class HostShell:
    def __init__(self, *, in_container: bool) -> None:
        self.in_container = in_container

    def run(self, program: str, *arguments: str, seconds: float, script: str | None = None) -> Ran:
        """With a `script`, that runs in its place, where the program is on PATH."""
        command = ["sh", "-c", script, program, *arguments] if script else [program, *arguments]
        child = subprocess.Popen(
            [*(ON_THE_HOST if self.in_container else ()), "sh", "-c", _WHEREVER_IT_IS, program, *command],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env={**os.environ, "LC_ALL": "C"},
            start_new_session=True,
        )
        output, errors = bytearray(), bytearray()
        readers = [
            threading.Thread(target=_read, args=pair, daemon=True)
            for pair in ((child.stdout, output), (child.stderr, errors))
        ]
        for reader in readers:
            reader.start()
        try:
            status: int | None = child.wait(seconds)
        except subprocess.TimeoutExpired:
            # Not waited for: a process that is stuck in a GPU's driver never ends.
            status = None
            kill_family(child.pid)
        for reader in readers:
            reader.join(_LAST_WORDS)
        return Ran(status, bytes(output), bytes(errors))


def _read(pipe: IO[bytes], kept: bytearray) -> None:
    # Not through the file object, whose lock would hold up the exit of a process that gave up on this pipe.
    while chunk := os.read(pipe.fileno(), 1 << 16):
        kept += chunk[: _MOST_BYTES - len(kept)]
    pipe.close()
