"""Putting a backup back. Nothing is overwritten: all else is restored, and then what stood in the way is named."""

from __future__ import annotations

import filecmp
import os
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import suppress

from fleetmend.activities.guest.agent import files, sudo
from fleetmend.activities.guest.agent.disks import Disks
from fleetmend.activities.guest.agent.exclusions import Exclusions, is_docker_root
from fleetmend.activities.guest.agent.failure import Failure, blame, printable
from fleetmend.activities.guest.agent.index import database
from fleetmend.activities.guest.agent.manifest import Manifest, entry_in, row_of
from fleetmend.activities.guest.agent.spec import Spec, is_within
from fleetmend.activities.guest.agent.store import Store, open_manifest, require_same_paths
from fleetmend.activities.guest.agent.tree import STAGING, Entry, entry_of, xattrs_of
from fleetmend.activities.guest.agent.unpacking import CLASH, REFUSED, RestoreErrors, Unpacking
from fleetmend.activities.guest.agent.work import Work

_TABLES = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
DROP TABLE IF EXISTS entries;
CREATE TABLE entries (path UNIQUE, kind, row);
"""


def restore(spec: Spec, store: Store, work: Work, manifest_sha256: str | None, *, may_sudo: bool) -> dict[str, object]:
    disks = Disks(in_container=spec.in_container)
    if spec.require_mount:
        # A booting VM may not have mounted the backup's own file system yet either.
        for path in spec.paths if spec.in_bucket else (*spec.paths, spec.location):
            if disks.on_root(path):
                raise Failure("disk_not_mounted", f"No disk is mounted at or above {path} yet.")
    manifest = open_manifest(store, spec, manifest_sha256)
    require_same_paths(manifest, spec)
    for point in manifest.header.get("mounts" if spec.require_mount else "local_ssd", ()):
        # A container keeps the bare directory if it was bound before the disk was mounted.
        if point not in disks.mounts or (point in spec.paths and disks.holding(point) != disks.mounts[point]):
            manifest.verify()  # or damage would be waited out
            raise Failure("disk_not_mounted", f"No disk is mounted at {point} yet.")
    listing = work.folder / "restore.db"
    try:
        with database(listing) as db, blame("restore_unwritable", "write to the disk", full="restore_full"):
            return _Restore(spec, manifest, disks, db, work).run(store, may_sudo=may_sudo)
    finally:
        listing.unlink(missing_ok=True)


class _Restore:
    def __init__(self, spec: Spec, manifest: Manifest, disks: Disks, db: sqlite3.Connection, work: Work) -> None:
        self._manifest, self._db, self._work = manifest, db, work
        mounts = [point for point in manifest.header["mounts"] if any(is_within(point, p) for p in spec.paths)]
        tops = {*spec.paths, *manifest.header.get("tops", mounts)}
        self._tops = sorted((top for top in tops if any(is_within(top, p) for p in spec.paths)), key=len, reverse=True)
        self._exclusions = Exclusions(spec.exclude, disks)
        self._troubles = RestoreErrors(lambda path: self._exclusions.covers(path, self._top_of(path)))
        self._blocked: set[str] = set()
        """Directories in whose place stands something else."""
        self._files = self._bytes = 0
        self._foreign = ""
        """A file that this user could not give its owner or its group."""
        self._notes: list[str] = []

    def run(self, store: Store, *, may_sudo: bool) -> dict[str, object]:
        self._db.executescript(_TABLES)
        try:
            self._db.executemany("INSERT INTO entries VALUES (?, ?, ?)", self._checked())
        except (sqlite3.IntegrityError, AttributeError, TypeError, ValueError) as error:
            raise self._manifest.malformed(error) from error
        if self._foreign:
            fact = f"Files such as {printable(self._foreign)} could not be given their owners without sudo."
            if may_sudo and sudo.is_allowed():
                raise Failure("restore_unwritable", fact, denied=True)
            self._notes.append(fact)
        for entry in self._entries("directory"):
            self._make_directory(entry)
        self._bring_files(store)
        self._work.begin("finishing")
        for entry in self._entries("link"):
            self._make_link(entry)
        # Children first: a directory may be read-only, and writing in it moves its mtime.
        for entry in self._entries("directory", "DESC"):
            if entry.path not in self._blocked:
                self._finish_directory(entry)
        for top in set(self._tops) - self._blocked:
            files.sync_file_system(top)
        self._troubles.raise_the_gravest()
        with suppress(Failure):  # a destination that is read-only by now does not undo the restore
            store.note_restored()
        return {"files": self._files, "bytes": self._bytes, "notes": self._notes[:2]}

    def _checked(self) -> Iterator[tuple[bytes, str, str]]:
        """Every entry hangs from a path by real directories, so that a restore cannot be led outside."""
        folders: set[str] = set()
        user, groups = os.geteuid(), {os.getegid(), *os.getgroups()}
        for entry in self._manifest.entries():
            placed = entry.type == "directory" if entry.path in self._tops else os.path.dirname(entry.path) in folders
            if not placed or os.path.normpath(entry.path) != entry.path or "/" in entry.piece:
                raise self._manifest.malformed(f"{entry.path} is out of place")
            if entry.type not in ("directory", "file", "symlink"):
                raise self._manifest.malformed(f"{entry.path} has an unknown type")
            if entry.type == "directory":
                folders.add(entry.path)
            if user and (entry.uid != user or entry.gid not in groups) and entry.path not in self._tops:
                self._foreign = entry.path
            self._files += entry.type == "file"
            self._bytes += entry.size if entry.has_content else 0
            kind = "content" if entry.has_content else "directory" if entry.type == "directory" else "link"
            yield os.fsencode(entry.path), kind, row_of(self._manifest.placed(entry))

    def _entries(self, kind: str, order: str = "ASC") -> Iterator[Entry]:
        for (row,) in self._db.execute(f"SELECT row FROM entries WHERE kind = ? ORDER BY rowid {order}", [kind]):
            entry = entry_in(row)
            if kind == "directory" or os.path.dirname(entry.path) not in self._blocked:
                yield entry

    def _top_of(self, path: str) -> str:
        return next(top for top in self._tops if is_within(path, top))

    def _make_directory(self, entry: Entry) -> None:
        path = entry.path
        if os.path.dirname(path) in self._blocked:
            self._blocked.add(path)
            return
        if not os.path.lexists(path):
            os.makedirs(path, mode=0o700)
        elif not self._may_be_filled(entry):
            self._blocked.add(path)
            self._troubles.add(CLASH, path)
        elif path not in self._tops:
            # As open as it was, and no more, before anything is put in it.
            with files.where_offered():
                os.chmod(path, entry.mode | 0o700)

    def _may_be_filled(self, entry: Entry) -> bool:
        """Not if that would open someone else's files to more people."""
        path = entry.path
        found = entry_of(path, os.stat(path, follow_symlinks=path in self._manifest.paths))
        if found.type != "directory" or path in self._tops:
            return found.type == "directory"
        acls = [(xattrs or {}).get(files.ACLS[0]) for xattrs in (entry.xattrs, xattrs_of(found))]
        if (found.uid, found.gid, acls[1]) == (entry.uid, entry.gid, acls[0]) and not entry.mode & ~found.mode:
            return True
        known = "SELECT 1 FROM entries WHERE path = ?"
        names = self._exclusions.kept(path, os.listdir(path))
        return all(self._db.execute(known, [os.fsencode(f"{path}/{name}")]).fetchone() for name in names)

    def _bring_files(self, store: Store) -> None:
        needed = dict.fromkeys(self._tops, 0)
        self._db.execute("CREATE TEMP TABLE wanted (top, piece, offset, row)")

        def wanted() -> Iterator[tuple[int, bytes, int, str]]:
            for entry in self._entries("content"):
                top = self._top_of(entry.path)
                needed[top] += 0 if os.path.lexists(entry.path) else entry.allocated
                self._work.evidence += [entry.path] if len(self._work.evidence) < 10 else []
                yield self._tops.index(top), os.fsencode(entry.piece), entry.offset, row_of(entry)

        self._db.executemany("INSERT INTO wanted VALUES (?, ?, ?, ?)", wanted())
        self._work.begin("restoring", self._bytes)
        for number, top in enumerate(self._tops):
            if top in self._blocked:
                continue
            # On the files' own disk, so that each takes its name without being copied again.
            staging = f"{top}/{STAGING}"
            rows = self._db.execute("SELECT row FROM wanted WHERE top = ? ORDER BY piece, offset", [number])
            unpacking = Unpacking(store, self._work, staging, self._troubles, packed=self._manifest.format != 1)
            unpacking.run((entry_in(row) for (row,) in rows), needed[top])
            shutil.rmtree(staging, ignore_errors=True)

    def _make_link(self, entry: Entry) -> None:
        path = entry.path
        if entry.same_as:
            found = self._db.execute("SELECT kind FROM entries WHERE path = ?", [os.fsencode(entry.same_as)]).fetchone()
            if found != ("content",):
                raise self._manifest.malformed(f"{path} is a link to nothing")
            if entry.same_as in self._troubles.missing or os.path.dirname(entry.same_as) in self._blocked:
                self._troubles.add(CLASH, entry.same_as)
                return
        try:
            if entry.same_as:
                os.link(entry.same_as, path)
            else:
                os.symlink(entry.target, path)
                files.apply_metadata(path, entry)
        except FileExistsError:
            if not _is_as_linked(entry):
                self._troubles.add(CLASH, path)

    def _finish_directory(self, entry: Entry) -> None:
        path = os.path.realpath(entry.path) if entry.path in self._manifest.paths else entry.path
        if self._manifest.format != 1:
            files.drop_acls(path, but=entry.xattrs or ())
        if not files.apply_metadata(path, entry):
            self._troubles.add(REFUSED, path)
        parent, name = os.path.split(path)
        with suppress(OSError):
            if name == "volumes" and is_docker_root(parent, os.listdir(parent)) and next(os.walk(path))[1]:
                self._notes.append(f"Docker lists the volumes in {printable(path)} once it is restarted.")


def _is_as_linked(entry: Entry) -> bool:
    if os.path.islink(entry.path):
        return os.readlink(entry.path) == entry.target
    if not entry.same_as or not os.path.isfile(entry.path):
        return False
    return os.path.samefile(entry.path, entry.same_as) or filecmp.cmp(entry.path, entry.same_as, shallow=False)
