"""A child process that cannot outlive this one, however this one ends."""

import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

# A shell beside the child waits for our end of a pipe to close, then kills their group. Linux's
# parent-death signal would not do: it fires when the starting thread ends, and spares grandchildren.
TETHER = 'exec 3<&0 </dev/null; ( (read -r _ <&3; kill -KILL 0) & ); exec "$@" 3<&-'


class Child:
    def __init__(
        self, command: Sequence[str], log: Path, environment: Mapping[str, str], directory: Path | None = None
    ) -> None:
        self.log = log
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", TETHER, "sh", *command],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                env=environment,
                cwd=directory,
                start_new_session=True,
            )

    @property
    def running(self) -> bool:
        return self._process.poll() is None

    def wait(self) -> int:
        """The exit code, as a container runtime gives it. What the child left in its group is killed."""
        status = self._process.wait()
        assert self._process.stdin
        self._process.stdin.close()
        return status if status >= 0 else 128 - status

    def terminate(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        if self.running:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self.wait()
