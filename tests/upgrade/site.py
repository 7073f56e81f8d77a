"""The servers that outlive the upgrade, and the one config that both versions read."""

import json
import threading
from collections import defaultdict
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from fleetmend.simulator import Fleet
from fleetmend.simulator.ascend import AscendSite
from fleetmend.simulator.nico import NicoSite
from tests.activities.notify.conftest import Inbox
from tests.chaos.taps import nico_write
from tests.drill import PATIENT

# The worker's is low because each poll costs a round through Temporal. The servers need not match it.
SPEEDUP, SERVERS_SPEEDUP = 5, 600
LONGEST_TEST = 720  # only against a hang: on a busy machine it takes over 400 s
PAUSED_POOLS = ("paused", "paused-nico", "paused-atlas")
_PLENTY = 1000


class Site(ExitStack):
    def __init__(self, root, cluster):
        super().__init__()
        self.root, self.cluster = root, cluster
        self.flashes = defaultdict(list)
        self.flashing = set()
        """The VMs whose flash goes on, once begun."""
        self.hang_ups = {}
        """By VM: the agent's operation, and whether it has run, at which SSH hangs up."""
        self.hung_up = set()

    def __enter__(self):
        with ExitStack() as stack:
            self.fleet = stack.enter_context(Fleet(self.root / "fleet", speedup=SERVERS_SPEEDUP))
            self.nico = stack.enter_context(NicoSite(self.root / "nico", speedup=SERVERS_SPEEDUP))
            self.ascend = stack.enter_context(AscendSite(self.cluster, self.root / "ascend", 1, recover_after=0.3))
            self.inbox = stack.enter_context(Inbox())
            firmware = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), _firmware_service(self)))
            threading.Thread(target=firmware.serve_forever, daemon=True).start()
            stack.callback(firmware.shutdown)
            self.push(stack.pop_all())
        self.firmware_url = f"http://127.0.0.1:{firmware.server_port}"
        self.fleet.logging.quota = _PLENTY
        self.fleet.on_ssh_session(self._stays_connected)
        return self

    def _stays_connected(self, vm, given, has_run):
        operation = json.loads(given)["request"]["operation"] if given.endswith(b"}") else None
        if hangs_up := self.hang_ups.get(vm) == (operation, has_run):
            self.hung_up.add(vm)
        return not hangs_up

    def calls(self):
        """By machine, each call that must not be repeated, whether or not its server took it."""
        calls, names = defaultdict(list), {vm.id: name for name, vm in self.fleet.vms.items()}
        for request in self.fleet.writes():
            calls[names.get(request.target, request.target)].append(request.method)
        for machine, write in map(nico_write, self.nico.writes()):
            calls[machine].append(write)
        for name, versions in self.flashes.items():
            calls[name] += ["flash"] * len(versions)
        for name, node in self.ascend.nodes.items():
            calls[name] += ["reset-card"] * len(node.resets)
        return {machine: made for machine, made in calls.items() if made}

    def config(self):
        kubernetes = {"kubernetes": {"kubeconfig": str(self.cluster.kubeconfig)}}
        gpu = self.fleet.pool_config() | kubernetes
        gpu["backup"]["paths"] = [f"{self.fleet.root}/vms/{{name}}/localssd"]
        gpu["validation"] = {"settle": "2s"}
        gpu["stragglers"] = {
            "prometheus": {"url": f"{self.fleet.endpoint}/prometheus"},
            "speed": 'job_steps_per_second{job="$job"}',
            "settle": "10s",
            "window": "10s",
            # This and `guest` are as short as the test allows, since each is looked at only thirty times.
            "resume": f"{LONGEST_TEST * SPEEDUP}s",
        }
        nico = self.nico.pool_config()
        nico["nico"]["readings"] = 2
        ascend = {"shared_storage": str(self.ascend.shared_storage), "watch": False}
        caps = {"out_of_service": 100, "disrupting": 100}
        pools = {name: gpu | {"gce": gpu["gce"] | {"names": [f"{name}-*"]}} for name in ("gpu", "paused", "full")}
        pools["full"]["budget"] = {"out_of_service": 1}
        return {
            "mode": "auto",
            "speedup": SPEEDUP,
            "gateway": {"listen": "127.0.0.1:0"},
            "notify": [{"webhook": self.inbox.url}],
            "routes": [{"match": {"alertname": "GpuXidError"}, "runbook": "triage-gpu-fault", "pool": "gpu"}],
            # In real time, this is how long the release has from the alerts until it must have stopped.
            "alerts": {"correlation": {"window": f"{60 * SPEEDUP}s"}},
            "budget": caps | {"per_domain": caps, "rate": {"machines": _PLENTY}, "breaker": {"machines": _PLENTY}},
            "deadlines": PATIENT
            | {"request": "45s", "api": "1d", "clusterd": "1d", "guest": f"{LONGEST_TEST * SPEEDUP}s"},
            "pools": pools
            | dict.fromkeys(("nico", "paused-nico"), nico)
            | dict.fromkeys(("atlas", "paused-atlas"), kubernetes | {"ascend": ascend})
            | {"resets": kubernetes | {"ascend": ascend | {"reset_command": self.ascend.reset_command}}},
        }


def _firmware_service(site):
    class Service(BaseHTTPRequestHandler):
        def do_GET(self):
            vm = self.path.rpartition("/")[2]
            flashes, busy = site.flashes.get(vm, []), vm in site.flashing
            reading = {"version": "1" if busy else ["1", *flashes][-1], "flashing": busy and bool(flashes)}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(reading).encode())

        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            site.flashes[self.path.rpartition("/")[2]].append(body["version"])
            self.do_GET()

        def log_message(self, *_):
            pass

    return Service
