"""manifest.json: what a backup holds. Its first line is the checksum of all the other lines."""

from __future__ import annotations

import hashlib
import json
import os
from dataclasses import dataclass

from fleetmend.activities.guest.agent.failure import Failure
from fleetmend.activities.guest.agent.tree import Entry

FORMAT = 1
NAME = "manifest.json"


@dataclass
class Manifest:
    paths: list[str]
    mounts: list[str]
    """Where the source's disks were mounted."""
    warnings: list[str]
    entries: list[Entry]

    def totals(self) -> dict[str, object]:
        return {
            "files": sum(entry.type == "file" for entry in self.entries),
            "bytes": sum(entry.size for entry in self.entries if entry.has_content),
        }

    def encode(self) -> bytes:
        header = {"format": FORMAT, "paths": self.paths, "mounts": self.mounts, "warnings": self.warnings}
        rows = (json.dumps({k: v for k, v in vars(entry).items() if v != ""}) for entry in self.entries)
        body = (json.dumps(header)[1:-1] + ', "entries": [\n' + ",\n".join(rows) + "\n]}\n").encode()
        return _first_line(body) + b"\n" + body

    @classmethod
    def decode(cls, data: bytes, location: str) -> Manifest:
        first, _, body = data.partition(b"\n")
        if first != _first_line(body):
            raise Failure("backup_corrupt", f"The manifest in {location} does not match its own checksum.")
        try:
            fields = json.loads(data)
            if fields["format"] != FORMAT:
                message = f"The manifest in {location} has format {fields['format']}, not {FORMAT}."
                raise Failure("backup_mismatch", message, "Use the version of fleetmend that made it.")
            entries = [Entry(**entry) for entry in fields["entries"]]
            manifest = cls(fields["paths"], fields["mounts"], fields["warnings"], entries)
            manifest._check_entries()
        except (KeyError, TypeError, ValueError) as error:
            raise Failure("backup_corrupt", f"The manifest in {location} is malformed: {error}.") from error
        return manifest

    def _check_entries(self) -> None:
        """Every entry hangs from a path by real directories, so that a restore cannot be led outside."""
        seen: dict[str, Entry] = {}
        stored = {entry.path for entry in self.entries if entry.has_content}
        for entry in self.entries:
            parent = seen.get(os.path.dirname(entry.path))
            if entry.path in self.paths:
                placed = entry.type == "directory"
            else:
                placed = parent is not None and parent.type == "directory"
            if not placed or entry.path in seen or os.path.normpath(entry.path) != entry.path:
                raise ValueError(f"{entry.path} is out of place")
            if entry.type not in ("directory", "file", "symlink"):
                raise ValueError(f"{entry.path} has an unknown type")
            if entry.same_as and entry.same_as not in stored:
                raise ValueError(f"{entry.path} is a link to nothing")
            seen[entry.path] = entry


def _first_line(body: bytes) -> bytes:
    return b'{"checksum": "%s",' % hashlib.sha256(body).hexdigest().encode()
