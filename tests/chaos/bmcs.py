"""A rack of hosts whose BMCs are each behind the gate."""

import http.client
import json
import ssl
from contextlib import ExitStack
from functools import partial
from urllib.parse import urlsplit

from fleetmend.simulator.metal import Rack
from tests.chaos import taps
from tests.chaos.relay import forwarding_to, relay

BMC_WRITES = {"ForceRestart": "bmc-restart", "ForceOff": "bmc-off", "On": "bmc-on"}


class GatedBmcs(ExitStack):
    def __init__(self, gate, folder, speedup):
        super().__init__()
        self._gate, self._machines = gate, {}
        self._rack = self.enter_context(Rack(folder, speedup))
        self.password = self._rack.password_file.read_bytes().strip()
        taps.ssh(gate, self._rack.guests)

    def add_host(self, name):
        def classify(verb, path, body):
            return (name, BMC_WRITES[json.loads(body)["ResetType"]]) if verb == "POST" else None

        # Its BMC has no power cycle of its own, so that takes two calls.
        host = self._rack.add_host(name, "dgx-h100")
        trust = ssl.create_default_context(cafile=self._rack.ca_file)
        connect = partial(http.client.HTTPSConnection, "127.0.0.1", urlsplit(host.url).port, context=trust)
        url = self.enter_context(relay(self._gate, forwarding_to(connect), classify, lambda status: {}))
        self._machines[name] = {"url": url, "serial": host.uuid}
        return host

    def pool_config(self):
        pool = self._rack.pool_config()
        pool["redfish"]["machines"] = self._machines
        return pool
