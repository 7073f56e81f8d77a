"""What has been copied so far, in a database on the guest's boot disk.

There is one for each VM and set of paths, so a copy resumes from it, and the next backup reuses what the last one
holds. Losing it only costs copying again.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from fleetmend.activities.guest.agent import archive
from fleetmend.activities.guest.agent.failure import Failure
from fleetmend.activities.guest.agent.manifest import checked_entry_in, entry_in, row_of
from fleetmend.activities.guest.agent.spec import Spec
from fleetmend.activities.guest.agent.tree import Entry, side_by_side, xattrs_of

_TABLES = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS facts (name PRIMARY KEY, value);
-- `piece` is null until the entry is stored.
CREATE TABLE IF NOT EXISTS entries (key PRIMARY KEY, version, is_file, size, allocated, piece, row) WITHOUT ROWID;
-- `owner` is the name that entries know it by. The last three are for a part of a large file.
CREATE TABLE IF NOT EXISTS pieces (name PRIMARY KEY, owner, receipt, version, sha256, size);
CREATE INDEX IF NOT EXISTS by_owner ON pieces (owner);
CREATE TABLE IF NOT EXISTS changes (key, version, is_file, size, allocated, piece, row);
"""
_PAGE = 2000
# Python 3.8 gives no error codes, and calls some damage operational too.
_NOT_THE_FILES_FAULT = ("is locked", "locking protocol", "I/O error", "is full", "unable to open")


@contextmanager
def database(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path)) as connection:
            yield connection
    except sqlite3.Error as error:
        if not any(words in str(error) for words in _NOT_THE_FILES_FAULT):
            with suppress(OSError):
                path.unlink()  # damaged, as by a reset; the next job starts afresh
        raise Failure("state_unusable", f"Cannot use {path}: {error}.") from error


def _file_for(spec: Spec, state: Path) -> Path:
    name = hashlib.sha256(os.fsencode(repr((os.path.dirname(spec.location), spec.paths)))).hexdigest()[:20]
    return state / f"{name}.index"


@contextmanager
def writing(spec: Spec, state: Path) -> Iterator[Index]:
    path = _file_for(spec, state)
    # It lists names that other users may not be allowed to see.
    with open(os.open(path.with_suffix(".lock"), os.O_WRONLY | os.O_CREAT, 0o600), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        path.touch(0o600)
        with database(path) as connection:
            _prepare(connection)
            yield Index(connection)


def _prepare(connection: sqlite3.Connection) -> None:
    """SQLite has no checksums, and a damaged row would go into a manifest that no restore can read."""
    try:
        connection.executescript(_TABLES)
        int(Index(connection).fact("pieces") or 0)
        rows = connection.execute("SELECT key, CAST(row AS BLOB) FROM entries")
        if any(checked_entry_in(row).key != key for key, row in rows):
            raise ValueError("an entry is out of place")
    except (TypeError, ValueError) as error:
        raise sqlite3.DatabaseError("it is damaged") from error


def bytes_stored(spec: Spec, state: Path, found: Iterable[Entry]) -> int:
    """How much of the source needs no copying, for all that can be told without a look at the destination."""
    path, stored = _file_for(spec, state), 0
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True)) as connection:
        if os.path.isdir(Index(connection).fact("location")):
            recorded = connection.execute("SELECT key, version FROM entries WHERE piece IS NOT NULL ORDER BY key")
            parts = "SELECT total(size) FROM pieces WHERE owner = ?"
            for _, version, new in side_by_side(recorded, found):
                if new is not None and archive.is_large(new):
                    # A part that is out of date is replaced, and so takes no more room.
                    stored += min(new.allocated, *connection.execute(parts, [archive.large_name(new)]).fetchone())
                elif new is not None and new.has_content and version == new.version:
                    stored += new.allocated
    return int(stored)


