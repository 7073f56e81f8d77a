"""Pulling, from a stand-in that keeps a message until it is acknowledged, as Pub/Sub does."""

import base64
import json
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.drill import ending, eventually, written

pytestmark = pytest.mark.slow

NAME = "projects/a-project/subscriptions/gpu-alerts"


class PubSub(BaseHTTPRequestHandler):
    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, reply = 200, {}
        if self.path == f"/v1/{NAME}:pull":
            reply = {"receivedMessages": [{"ackId": key, "message": each} for key, each in server.waiting.items()]}
        elif self.path != f"/v1/{NAME}:acknowledge":
            status = 404
        elif server.acks_to_lose:
            status, server.acks_to_lose = 503, server.acks_to_lose - 1
        else:
            server.waiting = {key: each for key, each in server.waiting.items() if key not in body["ackIds"]}
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *args):
        pass


@pytest.fixture
def pubsub():
    with ThreadingHTTPServer(("127.0.0.1", 0), PubSub) as server:
        server.waiting, server.acks_to_lose = {}, 0
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


async def test_message_that_comes_again_starts_one_run_and_a_bad_one_holds_up_nothing(replicas, drill, fleet, pubsub):
    vm = fleet.add_vm("gpu-1", local_ssds=0)
    labels = {"project_id": fleet.project, "zone": vm.zone, "instance_id": vm.id}
    incident = {"incident_id": "0.abc", "state": "open", "started_at": int(time.time()), "policy_name": "GpuXidError"}
    incident |= {"resource": {"type": "gce_instance", "labels": labels}, "metric": {"labels": {"err_code": "48"}}}
    data = base64.b64encode(json.dumps({"version": "1.2", "incident": incident}).encode()).decode()
    pubsub.waiting = {"a": {"data": "not JSON"}, "b": {"data": data, "publishTime": datetime.now(UTC).isoformat()}}
    pubsub.acks_to_lose = 3
    subscription = {"name": NAME, "endpoint": f"http://127.0.0.1:{pubsub.server_port}", "credentials": "anonymous"}
    routes = [{"match": {"alertname": "GpuXidError"}, "runbook": "triage-gpu-fault"}]

    await replicas.serve(alerts={"pubsub": [subscription]}, routes=routes)

    await eventually(lambda: not pubsub.waiting)
    (started,) = await replicas.started()
    assert (ending(await drill.result(started.run_id))[1], written(fleet)) == ("restarted", ["reset"])
    assert "malformed" in {record.fate for record in await replicas.alerts()}
