"""Reading, writing and finishing single files."""

from __future__ import annotations

import errno
import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

from fleetmend.activities.guest.agent.failure import Failure, blame
from fleetmend.activities.guest.agent.tree import Entry

_CHUNK = 1 << 20
_ZEROS = bytes(_CHUNK)
_NOT_OFFERED = (errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP)


class Vanished(Failure):
    """The name no longer leads to a regular file."""


def read(path: str, reason: str, advance: Callable[[int], None]) -> Iterator[bytes]:
    with blame(reason, f"read {path}"):
        try:
            # O_NONBLOCK, in case a FIFO has taken the file's place.
            descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                raise Vanished(reason, f"{path} has gone.") from error
            raise
        try:
            if not stat.S_ISREG(os.fstat(descriptor).st_mode):
                raise Vanished(reason, f"{path} is no longer a regular file.")
            while chunk := os.read(descriptor, _CHUNK):
                advance(len(chunk))
                yield chunk
        finally:
            os.close(descriptor)


def sha256(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def write(path: str, chunks: Iterable[bytes]) -> str:
    """Write a new file durably, with holes for runs of zeros. Returns the SHA-256 of what was given."""
    digest = hashlib.sha256()
    with suppress(FileNotFoundError):
        os.unlink(path)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
        for chunk in chunks:
            digest.update(chunk)
            if chunk == _ZEROS:
                file.seek(_CHUNK, os.SEEK_CUR)
            else:
                file.write(chunk)
        file.truncate()
    sync(path)
    return digest.hexdigest()


def sync(path: str) -> None:
    """Flush to storage and drop the cached pages, so that the next read tests the storage."""
    with where_offered():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
            if hasattr(os, "posix_fadvise"):
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        finally:
            os.close(descriptor)


def publish(temporary: str, final: str) -> None:
    """Rename, but raise FileExistsError rather than replace anything."""
    try:
        os.link(temporary, final)
    except OSError as error:
        if error.errno not in _NOT_OFFERED:
            raise
        if os.path.lexists(final):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), final) from error
        os.rename(temporary, final)
    else:
        os.unlink(temporary)


def apply_metadata(path: str, entry: Entry) -> None:
    with where_offered():
        os.chown(path, -1, entry.gid, follow_symlinks=False)
        os.chown(path, entry.uid, -1, follow_symlinks=False)
    if entry.type != "symlink":
        mode, status = entry.mode, os.lstat(path)
        if entry.type == "file" and (status.st_uid, status.st_gid) != (entry.uid, entry.gid):
            # Under another owner these bits would lend out the wrong identity.
            mode &= ~(stat.S_ISUID | stat.S_ISGID)
        with where_offered():
            os.chmod(path, mode)
    with where_offered():
        os.utime(path, ns=(entry.mtime_ns, entry.mtime_ns), follow_symlinks=False)


@contextmanager
def where_offered() -> Iterator[None]:
    """Pass over what this user or this file system cannot do, but not over an I/O error."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NOT_OFFERED:
            raise


def require_space(folder: str, entries: Iterable[Entry], reason: str) -> None:
    needed = sum(entry.allocated for entry in entries)
    volume = os.statvfs(folder)
    free = volume.f_bavail * volume.f_frsize
    # Some FUSE file systems report no size at all.
    if volume.f_blocks and needed > free:
        raise Failure(reason, f"{folder} has {_amount(free)} free, and {_amount(needed)} is needed.")


def _amount(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"
