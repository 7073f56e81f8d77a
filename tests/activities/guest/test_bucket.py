"""The real gcloud against the simulator. Each command takes seconds, so each test covers several things."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from fleetmend.simulator.gce.storage import Bucket, Storage
from tests.activities.guest.machine import Machine, fails, finished, unavailable
from tests.activities.guest.samples import fill, snapshot

pytestmark = pytest.mark.slow


@pytest.fixture
def bucket(vm: Machine) -> Iterator[Bucket]:
    gcloud = shutil.which("gcloud") or unavailable("gcloud is not installed")
    with Storage() as storage:
        vm.env.update(storage.environment(vm.home / "gcloud"))
        vm.env["PATH"] += f":{Path(gcloud).parent}:{os.defpath}"
        vm.configure(destination="gs://backups/ssd")
        yield storage.add_bucket("backups")


async def test_round_trip_mends_a_bad_upload_and_refuses_a_bad_download(vm: Machine, bucket: Bucket) -> None:
    fill(vm)
    vm.write("resumable", os.urandom(9 << 20))
    before = snapshot(vm.ssd)
    bucket.objects["ssd/gpu-1/1/partial"] = b""
    bucket.corrupt_next = 1

    backup = await vm.back_up()

    assert bucket.writes[-1] == "ssd/gpu-1/1/manifest.json"
    assert (len([name for name in bucket.writes if "/data/" in name]), len(bucket.objects)) == (3, 3)
    vm.wipe()
    assert (await vm.restore(backup.manifest_sha256)).files == backup.files
    assert snapshot(vm.ssd) == before

    (vm.ssd / "resumable").unlink()
    bucket.objects[max(bucket.objects, key=lambda name: len(bucket.objects[name]))] = b"rot"
    await fails(vm.restore(backup.manifest_sha256), "backup_corrupt")
    assert not (vm.ssd / "resumable").exists()


async def test_bucket_without_write_access_is_named(vm: Machine, bucket: Bucket) -> None:
    vm.write("a")
    bucket.read_only = True

    assert "storage.objects.create" in await fails(vm.survey(), "bucket_forbidden")


async def test_bucket_that_anyone_can_read_is_refused(vm: Machine, bucket: Bucket) -> None:
    vm.write("a")
    assert (await vm.survey()).files == 1
    bucket.public = True

    await fails(vm.survey(), "destination_not_private")
    assert not bucket.objects


async def test_next_backup_is_copied_within_the_bucket_and_either_can_be_listed_and_deleted(vm, bucket) -> None:
    vm.write("model", weights := os.urandom(100_000))
    first, second = (f"gs://backups/ssd/gpu-1-7/20260101T000000.000000Z-{number}" for number in (1, 2))
    vm.configure(location=first)
    await vm.back_up()
    vm.write("log")
    vm.configure(location=second)
    await vm.back_up()

    assert sorted(weights in data for name, data in bucket.objects.items() if "-2/data/files" in name) == [False, True]
    listed, _ = await finished(lambda: vm.guest().list_backups(vm.spec, "gpu-1", "", "1"))
    assert [(each.location, each.finished) for each in listed] == [(first, True), (second, True)]
    await finished(lambda: vm.guest().delete(vm.spec.model_copy(update={"location": first})))
    assert {name.split("/")[2][-2:] for name in bucket.objects} == {"-2"}
    vm.wipe()
    await vm.restore()
    assert (vm.ssd / "model").read_bytes() == weights
    (relisted,), _ = await finished(lambda: vm.guest().list_backups(vm.spec, "gpu-1", "", "2"))
    assert (listed[1].restored, relisted.restored) == (False, True)


async def test_objects_whose_manifest_has_gone_are_not_overwritten(vm: Machine, bucket: Bucket) -> None:
    bucket.objects["ssd/gpu-1/1/data/files-1.tar"] = b"weights"

    await fails(vm.back_up(), "backup_corrupt")
    assert not bucket.writes


@pytest.mark.usefixtures("bucket")
async def test_missing_bucket_is_named(vm: Machine) -> None:
    vm.configure(destination="gs://misspelt")

    assert "misspelt" in await fails(vm.back_up(), "destination_missing")


async def test_guest_without_gcloud_is_named(vm: Machine) -> None:
    vm.configure(destination="gs://backups")

    await fails(vm.back_up(), "gcloud_missing")
