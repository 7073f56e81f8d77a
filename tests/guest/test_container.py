"""The agent as a Job runs it: in the foreground, where every path is a mount of its own."""

import json
import os
import shlex
import subprocess
from pathlib import Path
from typing import Any

import pytest

from fleetmend.activities.guest import wire
from fleetmend.activities.guest.agent.disks import Disks
from fleetmend.activities.guest.base import request_for
from tests.guest.conftest import Mount
from tests.guest.machine import Machine, unavailable


def run(vm: Machine, operation: str, *, confined: bool = False) -> dict[str, Any]:
    """With `confined`, under a root of its own, into which the host's directories are bound."""
    reply, root = vm.home / "reply", vm.root / "container"
    command = wire.foreground_command(request_for(operation, vm.spec, manifest_sha256=None), str(reply))
    assert max(map(len, command)) < 64 << 10
    if confined:
        root.mkdir(exist_ok=True)
        bound = [p for p in ("/usr", "/bin", "/lib", "/lib64", "/proc", vm.ssd, vm.nfs, vm.home) if os.path.exists(p)]
        binds = "".join(
            f"mkdir -p {root}{path}; mount --rbind {shlex.quote(str(path))} {root}{path}; " for path in bound
        )
        script = f'mount -t tmpfs root {root}; {binds} exec chroot {root} "$@"'
        command = ["unshare", "--mount", "sh", "-ec", script, "sh", *command]
    path = "/usr/sbin:/usr/bin:/sbin:/bin" if confined else vm.env["PATH"]
    subprocess.run(command, env={**vm.env, "PATH": path}, check=True)
    assert reply.stat().st_size <= 4096
    return dict(json.loads(reply.read_bytes()))


def test_bound_directory_of_the_boot_disk_does_not_pass_for_a_mount(vm: Machine, mount: Mount) -> None:
    on_root = vm.root.stat().st_dev == os.stat("/").st_dev
    if not on_root or not os.path.exists("/usr/bin/python3") or os.geteuid():
        unavailable("this needs root, the system's python3, and a temporary directory on the root file system")
    vm.configure(require_mount=True)
    assert run(vm, "back_up", confined=True)["error"]["reason"] == "source_not_mounted"
    mount(vm.ssd)
    vm.write("a")
    assert run(vm, "back_up", confined=True)["error"]["reason"] == "destination_not_mounted"
    mount(vm.nfs, durable=True)
    assert run(vm, "back_up", confined=True)["result"]["files"] == 1

    mount.undo(vm.ssd)
    assert run(vm, "restore", confined=True)["error"]["reason"] == "disk_not_mounted"
    mount(vm.ssd)
    assert run(vm, "restore", confined=True)["result"]["files"] == 1


def test_warnings_are_cut_to_fit_a_termination_message(vm: Machine) -> None:
    vm.write("a")
    for number in range(25):
        os.mkfifo(vm.ssd / f"{number}{'模' * 80}")

    warnings = run(vm, "back_up")["result"]["warnings"]

    assert "FIFO" in warnings[0]
    assert warnings[-1] == "And more, which the manifest lists."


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
