import hashlib
import json
import os
import shutil

import pytest

from tests.activities.guest.machine import Machine, fails
from tests.activities.guest.samples import SHARED_WITH_ONE, as_tar_keeps_it, fill, snapshot


async def test_backup_is_private_tar_with_a_manifest_that_vouches_for_it(vm: Machine) -> None:
    fill(vm)
    before = snapshot(vm.ssd)

    backup = await vm.back_up()

    assert snapshot(vm.ssd) == before
    assert as_tar_keeps_it(vm.untarred()) == as_tar_keeps_it(vm.ssd)
    assert sorted(os.listdir(vm.location)) == ["data", "manifest.json"]
    assert not [path for path in (vm.location, *vm.location.rglob("*")) if path.stat().st_mode & 0o077]
    data = (vm.location / "manifest.json").read_bytes()
    manifest = json.loads(data)
    assert backup.manifest_sha256 == hashlib.sha256(data).hexdigest()
    assert manifest["checksum"] == hashlib.sha256(data.partition(b"\n")[2]).hexdigest()
    files = [entry for entry in manifest["entries"] if entry["type"] == "file"]
    assert (manifest["format"], backup.files, len(files), backup.warnings) == (2, 13, 13, ())
    for entry in files:
        stored = next(each for each in files if each["path"] == entry.get("same_as", entry["path"]))
        assert stored["sha256"] == hashlib.sha256((vm.ssd / entry["path"]).read_bytes()).hexdigest()


async def test_holes_are_kept(vm: Machine) -> None:
    os.truncate(vm.write("sparse"), 32 << 20)
    await vm.back_up()
    vm.wipe()
    await vm.restore()

    assert (vm.ssd / "sparse").read_bytes() == b"weights".ljust(32 << 20, b"\0")
    for path in (*vm.location.glob("data/*"), vm.ssd / "sparse"):
        assert path.stat().st_blocks * 512 < 2 << 20


async def test_fifo_is_warned_of(vm: Machine) -> None:
    os.mkfifo(vm.ssd / "pipe")

    backup = await vm.back_up()

    assert backup.warnings == (f"{vm.ssd}/pipe is a socket, FIFO or device, and is left out.",)
    assert (await vm.check(backup)).changed == 0


async def test_finished_backup_is_returned_untouched_after_the_source_has_gone(vm: Machine) -> None:
    vm.write("a")
    backup = await vm.back_up()
    before = snapshot(vm.location)
    shutil.rmtree(vm.ssd)

    assert await vm.back_up() == backup
    assert snapshot(vm.location) == before


async def test_backup_whose_manifest_is_damaged_or_gone_is_neither_trusted_nor_overwritten(
    vm: Machine,
) -> None:
    vm.write("a")
    backup = await vm.back_up()
    manifest = vm.location / "manifest.json"
    vm.wipe()

    manifest.write_bytes(manifest.read_bytes().replace(b'"size": 7', b'"size": 8'))
    await fails(vm.back_up(), "backup_corrupt")
    await fails(vm.check(backup), "backup_corrupt")
    manifest.unlink()
    await fails(vm.back_up(), "backup_corrupt")
    await fails(vm.check(backup), "backup_missing")
    assert (vm.untarred() / "a").read_bytes() == b"weights"


async def test_backup_of_other_paths_is_not_passed_off_as_this_one(vm: Machine) -> None:
    vm.write("sub/a")
    await vm.back_up()
    vm.configure(paths=[vm.ssd / "sub"])

    await fails(vm.back_up(), "backup_mismatch")


async def test_check_finds_every_kind_of_change(vm: Machine) -> None:
    hidden, removed, chmodded = (vm.write(name) for name in ("hidden", "removed", "chmodded"))
    shared, tagged = vm.write("shared"), vm.write("tagged/a")
    shared.chmod(0o660)
    (vm.ssd / "link").symlink_to("a")
    backup = await vm.back_up()
    os.link(hidden, vm.root / "moves-only-ctime")
    assert (await vm.check(backup, "1")).changed == 0

    status = hidden.stat()
    hidden.write_bytes(b"WEIGHTS")
    os.utime(hidden, ns=(status.st_atime_ns, status.st_mtime_ns))
    removed.unlink()
    chmodded.chmod(0o700)
    (vm.ssd / "link").unlink()
    (vm.ssd / "link").symlink_to("b")
    vm.write(os.fsdecode(b"added\n\xff"))
    os.setxattr(shared, "system.posix_acl_access", SHARED_WITH_ONE)
    os.setxattr(tagged.parent, "user.kind", b"dataset")

    check = await vm.check(backup, "2")
    names = (r"added\n\xff", "chmodded", "hidden", "link", "removed")
    assert (check.changed, check.examples) == (7, tuple(f"{vm.ssd}/{name}" for name in names))


async def test_missing_source_is_reported_until_it_is_mended(vm: Machine) -> None:
    vm.ssd.rmdir()
    assert str(vm.ssd) in await fails(vm.back_up(), "source_missing")
    assert not os.listdir(vm.nfs)

    vm.write("a")
    assert (await vm.back_up()).files == 1


async def test_missing_destination_is_not_created(vm: Machine) -> None:
    vm.nfs.rmdir()

    await fails(vm.back_up(), "destination_missing")
    assert not vm.nfs.exists()


async def test_destination_that_links_into_the_source_is_refused(vm: Machine) -> None:
    vm.nfs.rmdir()
    vm.nfs.symlink_to(vm.write("backups/a").parent)

    await fails(vm.back_up(), "destination_on_local_ssd")


@pytest.mark.parametrize(
    ("name", "reason"),
    [("ssd/sub/a", "source_unreadable"), ("ssd/sub", "source_unreadable"), ("nfs", "destination_unwritable")],
)
async def test_missing_permission_is_named(vm: Machine, name: str, reason: str) -> None:
    vm.write("sub/a")
    vm.drop_privileges()
    (vm.root / name).chmod(0o100)

    assert name in await fails(vm.back_up(), reason)
    (vm.root / name).chmod(0o700)
    assert (await vm.back_up()).files == 1


@pytest.mark.parametrize(
    "changes",
    [{"paths": ["relative"]}, {"paths": ["/"]}, {"location": "relative"}, {"destination": "gs://b1/*"}],
)
async def test_malformed_spec_is_refused(vm: Machine, changes: dict[str, object]) -> None:
    vm.configure(**changes)

    await fails(vm.back_up(), "spec_invalid")


async def test_job_state_is_never_kept_on_the_source(vm: Machine) -> None:
    vm.env["XDG_STATE_HOME"] = str(vm.ssd / "state")

    await fails(vm.back_up(), "state_unusable")
    assert not os.listdir(vm.ssd)
