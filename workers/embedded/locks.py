"""Lock files in the state directory. They are never deleted: a new file would be a new lock."""

import asyncio
import fcntl
import os
from pathlib import Path
from typing import BinaryIO

from fleetmend.workers.embedded.errors import EmbeddedError

POLL_SECONDS = 0.02


def open_lock(path: Path) -> BinaryIO:
    """Open a lock file, making it and its directory if need be. Closing it releases the lock."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        return open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0)
    except OSError as error:
        cause = "Not a directory" if isinstance(error, FileExistsError) else error.strerror
        raise EmbeddedError(
            f"Cannot write to the state directory {path.parent}: {cause}. "
            "Set state_dir (FLEETMEND_STATE_DIR) to a directory of your own on a local disk."
        ) from error


def try_lock(file: BinaryIO, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def lock(file: BinaryIO, kind: int = fcntl.LOCK_EX) -> None:
    # Polled, because a thread that is blocked in flock cannot be cancelled.
    while not try_lock(file, kind):
        await asyncio.sleep(POLL_SECONDS)
