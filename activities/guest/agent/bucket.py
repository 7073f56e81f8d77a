"""A backup in Cloud Storage. Pieces are streamed, and held against the size and MD5 that the bucket computed."""

from __future__ import annotations

import base64
import hashlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

from fleetmend.activities.guest.agent import files, gcloud
from fleetmend.activities.guest.agent.failure import Failure, unless
from fleetmend.activities.guest.agent.manifest import NAME
from fleetmend.activities.guest.agent.spec import Spec
from fleetmend.activities.guest.agent.store import RESTORED

# Exists from the first write until the manifest does, and so marks a backup as unfinished.
_PARTIAL = "partial"


class BucketStore:
    # Larger than in a directory, since gcloud takes a second to start.
    pack_bytes = 256 << 20
    pack_entries = 4096

    def __init__(self, spec: Spec) -> None:
        self._spec, self._location = spec, spec.location
        self._send = partial(gcloud.send, about=spec.location)
        self._receive = partial(gcloud.receive, about=spec.location)

    def examine(self, *, write: bool) -> None:
        if not write:
            list(self._list(f"{self._location}/**"))
            return
        trial = f"{self._location}.trial"
        self._send("cp", "-", trial, given=[b"trial"])
        try:
            # The role that writes objects may not read the bucket's policy, but anyone may try the door.
            if not os.environ.get(gcloud.ANONYMOUS) and self._anyone_reads(trial):
                message = f"Anyone can read what is stored in {self._spec.destination}, with no credentials."
                raise Failure("destination_not_private", message, "Choose a bucket that prevents public access.")
        finally:
            self._send("rm", trial)

    def _anyone_reads(self, url: str) -> bool:
        with unless("bucket_forbidden"):
            return any(list(self._receive("cat", url, settings={gcloud.ANONYMOUS: "True"})))
        return False

    def require_space(self, needed: int) -> None:
        """A bucket has no size."""

    def begin(self) -> None:
        stored = self._stored()
        if _PARTIAL in stored:
            return
        if stored:
            raise Failure("backup_corrupt", f"{self._location} holds files, but its manifest has gone.")
        self._send("cp", "-", f"{self._location}/{_PARTIAL}", given=[b"This backup is not finished.\n"])

    def put(self, piece: str, chunks: Iterable[bytes], sha256: files.Digest | None = None) -> str:
        md5, sizes = hashlib.new("md5", usedforsecurity=False), []

        def measured() -> Iterator[bytes]:
            for chunk in files.through(md5, chunks):
                sizes.append(len(chunk))
                yield chunk

        self._send("cp", "-", f"{self._location}/data/{piece}", given=measured())
        return f"{sum(sizes)} {base64.b64encode(md5.digest()).decode()}"

    def adopt(self, location: str, pieces: Sequence[str]) -> None:
        urls = (f"{location}/data/{piece}\n".encode() for piece in pieces)
        with suppress(Failure):
            self._send("cp", "--continue-on-error", "--read-paths-from-stdin", f"{self._location}/data/", given=urls)

    def damaged(self, receipts: Mapping[str, str]) -> list[str]:
        stored = {name[5:]: receipt for name, receipt in self._stored().items() if name.startswith("data/")}
        if strays := [f"{self._location}/data/{piece}\n".encode() for piece in stored if piece not in receipts]:
            self._send("rm", "--read-paths-from-stdin", given=strays)
        return [piece for piece, receipt in receipts.items() if stored.get(piece) != receipt]

    def finish(self, manifest: Iterable[bytes]) -> None:
        # Under another name first: if this process dies, gcloud stores what it has been given so far.
        draft = f"{self._location}/{_PARTIAL}"
        self._send("cp", "-", draft, given=manifest)
        with unless("backup_exists"):
            self._send("cp", "--if-generation-match=0", draft, f"{self._location}/{NAME}")
        self._send("rm", draft)

    def keep(self, name: str, content: bytes) -> None:
        self._send("cp", "-", f"{self._location}/{name}", given=[content])

    def note_restored(self) -> None:
        self._send("cp", "-", f"{self._location}/{RESTORED}", given=[b""])

    def read(self, names: Sequence[str]) -> Iterator[bytes]:
        with unless("backup_missing"):
            yield from self._receive("cat", *(f"{self._location}/{name}" for name in names))
            return
        raise files.Vanished("backup_missing", f"{self._location}/{names[0]} has gone.")

    def sizes(self, folder: str) -> Iterator[tuple[str, int]]:
        top = self._spec.destination
        for url, size, _ in self._list(f"{top}/{folder or '*'}/*Z-*/**"):
            yield url[len(top) + 1 :], int(size)

    def delete(self) -> None:
        for name in (NAME, "**"):
            with unless("backup_missing"):
                self._send("rm", f"{self._location}/{name}")

    def _stored(self) -> dict[str, str]:
        listed = self._list(f"{self._location}/**")
        return {url[len(self._location) + 1 :]: f"{size} {md5}" for url, size, md5 in listed}

    def _list(self, pattern: str) -> Iterator[tuple[str, str, str]]:
        """The URL, size and MD5 of each live object."""
        flags = ("--raw", "--fetch-encrypted-object-hashes", "--format=value(bucket,name,size,md5Hash,timeDeleted)")
        for line in files.lines(self._receive("objects", "list", pattern, *flags)):
            if line.count(b"\t") == 4:
                bucket, name, size, md5, deleted = line.decode().split("\t")
                if not deleted:
                    yield f"gs://{bucket}/{name}", size, md5
