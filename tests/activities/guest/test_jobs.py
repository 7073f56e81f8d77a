import asyncio
import fcntl
import json
import os
import tarfile

import pytest

from fleetmend.activities.errors import Transient
from fleetmend.contracts.backups import Progress
from tests.activities.guest.machine import Machine, fails, finished, until
from tests.activities.guest.samples import as_tar_keeps_it, snapshot

pytestmark = pytest.mark.slow


async def start_endless_copy(vm: Machine, *names: str) -> None:
    for name in names:
        vm.write(name)
    vm.endless_file()
    assert isinstance(await vm.guest().back_up(vm.spec), Progress)
    await until(lambda: vm.job_ids() and "files-" in vm.journal())


async def test_overlapping_calls_share_one_detached_job_that_reports_progress_and_stops(vm: Machine) -> None:
    await start_endless_copy(vm, "a")
    (job,) = vm.job_ids()

    replies = await asyncio.gather(*(vm.guest().back_up(vm.spec) for _ in range(3)))

    assert vm.job_ids() == [job]
    assert os.getsid(job) == job
    for reply in replies:
        assert isinstance(reply, Progress)
        assert reply.step == "copying"
        assert reply.rate > 0
        assert 0 < reply.bytes_done < reply.bytes_total == (1 << 40) + 7
    await vm.guest().stop(vm.spec)
    await vm.guest().stop(vm.spec)
    assert not vm.job_ids()
    assert vm.pieces("files-*")
    assert not (vm.location / "manifest.json").exists()


@pytest.mark.parametrize("rots", [False, True])
async def test_killed_copy_resumes_and_copies_only_what_is_not_right_yet(vm: Machine, rots: bool) -> None:
    await start_endless_copy(vm, "kept", "changed", "removed")
    await vm.kill_jobs()
    (first,) = vm.location.glob("data/files-*")
    if rots:
        first.write_bytes(first.read_bytes().replace(b"weights", b"wei9hts"))
    vm.write("changed", b"WEIGHTS")
    (vm.ssd / "removed").unlink()
    (vm.ssd / "endless").unlink()

    backup = await vm.back_up()

    with tarfile.open(max(vm.location.glob("data/files-*"))) as last:
        assert [name.rpartition("/")[2] for name in last.getnames()] == ["changed", "kept"][: 1 + rots]
    assert (backup.files, first.exists(), vm.pieces("large-*")) == (2, not rots, {})
    before = snapshot(vm.ssd)
    vm.wipe()
    await vm.restore()
    assert snapshot(vm.ssd) == before


async def test_resuming_after_a_wipe_keeps_the_only_copies(vm: Machine) -> None:
    await start_endless_copy(vm, "a")
    await vm.kill_jobs()
    vm.wipe()

    await fails(vm.back_up(), "source_wiped")
    assert (vm.untarred("files-*") / "a").read_bytes() == b"weights"


async def test_outcome_that_nobody_collected_in_time_is_not_trusted(vm: Machine) -> None:
    await start_endless_copy(vm, "a")
    (vm.ssd / "endless").rename(vm.root / "endless")
    os.truncate(vm.root / "endless", 0)
    await until(lambda: not vm.job_ids())
    (outcome,) = vm.home.glob(".local/state/fleetmend/*/outcome-*.json")
    outcome.write_text(json.dumps({**json.loads(outcome.read_text()), "ended": 0}))
    (vm.location / "manifest.json").write_text("{}")

    await fails(vm.back_up(), "backup_corrupt")


async def test_files_that_change_during_the_copy_are_copied_again(vm: Machine) -> None:
    await start_endless_copy(vm, "a")
    vm.write("a", b"WEIGHTS")
    vm.write("late")
    os.truncate(vm.ssd / "endless", 3)

    backup = await vm.back_up()

    assert as_tar_keeps_it(vm.untarred()) == as_tar_keeps_it(vm.ssd)
    assert (await vm.check(backup)).changed == 0


async def test_file_that_never_stops_changing_gets_no_manifest(vm: Machine) -> None:
    log = vm.write("log")
    os.truncate(log, 48 << 20)

    async def keep_writing() -> None:
        while True:
            os.truncate(log, log.stat().st_size + 1)
            await asyncio.sleep(0.001)

    writer = asyncio.create_task(keep_writing())
    try:
        assert str(log) in await fails(vm.back_up(), "source_changing")
    finally:
        writer.cancel()
    assert not (vm.location / "manifest.json").exists()


async def test_job_that_keeps_dying_is_given_up_on_until_asked_again(vm: Machine) -> None:
    vm.write("a")
    await vm.back_up()
    vm.configure(location=f"{vm.location}-next")
    with next(vm.home.rglob("*.index")).with_suffix(".lock").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # so that it gets nowhere
        for _ in range(3):
            assert isinstance(await vm.guest().back_up(vm.spec), Progress)
            await until(vm.job_ids)
            await vm.kill_jobs()

        await fails(vm.back_up(), "job_keeps_dying")
    await vm.back_up()


async def test_lost_replies_change_nothing(vm: Machine) -> None:
    vm.write("a")
    vm.lose_results = 1
    await fails(vm.back_up(), "guest_unreachable", Transient)
    before = snapshot(vm.location)
    backup = await vm.back_up()
    assert snapshot(vm.location) == before

    vm.wipe()
    vm.lose_results = 1
    await fails(vm.restore(backup.manifest_sha256), "guest_unreachable", Transient)
    assert (await vm.restore(backup.manifest_sha256)).files == 1


async def test_overlapping_first_calls_get_the_same_backup(vm: Machine) -> None:
    vm.write("a")

    backups = await asyncio.gather(*(finished(lambda: vm.guest().back_up(vm.spec)) for _ in range(3)))

    assert len(set(backups)) == 1
