"""Backups that release 60b2c45 made of one disk, to a directory and to a bucket. They are never made again."""

import shutil
import tarfile
from pathlib import Path

import pytest

from fleetmend.simulator.gce.storage import Storage
from tests.activities.guest.machine import fails, finished, unavailable
from tests.activities.guest.node import PATH, TOOLKIT

pytestmark = pytest.mark.slow

SAVED = Path(__file__).parent / "format_1"
FOLDER = "gpu-1-7/20261230T120000.000000Z-1"
NAMES = "a a.b big ckpt docker/volumes/db latest nothing"


def listing(node, top):
    return [[line.replace(top, "") for line in part] for part in node.listing(*(f"{top}/{n}" for n in NAMES.split()))]


@pytest.fixture
def node(real_guest):
    node = real_guest.boot(TOOLKIT)
    node.sh(f"tar -xpf {SAVED}/directory.tar.xz --numeric-owner -C /mnt/shared")
    node.configure(location=f"/mnt/shared/{FOLDER}")
    node.expected = [sorted(part) for part in listing(node, f"/mnt/shared/{FOLDER}/files/mnt/localssd")]
    return node


def restored(node):
    return [sorted(part) for part in listing(node, "/mnt/localssd")]


async def test_directory_is_described_listed_and_restored_beside_what_the_new_boot_made(node):
    engine = node.path("/mnt/localssd/docker/engine-id").read_text()

    backup = await finished(lambda: node.guest().describe(node.spec, None))
    (listed,), _ = await finished(lambda: node.guest().list_backups(node.spec, "", "", "1"))
    result = await finished(lambda: node.guest().restore(backup.spec, backup.manifest_sha256))

    assert (backup.spec.paths, backup.files, result.files, listed.finished) == (("/mnt/localssd",), 7, 7, True)
    assert restored(node) == node.expected
    assert node.path("/mnt/localssd/docker/engine-id").read_text() == engine
    assert node.path("/mnt/localssd/a").samefile(node.path("/mnt/localssd/ckpt/step 1"))
    assert (await finished(lambda: node.guest().check_source(backup, "1"))).changed  # so a run makes a new one


async def test_one_bad_file_spoils_no_other(node):
    node.sh(f"cd /mnt/shared/{FOLDER}/files/mnt/localssd; echo short >big; rm a.b/*")
    node.configure(paths=("/mnt/localssd",))

    assert r"/mnt/localssd/a.b/odd\xff, /mnt/localssd/big." in await fails(node.restore(), "backup_corrupt")
    assert node.path("/mnt/localssd/docker/volumes/db/t").read_text() == "rows\n"


async def test_bucket_is_restored(node, vm):
    gcloud = shutil.which("gcloud") or unavailable("gcloud is not installed")
    with Storage() as storage, tarfile.open(SAVED / "bucket.tar.xz") as saved:
        storage.add_bucket("backups").objects |= {each.name: saved.extractfile(each).read() for each in saved}
        vm.env |= storage.environment(vm.home / "gcloud") | {"PATH": f"{PATH}:{Path(gcloud).parent}"}
        vm.shell = [shutil.which("nsenter"), *node.enter[1:], *vm.shell]
        vm.configure(paths=["/mnt/localssd"], destination="gs://backups", location=f"gs://backups/{FOLDER}")

        await vm.restore()

    assert restored(node) == node.expected
