import os
from pathlib import Path

import pytest

from fleetmend.activities.errors import Transient
from fleetmend.activities.guest.agent import preflight
from fleetmend.activities.guest.agent.disks import Disks
from fleetmend.activities.guest.agent.failure import Failure
from fleetmend.activities.guest.agent.spec import Spec
from fleetmend.activities.guest.agent.tree import scan
from tests.guest.conftest import Mount
from tests.guest.machine import Machine, fails, unavailable


@pytest.fixture
def strict(vm: Machine) -> Machine:
    if vm.root.stat().st_dev != os.stat("/").st_dev:
        unavailable("the temporary directory is not on the root file system")
    vm.configure(require_mount=True)
    return vm


async def test_source_and_destination_must_be_separate_durable_mounts(strict: Machine, mount: Mount) -> None:
    vm = strict
    await fails(vm.back_up(), "source_not_mounted")
    mount(vm.ssd)
    assert "root file system" in await fails(vm.back_up(), "destination_not_mounted")
    mount(vm.nfs)
    assert "in memory" in await fails(vm.back_up(), "destination_not_mounted")
    vm.configure(paths=[vm.write("data/a").parent], destination=vm.write("beside/b").parent)
    await fails(vm.back_up(), "destination_on_local_ssd")


async def test_restore_waits_for_the_disk_and_creates_a_path_below_it(strict: Machine, mount: Mount) -> None:
    vm = strict
    mount(vm.nfs, durable=True)
    mount(vm.ssd, durable=True)
    vm.configure(paths=[vm.write("data/a").parent])
    await vm.back_up()
    mount.undo(vm.ssd)

    await fails(vm.restore(), "disk_not_mounted", Transient)
    assert not os.listdir(vm.ssd)
    mount(vm.ssd, durable=True)
    await vm.restore()
    assert (vm.ssd / "data/a").read_bytes() == b"weights"


async def test_too_little_space_is_caught_before_copying(vm: Machine, mount: Mount) -> None:
    mount(vm.nfs, "1m")
    vm.write("a", os.urandom(2 << 20))

    assert "1.0 MiB free, and 2.0 MiB is needed" in await fails(vm.back_up(), "destination_full")
    assert not vm.copy_of("a").exists()


async def test_destination_that_fills_midway_gets_no_manifest(vm: Machine, mount: Mount) -> None:
    mount(vm.nfs, "1m")
    # Holes this small are not kept, so the copy outgrows the estimate.
    with vm.write("a").open("r+b") as file:
        for offset in range(0, 4 << 20, 1 << 19):
            os.pwrite(file.fileno(), b"x", offset)

    assert "No space left" in await fails(vm.back_up(), "destination_full")
    assert not (vm.location / "manifest.json").exists()


async def test_smaller_disk_is_caught_before_restoring(vm: Machine, mount: Mount) -> None:
    vm.write("a", os.urandom(2 << 20))
    await vm.back_up()
    mount(vm.ssd, "1m")

    await fails(vm.restore(), "restore_full")


async def test_other_file_system_below_a_path_is_left_out_unless_it_is_listed(vm: Machine, mount: Mount) -> None:
    for name in ("listed", "other"):
        mount(vm.ssd / name)
        vm.write(f"{name}/a")
    vm.configure(paths=[vm.ssd, vm.ssd / "listed"])

    backup = await vm.back_up()

    assert backup.files == 1
    assert backup.warnings == (f"{vm.ssd}/other is another file system (tmpfs), and is left out.",)
    (vm.ssd / "listed/a").unlink()
    await vm.restore()
    assert (vm.ssd / "listed/a").exists()


@pytest.fixture
def disks(tmp_path: Path) -> Disks:
    """What the kernel of a VM with Local SSD shows, which no test machine has."""
    system = tmp_path / "system"
    block = system / "sys/class/block"

    def link(path: Path, target: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(target)

    for name, model in {"nvme0n1": "nvme_card-pd", "nvme1n1": "nvme_card0", "sdb": "EphemeralDisk"}.items():
        (block / name / "device").mkdir(parents=True)
        (block / name / "device/model").write_text(f"{model}   \n")
    (block / "nvme1n1/nvme1n1p1").mkdir()
    (block / "nvme1n1/nvme1n1p1/partition").touch()
    link(block / "md0/slaves/nvme1n1p1", block / "nvme1n1/nvme1n1p1")
    link(block / "dm-0/slaves/md0", block / "md0")
    link(system / "dev/disk/by-id/google-local-ssd-0", system / "dev/sdb")
    lines = ["1 0 8:1 / / rw - ext4 /dev/root rw"]
    for minor, (point, name) in enumerate({"pd": "nvme0n1", "lvm raid": "dm-0", "scsi": "sdb"}.items()):
        (tmp_path / point).mkdir()
        link(system / f"sys/dev/block/9:{minor}", block / name)
        escaped = str(tmp_path / point).replace(" ", r"\040")
        lines.append(f"2 1 9:{minor} / {escaped} rw shared:1 - ext4 /dev/{name} rw")
    (system / "proc/self").mkdir(parents=True)
    (system / "proc/self/mountinfo").write_text("\n".join(lines))
    return Disks(str(system))


def test_local_ssd_is_told_from_persistent_disk_through_lvm_and_raid(tmp_path: Path, disks: Disks) -> None:
    def spec(destination: str) -> Spec:
        return Spec((f"{tmp_path}/scsi",), f"{tmp_path}/{destination}/1", f"{tmp_path}/{destination}", True)

    assert [mount.local_ssd for mount in disks.mounts.values()] == [False, False, True, True]
    preflight.check_destination(spec("pd"), disks)
    with pytest.raises(Failure, match="is on Local SSD"):
        preflight.check_destination(spec("lvm raid"), disks)
    warnings = preflight.warnings(spec("pd"), scan(spec("pd").paths, disks), disks)
    assert warnings[0] == f"Local SSD at {tmp_path}/lvm raid is not among the paths."
