"""The agent's own functions, in this process: a manifest or an index is read as written, or called damaged."""

import hashlib
import json
import os
import random
import re
import sqlite3
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fleetmend.activities.guest.agent import index
from fleetmend.activities.guest.agent.backup import check_source, describe
from fleetmend.activities.guest.agent.directory import DirectoryStore
from fleetmend.activities.guest.agent.failure import Failure
from fleetmend.activities.guest.agent.manifest import NAME, Manifest, encode, row_of
from fleetmend.activities.guest.agent.restore import restore
from fleetmend.activities.guest.agent.spec import Spec
from fleetmend.activities.guest.agent.tree import Entry
from fleetmend.activities.guest.agent.work import Work
from tests.damage import damages, free_text, seeded, seeds, with_wrong_values

names = free_text("a", "\n", "\\", "]}", ', "entries": [', "模", os.fsdecode(b"\xff"), "\u2028", most=3)
numbers = st.sampled_from([0, -1, 7, 2**63])
entries = st.builds(
    Entry,
    path=names.map("/ssd/a{}".format),
    type=st.sampled_from(["file", "directory", "symlink"]),
    **dict.fromkeys(("mode", "uid", "gid", "ctime_ns"), st.just(420)),
    mtime_ns=numbers,
    size=st.sampled_from([0, 7, 2**40]),
    target=names,
    same_as=names,
    xattrs=st.none() | names.map(lambda name: {name: "AA=="}),
    parts=st.sampled_from([None, ["ab", "cd"]]),
)
formats = st.sampled_from([1, 2])


def totals_of(listed):
    files = [each for each in listed if each.type == "file"]
    return {"files": len(files), "bytes": sum(each.size for each in files if not each.same_as)}


def written(listed, number=2, path="/ssd"):
    header = {"format": number, "paths": [path], "mounts": ["/"], "warnings": []}
    if number == 2:
        header |= {"tops": [path], "local_ssd": [], **totals_of(listed)}
    return b"".join(encode(header, lambda: map(row_of, listed)))


@seeded
@given(st.lists(entries, max_size=3), formats, names, st.sampled_from([1, 7, 80, 1 << 20]))
def test_manifest_is_read_as_written_in_chunks_of_any_size(listed, number, path, size):
    data = written(listed, number, path)
    chunks, sha256 = [data[at : at + size] for at in range(0, len(data), size)], hashlib.sha256(data).hexdigest()

    manifest = Manifest(chunks, "there", sha256)

    assert (manifest.format, manifest.paths, list(manifest.entries())) == (number, (path,), listed)
    assert Manifest(chunks, "there", sha256).totals() == totals_of(listed)
    assert [Entry(**each) for each in json.loads(data)["entries"]] == listed


class Saved:
    """A backup of a disk with one file, whose manifest is replaced at will."""

    def __init__(self, root):
        self.ssd, self.location = root / "ssd", root / "nfs/gpu-1"
        for folder in (self.ssd, self.location, root / "work"):
            folder.mkdir(parents=True)
        (self.ssd / "a").touch()
        self.spec = Spec((str(self.ssd),), str(self.location), str(root / "nfs"), require_mount=False)
        self.store, self.work = DirectoryStore(self.spec), Work(root / "work", "restore")
        self.entries = [Entry(str(self.ssd), "directory", *[1] * 5), Entry(f"{self.ssd}/a", "file", *[1] * 6)]

    def manifest(self, number=2):
        return written(self.entries, number, str(self.ssd)).decode()

    def refusals(self, text):
        """Why each of the three operations that read it fails."""
        (self.location / NAME).write_text(text)
        reasons = set()
        for operation in (
            lambda: describe(self.spec, self.store, None),
            lambda: check_source(self.spec, self.store, self.work, None),
            lambda: restore(self.spec, self.store, self.work, None, may_sudo=False),
        ):
            with pytest.raises(Failure) as raised:
                operation()
            reasons.add(raised.value.reply()["error"]["reason"])
        return reasons


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return Saved(tmp_path_factory.mktemp("saved"))


