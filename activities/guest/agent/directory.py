"""A backup on a mounted file system. Each piece is read back from storage before it takes its name."""

from __future__ import annotations

import glob
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress

from fleetmend.activities.guest.agent import files
from fleetmend.activities.guest.agent.failure import Failure, blame
from fleetmend.activities.guest.agent.manifest import NAME
from fleetmend.activities.guest.agent.spec import Spec
from fleetmend.activities.guest.agent.store import RESTORED

_DAMAGED = "damaged"


class DirectoryStore:
    pack_bytes = 32 << 20
    pack_entries = 1024

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._data = f"{spec.location}/data"
        # Exists from the first write until the manifest does, and so marks a backup as unfinished.
        self._partial = f"{spec.location}/partial"

    def examine(self, *, write: bool) -> None:
        folder = os.path.dirname(self._spec.location)
        folder = folder if os.path.isdir(folder) else self._spec.destination
        if not os.access(folder, os.W_OK | os.X_OK):
            raise Failure("destination_unwritable", f"The login cannot write to {folder}.", denied=True)
        if write:
            with self._writing(), tempfile.TemporaryDirectory(prefix=".fleetmend-", dir=folder) as trial:
                self._require_private(trial)
                self._write(f"{trial}/trial", [b"trial"])

    def require_space(self, needed: int) -> None:
        with self._writing():
            files.require_space(self._spec.destination, needed, "destination_full")

    def begin(self) -> None:
        location = self._spec.location
        with self._writing():
            if os.path.isdir(location) and os.listdir(location) and not os.path.isdir(self._partial):
                raise Failure("backup_corrupt", f"{location} holds files, but its manifest has gone.")
            os.makedirs(location, mode=0o700, exist_ok=True)
            self._require_private(location)
            for folder in (self._partial, self._data):
                os.makedirs(folder, mode=0o700, exist_ok=True)
            for name in os.listdir(self._partial):
                os.unlink(f"{self._partial}/{name}")

    def put(self, piece: str, chunks: Iterable[bytes], sha256: files.Digest | None = None) -> str:
        temporary = f"{self._partial}/{piece}"
        with self._writing():
            try:
                verified = self._write(temporary, chunks, sha256)
            except BaseException:
                with suppress(OSError):
                    os.unlink(temporary)
                raise
            # By a rename, so that a backup which shares the old piece keeps it.
            os.rename(temporary, f"{self._data}/{piece}")
            return f"{_stamp(os.stat(f'{self._data}/{piece}'))} {verified}" if verified else _DAMAGED

    def adopt(self, location: str, pieces: Sequence[str]) -> None:
        for piece in pieces:
            with suppress(OSError):
                os.link(f"{location}/data/{piece}", f"{self._data}/{piece}")

    def damaged(self, receipts: Mapping[str, str]) -> list[str]:
        sound = set()
        with self._writing():
            for found in list(os.scandir(self._data)):
                stamp, _, sha256 = receipts.get(found.name, "").rpartition(" ")
                # It was read back when it was put, so only one that has been touched since is read again.
                if stamp and (stamp == _stamp(found.stat()) or sha256 == self._sha256(found.path)):
                    sound.add(found.name)
                else:
                    os.unlink(found.path)
        return [piece for piece in receipts if piece not in sound]

    def finish(self, manifest: Iterable[bytes]) -> None:
        location = self._spec.location
        with self._writing():
            if not self._write(f"{self._partial}/{NAME}", manifest):
                raise Failure("backup_corrupt", f"The manifest in {location} reads back wrong.")
            for folder in (self._data, os.path.dirname(location), self._spec.destination):
                files.sync(folder)
            with suppress(FileExistsError):
                files.publish(f"{self._partial}/{NAME}", f"{location}/{NAME}")
            files.sync(location)
            shutil.rmtree(self._partial, ignore_errors=True)

    def keep(self, name: str, content: bytes) -> None:
        location = self._spec.location
        with self._writing():
            os.makedirs(location, mode=0o700, exist_ok=True)
            self._require_private(location)
            with files.opened(f"{location}/{name}", os.O_WRONLY | os.O_CREAT | os.O_TRUNC) as descriptor:
                files.write(descriptor, [content])
                files.flush(descriptor)
            files.sync(location)

    def note_restored(self) -> None:
        with self._writing(), files.opened(f"{self._spec.location}/{RESTORED}", os.O_WRONLY | os.O_CREAT):
            pass

    def read(self, names: Sequence[str]) -> Iterator[bytes]:
        for name in names:
            yield from files.read(f"{self._spec.location}/{name}", "backup_unreadable")

    def sizes(self, folder: str) -> Iterator[tuple[str, int]]:
        def refuse(error: OSError) -> None:
            if not isinstance(error, (FileNotFoundError, NotADirectoryError)):
                raise error

        top = self._spec.destination
        for backup in glob.iglob(f"{glob.escape(top)}/{folder or '*-[0-9]*'}/[0-9]*T*Z-[0-9]*"):
            with blame("backup_unreadable", f"read {backup}"):
                for parent, _, names in os.walk(backup, onerror=refuse):
                    yield f"{os.path.relpath(parent, top)}/", 0
                    for name in names:
                        with suppress(FileNotFoundError):
                            yield os.path.relpath(f"{parent}/{name}", top), os.lstat(f"{parent}/{name}").st_size

    def delete(self) -> None:
        location = self._spec.location
        with blame("destination_unwritable", f"delete {location}"):
            if os.path.islink(location) or os.path.islink(os.path.dirname(location)):
                raise Failure("spec_invalid", f"{location} is reached through a link.", "Delete it by hand.")
            with suppress(FileNotFoundError):
                os.unlink(f"{location}/{NAME}")
            # In format 1 a directory has its source's mode, which may be read-only.
            for parent, folders, _ in os.walk(location):
                for folder in (f"{parent}/{name}" for name in folders):
                    if not os.path.islink(folder) and not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
                        os.chmod(folder, 0o700)
            with suppress(FileNotFoundError):
                shutil.rmtree(location)
        with suppress(OSError):
            os.rmdir(os.path.dirname(location))

    def _writing(self) -> AbstractContextManager[None]:
        return blame("destination_unwritable", f"write to {self._spec.location}", full="destination_full")

    def _require_private(self, folder: str) -> None:
        # gcsfuse and SMB give everything the mode that they were mounted with.
        if (mode := os.stat(folder).st_mode & 0o777) & 0o077:
            message = f"{self._spec.destination} gives a private directory the mode {mode:o}, so others could read it."
            raise Failure("destination_not_private", message)

    def _write(self, path: str, chunks: Iterable[bytes], digest: files.Digest | None = None) -> str | None:
        """The SHA-256, or None if it reads back wrong."""
        if digest is None:
            digest = hashlib.sha256()
            chunks = files.through(digest, chunks)
        with files.opened(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL) as descriptor:
            files.write(descriptor, chunks)
            files.flush(descriptor)
        return digest.hexdigest() if self._sha256(path) == digest.hexdigest() else None

    def _sha256(self, path: str) -> str:
        return files.sha256(files.read_back(path, "backup_unreadable"))


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns}"
