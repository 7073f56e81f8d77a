"""A guest that we did not write: OpenSSH's server and sudo, on ext4 disks, in namespaces of their own.

The disks are loop devices, with the links by which Google's udev rules name Local SSD. Nothing is mounted outside.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from fleetmend.activities.guest.ssh import SshGuest
from fleetmend.config.ssh import SshSettings
from fleetmend.contracts.backups import BackupSpec
from tests.activities.guest.machine import NAMES, finished, unavailable
from tests.ports import quiet_port

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
GKE = "/mnt/stateful_partition/kube-ephemeral-ssd"

_BOOT = r"""
cd "$ROOT"
rm -rf etc dev && mkdir -p etc/upper etc/work dev home
mount -t overlay etc -o lowerdir=/etc,upperdir=etc/upper,workdir=etc/work /etc
mount -t tmpfs -o mode=755 dev dev
cp -a /dev/null /dev/zero /dev/urandom /dev/tty /dev/fd /dev/std* /dev/loop-control dev/
for n in $(seq 0 255); do mknod -m 600 dev/loop$n b 7 $n; done
mkdir -p dev/disk/by-id dev/shm && chmod 1777 dev/shm
mount --move dev /dev
for point in /run /mnt /var/lib /var/log; do mount -t tmpfs -o mode=755 tmpfs $point; done
mount --bind home /home
mkdir -p /run/sshd /home/ops /home/root /mnt/shared
chown 4000 /home/ops
echo 'ops:*:4000:4000::/home/ops:/bin/sh' >>/etc/passwd
echo 'ops:x:4000:' >>/etc/group
sed -i 's#^root:x:0:0:[^:]*:[^:]*:#root:*:0:0::/home/root:#' /etc/passwd
echo "127.0.0.1 $(hostname)" >>/etc/hosts
install -m 644 key.pub /etc/authorized_keys
mount -o loop shared.img /mnt/shared
chmod 1777 /mnt/shared

