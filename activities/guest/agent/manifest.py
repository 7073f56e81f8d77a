"""manifest.json: what a backup holds, an entry to a line. Its first line is the checksum of all the other lines."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import islice, product
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any

from fleetmend.activities.guest.agent import files
from fleetmend.activities.guest.agent.failure import Failure
from fleetmend.activities.guest.agent.tree import Entry

FORMAT = 2
NAME = "manifest.json"
_ENTRIES = b', "entries": ['
_OPTIONAL = Entry._fields[Entry._fields.index("target") :]
_NONE = type(None)
_SHAPES = {
    (str, str, *[int] * 7, str, str, xattrs, str, int, str, parts)
    for xattrs, parts in product((dict, _NONE), (list, _NONE))
}
_UNREADABLE = (KeyError, TypeError, ValueError, RecursionError)


def row_of(entry: Entry) -> str:
    """By hand where it can, since this is done several times for each of millions of files."""
    path, kind, mode, uid, gid, mtime, ctime, size, allocated, *rest = entry
    row = (
        f'{{"path": {_quoted(path)}, "type": "{kind}", "mode": {mode:d}, "uid": {uid:d}, "gid": {gid:d}, '
        f'"mtime_ns": {mtime:d}, "ctime_ns": {ctime:d}, "size": {size:d}, "allocated": {allocated:d}'
    )
    for place, value in enumerate(rest):
        if value:
            text = _quoted(value) if isinstance(value, str) else value if isinstance(value, int) else json.dumps(value)
            row += f', "{_OPTIONAL[place]}": {text}'
    return row + "}"


def entry_in(row: str | bytes) -> Entry:
    return Entry(**json.loads(row))


def checked_entry_in(row: bytes) -> Entry:
    """Of a row that may be damaged. Raises ValueError."""
    try:
        entry = entry_in(row)
    except _UNREADABLE as error:
        raise ValueError(error) from error
    if tuple(map(type, entry)) not in _SHAPES:
        raise ValueError(f"a field of {entry.path!r} has the wrong type")
    if not (names := entry.path + entry.same_as).isascii():
        os.fsencode(names)
    return entry


def encode(header: dict[str, object], rows: Callable[[], Iterator[str]]) -> Iterator[bytes]:
    def body() -> Iterator[bytes]:
        yield json.dumps({"format": FORMAT, **header})[1:-1].encode() + _ENTRIES
        left, comma = rows(), ""
        while batch := list(islice(left, 2000)):
            yield (comma + "\n" + ",\n".join(batch)).encode()
            comma = ","
        yield b"\n]}\n"

    digest = hashlib.sha256()
    for chunk in body():
        digest.update(chunk)
    yield _first_line(digest.hexdigest()) + b"\n"
    yield from body()


class Manifest:
    """Read once, as a stream. Nothing in it is to be trusted until `entries` or `verify` has run to its end."""

    def __init__(self, chunks: Iterable[bytes], location: str, expected_sha256: str | None) -> None:
        self._location, self._expected = location, expected_sha256
        self._whole, self._body = hashlib.sha256(), hashlib.sha256()
        self._lines = files.lines(self._hashed(chunks))
        self._first = next(self._lines, b"")
        try:
            self.header: dict[str, Any] = json.loads(b"{%s}" % next(self._lines, b"")[: -len(_ENTRIES)])
            self.format, self.paths = self.header["format"], tuple(self.header["paths"])
        except _UNREADABLE as error:
            raise self.malformed(error) from error
        if self.format not in (1, FORMAT):
            if self._first.startswith(b'{"checksum": '):
                self.verify()  # or damage would pass for a later format
            message = f"The manifest in {location} has format {self.format}, which this version cannot read."
            raise Failure("backup_mismatch", message, "Use the version of fleetmend that made it.")
        for key in ("paths", "mounts", "warnings", *{"tops", "local_ssd"}.intersection(self.header)):
            if not isinstance(texts := self.header.get(key), list) or not all(isinstance(t, str) for t in texts):
                raise self.malformed(f"it has no list of {key}")

    def entries(self) -> Iterator[Entry]:
        for line in self._lines:
            if line not in (b"]}", b""):
                try:
                    yield checked_entry_in(line.rstrip(b","))
                except ValueError as error:
                    raise self.malformed(error) from error
        self.verify()

    def verify(self) -> str:
        """The SHA-256 of the whole file."""
        for _ in self._lines:
            pass
        if self._first != _first_line(self._body.hexdigest()):
            raise Failure("backup_corrupt", f"The manifest in {self._location} does not match its own checksum.")
        if self._expected not in (None, self._whole.hexdigest()):
            raise Failure("backup_corrupt", f"The manifest in {self._location} has changed since it was written.")
        return self._whole.hexdigest()

    def totals(self) -> dict[str, int]:
        if self.format != 1:
            self.verify()
            return {"files": self.header["files"], "bytes": self.header["bytes"]}
        sizes = [entry.size if entry.has_content else 0 for entry in self.entries() if entry.type == "file"]
        return {"files": len(sizes), "bytes": sum(sizes)}

    def placed(self, entry: Entry) -> Entry:
        """With the name, under the backup's location, of the piece that has its content."""
        if self.format != 1:
            return entry._replace(piece=f"data/{entry.piece}")
        if self._location.startswith("gs://"):
            return entry._replace(piece=f"objects/{hashlib.sha256(os.fsencode(entry.path)).hexdigest()}")
        return entry._replace(piece=f"files{entry.path}")

    def malformed(self, cause: object) -> Failure:
        return Failure("backup_corrupt", f"The manifest in {self._location} is malformed: {cause}.")

    def _hashed(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        in_body = False
        for chunk in chunks:
            self._whole.update(chunk)
            self._body.update(chunk if in_body else chunk.partition(b"\n")[2])
            in_body = in_body or b"\n" in chunk
            yield chunk


def _first_line(checksum: str) -> bytes:
    return b'{"checksum": "%s",' % checksum.encode()
