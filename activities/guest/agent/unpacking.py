"""Bringing files' contents back to one disk. Each is read back from that disk before it takes its name."""

from __future__ import annotations

import hashlib
import os
import shutil
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

from fleetmend.activities.guest.agent import archive, files
from fleetmend.activities.guest.agent.failure import Failure, some
from fleetmend.activities.guest.agent.store import Store
from fleetmend.activities.guest.agent.tree import Entry
from fleetmend.activities.guest.agent.work import Work

CORRUPT, REFUSED, CLASH = "backup_corrupt", "restore_unwritable", "restore_conflict"
_GRAVEST_FIRST = {
    CORRUPT: "the backup's copy is damaged or gone for {}",
    REFUSED: "the disk would not take the ACL or the attributes of {}",
    CLASH: "something else stands in the place of {}",
}
_UNPACKED_FILES = 256
_UNPACKED_BYTES = 256 << 20


class RestoreErrors:
    def __init__(self, is_left_out: Callable[[str], bool]) -> None:
        self._is_left_out = is_left_out
        self._paths: dict[str, set[str]] = {reason: set() for reason in _GRAVEST_FIRST}
        self.missing: set[str] = set()
        """Whatever has these names is not the backup's."""

    def add(self, reason: str, path: str) -> None:
        if reason != REFUSED:
            self.missing.add(path)
        # A backup may hold what the site has since let go, or what a boot makes again. There the disk's own stands.
        if reason != CLASH or not (path in self._paths[CORRUPT] or self._is_left_out(path)):
            self._paths[reason].add(path)

    def raise_the_gravest(self) -> None:
        found = {reason: sorted(paths) for reason, paths in self._paths.items() if paths}
        causes = [_GRAVEST_FIRST[reason].format(some(paths, len(paths))) for reason, paths in found.items()]
        if found:
            reason = next(iter(found))
            raise Failure(reason, f"All else was restored, but {'; '.join(causes)}.", denied=reason == REFUSED)


class _RestoredPart(NamedTuple):
    entry: Entry
    number: int
    resumed: bool


class _Done(NamedTuple):
    troubles: list[tuple[str, str]]
    part_of: Entry | None = None


