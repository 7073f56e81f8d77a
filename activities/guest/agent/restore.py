"""Putting a backup onto a wiped disk."""

from __future__ import annotations

import os
import shutil

from fleetmend.activities.guest.agent import files
from fleetmend.activities.guest.agent.disks import Disks
from fleetmend.activities.guest.agent.failure import Failure, blame
from fleetmend.activities.guest.agent.manifest import Manifest
from fleetmend.activities.guest.agent.spec import Spec, is_within
from fleetmend.activities.guest.agent.store import Store, load_manifest
from fleetmend.activities.guest.agent.tree import STAGING, Entry, Tree, scan
from fleetmend.activities.guest.agent.work import Work, total_size


def restore(spec: Spec, store: Store, work: Work, manifest_sha256: str | None) -> dict[str, object]:
    disks = Disks(in_container=spec.in_container)
    if spec.require_mount:
        # A booting VM may not have mounted the backup's own file system yet either.
        for path in spec.paths if spec.in_bucket else (*spec.paths, spec.location):
            if disks.on_root(path):
                raise Failure("disk_not_mounted", f"No disk is mounted at or above {path} yet.")
    manifest, _ = load_manifest(store, spec, manifest_sha256)
    if spec.require_mount:
        for point in manifest.mounts:
            if point not in disks.mounts:
                raise Failure("disk_not_mounted", f"No disk is mounted at {point} yet.")

    with blame("restore_unwritable", f"write to {', '.join(spec.paths)}", full="restore_full"):
        present = scan(spec.paths, disks, "restore_unwritable")
        _require_wiped(manifest, present, work)
        missing = [entry for entry in manifest.entries if entry.path not in present.entries]
        for entry in missing:
            if entry.type == "directory":
                os.makedirs(entry.path, mode=0o700, exist_ok=True)
        _bring_files(manifest, [entry for entry in missing if entry.has_content], present.tops, store, work)
        work.begin("finishing")
        _finish(manifest, missing)
    work.evidence += [entry.path for entry in manifest.entries if entry.type == "file"][:10]
    return manifest.totals()


def _require_wiped(manifest: Manifest, present: Tree, work: Work) -> None:
    wanted = {entry.path: entry for entry in manifest.entries}
    conflicts, candidates = list(present.special), []
    for found in present.entries.values():
        entry = wanted.get(found.path)
        if entry is None:
            if found.type != "directory":
                conflicts.append(found.path)
        elif (found.type, found.size, found.target) != (entry.type, entry.size, entry.target):
            conflicts.append(found.path)
        elif found.type == "file" and work.journal.get(found.path) != _note(found, entry.sha256):
            candidates.append(found)

    def compare(found: Entry) -> None:
        sha256 = files.sha256(files.read(found.path, "restore_unwritable", work.advance))
        if sha256 != wanted[found.path].sha256:
            conflicts.append(found.path)

    if not conflicts:
        work.begin("comparing", total_size(candidates))
        work.each(candidates, compare)
    if conflicts:
        others = f" (and {len(conflicts) - 1} more)" if len(conflicts) > 1 else ""
        message = f"The disk is not wiped: {min(conflicts)}{others} is not from this backup."
        raise Failure("restore_conflict", message)


def _bring_files(manifest: Manifest, missing: list[Entry], tops: list[str], store: Store, work: Work) -> None:
    def arrived(entry: Entry, temporary: str) -> None:
        if files.sha256(files.read(temporary, "restore_unwritable", lambda _: None)) != entry.sha256:
            raise Failure("backup_corrupt", f"The backup's copy of {entry.path} fails its checksum.")
        try:
            files.publish(temporary, entry.path)
        except FileExistsError as error:
            raise Failure("restore_conflict", f"{entry.path} appeared during the restore.") from error
        files.apply_metadata(entry.path, entry)
        work.journal.put(entry.path, _note(Entry.of(entry.path, os.lstat(entry.path)), entry.sha256))

    total = total_size(entry for entry in manifest.entries if entry.has_content)
    work.begin("restoring", total, total - total_size(missing))
    # Staged on the file's own disk, so that it takes its name without being copied again.
    shares: dict[str, list[Entry]] = {top: [] for top in tops}
    for entry in missing:
        shares[max((top for top in tops if is_within(entry.path, top)), key=len)].append(entry)
    for top, share in shares.items():
        staging = f"{top}/{STAGING}"
        shutil.rmtree(staging, ignore_errors=True)
        if share:
            files.require_space(top, share, "restore_full")
            os.mkdir(staging, 0o700)
            try:
                store.fetch(share, staging, arrived)
            finally:
                shutil.rmtree(staging, ignore_errors=True)


def _finish(manifest: Manifest, missing: list[Entry]) -> None:
    for entry in missing:
        if entry.same_as:
            os.link(entry.same_as, entry.path)
        elif entry.type == "symlink":
            os.symlink(entry.target, entry.path)
    # Children first: a directory may be read-only, and writing in it moves its mtime.
    for entry in reversed(manifest.entries):
        path = os.path.realpath(entry.path) if entry.path in manifest.paths else entry.path
        now = Entry.of(path, os.lstat(path))
        if not now.looks_like(entry) or now.mtime_ns != entry.mtime_ns:
            files.apply_metadata(path, entry)
        if entry.type == "directory":
            files.sync(path)


def _note(found: Entry, sha256: str) -> dict[str, object]:
    return {"version": found.version, "sha256": sha256}
