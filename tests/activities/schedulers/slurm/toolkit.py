"""The real controller, configured as Cluster Toolkit's conf.py and slurm.conf.tpl do. Only gpu-4 is a static node.

Slurm 22.05 lacks two things that the Toolkit's releases have, so there they are made of what it does have:
`SuspendExcNodes+=` by an edit of slurm.conf, and PowerDownOnIdle by setting the flag that it would set.
"""

import contextlib
import os
import re
import signal
from pathlib import Path

import pytest

from fleetmend.activities.schedulers.slurm.client import UNREACHABLE
from fleetmend.simulator.slurm.controller import Slurm
from fleetmend.simulator.slurm.daemons import NODES, SlurmFailed

SETTINGS = """\
SlurmctldParameters=idle_on_node_suspend,power_save_interval=1
PrivateData=cloud
ResumeProgram=/bin/true
SuspendProgram={home}/suspend
ResumeTimeout=300
SuspendTimeout=300
SuspendExcNodes=gpu-4
Epilog={home}/epilog
"""
SCRIPTS = {
    "suspend": 'echo "$1" >>{home}/state/deleted',
    "epilog": "test ! -e {home}/state/unhealthy",
    "newer": """case "$3" in
SuspendExcNodes+=*) sed -i "/^SuspendExcNodes/s/$/,${{3#*=}}/" {home}/slurm.conf; exec scontrol reconfigure;;
SuspendExcNodes-=*) sed -i "/^SuspendExcNodes/s/,${{3#*=}}//" {home}/slurm.conf; exec scontrol reconfigure;;
config) echo "SuspendExcStates = (null)";;
esac
exec "$@"
""",
}


class Toolkit(Slurm):
    def start(self, suspend_time=300, settings=""):
        home = self._daemons.home
        self._is_old = self._daemons.release < "23.02"
        for name, text in SCRIPTS.items():
            (home / name).write_text(f"#!/bin/sh\n{text.format(home=home)}\n")
            (home / name).chmod(0o755)
        self.settings["prefix"] = [str(home / "newer")] if self._is_old else []
        exclusive = "PartitionName=exclusive Nodes=gpu-[1-3] OverSubscribe=Exclusive State=UP"
        exclusive += "" if self._is_old else " PowerDownOnIdle=YES"

        def adapt(conf):
            conf = f"{conf}{exclusive}\n".replace("State=UP", f"State=UP SuspendTime={suspend_time}")
            conf = conf.replace("ReturnToService=1", "ReturnToService=2").replace("State=IDLE", "State=CLOUD")
            return conf + SETTINGS.format(home=home) + settings

        self._start_controller(adapt)

    def submit_exclusive(self, node):
        job = self.submit(node, options=["--partition=exclusive"])
        if self._is_old:
            self.update(node, "State=POWER_DOWN")
        assert all("POWER_DOWN" in self.state(each) for each in node.split(","))
        return job

    def reconfigure(self, suspend_time=None):
        conf = self._daemons.conf
        text = re.sub(r"SuspendExcNodes=.*", "SuspendExcNodes=gpu-4", conf.read_text())
        conf.write_text(re.sub(r"SuspendTime=\d+", f"SuspendTime={suspend_time}", text) if suspend_time else text)
        self.run("scontrol", "reconfigure")

    def _config(self):
        """Around a reconfigure, the controller may hang up on a caller."""
        try:
            return self.run("scontrol", "show", "config")
        except SlurmFailed as error:
            if not UNREACHABLE.search(str(error)):
                raise
            return self.run("scontrol", "show", "config")

    def fail_an_epilog(self, node):
        (self._daemons.home / "state" / "unhealthy").touch()
        self.finish(self.submit(node))
        self.wait_until(lambda: self.reason(node) == "Epilog error", "the epilog to fail")

    def vm_stops(self, node):
        """With what slurmsync does when it next finds the VM TERMINATED."""
        if "DOWN" not in self.state(node):
            self.run("scontrol", "update", f"nodename={node}", "state=down", "reason=Instance terminated")
        # slurmd goes last, since a job's processes here would outlive it.
        self.wait_until(lambda: not any((self._daemons.home / "state" / node).glob(f"{node}_*")), "its steps to end")
        self.silence(node)

    def _see_jobs_out(self):
        """Without slurmd, which on 22.05 can stop answering when reconfigures and suspensions crowd in on it."""
        home = self._daemons.home

        def gone():
            for started in home.glob("state/started-*"):
                with contextlib.suppress(OSError, ValueError):
                    if Path(f"/proc/{(pid := int(started.read_text()))}/cwd").readlink() == home:
                        os.kill(pid, signal.SIGKILL)
            return not any(step for node in NODES for step in home.glob(f"state/{node}/{node}_*"))

        self.wait_until(gone, "the jobs' steps to end")

    def deleted(self):
        """What Slurm has handed to SuspendProgram, which in the Toolkit deletes the VMs."""
        record = self._daemons.home / "state" / "deleted"
        return record.read_text().split() if record.exists() else []

    def spared(self):
        listed = re.search(r"^SuspendExcNodes *= (.*)$", self._config(), re.MULTILINE)[1]
        return sorted(self.run("scontrol", "show", "hostnames", listed).split())

    def traces(self, node):
        return self.reason(node), self.comment(node), self.spared()


@pytest.fixture
def toolkit(slurm_daemons, request):
    toolkit = Toolkit(slurm_daemons)
    try:
        toolkit.start(**getattr(request, "param", {}))
        yield toolkit
    finally:
        toolkit.stop()
