"""The real gcloud against the simulator. Each command takes seconds, so each test covers several things."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from fleetmend.simulator.storage import Bucket, Storage
from tests.guest.machine import Machine, fails, unavailable
from tests.guest.samples import fill, snapshot


@pytest.fixture
def bucket(vm: Machine) -> Iterator[Bucket]:
    gcloud = shutil.which("gcloud") or unavailable("gcloud is not installed")
    with Storage() as storage:
        vm.env.update(storage.environment(vm.home / "gcloud"))
        vm.env["CLOUDSDK_STORAGE_PROCESS_COUNT"] = "1"  # Starting more takes seconds.
        vm.env["PATH"] += f":{Path(gcloud).parent}:{os.defpath}"
        vm.configure(destination="gs://backups/ssd")
        yield storage.add_bucket("backups")


async def test_round_trip_mends_a_bad_upload_and_refuses_a_bad_download(vm: Machine, bucket: Bucket) -> None:
    fill(vm)
    vm.write("resumable", os.urandom(9 << 20))
    before = snapshot(vm.ssd)
    bucket.corrupt_next = 1

    backup = await vm.back_up()

    assert bucket.writes[-1] == "ssd/gpu-1/1/manifest.json"
    assert len(bucket.writes) == len(bucket.objects) + 1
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

    assert "storage.objects.create" in await fails(vm.back_up(), "bucket_forbidden")


async def test_objects_whose_manifest_has_gone_are_not_overwritten(vm: Machine, bucket: Bucket) -> None:
    bucket.objects["ssd/gpu-1/1/objects/0123"] = b"weights"

    await fails(vm.back_up(), "backup_corrupt")
    assert not bucket.writes


@pytest.mark.usefixtures("bucket")
async def test_missing_bucket_is_named(vm: Machine) -> None:
    vm.configure(destination="gs://misspelt")

    assert "misspelt" in await fails(vm.back_up(), "destination_missing")


async def test_guest_without_gcloud_is_named(vm: Machine) -> None:
    vm.configure(destination="gs://backups")

    await fails(vm.back_up(), "gcloud_missing")
