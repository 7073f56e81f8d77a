"""How the server is configured and its keeper started, and what to say when that fails."""

import dataclasses
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import BinaryIO

from fleetmend.config.state import READY_LOCK, RECORD, why_unwritable
from fleetmend.workers.embedded import keeper
from fleetmend.workers.embedded.binary import BINARY_VARIABLE
from fleetmend.workers.embedded.errors import EmbeddedError

# With less than FULL, a power cut can take an acknowledged alert, or the record of a report that was sent.
PRAGMAS = ("journal_mode=WAL", "synchronous=FULL")
DYNAMIC_CONFIG = {
    # Without these three, every timer and retry takes at least a second.
    "history.timerProcessorMaxTimeShift": "10ms",
    "history.timerProcessorMaxPollRPS": 10000,
    "history.transferProcessorMaxPollRPS": 10000,
    # In one process, more partitions only make a task wait to be passed on to the one that is polled.
    "matching.numTaskqueueReadPartitions": 1,
    "matching.numTaskqueueWritePartitions": 1,
    # The development server would read them from the database at every use, which is a fifth of its work for us.
    "system.forceSearchAttributesCacheRefreshOnRead": False,
    # So a new search attribute is usable only after this long.
    "system.namespaceCacheRefreshInterval": "300ms",
    # Nobody scrapes this server, and each queue that it has ever seen would keep hundreds of series up to date.
    "metrics.breakdownByTaskQueue": False,
    "metrics.breakdownByPartition": False,
    "metrics.breakdownByBuildID": False,
    "frontend.enableServerVersionCheck": False,
}
DAMAGE = ("not a database", "malformed", "no such table")


def start_keeper(state_dir: Path, binary: Path, keeper_lock: BinaryIO) -> None:
    """Hand the held lock to a new keeper, in a session of its own where no member's signal reaches it."""
    marker = _marker(state_dir)
    command = [str(binary), "server", "start-dev", "--db-filename", keeper.DATABASE, "--namespace", marker]
    for pragma in PRAGMAS:
        command += ["--sqlite-pragma", pragma]
    for key, value in DYNAMIC_CONFIG.items():
        command += ["--dynamic-config-value", f"{key}={json.dumps(value)}"]
    orders = keeper.Orders(command, marker, RECORD, READY_LOCK, keeper_lock.fileno())
    # The user's own Temporal profile, with its address, TLS and key, is not meant for this server.
    environment = {key: value for key, value in os.environ.items() if not key.startswith("TEMPORAL_")}
    environment |= {"TEMPORAL_CONFIG_FILE": os.devnull}
    keeper_lock.truncate(0)
    subprocess.run(
        [sys.executable, "-I", "-S", keeper.__file__, json.dumps(dataclasses.asdict(orders))],
        cwd=state_dir,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[keeper_lock.fileno()],
        start_new_session=True,
        umask=0o077,
    )


def start_failure(state_dir: Path, binary: Path, keeper_lock: BinaryIO) -> EmbeddedError:
    if problem := why_unwritable(state_dir):
        return EmbeddedError(problem)
    cause = keeper_lock.read().decode(errors="replace") or "its keeper process was ended"
    if any(sign in cause for sign in DAMAGE):
        fix = (
            f"{state_dir / keeper.DATABASE} is damaged. Restore it from a backup, "
            "or move it away to start again without the runs that it holds."
        )
    else:
        fix = (
            f"read {state_dir / keeper.LOG}, and check that the disk has room and that {binary} "
            f"is the Temporal CLI, 1.7 or later ({BINARY_VARIABLE} chooses another)."
        )
    return EmbeddedError(f"The embedded Temporal server did not start: {cause}\nNext: {fix}")


def _marker(state_dir: Path) -> str:
    # Not stored, so a copy of the directory, or a new one at the same path, gets its own.
    identity = os.fsencode(f"{state_dir}:{state_dir.stat().st_ino}")
    return f"fleetmend-marker-{hashlib.sha256(identity).hexdigest()[:12]}"
