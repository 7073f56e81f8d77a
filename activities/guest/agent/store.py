"""What backing up and restoring need from the place where backups are kept. Names are relative to one backup's."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

from fleetmend.activities.guest.agent.failure import Failure
from fleetmend.activities.guest.agent.files import Digest, Vanished
from fleetmend.activities.guest.agent.manifest import NAME, Manifest
from fleetmend.activities.guest.agent.spec import Spec

RESTORED = "restored"


class Store(Protocol):
    pack_bytes: int
    pack_entries: int

    def examine(self, *, write: bool) -> None:
        """Raises what a backup would meet. With `write`, it stores a few bytes and takes them away again."""

    def require_space(self, needed: int) -> None: ...

    def begin(self) -> None:
        """Marks the backup as unfinished. Refuses one that holds data and has neither that mark nor a manifest."""

    def put(self, piece: str, chunks: Iterable[bytes], sha256: Digest | None = None) -> str:
        """Stores a piece durably, in place of any other of that name. Returns a receipt for `damaged`.

        `sha256` spares it some work, where the caller is passing these very chunks through one.
        """

    def adopt(self, location: str, pieces: Sequence[str]) -> None:
        """Takes these pieces from another backup without moving their data through the guest, where it can."""

    def damaged(self, receipts: Mapping[str, str]) -> list[str]:
        """Which of these pieces are missing, or not as they were put. Removes all pieces but these."""

    def finish(self, manifest: Iterable[bytes]) -> None:
        """Writes the manifest, last, unless there is one."""

    def keep(self, name: str, content: bytes) -> None:
        """Stores one file by itself, as privately as a backup, in place of any other of that name."""

    def note_restored(self) -> None:
        """Leaves the one mark by which a later `prune` knows that this backup is not the only copy."""

    def read(self, names: Sequence[str]) -> Iterator[bytes]:
        """Their contents, end to end and unverified. Raises Vanished if one is not there."""

    def sizes(self, folder: str) -> Iterator[tuple[str, int]]:
        """Each file in the backups under a VM's folder, or with "" under all. Names start at the destination."""

    def delete(self) -> None:
        """The manifest first, so that what an interruption leaves does not pass for a backup."""


def open_manifest(store: Store, spec: Spec, expected_sha256: str | None) -> Manifest:
    try:
        return Manifest(store.read([NAME]), spec.location, expected_sha256)
    except Vanished:
        raise Failure("backup_missing", f"There is no manifest in {spec.location}.") from None


def require_same_paths(manifest: Manifest, spec: Spec) -> None:
    if manifest.paths != spec.paths:
        manifest.verify()
        raise Failure("backup_mismatch", f"{spec.location} is a backup of {', '.join(manifest.paths)}.")
