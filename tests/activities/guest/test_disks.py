"""RAID, LVM, partitions and swap, on a made-up /sys: the kernel that tests run on may have none of them."""

import pytest

from fleetmend.activities.guest.agent import coverage
from fleetmend.activities.guest.agent.disks import Disks
from fleetmend.activities.guest.agent.exclusions import Exclusions
from fleetmend.activities.guest.agent.spec import Spec

MODELS = {"nvme0n1": "nvme_card-pd", "nvme1n1": "nvme_card", "nvme2n1": "nvme_card1", "sdb": "EphemeralDisk"}


class System:
    def __init__(self, root):
        self.root, self.blocks, self.mounts, self.swaps = root, root / "sys/class/block", [], []
        for name, model in MODELS.items():
            self.write(f"sys/class/block/{name}/device/model", f"{model}   \n")
            self.block(name)
        self.write("sys/class/block/nvme1c1n1/device/model", "nvme_card\n")  # multipath's hidden twin
        self.write("sys/class/block/nvme1n1/nvme1n1p1/partition", "1\n")
        self.link("sys/class/block/nvme1n1p1", "nvme1n1/nvme1n1p1")
        self.link("dev/disk/by-id/google-local-nvme-ssd-0", "../../nvme1n1")
        self.link("dev/disk/by-id/google-local-nvme-ssd-0-part1", "../../nvme1n1p1")
        self.block("md0", "nvme1n1p1", "nvme2n1")
        self.block("dm-0", "md0")
        self.block("dm-1", "md0")
        self.mount("nvme0n1", "/")

    def write(self, name, text):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def link(self, name, target):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).symlink_to(target)

    def block(self, name, *members):
        self.write(f"sys/class/block/{name}/dev", "")
        self.write(f"dev/{name}", "data")
        self.link(f"sys/dev/block/{name}:0", self.blocks / name)
        for member in members:
            self.link(f"sys/class/block/{name}/slaves/{member}", self.blocks / member)
            self.link(f"sys/class/block/{member}/holders/{name}", self.blocks / name)

    def mount(self, name, point):
        escaped = str(point).replace(" ", r"\040")
        self.mounts.append(f"2 1 {name}:0 / {escaped} rw shared:1 - ext4 /dev/{name} rw\n")

    def disks(self):
        self.write("proc/self/mountinfo", "".join(self.mounts))
        self.write("proc/swaps", "".join(f"{name}\tfile\t1\t0\t-2\n" for name in ("Filename", *self.swaps)))
        return Disks(str(self.root))

    def gaps(self, *exclude):
        disks = self.disks()
        exclusions = Exclusions(exclude, disks)
        spec = Spec(coverage.local_ssd_paths(disks, exclusions), "/b/1", "/b", True, exclude, local_ssds=3)
        return " ".join(str(gap) for gap in coverage.gaps(spec, disks, exclusions))


@pytest.fixture
def system(tmp_path):
    return System(tmp_path)


def test_local_ssd_is_told_from_persistent_disk_through_lvm_raid_and_partitions(system):
    system.mount("dm-0", "/mnt/lvm raid")
    system.mount("sdb", "/mnt/scsi")

    disks = system.disks()

    assert disks.local_ssds == ["nvme1n1", "nvme2n1", "sdb"]
    assert [mount.point for mount in disks.on_local_ssd()] == ["/mnt/lvm raid", "/mnt/scsi"]


def test_volume_that_is_not_mounted_is_named_and_swap_is_not(system):
    system.mount("dm-0", "/mnt/data")
    system.swaps.append("/dev/sdb")

    assert (
        system.gaps()
        == f"Some Local SSD cannot be saved as files: {system.root}/dev/dm-1 holds data and is not mounted."
    )
    assert system.gaps("/dev/dm-1") == ""


def test_letting_one_disk_go_does_not_let_go_of_an_array_that_it_is_part_of(system):
    system.mount("dm-0", "/mnt/data")
    system.mount("sdb", "/mnt/scsi")

    assert "dm-1" in system.gaps("/dev/nvme2n1")
    assert system.gaps("/dev/nvme2n1", "/dev/disk/by-id/google-local-nvme-ssd-0") == ""


def test_swap_file_is_left_out(system, tmp_path):
    system.swaps.append(f"{tmp_path}/swapfile")

    assert Exclusions((), system.disks()).kept(str(tmp_path), ["swapfile", "data"]) == {"data"}
