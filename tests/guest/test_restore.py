import hashlib
import json
import os
import shutil

import pytest

from tests.guest.machine import Machine, fails
from tests.guest.samples import fill, snapshot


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


@pytest.mark.parametrize("name", ["a", "stranger", "sub", "a/file"])
async def test_disk_that_is_not_wiped_is_left_alone(vm: Machine, name: str) -> None:
    vm.write("a")
    vm.write("sub/b")
    await vm.back_up()
    vm.wipe()
    vm.write(name, b"WEIGHTS")
    before = snapshot(vm.ssd)

    await fails(vm.restore(), "restore_conflict")
    assert snapshot(vm.ssd) == before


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
    manifest = json.loads((vm.location / "manifest.json").read_text())
    del manifest["checksum"]
    manifest["entries"].append({**manifest["entries"][0], "path": f"{vm.root}/{name}"})
    body = json.dumps(manifest)[1:]
    checksum = hashlib.sha256(body.encode()).hexdigest()
    (vm.location / "manifest.json").write_text(f'{{"checksum": "{checksum}",\n{body}')

    assert "out of place" in await fails(vm.restore(), "backup_corrupt")
    assert not (vm.root / "escaped").exists()


async def test_damaged_copy_never_takes_its_name(vm: Machine) -> None:
    vm.write("a")
    backup = await vm.back_up()
    vm.wipe()

    await fails(vm.restore("0" * 64), "backup_corrupt")
    vm.copy_of("a").write_bytes(b"wei9hts")
    await fails(vm.restore(backup.manifest_sha256), "backup_corrupt")
    vm.copy_of("a").unlink()
    await fails(vm.restore(backup.manifest_sha256), "backup_corrupt")
    shutil.rmtree(vm.location)
    await fails(vm.restore(backup.manifest_sha256), "backup_missing")
    assert not os.listdir(vm.ssd)


async def test_unwritable_disk_is_named(vm: Machine) -> None:
    vm.write("a")
    await vm.back_up()
    vm.wipe()
    vm.ssd.chmod(0o500)
    vm.drop_privileges()

    await fails(vm.restore(), "restore_unwritable")
