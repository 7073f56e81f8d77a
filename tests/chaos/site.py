"""The servers of one wave, each behind the gate, and the config that points a worker at them."""

import json
import math
import sys
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from fleetmend.config.settings import merged
from fleetmend.simulator import Fleet
from fleetmend.simulator.ascend import AscendSite
from fleetmend.simulator.nico import NicoSite
from tests.chaos import taps
from tests.chaos.bmcs import GatedBmcs
from tests.chaos.bucket import GatedBucket
from tests.chaos.slurm import GatedSlurm
from tests.ports import quiet_port

# The worker's is low because each poll costs a round through Temporal. The servers need not match it.
SPEEDUP, SERVERS_SPEEDUP = 10, 300
REQUEST_SECONDS = 10
_LIFTED = 10_000
_POST = "import http.client as h, sys; c = h.HTTPConnection(sys.argv[1]); c.request('POST', sys.argv[2]); "


class Site(ExitStack):
    """The bucket, the BMCs and Slurm start only if a story asks for them."""

    def __init__(self, root: Path, cluster, gate, runs: int):
        super().__init__()
        self.root, self.cluster, self._gate = root, cluster, gate
        # Low enough that runs queue for both.
        self.budget = {"out_of_service": math.ceil(runs * 2 / 3), "disrupting": math.ceil(runs / 4)}
        self.card_resets = []
        self.pools = {}
        """How each further pool differs from `gpu`. Its VMs' names begin with its own."""
        self.takes_alerts = False
        self.gateway_url = f"http://127.0.0.1:{quiet_port()}"

    def open(self):
        root, gate = self.root, self._gate
        self.fleet = self.enter_context(Fleet(root / "fleet", speedup=SERVERS_SPEEDUP))
        self.fleet.logging.quota = _LIFTED
        self.nico = self.enter_context(NicoSite(root / "nico", speedup=SERVERS_SPEEDUP))
        self.callback(self.cluster.clear)
        self.ascend = self.enter_context(AscendSite(self.cluster, root / "ascend", 1, recover_after=0.3))
        taps.ssh(gate, self.fleet)
        taps.nico(gate, self.nico)
        self._google = self.enter_context(taps.google(gate, self.fleet))
        self._resets = self.enter_context(taps.reset_command(gate, self.ascend, self.card_resets))
        kubeconfig = json.loads(self.cluster.kubeconfig.read_text())
        self.token, entry = kubeconfig["users"][0]["user"]["token"], kubeconfig["clusters"][0]
        entry["cluster"] = {"server": self.enter_context(taps.kubernetes(gate, entry["cluster"]))}
        (root / "kubeconfig").write_text(json.dumps(kubeconfig))

    @cached_property
    def bucket(self):
        bucket = self.enter_context(GatedBucket(self._gate))
        self.fleet.guest_environment.update(bucket.environment(self.root / "gcloud"))
        return bucket

    @cached_property
    def bmcs(self):
        return self.enter_context(GatedBmcs(self._gate, self.root / "rack", SERVERS_SPEEDUP))

    @cached_property
    def slurm(self):
        return self.enter_context(GatedSlurm(self._gate, self.root))

    def has(self, server):
        return server in vars(self)

    def write_config(self, address: str, *, for_the_release: bool) -> Path:
        lifted = {"rate": {"machines": _LIFTED}, "breaker": {"machines": _LIFTED}}
        deadlines = {"request": f"{REQUEST_SECONDS}s", "api": "10m", "release": "10m", "clusterd": "30m"}
        config = {
            "mode": "auto",
            "speedup": SPEEDUP,
            "state_dir": str(self.root / "state"),
            "temporal": {"address": address},
            "budget": self.budget | lifted,
            "deadlines": deadlines | {"dead_kubelet": "2m"} | ({"boot": "10m"} if self.has("bmcs") else {}),
            "gateway": {"listen": self.gateway_url.removeprefix("http://")},
            "pools": self._all_pools(for_the_release),
        }
        if self.takes_alerts:
            config["routes"] = [{"match": {"alertname": "GpuXidError"}, "runbook": "triage-gpu-fault", "pool": "gpu"}]
        (path := self.root / "fleetmend.yaml").write_text(json.dumps(config, indent=1))
        return path

    def _all_pools(self, for_the_release):
        kubernetes = {"kubernetes": {"kubeconfig": str(self.root / "kubeconfig")}}
        google = self.fleet.pool_config() | {"validation": {"settle": "5s"}}
        google["gce"]["endpoint"] = self._google
        if for_the_release:  # it cannot find Local SSD by itself
            google["backup"]["paths"] = [f"{self.fleet.root}/vms/{{name}}/localssd"]
        stragglers = {
            "prometheus": {"url": f"{self.fleet.endpoint}/prometheus"},
            "speed": 'job_steps_per_second{job="$job"}',
            "settle": "20s",
            "window": "20s",
        }
        reset = [sys.executable, "-I", "-S", "-c", f"{_POST}sys.exit(c.getresponse().status != 200)"]
        ascend = {
            "shared_storage": str(self.ascend.shared_storage),
            "reset_command": [*reset, self._resets.removeprefix("http://"), "/{node}/{npu}"],
            "watch": False,
        }
        pools = {
            "gpu": google | kubernetes | {"stragglers": stragglers},
            "site": merged(self.nico.pool_config(), {"nico": {"readings": 2}}),
            "atlas": kubernetes | {"ascend": ascend},
        }
        for name, keys in self.pools.items():
            pools[name] = merged(google | kubernetes, keys | {"gce": {"names": [f"{name}-*"]}})
        if self.has("slurm"):
            pools["slurm"] = merged(google, {"slurm": self.slurm.settings, "gce": {"names": ["gpu-*"]}})
        if self.has("bmcs"):
            pools["metal"] = self.bmcs.pool_config() | kubernetes | {"validation": google["validation"]}
        return pools
