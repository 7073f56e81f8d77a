"""A real Slurm controller behind the gate. After each write, whoever made it, the controller is asked for the node."""

import json
import re
import subprocess
import sys
import threading
import time
from contextlib import ExitStack

from fleetmend.simulator.slurm.controller import Slurm
from fleetmend.simulator.slurm.daemons import NODES, with_munge
from tests.chaos.evidence import Change
from tests.chaos.relay import relay

_REFUSALS = {403: "Invalid user id", 429: "Resource temporarily unavailable"}
# The pool's `slurm.prefix`. Reads go straight to the controller.
_WRAPPER = """#!/bin/sh
case "$1 $2" in "scontrol update" | "scontrol requeue") exec {python} -I -S {folder}/post.py {address} "$@" ;; esac
exec "$@"
"""
_POST = """import http.client, json, sys
connection = http.client.HTTPConnection(sys.argv[1])
try:
    connection.request("POST", "/", json.dumps(sys.argv[2:]))
    complaint = json.load(connection.getresponse())
except (OSError, http.client.HTTPException):
    complaint = "Zero Bytes were transmitted or received"
sys.exit(complaint or 0)
"""
_OUR_NOTE = re.compile(r"fleetmend: (?!waiting|returned)")


class SlurmNode:
    """With a VM and a running job."""

    def __init__(self, slurm, vm):
        self._slurm, self.vm, self.job = slurm, vm, slurm.submit(vm.name)
        self.changes, self.requeues, self.writes = [], [], 0
        self._boots, self._lock = vm.restarts, threading.Lock()
        self._weight = self._read("Weight")

    @property
    def unschedulable(self):
        return "DRAIN" in self._slurm.state(self.vm.name)

    @property
    def is_held(self):
        return bool(self.changes) and self.changes[-1].blocked and self.changes[-1].marked

    def cordon(self):
        self.write(lambda: self._slurm.drain(self.vm.name, "bad DIMM"), by_us=False)

    def uncordon(self):
        self.write(lambda: self._slurm.resume(self.vm.name), by_us=False)

    def write(self, command, *, by_us):
        with self._lock:
            at, self.writes = time.time(), self.writes + by_us
            answer, shown = command(), self._show()
            blocked = "DRAIN" in re.search(r"\sState=(\S+)", shown)[1].split("+")
            self.changes.append(Change(at, "node", by_us, blocked=blocked, marked=bool(_OUR_NOTE.search(shown))))
        return answer

    def requeue(self, command):
        at, self.writes, ran = time.time(), self.writes + 1, self._slurm.job_state(self.job) == "RUNNING"
        answer = command()
        self.requeues += [at] * (ran and self._slurm.job_state(self.job) != "RUNNING")
        return answer

    def follow_vm(self):
        if self.vm.status == "RUNNING" and self.vm.restarts != self._boots:
            self._boots = self.vm.restarts
            self._slurm.reboot(self.vm.name)

    def left_over(self):
        note = re.search(r"fleetmend: (?!returned)", self._show())
        return ["our note"] * bool(note) + ["our weight"] * (self._read("Weight") != self._weight)

    def _show(self):
        return self._slurm.run("scontrol", "show", "node", self.vm.name)

    def _read(self, field):
        return re.search(rf"\s{field}=(\S+)", self._show())[1]


class GatedSlurm(ExitStack):
    def __init__(self, gate, folder):
        super().__init__()
        self._gate, self._nodes, self._closing = gate, {}, threading.Event()
        self._daemons = self.enter_context(with_munge())
        self._slurm = Slurm(self._daemons)
        self.callback(self._slurm.stop)
        self._slurm.start()
        url = self.enter_context(relay(gate, self._run, self._classify, _refusal))
        (folder / "post.py").write_text(_POST)
        wrapper = folder / "scontrol-gate"
        wrapper.write_text(_WRAPPER.format(python=sys.executable, folder=folder, address=url.removeprefix("http://")))
        wrapper.chmod(0o755)
        self.settings = self._slurm.settings | {"prefix": [str(wrapper)]}
        (following := threading.Thread(target=self._follow_vms, daemon=True)).start()
        self.callback(following.join)
        self.callback(self._closing.set)

    def add_node(self, fleet):
        name = NODES[len(self._nodes)]
        self._nodes[name] = SlurmNode(self._slurm, fleet.add_vm(name, local_ssds=0))
        return self._nodes[name]

    def _follow_vms(self):
        try:
            while not self._closing.wait(0.2):
                for node in list(self._nodes.values()):
                    node.follow_vm()
        except Exception as error:
            self._gate.errors.append(error)

    def _node_in(self, words):
        if words[1] == "requeue":
            return next(node for node in self._nodes.values() if node.job == words[-1])
        return self._nodes[words[2].removeprefix("NodeName=")]

    def _classify(self, verb, path, body):
        node = self._node_in(words := json.loads(body))
        if words[1] == "requeue":
            return node.vm.name, "requeue"
        if "State=DRAIN" in words:
            return node.vm.name, "renote" if node.is_held else "drain"
        return (node.vm.name, "resume") if {"State=RESUME", "State=UNDRAIN"} & set(words) else None

    def _run(self, verb, url, headers, body):
        def command():
            return subprocess.run(words, env=self._daemons.environment, capture_output=True, text=True, check=False)

        node = self._node_in(words := json.loads(body))
        ran = node.requeue(command) if words[1] == "requeue" else node.write(command, by_us=True)
        complaint = (ran.stderr or ran.stdout or "failed") if ran.returncode else ""
        return 400 if complaint else 200, json.dumps(complaint).encode()


def _refusal(status):
    return f"slurm_update error: {_REFUSALS.get(status, 'Socket timed out on send/recv operation')}"
