"""A real Slurm controller on loopback.

A node responds but has no boot time, so that a run expects no new boot of it, until `submit` or `boot` gives it a
slurmd of its own. Call `reboot` for such a node when its VM restarts.
"""

import re
import shutil
import socket
import subprocess
import time
from collections.abc import Callable, Sequence

from fleetmend.simulator.slurm.daemons import NODES, Daemons, SlurmFailed


class Slurm:
    def __init__(self, daemons: Daemons) -> None:
        self._daemons = daemons
        self.wait_until = daemons.wait_until
        self.settings = {"conf": str(daemons.conf)}

    def run(self, *command: str) -> str:
        done = subprocess.run(
            command, env=self._daemons.environment, cwd=self._daemons.home, capture_output=True, text=True, timeout=30
        )
        if done.returncode:
            raise SlurmFailed(f"{command}: {done.stdout}{done.stderr}")
        return done.stdout.strip()

    def update(self, node: str, *changes: str) -> None:
        self.run("scontrol", "update", f"NodeName={node}", *changes)

    def state(self, node: str) -> set[str]:
        return set(self._field("node", node, "State").split("+"))

    def reason(self, node: str) -> str | None:
        """None if it has none."""
        match = re.search(r"^ +Reason=(.*) \[.*\]$", self.run("scontrol", "show", "node", node), re.MULTILINE)
        leftover = ["fleetmend: returned"] if self._daemons.release >= "23.11" else []
        return match[1] if match and match[1] not in leftover else None

    def drain(self, node: str, reason: str) -> None:
        self.update(node, "State=DRAIN", f"Reason={reason}")

    def resume(self, node: str) -> None:
        self.update(node, "State=RESUME")

    def boot(self, node: str, *flags: str) -> None:
        """Give the node a slurmd, unless it has one."""
        if node not in self._daemons.running:
            before = self._field("node", node, "BootTime")
            self.silence(node)
            self._daemons.start(node, "slurmd", "-D", "-N", node, *flags)
            self.wait_until(lambda: self._field("node", node, "BootTime") != before, f"{node} to register")

    def reboot(self, node: str) -> None:
        """The node registers with a new boot time, as it does when its VM has restarted."""
        self.silence(node)
        # Slurm sees a reboot only if the boot is in a later second than the last response.
        silent_at = int(time.time())
        self.wait_until(lambda: time.time() >= silent_at + 1, "the next second")
        self.boot(node, "-b")

    def await_stand_in(self, node: str) -> None:
        """A ping that comes before it listens is not repeated for minutes."""
        log = self._daemons.home / f"stand-in-{node}.log"
        self.wait_until(lambda: "slurmd started on" in log.read_text(), f"{node}'s stand-in to listen")

    def silence(self, node: str) -> None:
        """Nothing answers for the node any more. It must have no job that really runs."""
        self._daemons.stop(node)
        self._daemons.stop(f"stand-in-{node}")

    def lose_a_gpu(self) -> None:
        """Every slurmd that starts from now on finds seven."""
        self._daemons.offer_gpus(7)

    def submit(self, node: str, requeue: bool = True, options: Sequence[str] = ()) -> str:
        """The id of a job that is running on the node, or on each of `gpu-1,gpu-2`."""
        nodes = node.split(",")
        for each in nodes:
            self.boot(each)
        job = self.run(
            "sbatch",
            "--parsable",
            "--partition=hidden",
            f"--nodelist={node}",
            f"--nodes={len(nodes)}",
            "--requeue" if requeue else "--no-requeue",
            "--output=/dev/null",
            *options,
            "--wrap=echo $$ >state/started-$SLURM_JOB_ID; exec sleep 600",
        )
        self.wait_until((self._daemons.home / "state" / f"started-{job}").exists, f"job {job} to start")
        return job

    def finish(self, job: str) -> None:
        self.run("scancel", job)
        self.wait_until(lambda: not self.run("squeue", "--all", "--noheader", f"--jobs={job}"), f"job {job} to end")

    def job_state(self, job: str) -> str:
        return self._field("job", job, "JobState")

    def restarts(self, job: str) -> int:
        return int(self._field("job", job, "Restarts"))

    def requeued(self, job: str) -> bool:
        return self.restarts(job) > 0

    def comment(self, node: str) -> str | None:
        match = re.search(r"^ +Comment=(.*)$", self.run("scontrol", "show", "node", node), re.MULTILINE)
        return match[1] if match else None

    def start(self) -> None:
        self._start_controller()
        for node in NODES:
            self._daemons.start_stand_in(node)

    def _start_controller(self, adapt: Callable[[str], str] = str) -> None:
        # Starting afresh takes less time than undoing what was done, and misses nothing.
        state = self._daemons.home / "state"
        shutil.rmtree(state, ignore_errors=True)
        state.mkdir()
        address = self._daemons.configure(adapt)
        self._daemons.start("slurmctld", "slurmctld", "-D", "-c")
        self.wait_until(lambda: _listens(address), "slurmctld to listen")

    def stop(self) -> None:
        try:
            # A job outlives its slurmd, so it has to end first.
            if self._daemons.running.keys() & NODES:
                self.run("scancel", "--user=root")
                self._see_jobs_out()
        finally:
            self._daemons.stop("slurmctld")
            for node in NODES:
                self.silence(node)

    def _see_jobs_out(self) -> None:
        self.wait_until(lambda: not self.run("squeue", "--all", "--noheader"), "the jobs to end")

    def _field(self, kind: str, name: str, field: str) -> str:
        return str(re.findall(rf"\s{field}=(\S+)", self.run("scontrol", "--all", "show", kind, str(name)))[0])


def _listens(address: tuple[str, int]) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0
