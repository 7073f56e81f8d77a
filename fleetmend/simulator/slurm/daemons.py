"""Slurm's daemons, with their own key, configuration and loopback ports."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

NODES = ("gpu-1", "gpu-2", "gpu-3", "gpu-4")
PROGRAMS = ("munged", "slurmctld", "slurmd", "scontrol", "squeue", "sbatch", "scancel")
PATH = f"{os.environ.get('PATH', os.defpath)}:/usr/sbin"

CONF = """\
ClusterName=test
SlurmctldHost=localhost({address})
SlurmctldPort={port}
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={home}/munge
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={home}/state
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n.pid
SlurmdSpoolDir={home}/state/%n
SlurmdParameters=config_overrides
SlurmdTimeout=0
MessageTimeout=3
DebugFlags=NO_CONF_HASH
ReturnToService=1
ProctrackType=proctrack/pgid
MailProg=/bin/true
RebootProgram=/bin/true
GresTypes=gpu
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
{nodes}
PartitionName=main Nodes=gpu-[1-3] Default=YES State=UP
PartitionName=hidden Nodes=ALL Hidden=YES State=UP
"""


class SlurmFailed(Exception):
    pass


class Daemons:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.conf = home / "slurm.conf"
        self.environment = {"PATH": PATH, "SLURM_CONF": str(self.conf)}
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        version = subprocess.run(["slurmctld", "-V"], env=self.environment, capture_output=True, text=True).stdout
        self.release = version.split()[-1][:5]
        if self.release >= "24.05":
            (home / "cgroup.conf").write_text("CgroupPlugin=disabled\n")
        # Slurm binds either every address or the one that the machine's name resolves to.
        self.address = socket.gethostbyname(socket.gethostname())

    def start_munge(self) -> None:
        key = self.home / "munge.key"
        key.touch(mode=0o600)
        key.write_bytes(os.urandom(64))
        files = [f"--{name}-file={self.home}/munge.{name}" for name in ("key", "pid", "seed")]
        self.start("munged", "munged", "--foreground", f"--socket={self.home}/munge", *files)
        self.wait_until((self.home / "munge.pid").exists, "munged to start")

    def configure(self, adapt: Callable[[str], str] = str) -> tuple[str, int]:
        with ExitStack() as stack:
            free = [stack.enter_context(socket.create_server((self.address, 0))) for _ in range(1 + len(NODES))]
            port, *ports = (each.getsockname()[1] for each in free)
        nodes = "\n".join(
            f"NodeName={name} NodeAddr={self.address} Port={node_port} CPUs=8 Gres=gpu:8 State=IDLE"
            for name, node_port in zip(NODES, ports, strict=True)
        )
        conf = adapt(CONF.format(home=self.home, address=self.address, port=port, nodes=nodes))
        self.conf.write_text(conf)
        (self.home / "stand-ins.conf").write_text(conf.replace("gpu-", "stand-in-gpu-"))
        self.offer_gpus(8)
        return self.address, port

    def offer_gpus(self, count: int) -> None:
        # slurmd counts a GPU for each file.
        for index in range(count):
            (self.home / f"gpu{index}").touch()
        (self.home / "gres.conf").write_text(f"Name=gpu File={self.home}/gpu[0-{count - 1}]\n")

    def start_stand_in(self, node: str) -> None:
        """A slurmd on the node's port under another name: it answers pings, but never registers as the node."""
        name = f"stand-in-{node}"
        self.start(name, "slurmd", "-D", "-N", name, "-f", str(self.home / "stand-ins.conf"))

    def start(self, name: str, *command: str) -> None:
        with (self.home / f"{name}.log").open("w") as log:
            self.running[name] = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=self.environment, process_group=0
            )

    def stop(self, name: str) -> None:
        if process := self.running.pop(name, None):
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def wait_until(self, condition: Callable[[], object], what: str) -> None:
        deadline = time.monotonic() + 30
        while not condition():
            if time.monotonic() > deadline or any(each.poll() is not None for each in self.running.values()):
                logs = "\n".join((self.home / f"{name}.log").read_text()[-1500:] for name in self.running)
                raise SlurmFailed(f"Gave up waiting for {what}.\n{logs}")
            time.sleep(0.03)


def why_no_slurm() -> str | None:
    if missing := [program for program in PROGRAMS if not shutil.which(program, path=PATH)]:
        return f"{missing[0]} is missing: apt-get install slurmctld slurmd slurm-client munge"
    return None if os.geteuid() == 0 else "slurmd needs root to start jobs"


@contextmanager
def with_munge() -> Iterator[Daemons]:
    # munged wants every directory above its socket open to all, and socket paths are short.
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as directory:
        home = Path(directory)
        home.chmod(0o755)
        daemons = Daemons(home)
        try:
            daemons.start_munge()
            yield daemons
        finally:
            daemons.stop("munged")
