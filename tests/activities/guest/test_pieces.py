"""Large files in parts, and copying only what has changed."""

import mmap
import os
import tarfile

import pytest

from fleetmend.activities.guest.agent.archive import PART_BYTES
from fleetmend.contracts.backups import Progress
from tests.activities.guest.machine import fails, until
from tests.activities.guest.samples import as_tar_keeps_it, snapshot

pytestmark = pytest.mark.slow


def poke(path, *offsets):
    with path.open("r+b") as file:
        for offset in offsets:
            os.pwrite(file.fileno(), os.urandom(16), offset)


@pytest.fixture
def large(vm):
    """Three parts, mostly holes."""
    path = vm.write("model.bin", b"")
    poke(path, 0, PART_BYTES - 8, PART_BYTES + 10**6, 2 * PART_BYTES + 1000)
    os.setxattr(path, "user.step", b"7")
    return path


def written_since(vm, before):
    return sorted(name for name, inode in vm.pieces().items() if before.get(name) != inode)


async def test_large_file_comes_back_from_its_parts_by_tar_and_by_a_restore(vm, large):
    os.link(large, vm.ssd / "same.bin")
    before = snapshot(vm.ssd)

    backup = await vm.back_up()

    assert (len(vm.pieces("large-*")), backup.bytes) == (3, large.stat().st_size)
    assert as_tar_keeps_it(vm.untarred()) == as_tar_keeps_it(vm.ssd)
    vm.wipe()
    await vm.restore()
    assert snapshot(vm.ssd) == before
    assert large.stat().st_blocks * 512 < 8 << 20


async def test_after_an_early_copy_only_the_changes_are_copied(vm, large):
    for name in ("kept", "changed", "removed"):
        vm.write(name)
    await vm.copy_early()
    early = vm.pieces()
    assert not (vm.location / "manifest.json").exists()
    vm.write("changed", b"WEIGHTS")
    (vm.ssd / "removed").unlink()
    poke(large, 2 * PART_BYTES + 5)
    before = snapshot(vm.ssd)

    await vm.back_up()

    pack, *parts = written_since(vm, early)
    with tarfile.open(vm.location / "data" / pack) as archive:
        assert [name.rpartition("/")[2] for name in archive.getnames()] == ["changed"]
    assert [part[-1] for part in parts] == ["0", "2"]
    vm.wipe()
    await vm.restore()
    assert snapshot(vm.ssd) == before


async def test_file_that_grows_or_shrinks_by_whole_parts_between_passes_is_whole(vm, large):
    for size in (PART_BYTES + 5, 2 * PART_BYTES, 2 * PART_BYTES + 7):
        await vm.copy_early()
        os.truncate(large, size)
    await vm.back_up()

    assert as_tar_keeps_it(vm.untarred()) == as_tar_keeps_it(vm.ssd)


async def test_disk_that_a_job_clears_during_the_drain_is_no_wipe(vm):
    vm.write("job-7/scratch")
    await vm.copy_early()
    vm.wipe()

    assert (await vm.back_up()).files == 0
    assert not vm.pieces("files-*")


async def test_next_backup_shares_the_pieces_of_the_last_and_leaves_it_as_it_was(vm):
    vm.write("kept")
    await vm.back_up()
    first, shared = vm.location, vm.pieces()
    unchanged = snapshot(first)
    vm.write("late")
    vm.location = first.with_name("2")
    vm.configure(location=str(vm.location))

    assert (await vm.back_up()).files == 2

    assert len(written_since(vm, shared)) == 1
    assert {name: facts[3] and facts[3][0] for name, facts in snapshot(first).items()} == {
        name: facts[3] and facts[3][0] for name, facts in unchanged.items()
    }
    assert sorted(os.listdir(vm.untarred())) == ["kept", "late"]


async def test_killed_copy_resumes_within_a_file(vm):
    vm.endless_file()
    assert isinstance(await vm.guest().back_up(vm.spec), Progress)
    await until(lambda: vm.journal().count("large-") >= 2)
    await vm.kill_jobs()
    noted = vm.journal().split()
    stored = {name: inode for name, inode in vm.pieces().items() if name in noted}

    await vm.guest().back_up(vm.spec)
    await until(lambda: len(vm.journal().split()) > len(noted) + 2)

    assert not set(noted) & set(vm.journal().split()[len(noted) :])
    assert stored.items() <= vm.pieces().items()


async def test_restore_that_was_cut_short_resumes_within_a_file(vm, large):
    before = snapshot(vm.ssd)
    await vm.back_up()
    vm.wipe()
    first, _, last = (vm.location / "data" / name for name in vm.pieces("large-*"))
    last.chmod(0)
    vm.drop_privileges()
    await fails(vm.restore(), "backup_unreadable")
    (staged,) = vm.ssd.glob(".fleetmend-restore/*")
    with first.open("rb") as piece, staged.open("r+b") as file:  # whatever it had got to, the first part is there
        piece.seek(-PART_BYTES, os.SEEK_END)
        file.write(piece.read(16))
        piece.seek(-8, os.SEEK_END)
        os.pwrite(file.fileno(), piece.read(), PART_BYTES - 8)
    last.chmod(0o600)
    first.unlink()

    await vm.restore()

    assert snapshot(vm.ssd) == before


async def test_large_file_with_a_bad_part_never_takes_its_name(vm, large):
    await vm.back_up()
    vm.wipe()
    poke(vm.location / "data" / [*vm.pieces("large-*")][1], 99)

    assert "model.bin" in await fails(vm.restore(), "backup_corrupt")
    assert not os.listdir(vm.ssd)


def test_progress_gives_bytes_rate_and_time_left():
    progress = Progress(step="copying", bytes_done=1 << 40, bytes_total=6 << 40, rate=2 << 30)

    assert str(progress) == "copying, 1.0 TiB of 6.0 TiB, 2.0 GiB/s, about 42.7 min left"


async def test_write_through_a_memory_map_after_the_early_copy_is_not_missed(vm):
    with vm.write("array", b"step 0").open("r+b") as file, mmap.mmap(file.fileno(), 0) as array:
        array[:] = b"step 1"
        await vm.copy_early()
        array[:] = b"step 2"

    await vm.back_up()

    assert (vm.untarred() / "array").read_bytes() == b"step 2"
