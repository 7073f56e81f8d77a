"""Reading, writing and finishing single files."""

from __future__ import annotations

import base64
import errno
import hashlib
import os
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Protocol

from fleetmend.activities.guest.agent.failure import Failure, blame, failure_of
from fleetmend.activities.guest.agent.tree import Entry

CHUNK = 1 << 20
ACLS = ("system.posix_acl_access", "system.posix_acl_default")
_WRITE_BEHIND = 8 << 20
_ZEROS = bytes(CHUNK)
_NOT_OFFERED = (errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOSYS, errno.EOPNOTSUPP)
_CLOCK_TICK = 0.02


class Digest(Protocol):
    def update(self, data: bytes, /) -> None: ...

    def hexdigest(self) -> str: ...


class Vanished(Failure):
    """The name no longer leads to the file that was meant."""


def read(
    path: str, reason: str, start: int = 0, length: int | None = None, scanned: Entry | None = None
) -> Iterator[bytes]:
    """With `scanned`, raises Vanished unless every byte came from that version of the file."""
    try:
        # O_NONBLOCK, in case a FIFO has taken the file's place.
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            end = os.fstat(descriptor).st_size if length is None else start + length
            while start < end and (chunk := os.pread(descriptor, min(CHUNK, end - start), start)):
                start += len(chunk)
                yield chunk
            if scanned is not None and (start < end or not _is_still(scanned, os.fstat(descriptor))):
                raise Vanished("source_changing", f"{path} changed while it was read.")
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EISDIR, errno.ESPIPE, errno.ENXIO):
            raise Vanished(reason, f"{path} has gone.") from error
        raise failure_of(error, reason, f"read {path}") from error


def read_back(path: str, reason: str) -> Iterator[bytes]:
    """Leaves nothing in the cache, where terabytes of it would push out what running jobs need."""
    with blame(reason, f"read {path}"), opened(path) as descriptor:
        for number, chunk in enumerate(iter(partial(os.read, descriptor, CHUNK), b""), 1):
            if number * CHUNK % _WRITE_BEHIND == 0:
                forget(descriptor, number * CHUNK - _WRITE_BEHIND, _WRITE_BEHIND)
            yield chunk
        forget(descriptor)


def read_source(entry: Entry, start: int = 0, length: int | None = None) -> Iterator[bytes]:
    # Timestamps move in ticks: a second write within the first one's tick would leave no trace.
    if abs(time.time() - entry.ctime_ns / 1e9) < _CLOCK_TICK:
        time.sleep(_CLOCK_TICK)
    return read(entry.path, "source_unreadable", start, entry.size if length is None else length, entry)


def _is_still(entry: Entry, now: os.stat_result) -> bool:
    return (now.st_size, now.st_mtime_ns, now.st_ctime_ns) == (entry.size, entry.mtime_ns, entry.ctime_ns)


