"""A real Slurm controller on loopback.

A node responds but has no boot time, so that a run expects no new boot of it, until `submit` or `boot` gives it a
slurmd of its own. Call `reboot` for such a node when its VM restarts.
"""

import os
import re
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.activities.schedulers.slurm.daemons import NODES, PATH, PROGRAMS, Daemons


class Slurm:
    def __init__(self, daemons):
        self._daemons = daemons
        self.wait_until = daemons.wait_until
        self.settings = {"conf": str(daemons.conf)}

    def run(self, *command):
        done = subprocess.run(
            command, env=self._daemons.environment, cwd=self._daemons.home, capture_output=True, text=True, timeout=30
        )
        assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
        return done.stdout.strip()

    def update(self, node, *changes):
        self.run("scontrol", "update", f"NodeName={node}", *changes)

    def state(self, node):
        return set(self._field("node", node, "State").split("+"))

    def reason(self, node):
        """None if it has none."""
        match = re.search(r"^ +Reason=(.*) \[.*\]$", self.run("scontrol", "show", "node", node), re.MULTILINE)
        leftover = ["fleetmend: returned"] if self._daemons.release >= "23.11" else []
        return match[1] if match and match[1] not in leftover else None

    def drain(self, node, reason):
        self.update(node, "State=DRAIN", f"Reason={reason}")

    def resume(self, node):
        self.update(node, "State=RESUME")

    def boot(self, node, *flags):
        """Give the node a slurmd, unless it has one."""
        if node not in self._daemons.running:
            before = self._field("node", node, "BootTime")
            self.silence(node)
            self._daemons.start(node, "slurmd", "-D", "-N", node, *flags)
            self.wait_until(lambda: self._field("node", node, "BootTime") != before, f"{node} to register")

    def reboot(self, node):
        """The node registers with a new boot time, as it does when its VM has restarted."""
        self.silence(node)
        # Slurm sees a reboot only if the boot is in a later second than the last response.
        silent_at = int(time.time())
        self.wait_until(lambda: time.time() >= silent_at + 1, "the next second")
        self.boot(node, "-b")

    def await_stand_in(self, node):
        """A ping that comes before it listens is not repeated for minutes."""
        log = self._daemons.home / f"stand-in-{node}.log"
        self.wait_until(lambda: "slurmd started on" in log.read_text(), f"{node}'s stand-in to listen")

    def silence(self, node):
        """Nothing answers for the node any more. It must have no job that really runs."""
        self._daemons.stop(node)
        self._daemons.stop(f"stand-in-{node}")

    def lose_a_gpu(self):
        """Every slurmd that starts from now on finds seven."""
        self._daemons.offer_gpus(7)

    def submit(self, node, requeue=True, options=()):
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

    def finish(self, job):
        self.run("scancel", job)
        self.wait_until(lambda: not self.run("squeue", "--all", "--noheader", f"--jobs={job}"), f"job {job} to end")

    def job_state(self, job):
        return self._field("job", job, "JobState")

    def restarts(self, job):
        return int(self._field("job", job, "Restarts"))

    def requeued(self, job):
        return self.restarts(job) > 0

    def comment(self, node):
        match = re.search(r"^ +Comment=(.*)$", self.run("scontrol", "show", "node", node), re.MULTILINE)
        return match[1] if match else None

    def start(self):
        self._start_controller()
        for node in NODES:
            self._daemons.start_stand_in(node)

    def _start_controller(self, adapt=str):
        # Starting afresh takes less time than undoing what a test did, and misses nothing.
        state = self._daemons.home / "state"
        shutil.rmtree(state, ignore_errors=True)
        state.mkdir()
        address = self._daemons.configure(adapt)
        self._daemons.start("slurmctld", "slurmctld", "-D", "-c")
        self.wait_until(lambda: _listens(address), "slurmctld to listen")

    def stop(self):
        """Unreachable until the next test."""
        try:
            # A job outlives its slurmd, so it has to end first.
            if self._daemons.running.keys() & NODES:
                self.run("scancel", "--user=root")
                self._see_jobs_out()
        finally:
            self._daemons.stop("slurmctld")
            for node in NODES:
                self.silence(node)

    def _see_jobs_out(self):
        self.wait_until(lambda: not self.run("squeue", "--all", "--noheader"), "the jobs to end")

    def _field(self, kind, name, field):
        return re.search(rf"\s{field}=(\S+)", self.run("scontrol", "--all", "show", kind, str(name)))[1]


def _listens(address):
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0


def _why_no_slurm():
    if missing := [program for program in PROGRAMS if not shutil.which(program, path=PATH)]:
        return f"{missing[0]} is missing: apt-get install slurmctld slurmd slurm-client munge"
    return None if os.geteuid() == 0 else "slurmd needs root to start jobs"


@pytest.fixture(scope="session")
def slurm_daemons():
    if why := _why_no_slurm():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(why)
    # Not under tmp_path: munged wants every directory above its socket open to all, and socket paths are short.
    with tempfile.TemporaryDirectory(prefix="slurm-", dir="/tmp") as directory:
        home = Path(directory)
        home.chmod(0o755)
        daemons = Daemons(home)
        try:
            daemons.start_munge()
            yield daemons
        finally:
            daemons.stop("munged")


@pytest.fixture
def slurm(slurm_daemons):
    slurm = Slurm(slurm_daemons)
    try:
        slurm.start()
        yield slurm
    finally:
        slurm.stop()
