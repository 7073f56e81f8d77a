import hashlib
import json
import os
import shutil

import pytest

from tests.activities.guest.machine import Machine, fails, unavailable
from tests.activities.guest.samples import SHARED_WITH_ONE, fill, snapshot

pytestmark = pytest.mark.slow


async def test_restore_brings_everything_back_and_can_be_repeated(vm: Machine) -> None:
    fill(vm)
    before = snapshot(vm.ssd)
    backup = await vm.back_up()
    vm.wipe()
    vm.ssd.rmdir()

    for sha256 in (backup.manifest_sha256, None):
        restored = await vm.restore(sha256)
        assert (restored.files, restored.bytes) == (backup.files, backup.bytes)
        assert snapshot(vm.ssd) == before


async def test_user_without_rights_restores_all_but_owners(vm: Machine) -> None:
    fill(vm)
    (vm.ssd / "run.sh").chmod(0o755)
    vm.drop_privileges()
    before = snapshot(vm.ssd)
    await vm.back_up()
    vm.wipe()

    await vm.restore()

    assert {k: v[::2] + v[3:] for k, v in snapshot(vm.ssd).items()} == {k: v[::2] + v[3:] for k, v in before.items()}


async def test_linked_and_nested_paths_come_back(vm: Machine) -> None:
    vm.write("sub/a")
    (vm.root / "link").symlink_to(vm.ssd)
    vm.configure(paths=[vm.root / "link/sub", f"{vm.root}/link/"])
    before = snapshot(vm.ssd)
    assert (await vm.back_up()).files == 1
    vm.wipe()

    await vm.restore()

    assert snapshot(vm.ssd) == before


async def test_interrupted_restore_goes_on_from_what_it_left(vm: Machine) -> None:
    vm.write("done")
    vm.write("sub/to-do")
    await vm.back_up()
    vm.wipe()
    inode = vm.write("done").stat().st_ino
    vm.write(".fleetmend-restore/half", b"wei")
    vm.write("lost+found/#12")
    (vm.ssd / "empty").mkdir()

    await vm.restore()

    assert sorted(snapshot(vm.ssd)) == ["done", "empty", "lost+found", "lost+found/#12", "sub", "sub/to-do"]
    assert (vm.ssd / "done").stat().st_ino == inode


@pytest.mark.parametrize(("name", "clash"), [("a", "a"), ("sub", "sub"), ("a/file", "a"), ("link", "link")])
async def test_what_stands_in_the_way_is_named_and_left_and_all_else_comes_back(vm, name, clash) -> None:
    os.link(vm.write("a"), vm.ssd / "hard")
    vm.write("sub/b")
    vm.write("other")
    (vm.ssd / "link").symlink_to("other")
    before = snapshot(vm.ssd)
    await vm.back_up()
    vm.wipe()
    theirs = vm.write(name, b"WEIGHTS")

    assert f"place of {vm.ssd}/{clash}." in await fails(vm.restore(), "restore_conflict")

    assert (theirs.read_bytes(), (vm.ssd / "other").read_bytes()) == (b"WEIGHTS", b"weights")
    assert (vm.ssd / "hard").exists() == (clash != "a")
    shutil.move(vm.ssd / clash, vm.root / "moved")
    await vm.restore()
    assert snapshot(vm.ssd) == before


async def test_files_that_the_backup_does_not_have_are_no_clash(vm: Machine) -> None:
    vm.write("sub/a")
    await vm.back_up()
    vm.wipe()
    stranger = vm.write("sub/stranger", b"new")

    await vm.restore()

    assert (stranger.read_bytes(), (vm.ssd / "sub/a").read_bytes()) == (b"new", b"weights")


async def test_files_inherit_no_acl_from_the_new_disk(vm: Machine) -> None:
    vm.write("sub/a").chmod(0o640)
    before = snapshot(vm.ssd)
    await vm.back_up()
    vm.wipe()
    os.setxattr(vm.ssd, "system.posix_acl_default", SHARED_WITH_ONE)

    await vm.restore()

    assert snapshot(vm.ssd) == before


async def test_file_whose_group_cannot_be_kept_is_not_opened_to_another(vm: Machine) -> None:
    if os.geteuid():
        unavailable("this needs root")
    secret = vm.write("secret")
    secret.chmod(0o660)
    os.chown(secret, 0, 5678)
    vm.drop_privileges()
    await vm.back_up()
    vm.wipe()

    await vm.restore()

    assert (secret.stat().st_gid, secret.stat().st_mode & 0o777) == (0, 0o600)


async def test_link_on_the_disk_does_not_lead_the_restore_outside(vm: Machine) -> None:
    vm.write("sub/a")
    await vm.back_up()
    vm.wipe()
    (vm.root / "outside").mkdir()
    (vm.ssd / "sub").symlink_to(vm.root / "outside")

    await fails(vm.restore(), "restore_conflict")
    assert not os.listdir(vm.root / "outside")


@pytest.mark.parametrize("name", ["ssd/../escaped", "escaped", "ssd/link/escaped"])
async def test_manifest_that_points_outside_the_paths_is_refused(vm: Machine, name: str) -> None:
    (vm.ssd / "link").symlink_to(vm.root)
    await vm.back_up()
    vm.wipe()
    _, header, first, *rest = (vm.location / "manifest.json").read_text().split("\n")
    stray = json.dumps({**json.loads(first.rstrip(",")), "path": f"{vm.root}/{name}"})
    body = "\n".join([header, first, f"{rest[0]},", stray, *rest[1:]])
    checksum = hashlib.sha256(body.encode()).hexdigest()
    (vm.location / "manifest.json").write_text(f'{{"checksum": "{checksum}",\n{body}')

    assert "out of place" in await fails(vm.restore(), "backup_corrupt")
    assert not (vm.root / "escaped").exists()


async def test_damaged_copy_never_takes_its_name_and_its_neighbours_come_back(vm: Machine) -> None:
    vm.write("a")
    vm.write("b", b"sound")
    backup = await vm.back_up()
    vm.wipe()
    (piece,) = vm.location.glob("data/files-*")

    await fails(vm.restore("0" * 64), "backup_corrupt")
    assert not os.listdir(vm.ssd)
    piece.write_bytes(piece.read_bytes().replace(b"weights", b"wei9hts"))
    assert f"for {vm.ssd}/a." in await fails(vm.restore(backup.manifest_sha256), "backup_corrupt")
    piece.unlink()
    await fails(vm.restore(backup.manifest_sha256), "backup_corrupt")
    shutil.rmtree(vm.location)
    await fails(vm.restore(backup.manifest_sha256), "backup_missing")
    assert os.listdir(vm.ssd) == ["b"]


async def test_unwritable_disk_is_named(vm: Machine) -> None:
    vm.write("a")
    await vm.back_up()
    vm.wipe()
    vm.ssd.chmod(0o500)
    vm.drop_privileges()

    await fails(vm.restore(), "restore_unwritable")


async def test_directory_that_someone_has_made_since_is_not_opened_up(vm: Machine) -> None:
    vm.write("data/ours").parent.chmod(0o755)
    await vm.back_up()
    vm.wipe()
    vm.write("data/theirs").parent.chmod(0o700)

    assert f"{vm.ssd}/data." in await fails(vm.restore(), "restore_conflict")
    assert ((vm.ssd / "data").stat().st_mode & 0o777, os.listdir(vm.ssd / "data")) == (0o700, ["theirs"])