@seeded
@given(formats, damages)
def test_damaged_manifest_is_called_corrupt_by_every_operation(saved, number, damage):
    assert saved.refusals(damage(saved.manifest(number))) == {"backup_corrupt"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"format": 2', '"format": 3'),
        ('"mounts"', '"mounds"'),
        ('"local_ssd": []', '"local_ssd": ["/nowhere"]'),
        ('"local_ssd": []', '"local_ssd": 7'),
        ('"warnings": []', f'"warnings": {"[" * 100_000}'),
        ('"size": 1', f'"size": {"[" * 100_000}'),
        ('"size": 1', '"same_as": 1'),
        ('/a"', '/\\ud800"'),
    ],
    ids=["format", "key", "mount", "type", "deep header", "deep entry", "entry's type", "name"],
)
def test_damage_is_not_taken_for_another_version_a_missing_disk_or_a_bug(saved, old, new):
    assert saved.refusals(saved.manifest().replace(old, new)) == {"backup_corrupt"}


def test_sound_manifest_of_a_later_format_asks_for_the_version_that_made_it(saved):
    assert saved.refusals(saved.manifest(3)) == {"backup_mismatch"}


def test_entry_with_any_wrong_value_is_refused_or_usable():
    sound = Entry("/ssd/a", "file", *[1] * 6, same_as="/ssd/b", xattrs={"user.a": "AA=="}, parts=["ab"])
    for row in with_wrong_values(json.loads(row_of(sound))):
        header = {"paths": ["/ssd"], "mounts": [], "warnings": []}
        try:
            (entry,) = Manifest(encode(header, lambda row=row: iter([row])), "there", None).entries()
        except Failure as failure:
            outcome = failure.told()["reason"]
        else:
            outcome = "usable" if isinstance(entry.key, bytes) and entry.version and row_of(entry) else row
        assert outcome in ("usable", "backup_corrupt")


SPEC = Spec(("/ssd",), "/nfs/gpu-1", "/nfs", require_mount=False)
FOUND = [Entry("/ssd", "directory", *[1] * 5), Entry("/ssd/a", "file", *[1] * 6)]


def indexed(state):
    with index.writing(SPEC, state) as known:
        known.refresh(FOUND, may_be_emptied=True)
        known.receipts()
        known.next_number()
        return [Entry(**json.loads(row)).path for row in known.rows()]


def recovers(state):
    """At once, or at the second attempt."""
    try:
        paths = indexed(state)
    except Failure as failure:
        paths = failure.reason == "state_unusable" and indexed(state)
    return paths == ["/ssd", "/ssd/a"]


@pytest.fixture
def index_file(tmp_path):
    indexed(tmp_path)
    (path,) = tmp_path.glob("*.index")
    path.with_suffix(".sound").write_bytes(path.read_bytes())
    return path


@seeded
@given(seeds, st.sampled_from([b"\0", b"\xff", b"x", b"\0" * 512, None]))
def test_damaged_index_costs_one_attempt_at_most(index_file, seed, junk):
    data = index_file.with_suffix(".sound").read_bytes()
    place = random.Random(seed).choice([found.start() for found in re.finditer(rb"[^\0]", data)])
    index_file.write_bytes(data[:place] + (junk + data[place + len(junk) :] if junk else b""))

    assert recovers(index_file.parent)


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE entries SET row = substr(row, 2)",
        "UPDATE entries SET row = replace(row, '/a', '/b')",
        "UPDATE entries SET version = CAST(x'ff' AS TEXT)",
        "UPDATE facts SET value = 'x'",
        "ALTER TABLE pieces RENAME COLUMN receipt TO receipx",
    ],
)
def test_index_with_damage_that_sqlite_does_not_see_is_begun_afresh(index_file, change):
    with closing(sqlite3.connect(index_file)) as db, db:
        db.execute(change)

    assert recovers(index_file.parent)


def test_index_that_is_only_locked_is_kept(index_file):
    with pytest.raises(Failure, match="locked"), index.database(index_file):
        raise sqlite3.OperationalError("database is locked")

    assert index_file.exists()
