"""Fetches programs into the user's cache, once, from conda-forge or by a route of the caller's.

The download runs in a child process, because py-rattler can abort the interpreter at exit. The child is a
script of the caller's that calls `download_and_exit`.
"""

import asyncio
import contextlib
import fcntl
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from pathlib import Path

DEADLINE_SECONDS = 900
RATTLER = "py-rattler==0.30.0"
"""As in constraints.txt."""

Route = Callable[[Path, Path], Coroutine[None, None, None]]
"""Given a scratch directory, puts a program at the second path, which is PREFIX/bin/NAME."""


class FetchFailed(Exception):
    """The message has one indented line for each route."""


class FetchInterrupted(Exception):
    pass


def say_on_stderr(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def user_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "fleetmend").absolute()


def fetch_once(title: str, binary: Path, script: str, routes: Iterable[str], say: Callable[[str], None]) -> None:
    """Make `binary`, which is CACHE/PREFIX/bin/NAME, exist. Raises OSError if the cache cannot be written."""
    if os.access(binary, os.X_OK):
        return
    cache = binary.parents[2]
    cache.mkdir(parents=True, exist_ok=True)
    say(f"Fetching {title} into {cache} (only this once)...")
    with (cache / "fetch.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if os.access(binary, os.X_OK):
            return
        failures = []
        for route in routes:
            failure = _try_route(script, route, cache / "fetching", binary, lock.fileno())
            if failure is None:
                return
            failures.append(f"  {route}: {failure}")
    raise FetchFailed("\n".join(failures))


def _try_route(script: str, route: str, scratch: Path, binary: Path, lock: int) -> str | None:
    """Return why it failed, if it did. The prefix appears whole or not at all."""
    shutil.rmtree(scratch, ignore_errors=True)  # what a killed fetch left
    scratch.mkdir()
    staged, prefix = scratch / "prefix", binary.parents[1]
    try:
        child = subprocess.run(
            [sys.executable, "-P", script, route, scratch, staged / "bin" / binary.name],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            pass_fds=[lock],  # if we are killed, nobody clears the directory under the child
        )
        if child.returncode == -signal.SIGINT:
            raise FetchInterrupted
        if child.returncode == -signal.SIGALRM:
            return f"not finished after {DEADLINE_SECONDS // 60} minutes"
        if child.returncode != 0:
            return (child.stderr.strip() or f"exit status {child.returncode}").splitlines()[-1]
        shutil.rmtree(prefix, ignore_errors=True)
        staged.rename(prefix)
        return None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def from_conda_forge(packages: Sequence[str]) -> Route:
    async def install(scratch: Path, binary: Path) -> None:
        if importlib.util.find_spec("rattler") is None:
            borrow_rattler(scratch / "borrowed")
        import rattler

        records = await rattler.solve(
            ["conda-forge"],
            packages,
            gateway=rattler.Gateway(cache_dir=scratch / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        prefix = binary.parents[1]
        await rattler.install(records, target_prefix=prefix, cache_dir=scratch / "packages", show_progress=False)

    return install


def borrow_rattler(folder: Path) -> None:
    """It takes 86 MB and only a fetch needs it, so a plain install has it just for as long as the fetch lasts."""
    options = [
        "--no-deps",
        "--only-binary=:all:",
        "--no-input",
        "--no-user",
        "--no-cache-dir",
        "--disable-pip-version-check",
    ]
    pip = [sys.executable, "-P", "-m", "pip", "install", *options, "--retries=1", f"--target={folder}", RATTLER]
    ran = subprocess.run(pip, capture_output=True, text=True, errors="replace", timeout=DEADLINE_SECONDS / 3)
    if ran.returncode != 0:
        said = ran.stderr.strip().rpartition("\n")[2][:200]
        raise RuntimeError(
            f"this needs py-rattler, and pip could not get it ({said}). "
            "Install fleetmend's extra `embedded`: pip install '/path/to/the/clone[embedded]'"
        )
    sys.path.append(str(folder))


def download_and_exit(routes: Mapping[str, Route]) -> None:
    """The whole life of the child, which is run as `SCRIPT ROUTE SCRATCH BINARY`."""
    route, scratch, binary = sys.argv[1:]
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.alarm(DEADLINE_SECONDS)  # here and not in the parent, which may have been killed
    status = 0
    try:
        asyncio.run(routes[route](Path(scratch), Path(binary)))
    except Exception as error:
        status = 1
        with contextlib.suppress(BrokenPipeError):
            print(" ".join(str(error).split()), file=sys.stderr, flush=True)
    os._exit(status)