# ssd N [MOUNT]: attaches a blank Local SSD, and formats and mounts it.
ssd() {
    rm -f ssd$1.img && truncate -s "$SIZE" ssd$1.img
    [ -z "${2:-}" ] || mkfs.ext4 -q ssd$1.img
    device=$(losetup --find --show ssd$1.img)
    ln -s ../../${device#/dev/} /dev/disk/by-id/google-local-nvme-ssd-$1
    # Held open and then detached, it goes when the namespace does.
    eval "exec $(($1 + 4))<$device" && losetup --detach $device
    [ -z "${2:-}" ] || { mkdir -p "$2" && mount $device "$2" && chmod 1777 "$2"; }
}
fresh() { for name; do mkdir -p "$(dirname "$name")" && cat /proc/sys/kernel/random/uuid >"$name"; done; }
sudoer() { echo 'ops ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/ops && chmod 440 /etc/sudoers.d/ops; }
"""
_SERVE = r"""
cd "$ROOT"
/usr/sbin/sshd -f /dev/null -E sshd.log -h "$ROOT/host_key" -o "ListenAddress 127.0.0.1:$PORT" -o UsePAM=no \
    -o AuthorizedKeysFile=/etc/authorized_keys -o PidFile=/run/sshd.pid
timeout 60 sh -c "until [ -s /run/sshd.pid ]; do sleep 0.02; done" || { cat sshd.log >&2; exit 1; }
echo up
read -r _
"""

TWO_DISKS = "ssd 0 /mnt/localssd; ssd 1 /mnt/disks/ssd1"
TOOLKIT = """
sudoer; ssd 0 /mnt/localssd; cd /mnt/localssd
fresh docker/engine-id docker/image/overlay2/repositories.json docker/overlay2/l/layer docker/volumes/metadata.db
fresh docker/network/files/local-kv.db gcsfuse-file-cache/bucket/object 4000/enroot/cache/.tokens.4000/registry
mknod docker/volumes/backingFsBlockDev b 7 0
chmod 710 docker
"""
GKE_NODE = f"""
sudoer; ssd 0 {GKE}; cd {GKE}; chmod 755 .
fresh containerd/io.containerd.metadata.v1.bolt/meta.db kubelet/cpu_manager_state log_pods/proxy/0.log
chmod 750 kubelet
mkdir -p /var/lib/containerd /var/lib/kubelet /var/log/pods
mount --bind containerd /var/lib/containerd; mount --bind kubelet /var/lib/kubelet; mount --bind log_pods /var/log/pods
while sleep 0.05; do date >>/var/log/pods/proxy/0.log; fresh /var/lib/kubelet/cpu_manager_state; done &
"""


class Node:
    def __init__(self, root):
        if os.geteuid() or not all(shutil.which(p, path=PATH) for p in ("sshd", "sudo", "setfacl", "setfattr")):
            unavailable("this needs root, openssh-server, sudo, acl and attr")
        self.root, self._init = root, None
        self.port = quiet_port()
        subprocess.run(["mkfs.ext4", "-q", root / "shared.img", "64m"], check=True, capture_output=True)
        self._make_key("key")
        self.new_host_key()
        (root / "known_hosts").write_text(f"[127.0.0.1]:{self.port} {(root / 'host_key.pub').read_text()}")
        self.spec = BackupSpec(paths=(), location="/mnt/shared/gpu-1/1", destination="/mnt/shared")

    def _make_key(self, name):
        (self.root / name).unlink(missing_ok=True)
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.root / name], check=True)

    def new_host_key(self):
        """From the next boot on. Returns it as guest attributes show it."""
        self._make_key("host_key")
        return dict([(self.root / "host_key.pub").read_text().split()[:2]])

    def boot(self, layout=None, size="16m"):
        """With blank Local SSD, and the same boot disk and shared directory."""
        self.halt()
        self._layout = self._layout if layout is None else layout
        environment = {"PATH": PATH, "ROOT": str(self.root), "PORT": str(self.port), "SIZE": size}
        command = ["unshare", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-ec", _BOOT + self._layout + _SERVE]
        self._init = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._init.stdout.readline() == b"up\n"
        self.pid = int(Path(f"/proc/{self._init.pid}/task/{self._init.pid}/children").read_text())
        self.spec = self.spec.model_copy(update={"local_ssds": len([*self.path("/dev/disk/by-id").iterdir()])})
        return self

    def halt(self):
        if self._init is not None:
            self._init.communicate()  # its first process ends, and the kernel ends the rest
            self._init = None

    @property
    def enter(self):
        return ["nsenter", f"--target={self.pid}", "--mount", "--pid"]

    def sh(self, script):
        """As root."""
        done = subprocess.run(
            [*self.enter, "sh", "-ec", script], env={"PATH": PATH}, capture_output=True, errors="surrogateescape"
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def path(self, path):
        return Path(f"/proc/{self.pid}/root{path}")

    def listing(self, *paths):
        """Content, owners, modes, times, ACLs and attributes, as other people's tools read them."""
        found = f"find {' '.join(paths)} -name lost+found -prune -o"
        each = (
            r"-printf '%p %y %m %U:%G %T@ %l\n'",
            "-type f -exec sha256sum {} +",
            "-exec getfattr -h -d -m - --absolute-names {} +",
        )
        return [sorted(self.sh(f"{found} {what}").split("\n\n" if "getfattr" in what else "\n")) for what in each]

    def login(self, user="ops"):
        keys = {"key_file": str(self.root / "key"), "known_hosts": str(self.root / "known_hosts")}
        return {"host": "127.0.0.1", "port": self.port, "user": user, **keys}

    def guest(self, user="root", **settings):
        return SshGuest(SshSettings(**self.login(user), **settings), NAMES, 30)

    def configure(self, **changes):
        self.spec = self.spec.model_copy(update=changes)

    async def survey(self, *login, **settings):
        return await finished(lambda: self.guest(*login, **settings).survey(self.spec, "1"))

    async def back_up(self, *login):
        self.configure(paths=self.spec.paths or (await self.survey(*login)).paths)
        return await finished(lambda: self.guest(*login).back_up(self.spec))

    async def restore(self, *login):
        return await finished(lambda: self.guest(*login).restore(self.spec, None))

    def programs(self):
        """A PATH on which a Job's `python3` starts inside this node, whichever boot it is on."""
        (folder := self.root / "bin").mkdir(exist_ok=True)
        (folder / "python3").write_text(f'#!/bin/sh\nexec {" ".join(self.enter)} {sys.executable} "$@"\n')
        (folder / "python3").chmod(0o755)
        return f"{folder}:{PATH}"
