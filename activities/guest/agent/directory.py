"""A backup as a plain file tree on a mounted file system."""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from fleetmend.activities.guest.agent import files
from fleetmend.activities.guest.agent.failure import Failure, blame
from fleetmend.activities.guest.agent.manifest import NAME, Manifest
from fleetmend.activities.guest.agent.spec import Spec
from fleetmend.activities.guest.agent.store import plain_name, read_source
from fleetmend.activities.guest.agent.tree import Entry
from fleetmend.activities.guest.agent.work import Work, total_size


class DirectoryStore:
    def __init__(self, spec: Spec, work: Work) -> None:
        self._spec = spec
        self._work = work
        self._manifest = f"{spec.location}/{NAME}"
        self._files = f"{spec.location}/files"
        # Exists from the first write until the manifest does, and so marks a backup as unfinished.
        self._partial = f"{spec.location}/partial"

    def read_manifest(self) -> bytes | None:
        absent = suppress(FileNotFoundError, NotADirectoryError)
        with blame("backup_unreadable", f"read {self._manifest}"), absent:
            return Path(self._manifest).read_bytes()
        return None

    def save(self, entries: list[Entry]) -> None:
        contents = [entry for entry in entries if entry.has_content]
        with self._writing():
            self._open()
            for entry in contents:
                entry.sha256 = self._already_copied(entry)
            self._lay_out(entries)
            pending = [entry for entry in contents if not entry.sha256]
            files.require_space(self._spec.location, pending, "destination_full")
            self._work.begin("copying", total_size(contents), total_size(contents) - total_size(pending))
            self._work.each(pending, self._copy)

    def verify(self, entries: list[Entry]) -> list[Entry]:
        bad = []

        def compare(entry: Entry) -> None:
            copy, note = self._files + entry.path, self._work.journal.get(entry.path)
            with blame("backup_unreadable", f"read {copy}"), suppress(FileNotFoundError, files.Vanished):
                version = Entry.of(copy, os.lstat(copy)).version
                if note.get("verified") == version:
                    self._work.advance(entry.size)
                    return
                if files.sha256(files.read(copy, "backup_unreadable", self._work.advance)) == entry.sha256:
                    self._work.journal.put(entry.path, {**note, "verified": version})
                    return
            self._work.journal.put(entry.path, {})
            bad.append(entry)

        self._work.each(entries, compare)
        return bad

    def finish(self, manifest: Manifest) -> None:
        with self._writing():
            unlinked = sum(not self._link(e) for e in manifest.entries if e.target or e.same_as)
            if unlinked:
                manifest.warnings.append(f"The destination refused {unlinked} links; the manifest has them.")
            for entry in reversed(manifest.entries):
                with suppress(FileNotFoundError):
                    if entry.type == "directory":
                        files.sync(self._files + entry.path)
                    files.apply_metadata(self._files + entry.path, entry)
            for path in manifest.paths:
                for parent in Path(self._files + path).parents:
                    files.sync(str(parent))
            files.write(f"{self._partial}/{NAME}", [manifest.encode()])
            with suppress(FileExistsError):
                files.publish(f"{self._partial}/{NAME}", self._manifest)
            files.sync(self._spec.location)
            shutil.rmtree(self._partial, ignore_errors=True)

    def fetch(self, entries: list[Entry], staging: str, arrived: Callable[[Entry, str], None]) -> None:
        def bring(entry: Entry) -> None:
            temporary = f"{staging}/{plain_name(entry)}"
            chunks = files.read(self._files + entry.path, "backup_unreadable", self._work.advance)
            try:
                files.write(temporary, chunks)
            except files.Vanished as error:
                raise Failure("backup_corrupt", f"The backup's copy of {entry.path} has gone.") from error
            arrived(entry, temporary)

        self._work.each(entries, bring)

    def _writing(self) -> AbstractContextManager[None]:
        return blame("destination_unwritable", f"write to {self._spec.location}", full="destination_full")

    def _open(self) -> None:
        if os.path.lexists(self._files) and not os.path.isdir(self._partial):
            raise Failure("backup_corrupt", f"{self._spec.location} holds files, but its manifest has gone.")
        # Private, because the directories above the paths, which may be what guards them, are not copied.
        os.makedirs(self._spec.location, mode=0o700, exist_ok=True)
        os.makedirs(self._partial, exist_ok=True)
        for name in os.listdir(self._partial):
            os.unlink(f"{self._partial}/{name}")

    def _already_copied(self, entry: Entry) -> str:
        note = self._work.journal.get(entry.path)
        with suppress(OSError):
            if note.get("source") == entry.version and os.lstat(self._files + entry.path).st_size == entry.size:
                return str(note["sha256"])
        return ""

    def _lay_out(self, entries: list[Entry]) -> None:
        """Make the directories, and clear out what an earlier attempt copied that is now out of date."""
        folders = [self._files + entry.path for entry in entries if entry.type == "directory"]
        above = [self._files + str(parent) for path in self._spec.paths for parent in Path(path).parents]
        keep = dict.fromkeys(folders + above, stat.S_IFDIR)
        keep.update((self._files + entry.path, stat.S_IFREG) for entry in entries if entry.sha256)
        for folder in folders:
            os.makedirs(folder, exist_ok=True)
            with files.where_offered():
                os.chmod(folder, 0o700)
            for name in os.listdir(folder):
                kind = stat.S_IFMT(os.lstat(f"{folder}/{name}").st_mode)
                if keep.get(f"{folder}/{name}") != kind:
                    (shutil.rmtree if kind == stat.S_IFDIR else os.unlink)(f"{folder}/{name}")

    def _copy(self, entry: Entry) -> None:
        temporary = f"{self._partial}/{plain_name(entry)}"
        try:
            sha256 = files.write(temporary, read_source(entry, self._work.advance))
        except files.Vanished:
            os.unlink(temporary)
            return
        os.rename(temporary, self._files + entry.path)
        self._work.journal.put(entry.path, {"source": entry.version, "sha256": sha256})
        entry.sha256 = sha256

    def _link(self, entry: Entry) -> bool:
        with files.where_offered():
            if entry.same_as:
                os.link(self._files + entry.same_as, self._files + entry.path)
            else:
                os.symlink(entry.target, self._files + entry.path)
            return True
        return False
