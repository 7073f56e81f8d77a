"""The agent as a Job runs it: in the foreground, where every path is a mount of its own."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

import pytest

from fleetmend.activities.guest import wire
from fleetmend.activities.guest.agent.disks import Disks
from fleetmend.activities.guest.base import request_for
from tests.activities.guest.machine import Machine
from tests.activities.guest.node import PATH, TWO_DISKS

pytestmark = pytest.mark.slow


def run(vm: Machine, operation: str) -> dict[str, Any]:
    reply = vm.home / "reply"
    command = wire.foreground_command(request_for(operation, vm.spec, vm="", after=""), str(reply))
    assert max(map(len, command)) < 64 << 10
    subprocess.run(command, env=vm.env, check=True)
    assert reply.stat().st_size <= 4096
    return dict(json.loads(reply.read_bytes()))


def confined(node, operation: str, *folders: str) -> dict[str, Any]:
    """Under a root of its own, into which these of the host's directories are bound."""
    request = request_for(operation, node.spec, manifest_sha256=None, write=True, seconds=None)
    bound = [p for p in ("/usr", "/bin", "/lib", "/lib64", "/proc", "/sys", "/dev", "/home") if os.path.exists(p)]
    binds = "".join(f"mkdir -p /run/c{path}; mount --rbind {path} /run/c{path}; " for path in (*bound, *folders))
    script = f'mkdir -p /run/c; mount -t tmpfs root /run/c; {binds} exec chroot /run/c "$@"'
    command = ["unshare", "--mount", "sh", "-ec", script, "sh", *wire.foreground_command(request, "/home/reply")]
    subprocess.run([*node.enter, *command], env={"PATH": PATH, "HOME": "/home/root"}, check=True)
    return dict(json.loads(node.path("/home/reply").read_bytes()))


def test_bound_directory_of_the_boot_disk_does_not_pass_for_a_mount(real_guest) -> None:
    node = real_guest.boot("ssd 0 /mnt/ssd")
    node.sh("umount /var/lib; echo weights >/mnt/ssd/a")
    node.configure(paths=("/var/lib",))
    assert confined(node, "back_up", "/var/lib", "/mnt/shared")["error"]["reason"] == "source_not_mounted"
    node.configure(paths=("/mnt/ssd",), destination="/var/lib", location="/var/lib/gpu-1/1")
    assert confined(node, "back_up", "/var/lib", "/mnt/ssd")["error"]["reason"] == "destination_not_mounted"
    node.configure(destination="/mnt/shared", location="/mnt/shared/gpu-1/1")
    assert confined(node, "back_up", "/mnt/ssd", "/mnt/shared")["result"]["files"] == 1

    node.boot("mkdir /mnt/ssd")
    assert confined(node, "restore", "/mnt/ssd", "/mnt/shared")["error"]["reason"] == "disk_not_mounted"
    node.boot("ssd 0 /mnt/ssd")
    assert confined(node, "restore", "/mnt/ssd", "/mnt/shared")["result"]["files"] == 1


def test_container_finds_disks_that_it_was_not_given_and_never_takes_them_for_empty(real_guest) -> None:
    node = real_guest.boot(TWO_DISKS)
    assert confined(node, "locate")["result"]["mounts"] == ["/mnt/disks/ssd1", "/mnt/localssd"]
    node.configure(paths=("/mnt/localssd",))

    (gap,) = confined(node, "survey", "/mnt/localssd", "/mnt/shared")["result"]["gaps"]

    assert (gap["reason"], "/mnt/disks/ssd1" in gap["message"]) == ("local_ssd_not_covered", True)


def test_long_list_of_backups_is_cut_to_fit_and_says_so(vm: Machine) -> None:
    for number in range(100):
        (vm.nfs / f"gpu-{number}-7/20260101T000000.000000Z-1").mkdir(parents=True)

    result = run(vm, "list")["result"]

    assert (50 < len(result["backups"]) < 100, result["more"]) == (True, True)


def test_warnings_are_cut_to_fit_a_termination_message(vm: Machine) -> None:
    vm.write("a")
    for number in range(25):
        os.mkfifo(vm.ssd / f"{number}{'模' * 80}")

    warnings = run(vm, "back_up")["result"]["warnings"]

    assert "FIFO" in warnings[0]
    assert warnings[-1] == "And more."


@pytest.mark.parametrize(
    ("path", "device", "point"),
    [
        pytest.param("/mnt/disks/ssd0/data", "9:0", "/mnt/disks/ssd0", id="below a disk"),
        pytest.param("/var/scratch", "9:0", "/mnt/disks/ssd0", id="a link to a disk"),
        pytest.param("/mnt/disks/ssd0", "0:30", None, id="bound before its disk was mounted"),
        pytest.param("/mnt/disks/ssd1", "0:30", None, id="never mounted"),
        pytest.param("/var/data", "8:1", None, id="on the stateful partition"),
    ],
)
def test_path_is_judged_by_the_mounts_of_a_container_optimized_host(
    tmp_path: Path, path: str, device: str, point: str | None
) -> None:
    host = [("253:0", "/", "ext2"), ("8:1", "/mnt/stateful_partition", "ext4"), ("8:1", "/var", "ext4")]
    host += [("0:30", "/mnt/disks", "tmpfs"), ("9:0", "/mnt/disks/ssd0", "ext4")]
    for process, mounts in {"1": host, "self": [("0:99", "/", "overlay"), (device, path, "ext4")]}.items():
        (tmp_path / "proc" / process).mkdir(parents=True)
        lines = (f"2 1 {number} / {at} rw - {kind} none rw\n" for number, at, kind in mounts)
        (tmp_path / "proc" / process / "mountinfo").write_text("".join(lines))

    disks = Disks(str(tmp_path), in_container=True)

    assert (None if disks.on_root(path) else disks.holding(path).point) == point