class Unpacking:
    def __init__(self, store: Store, work: Work, staging: str, troubles: RestoreErrors, *, packed: bool) -> None:
        """Unless `packed`, each file is a piece by itself."""
        self._store, self._work, self._staging = store, work, staging
        self._troubles, self._packed = troubles, packed
        self._parts_left: Counter[str] = Counter()

    def run(self, entries: Iterable[Entry], room: int) -> None:
        """`entries` are in the order of their pieces, and need this much `room`."""
        rest = iter(entries)
        if (first := next(rest, None)) is None:
            return
        self._prepare(room)
        for troubles, entry in self._work.each(self._tasks(chain([first], rest)), self._bring):
            if entry is not None:
                self._parts_left[entry.path] -= 1
                if not (troubles or self._parts_left[entry.path] or entry.path in self._troubles.missing):
                    troubles = self._publish(self._staged(entry), entry)
            for reason, path in troubles:
                self._troubles.add(reason, path)

    def _prepare(self, room: int) -> None:
        if os.path.lexists(self._staging):
            found = os.lstat(self._staging)
            if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.geteuid():
                # Not ours, so nothing in it is a beginning to build on.
                (shutil.rmtree if stat.S_ISDIR(found.st_mode) else os.unlink)(self._staging)
        os.makedirs(self._staging, mode=0o700, exist_ok=True)
        files.drop_acls(self._staging)
        for left in os.scandir(self._staging):
            if left.is_dir(follow_symlinks=False):
                shutil.rmtree(left.path)
            else:
                room -= left.stat(follow_symlinks=False).st_blocks * 512
        files.require_space(os.path.dirname(self._staging), room, "restore_full")

    def _tasks(self, entries: Iterable[Entry]) -> Iterator[list[Entry] | _RestoredPart]:
        batch: list[Entry] = []
        size = 0
        for entry in entries:
            if batch and (entry.piece != batch[0].piece if self._packed else self._is_full(batch, size)):
                yield batch
                batch, size = [], 0
            if entry.parts and not os.path.lexists(entry.path):
                resumed = os.path.exists(self._staged(entry))
                with files.opened(self._staged(entry), os.O_WRONLY | os.O_CREAT) as descriptor:
                    os.ftruncate(descriptor, entry.size)
                self._parts_left[entry.path] = len(entry.parts)
                yield from (_RestoredPart(entry, number, resumed) for number in range(len(entry.parts)))
            else:
                batch.append(entry)
                size += entry.size
        if batch:
            yield batch

    def _is_full(self, batch: list[Entry], size: int) -> bool:
        return len(batch) >= _UNPACKED_FILES or size >= _UNPACKED_BYTES

    def _staged(self, entry: Entry) -> str:
        """Named for its content too, so that only a restore of the same file takes it up."""
        name = hashlib.sha256(repr((entry.path, entry.parts)).encode()).hexdigest()
        return f"{self._staging}/{name}"

    def _bring(self, task: list[Entry] | _RestoredPart) -> _Done:
        if isinstance(task, _RestoredPart):
            return _Done([] if self._bring_part(task) else [(CORRUPT, task.entry.path)], task.entry)
        troubles, absent = [], []
        for entry in task:
            if os.path.lexists(entry.path):
                troubles += self._compare(entry)
            else:
                absent.append(entry)
        if absent:
            damaged = self._bring_whole(absent, troubles)
            if not self._packed and len(absent) > 1:
                # One piece of the wrong size, or none, spoils all that were read after it.
                damaged = [each for entry in damaged for each in self._bring_whole([entry], troubles)]
            troubles += [(CORRUPT, entry.path) for entry in damaged]
        return _Done(troubles)

    def _compare(self, entry: Entry) -> list[tuple[str, str]]:
        self._work.advance(entry.size)
        found = os.lstat(entry.path)
        alike = stat.S_ISREG(found.st_mode) and found.st_size == entry.size
        if not (alike and archive.has_content_of(entry.path, entry, REFUSED)):
            return [(CLASH, entry.path)]
        if self._packed:
            files.drop_acls(entry.path, but=entry.xattrs or ())
        return [] if files.apply_metadata(entry.path, entry) else [(REFUSED, entry.path)]

    def _bring_whole(self, entries: Sequence[Entry], troubles: list[tuple[str, str]]) -> list[Entry]:
        """Returns those that came out wrong."""
        folder, damaged = f"{self._staging}/{os.getpid()}", []
        os.mkdir(folder, 0o700)
        stream = _Stream(self._store.read(list(dict.fromkeys(entry.piece for entry in entries))))
        for number, entry in enumerate(entries):
            content = stream.take(entry.size, entry.offset if self._packed else None)
            with files.opened(f"{folder}/{number}", os.O_WRONLY | os.O_CREAT | os.O_EXCL) as descriptor:
                files.write(descriptor, self._work.counted(content))
        stream.close()
        files.sync_file_system(folder)
        files.evict(f"{folder}/{number}" for number in range(len(entries)))
        for number, entry in enumerate(entries):
            if archive.has_content_of(f"{folder}/{number}", entry, REFUSED):
                troubles += self._publish(f"{folder}/{number}", entry)
            else:
                damaged.append(entry)
        shutil.rmtree(folder)
        if len(damaged) < len(entries):
            self._work.got_further(os.path.basename(entries[0].piece) if self._packed else "files")
        return damaged

    def _bring_part(self, task: _RestoredPart) -> bool:
        entry, staged = task.entry, self._staged(task.entry)
        start, length = archive.spans(entry)[task.number]

        def is_there() -> bool:
            assert entry.parts
            return files.sha256(files.read(staged, REFUSED, start, length)) == entry.parts[task.number]

        if task.resumed and is_there():
            self._work.advance(length)
            return True
        name = archive.part_name(entry.piece, task.number)
        stream = _Stream(self._store.read([name]))
        content = stream.take(length, 0 if task.number else entry.offset)
        with files.opened(staged, os.O_WRONLY) as descriptor:
            files.write(descriptor, self._work.counted(content), start, blank=not task.resumed)
            os.fsync(descriptor)
            files.forget(descriptor, start, length)
        stream.close()
        if sound := is_there():
            self._work.got_further(os.path.basename(name))
        return sound

    def _publish(self, staged: str, entry: Entry) -> list[tuple[str, str]]:
        whole = files.apply_metadata(staged, entry)
        try:
            files.publish(staged, entry.path)
        except FileExistsError:
            return [(CLASH, entry.path)]
        return [] if whole else [(REFUSED, entry.path)]


class _Stream:
    """Cuts files out of pieces. Where a piece is short or gone, so is the file, which its checksum then shows."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks, self._chunk, self._used, self._position = chunks, b"", 0, 0

    def take(self, size: int, offset: int | None) -> Iterator[bytes]:
        """In whole chunks from the file's own start, so that a hole is seen as one."""
        for _ in self._slices(0 if offset is None else offset - self._position):
            pass
        for done in range(0, size, files.CHUNK):
            yield b"".join(self._slices(min(files.CHUNK, size - done)))

    def close(self) -> None:
        with suppress(files.Vanished):
            for _ in self._chunks:
                pass

    def _slices(self, size: int) -> Iterator[bytes]:
        while size > 0:
            if self._used == len(self._chunk):
                self._chunk, self._used = b"", 0
                with suppress(files.Vanished):
                    self._chunk = next(self._chunks, b"")
                if not self._chunk:
                    return
            cut = self._chunk[self._used : self._used + size]
            self._used += len(cut)
            self._position += len(cut)
            size -= len(cut)
            yield cut
