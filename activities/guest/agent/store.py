"""What backing up and restoring need from the place where a backup is kept."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Protocol

from fleetmend.activities.guest.agent import files
from fleetmend.activities.guest.agent.failure import Failure, blame
from fleetmend.activities.guest.agent.manifest import Manifest
from fleetmend.activities.guest.agent.spec import Spec
from fleetmend.activities.guest.agent.tree import Entry

_CLOCK_TICK = 0.02


class Store(Protocol):
    def read_manifest(self) -> bytes | None: ...

    def save(self, entries: list[Entry]) -> None:
        """Store what is not stored yet, and set `sha256` on each file that is still as scanned."""

    def verify(self, entries: list[Entry]) -> list[Entry]:
        """Which of these files have a bad copy. The next `save` copies them again."""

    def finish(self, manifest: Manifest) -> None:
        """Write the manifest, last, unless there is one."""

    def fetch(self, entries: list[Entry], staging: str, arrived: Callable[[Entry, str], None]) -> None:
        """Bring each file into `staging`, and hand over its unverified copy there."""


def load_manifest(store: Store, spec: Spec, expected_sha256: str | None) -> tuple[Manifest, str]:
    data = store.read_manifest()
    if data is None:
        raise Failure("backup_missing", f"There is no manifest in {spec.location}.")
    return accept_manifest(data, spec, expected_sha256)


def accept_manifest(data: bytes, spec: Spec, expected_sha256: str | None) -> tuple[Manifest, str]:
    sha256 = hashlib.sha256(data).hexdigest()
    if expected_sha256 not in (None, sha256):
        raise Failure("backup_corrupt", f"The manifest in {spec.location} has changed since it was written.")
    manifest = Manifest.decode(data, spec.location)
    if manifest.paths != list(spec.paths):
        raise Failure("backup_mismatch", f"{spec.location} is a backup of {', '.join(manifest.paths)}.")
    return manifest, sha256


def read_source(entry: Entry, advance: Callable[[int], None]) -> Iterator[bytes]:
    """Raises Vanished unless every byte came from the version of the file that was scanned."""
    # Timestamps move in ticks: a second write within the first one's tick would leave no trace.
    if abs(time.time() - entry.ctime_ns / 1e9) < _CLOCK_TICK:
        time.sleep(_CLOCK_TICK)
    remaining = entry.size
    for chunk in files.read(entry.path, "source_unreadable", advance):
        remaining -= len(chunk)
        if remaining < 0:
            break
        yield chunk
    if remaining or not is_unchanged(entry):
        raise files.Vanished("source_changing", f"{entry.path} changed while it was read.")


def is_unchanged(entry: Entry) -> bool:
    with blame("source_unreadable", f"read {entry.path}"), suppress(FileNotFoundError, NotADirectoryError):
        return Entry.of(entry.path, os.lstat(entry.path)).version == entry.version
    return False


def plain_name(entry: Entry) -> str:
    """A name for a file that is safe anywhere, whatever its own is."""
    return hashlib.sha256(os.fsencode(entry.path)).hexdigest()