class Index:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._db = connection

    def fact(self, name: str) -> str:
        return "".join(value for (value,) in self._db.execute("SELECT value FROM facts WHERE name = ?", [name]))

    def note(self, name: str, value: str) -> None:
        with self._db:
            self._db.execute("REPLACE INTO facts VALUES (?, ?)", [name, value])

    def next_number(self) -> int:
        number = int(self.fact("pieces") or 0) + 1
        self.note("pieces", str(number))
        return number

    def refresh(self, found: Iterable[Entry], *, may_be_emptied: bool) -> bool:
        """Brings the entries up to date. False, changing nothing, if every stored file has gone and may not."""
        survivors = 0

        def changes() -> Iterator[tuple[object, ...]]:
            nonlocal survivors
            recorded = self._db.execute("SELECT key, version, is_file, piece FROM entries ORDER BY key")
            for key, old, new in side_by_side(((row[0], row) for row in recorded), found):
                if new is None:
                    yield key, None, None, None, None, None, None
                    continue
                survivors += bool(old and old[2] and old[3])
                if old is None or old[1] != new.version:
                    kept = self._only_its_times_moved(key, new) if old and old[3] and new.type == "directory" else None
                    sizes = (new.size, new.allocated) if new.has_content else (None, 0)
                    yield key, new.version, new.type == "file", *sizes, kept and kept.piece, row_of(kept or new)

        with self._db:
            self._db.executemany("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?)", changes())
            stored = self._db.execute("SELECT 1 FROM entries WHERE is_file AND piece IS NOT NULL LIMIT 1").fetchone()
            if stored and not survivors and not may_be_emptied:
                self._db.rollback()
                return False
            self._db.execute("DELETE FROM entries WHERE key IN (SELECT key FROM changes WHERE version IS NULL)")
            self._db.execute("REPLACE INTO entries SELECT * FROM changes WHERE version IS NOT NULL")
            self._db.execute("DELETE FROM changes")
        return True

    def _only_its_times_moved(self, key: bytes, new: Entry) -> Entry | None:
        old = entry_in(self._db.execute("SELECT row FROM entries WHERE key = ?", [key]).fetchone()[0])
        new = new._replace(xattrs=xattrs_of(new), piece=old.piece)
        return new if new.looks_like(old) else None

    def receipts(self) -> dict[str, str]:
        """Of the pieces that are still of use. The others are forgotten."""
        large = self._db.execute("SELECT row FROM entries WHERE piece IS NULL AND size > ?", [archive.PART_BYTES])
        wanted = {archive.large_name(entry_in(row)) for (row,) in large}
        wanted.update(piece for (piece,) in self._db.execute("SELECT DISTINCT piece FROM entries"))
        pieces = self._db.execute("SELECT name, owner, receipt FROM pieces").fetchall()
        with self._db:
            unused = ([name] for name, owner, _ in pieces if owner not in wanted)
            self._db.executemany("DELETE FROM pieces WHERE name = ?", unused)
        return {name: receipt for name, owner, receipt in pieces if owner in wanted}

    def forget(self, names: list[str]) -> None:
        """Whatever these pieces held is copied again."""
        if not names:
            return
        with self._db:
            self._db.execute("CREATE TEMP TABLE IF NOT EXISTS lost (name PRIMARY KEY)")
            self._db.executemany("INSERT INTO lost VALUES (?)", ([name] for name in names))
            lost = "FROM pieces WHERE name IN (SELECT name FROM lost)"
            self._db.execute(f"UPDATE entries SET piece = NULL WHERE piece IN (SELECT owner {lost})")
            self._db.execute(f"DELETE {lost}")
            self._db.execute("DELETE FROM lost")

    def pending(self, over: int = -1, most: int = 2**62) -> Iterator[tuple[str, int | None]]:
        """Of those in this range of sizes: each one's row, and the size of its content if it has any."""
        # A page at a time, since entries are stored while this is being read.
        wanted, last = "piece IS NULL AND key > ? AND coalesce(size, 0) BETWEEN ? AND ?", b""
        query = f"SELECT key, row, size FROM entries WHERE {wanted} ORDER BY key LIMIT {_PAGE}"
        while page := self._db.execute(query, [last, over + 1, most]).fetchall():
            last = page[-1][0]
            yield from ((row, size) for _, row, size in page)

    def amounts(self) -> tuple[int, int, int, int]:
        """Files and bytes in all; then the bytes that are pending, and the room that they need."""
        pending = "total((piece IS NULL) * size), total((piece IS NULL) * (allocated + 1024))"
        sums = self._db.execute(f"SELECT total(is_file), total(size), {pending} FROM entries").fetchone()
        query = "SELECT total(size) FROM pieces WHERE size AND owner NOT IN (SELECT coalesce(piece, '') FROM entries)"
        (begun,) = self._db.execute(query).fetchone()
        return int(sums[0]), int(sums[1]), int(sums[2]), int(sums[3] - begun)

    def parts_of(self, owner: str) -> dict[str, tuple[str, str, str]]:
        """By name: the version of the file that each was read from, the checksum of its content, and its receipt."""
        rows = self._db.execute("SELECT name, version, sha256, receipt FROM pieces WHERE owner = ?", [owner])
        return {name: (version, sha256, receipt) for name, version, sha256, receipt in rows}

    def store_pack(self, name: str, receipt: str, rows: list[tuple[str, bytes]]) -> None:
        with self._db:
            self._db.execute("REPLACE INTO pieces (name, owner, receipt) VALUES (?, ?, ?)", [name, name, receipt])
            stored = ((name, row, key) for row, key in rows)
            self._db.executemany("UPDATE entries SET piece = ?, row = ? WHERE key = ?", stored)

    def store_part(self, entry: Entry, number: int, receipt: str, sha256: str) -> None:
        name, size = archive.part_name(entry.piece, number), archive.spans(entry)[number][1]
        with self._db:
            fields = [name, entry.piece, receipt, entry.version, sha256, size]
            self._db.execute("REPLACE INTO pieces VALUES (?, ?, ?, ?, ?, ?)", fields)

    def store_large(self, entry: Entry) -> None:
        assert entry.parts
        beyond = archive.part_name(entry.piece, len(entry.parts))
        with self._db:
            self._db.execute("DELETE FROM pieces WHERE owner = ? AND name >= ?", [entry.piece, beyond])
            fields = [entry.piece, row_of(entry), entry.key]
            self._db.execute("UPDATE entries SET piece = ?, row = ? WHERE key = ?", fields)

    def rows(self) -> Iterator[str]:
        return (row for (row,) in self._db.execute("SELECT row FROM entries ORDER BY key"))