def sha256(chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def through(digest: Digest, chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        digest.update(chunk)
        yield chunk


def lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    begun: list[bytes] = []
    for chunk in chunks:
        begun.append(chunk)
        if b"\n" in chunk:
            *whole, rest = b"".join(begun).split(b"\n")
            begun = [rest]
            yield from whole
    yield b"".join(begun)


def write(descriptor: int, chunks: Iterable[bytes], position: int = 0, *, blank: bool = True) -> None:
    """With holes for runs of zeros, if that part of the file is still `blank`."""
    ends_in_hole, start, flushed = False, position, position
    for chunk in chunks:
        ends_in_hole = blank and chunk == _ZEROS
        done = len(chunk) if ends_in_hole else 0
        while done < len(chunk):
            done += os.pwrite(descriptor, chunk[done:], position + done)
        position += done
        if position - flushed >= _WRITE_BEHIND:
            # This sets storage to work now, and not only at the fsync.
            forget(descriptor, start, position - start)
            flushed = position
    if ends_in_hole:
        os.pwrite(descriptor, b"\0", position - 1)


def flush(descriptor: int) -> None:
    os.fsync(descriptor)
    forget(descriptor)


def forget(descriptor: int, start: int = 0, length: int = 0) -> None:
    """Drop the cached pages that are on storage, so that the next read tests the storage."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, start, length, os.POSIX_FADV_DONTNEED)


def evict(paths: Iterable[str]) -> None:
    """As `forget`, and then has storage send them all at once, where reading each in turn would wait for each."""
    for path in paths if hasattr(os, "posix_fadvise") else ():
        with opened(path) as descriptor:
            forget(descriptor)
            os.posix_fadvise(descriptor, 0, CHUNK, os.POSIX_FADV_WILLNEED)


@contextmanager
def opened(path: str, flags: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def sync(path: str) -> None:
    with where_offered(), opened(path) as descriptor:
        os.fsync(descriptor)


def sync_file_system(path: str) -> None:
    """One commit for many small files, where fsync would make one for each."""
    import ctypes

    syncfs = getattr(ctypes.CDLL(None, use_errno=True), "syncfs", None)
    if syncfs is None:
        os.sync()
        return
    with opened(path) as descriptor:
        if syncfs(descriptor):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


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


def apply_metadata(path: str, entry: Entry) -> bool:
    """Whatever cannot be set, nobody gains access by it. False if an ACL or a user's attribute is among that."""
    status = os.lstat(path)
    if (status.st_uid, status.st_gid) != (entry.uid, entry.gid):
        with where_offered():
            os.chown(path, -1, entry.gid, follow_symlinks=False)
            os.chown(path, entry.uid, -1, follow_symlinks=False)
        status = os.lstat(path)
    mode, refused = entry.mode, _set_xattrs(path, entry.xattrs) if entry.xattrs else []
    if entry.type == "file" and (status.st_uid, status.st_gid) != (entry.uid, entry.gid):
        # Under another owner these bits would lend out the wrong identity.
        mode &= ~(stat.S_ISUID | stat.S_ISGID)
    if status.st_gid != entry.gid:
        mode &= ~0o070 | (mode & 0o007) << 3
    if ACLS[0] in refused:
        mode &= ~0o077
    if entry.type != "symlink":
        try:
            os.chmod(path, mode)
            os.utime(path, ns=(entry.mtime_ns, entry.mtime_ns))
        except OSError as error:
            if error.errno not in _NOT_OFFERED:
                raise
    else:
        with where_offered():
            os.utime(path, ns=(entry.mtime_ns, entry.mtime_ns), follow_symlinks=False)
    return not any(name.startswith(("system.", "user.")) for name in refused)


def _set_xattrs(path: str, xattrs: dict[str, str]) -> list[str]:
    refused = []
    # An ACL last, since it may take away the right to set the others.
    for name in sorted(xattrs, key=lambda name: name in ACLS):
        value = base64.b64decode(xattrs[name])
        try:
            os.setxattr(path, name, value, follow_symlinks=False)
        except OSError as error:
            if error.errno not in _NOT_OFFERED:
                raise
            refused.append(name)
            with suppress(OSError):
                if os.getxattr(path, name, follow_symlinks=False) == value:
                    refused.pop()
    return refused


def drop_acls(path: str, but: Iterable[str] = ()) -> None:
    """Those that it has inherited from the directory it is in."""
    for name in set(ACLS).difference(but) if hasattr(os, "removexattr") else ():
        with suppress(OSError):
            os.removexattr(path, name)


@contextmanager
def where_offered() -> Iterator[None]:
    """Pass over what this user or this file system cannot do, but not over an I/O error."""
    try:
        yield
    except OSError as error:
        if error.errno not in _NOT_OFFERED:
            raise


def require_space(folder: str, needed: int, reason: str) -> None:
    volume = os.statvfs(folder)
    free = volume.f_bavail * volume.f_frsize
    # Some FUSE file systems report no size at all.
    if volume.f_blocks and needed > free:
        raise Failure(reason, f"{folder} has {_amount(free)} free, and {_amount(needed)} is needed.")


def _amount(size: int) -> str:
    return f"{size / 2**30:,.1f} GiB" if size >= 2**30 else f"{size / 2**20:,.1f} MiB"
