"""Finds the Temporal CLI, and fetches it into the user's cache when the machine has none."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from fleetmend.workers.embedded import fetch
from fleetmend.workers.embedded.errors import EmbeddedError

BINARY_VARIABLE = "FLEETMEND_TEMPORAL__BINARY"


def say_on_stderr(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def find_temporal(explicit: Path | None = None, say: Callable[[str], None] = say_on_stderr) -> Path:
    """Return the first of: the explicit setting, `temporal` on PATH, the cached copy, a download."""
    if chosen := explicit or os.environ.get(BINARY_VARIABLE):
        if found := shutil.which(os.path.expanduser(chosen)):
            return Path(found).absolute()
        raise EmbeddedError(
            f"The Temporal binary {chosen} is not an executable file. "
            f"Correct temporal.binary ({BINARY_VARIABLE}), or unset it to have one fetched."
        )
    if found := shutil.which("temporal"):
        return Path(found).absolute()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "fleetmend").absolute()
    binary = cache / "temporal" / "bin" / "temporal"
    if not os.access(binary, os.X_OK):
        try:
            _fill(cache, binary, say)
        except OSError as error:
            raise EmbeddedError(
                f"Cannot keep the Temporal server in {cache}: {error.strerror}. "
                f"Set XDG_CACHE_HOME to a writable directory, or {BINARY_VARIABLE} to a Temporal CLI."
            ) from error
    return binary


def _fill(cache: Path, binary: Path, say: Callable[[str], None]) -> None:
    cache.mkdir(parents=True, exist_ok=True)
    say(f"Fetching the Temporal server into {cache} (only this once)...")
    with (cache / "fetch.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if os.access(binary, os.X_OK):
            return
        failures = []
        for route in fetch.ROUTES:
            failure = _download(route, cache / "fetching", binary.parents[1], lock.fileno())
            if failure is None:
                return
            failures.append(f"  {route}: {failure}")
    raise EmbeddedError(
        "\n".join(
            [
                "There is no Temporal server on this machine, and none could be fetched.",
                *failures,
                f"Next: put the Temporal CLI on PATH, name it in {BINARY_VARIABLE}, "
                "or set TEMPORAL_ADDRESS to a server that you run.",
            ]
        )
    )


def _download(route: str, scratch: Path, prefix: Path, lock: int) -> str | None:
    """Return why it failed, if it did. `prefix` appears whole or not at all."""
    shutil.rmtree(scratch, ignore_errors=True)  # what a killed fetch left
    scratch.mkdir()
    staged = scratch / "prefix"
    try:
        child = subprocess.run(
            [sys.executable, "-P", fetch.__file__, route, scratch, staged / "bin" / "temporal"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            pass_fds=[lock],  # if we are killed, nobody clears the directory under the child
        )
        if child.returncode == -signal.SIGINT:
            raise EmbeddedError("Fetching the Temporal server was interrupted. Run the command again.")
        if child.returncode == -signal.SIGALRM:
            return f"not finished after {fetch.DEADLINE_SECONDS // 60} minutes"
        if child.returncode != 0:
            return (child.stderr.strip() or f"exit status {child.returncode}").splitlines()[-1]
        shutil.rmtree(prefix, ignore_errors=True)
        staged.rename(prefix)
        return None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
