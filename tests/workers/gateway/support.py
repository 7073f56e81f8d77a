"""What senders send, and the things that stand between them and Temporal."""

import asyncio
import base64
import contextlib
import json
from datetime import UTC, datetime

from prometheus_client.parser import text_string_to_metric_families

from fleetmend.contracts import names

ROUTES = [{"match": {"alertname": "GpuFault"}, "runbook": "report-faulty-host"}]
ALERTS = "/v1/alerts/alertmanager"
TOKENS = {"am": "am+token/1=", "watcher": "watcher-token", "alice": "alice-token"}
ROLES = {"am": "alerts", "watcher": "viewer", "alice": "operator"}


def bearer(caller):
    return {"Authorization": f"Bearer {TOKENS.get(caller, caller)}"}


def group(*nodes, name="GpuFault", summary=""):
    firing = {"status": "firing", "startsAt": datetime.now(UTC).isoformat(), "annotations": {"summary": summary}}
    return {"version": "4", "alerts": [firing | {"labels": {"alertname": name, "node": node}} for node in nodes]}


def incident():
    return {"version": "1.2", "incident": {"incident_id": "0.a", "state": "open", "policy_name": "Other"}}


def push():
    data = base64.b64encode(json.dumps(incident()).encode()).decode()
    return {"subscription": "s", "message": {"data": data, "publishTime": datetime.now(UTC).isoformat()}}


def health_event():
    event = {"checkName": "Other", "nodeName": "gpu-1", "isFatal": True, "isHealthy": False}
    return {
        "specversion": "1.0",
        "type": "com.nvidia.nvsentinel.health.v1",
        "time": datetime.now(UTC).isoformat(),
        "data": {"healthEvent": event},
    }


def report(vm, **request):
    return {"runbook": "report-faulty-host", "target": vm.path} | request


def refusal(reply):
    assert set(reply.json()) == {"error", "message"}
    return reply.status_code, reply.json()["error"]


async def held(drill, pool):
    """The batches that Temporal holds for an intake."""
    events = (await drill.history(names.intake_id(drill.queue, pool))).events
    signals = [event.workflow_execution_signaled_event_attributes for event in events]
    return [json.loads(signal.input.payloads[0].data) for signal in signals if signal.signal_name == "deliver"]


class Scrape:
    def __init__(self, reply):
        assert reply.status_code == 200
        self.samples = [sample for family in text_string_to_metric_families(reply.text) for sample in family.samples]

    def __call__(self, name, **labels):
        """The sum of the series that have these labels; None if there are none."""
        found = [s.value for s in self.samples if s.name == f"fleetmend_{name}" and labels.items() <= s.labels.items()]
        return sum(found) if found else None


@contextlib.asynccontextmanager
async def half_sent(url, *headers, path=ALERTS, body=b""):
    """A POST over a bare socket, for what an HTTP library would not do."""
    host, port = str(url).removeprefix("http://").strip("/").split(":")
    reader, writer = await asyncio.open_connection(host, port)
    try:
        writer.write("\r\n".join([f"POST {path} HTTP/1.1", f"Host: {host}", *headers, "", ""]).encode() + body)
        await writer.drain()
        yield reader, writer
    finally:
        writer.transport.abort()


async def status_line(reader):
    return int((await reader.readline()).split()[1])


class Relay:
    """Passes connections on to Temporal, so that a test can take Temporal away from one gateway."""

    def __init__(self, connection):
        self._target = connection.temporal.service_client.config.target_host.split(":")
        self._writers, self._state = [], "up"

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.address = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        self.become("down")

    def become(self, state):
        """`up`, `down`, or `silent`, in which connections stay open and nothing gets through."""
        self._state = state
        while state != "silent" and self._writers:
            self._writers.pop().transport.abort()

    async def _accept(self, reader, writer):
        if self._state == "down":
            writer.transport.abort()
            return
        far_reader, far_writer = await asyncio.open_connection(*self._target)
        self._writers += [writer, far_writer]
        await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))

    async def _pump(self, reader, writer):
        with contextlib.suppress(OSError):
            while data := await reader.read(65536):
                if self._state == "up":
                    writer.write(data)
        writer.transport.abort()
