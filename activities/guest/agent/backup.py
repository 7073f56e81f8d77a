"""Making a backup, and telling whether the source still matches it."""

from __future__ import annotations

from contextlib import suppress

from fleetmend.activities.guest.agent import files, preflight
from fleetmend.activities.guest.agent.disks import Disks
from fleetmend.activities.guest.agent.failure import Failure, printable
from fleetmend.activities.guest.agent.manifest import Manifest
from fleetmend.activities.guest.agent.spec import Spec
from fleetmend.activities.guest.agent.store import Store, accept_manifest, load_manifest, read_source
from fleetmend.activities.guest.agent.tree import Entry, Tree, scan
from fleetmend.activities.guest.agent.work import Work, total_size

_PASSES = 3


def back_up(spec: Spec, store: Store, work: Work) -> dict[str, object]:
    data = store.read_manifest()
    if data is None:
        store.finish(_copy(spec, store, work))
        manifest, sha256 = load_manifest(store, spec, None)
    else:
        manifest, sha256 = accept_manifest(data, spec, None)
    work.journal.discard()
    return {"manifest_sha256": sha256, "warnings": manifest.warnings, **manifest.totals()}


def check_source(spec: Spec, store: Store, work: Work, manifest_sha256: str) -> dict[str, object]:
    manifest, _ = load_manifest(store, spec, manifest_sha256)
    changed = _changes(manifest.entries, _scan_source(spec, Disks(in_container=spec.in_container)), work)
    return {"changed": len(changed), "examples": [printable(path) for path in changed[:5]]}


def _copy(spec: Spec, store: Store, work: Work) -> Manifest:
    """Each further pass copies only what changed, or was copied badly, during the one before."""
    disks = Disks(in_container=spec.in_container)
    preflight.check_sources(spec, disks)
    preflight.check_destination(spec, disks)
    tree = scan(spec.paths, disks)
    copied = work.journal.names()
    if copied and copied.isdisjoint(tree.entries):
        # Going on would clear out the only copies, and vouch for an empty disk.
        raise Failure("source_wiped", f"The source no longer has any file that is in {spec.location}.")
    for _ in range(_PASSES):
        entries = list(tree.entries.values())
        store.save(entries)
        saved = [entry for entry in entries if entry.sha256]
        work.begin("verifying", total_size(saved))
        bad = store.verify(saved)
        for entry in entries:
            if entry.same_as:
                entry.sha256 = tree.entries[entry.same_as].sha256
        work.begin("scanning")
        tree = _scan_source(spec, disks)
        changed = _changes(entries, tree, work)
        if not bad and not changed:
            work.begin("finishing")
            mounts = sorted({disks.holding(top).point for top in tree.tops})
            return Manifest(list(spec.paths), mounts, preflight.warnings(spec, tree, disks), entries)
    if changed:
        raise Failure("source_changing", f"{changed[0]} was still changing after {_PASSES} passes.")
    raise Failure("backup_corrupt", f"The copy of {bad[0].path} in {spec.location} keeps reading back wrong.")


def _scan_source(spec: Spec, disks: Disks) -> Tree:
    preflight.check_sources(spec, disks)
    return scan(spec.paths, disks)


def _changes(recorded: list[Entry], tree: Tree, work: Work) -> list[str]:
    before = {entry.path: entry for entry in recorded}
    changed = before.keys() ^ tree.entries.keys()
    doubtful = []
    for path in before.keys() - changed:
        old, new = before[path], tree.entries[path]
        if not old.looks_like(new) or (old.type == "file" and not old.sha256):
            changed.add(path)
        elif old.type == "file" and old.ctime_ns != new.ctime_ns:
            # A new hard link moves ctime, and so does a write that hides its mtime. Only the content tells.
            doubtful.append(new)

    def compare(entry: Entry) -> None:
        with suppress(files.Vanished):
            if files.sha256(read_source(entry, work.advance)) == before[entry.path].sha256:
                return
        changed.add(entry.path)

    work.begin("comparing", total_size(doubtful))
    work.each(doubtful, compare)
    return sorted(changed)
