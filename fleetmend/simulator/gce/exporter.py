"""dcgm-exporter's metrics for the whole fleet, for a real Prometheus to scrape.

It has a port of its own because it only reads, and so is the one part that may listen beyond loopback.
"""

import re
import socketserver
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler

from fleetmend.simulator.gce.fleet import Fleet
from fleetmend.simulator.gce.prometheus import FULL_CLOCK_MHZ
from fleetmend.simulator.gce.vm import Vm

XID = "DCGM_FI_DEV_XID_ERRORS"
_MEANINGS = {
    XID: "The last Xid.",
    "DCGM_FI_DEV_GPU_TEMP": "Degrees Celsius.",
    "DCGM_FI_DEV_SM_CLOCK": "MHz.",
    "DCGM_FI_DEV_ROW_REMAP_FAILURE": "1 if a row could not be remapped.",
}


def scrape(fleet: Fleet) -> str:
    samples = [sample for vm in fleet.vms.values() if vm.status == "RUNNING" for sample in _samples(vm)]
    lines = []
    for metric, meaning in _MEANINGS.items():
        lines += [f"# HELP {metric} {meaning}", f"# TYPE {metric} gauge"]
        lines += [f"{metric}{{{labels}}} {value}" for name, labels, value in samples if name == metric]
    return "".join(f"{line}\n" for line in lines)


def _samples(vm: Vm) -> Iterator[tuple[str, str, int]]:
    gpus = re.search(r"-(\d+)g\b", vm.machine_type)
    for gpu in range(int(gpus[1]) if gpus else 0):
        # A GPU belongs to the host, so a VM that moves has new ones.
        serial = uuid.uuid5(uuid.NAMESPACE_URL, f"{vm.host}/{gpu}")
        labels = f'gpu="{gpu}",UUID="GPU-{serial}",device="nvidia{gpu}",Hostname="{vm.name}"'
        xid = vm.xid if gpu == 0 else 0
        for metric, value in zip(_MEANINGS, (xid, 60, round(FULL_CLOCK_MHZ * vm.pace), 0), strict=True):
            yield metric, f'{labels},err_code="{xid}"' if metric == XID else labels, value


class _Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True


@contextmanager
def serving_metrics(fleet: Fleet, host: str = "127.0.0.1", port: int = 0) -> Iterator[str]:
    """Gives the URL."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 30

        def do_GET(self) -> None:
            if self.path.partition("?")[0] != "/metrics":
                self.send_error(404)
                return
            body = scrape(fleet).encode()
            self.send_response(200)
            self.send_header("Content-Type", "text/plain; version=0.0.4")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, format: str, *args: object) -> None:
            """A line for each scrape would bury the simulator's own."""

    with _Server((host, port), Handler) as server:
        threading.Thread(target=server.serve_forever, name="simulator-exporter", daemon=True).start()
        try:
            yield f"http://{host}:{server.server_address[1]}/metrics"
        finally:
            server.shutdown()
