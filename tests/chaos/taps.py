"""Puts the gate in front of each server, and names the writes that pass."""

import http.client
import json
import re
import ssl
import time
from functools import partial
from urllib.parse import urlsplit

from grpc import StatusCode

from fleetmend.simulator.gce import contract, errors
from fleetmend.simulator.nico.errors import Refusal
from fleetmend.simulator.nico.traffic import Dropped
from fleetmend.simulator.nico.writes import WRITES
from tests.chaos.gate import AGAIN, DROP
from tests.chaos.plan import AFTER, BEFORE
from tests.chaos.relay import forwarding_to, relay

GOOGLE_WRITES = {"reportHostAsFaulty": "report", "performMaintenance": "start-repair", "reset": "reset"}
GOOGLE_WRITES |= dict.fromkeys((contract.REPORT_SUB_BLOCK, "reportFaulty"), "report-rack")  # the method, its operation
GKE_LABEL = "cloud.google.com/fault-behavior"
_GRPC_CODES = {
    403: StatusCode.PERMISSION_DENIED,
    429: StatusCode.RESOURCE_EXHAUSTED,
    500: StatusCode.INTERNAL,
    502: StatusCode.UNAVAILABLE,
    503: StatusCode.UNAVAILABLE,
    504: StatusCode.DEADLINE_EXCEEDED,
}


def google(gate, fleet):
    def classify(verb, path, body):
        method, names = contract.route(verb, path)
        if method is None or (case := gate.case_of(names.get("instance", names.get("reservationSubBlock")))) is None:
            return None
        if method.writes:
            return case.name, GOOGLE_WRITES.get(method.name, method.name)
        # With no backup to make, the first read of the VM after the drain is the one just before the send.
        return (case.name, "last-look") if "evict" in case.tried else None

    forward = forwarding_to(partial(http.client.HTTPConnection, "127.0.0.1", fleet.port))
    return relay(gate, forward, classify, lambda status: errors.injected(status, None, "compute", "a VM").envelope)


def kubernetes(gate, cluster):
    server = urlsplit(cluster["server"])
    trust = ssl.create_default_context(cafile=cluster["certificate-authority"])
    forward = forwarding_to(partial(http.client.HTTPSConnection, server.hostname, server.port, context=trust))

    def classify(verb, path, body):
        return None if verb in ("GET", "DELETE") else _kubernetes_write(gate, path, json.loads(body))

    return relay(gate, forward, classify, lambda status: {"kind": "Status", "status": "Failure", "code": status})


def node_of_pod(pod):
    """A pod is named after its node, and a job's after the job too, which has the same name."""
    return re.sub(r"^(.+)-\1$", r"\1", pod)


def assertions_in(config_map):
    message = json.loads((config_map.get("data") or {}).get("PublicFault") or "{}")
    return [fault["assertion"] for fault in message.get("faults", ())]


def _changes_the_mark(patch):
    """A waiting node's taint does not, and nor does the note of what was evicted."""
    metadata = patch["metadata"]
    return "fleetmend/phase" in metadata.get("labels", ()) or "fleetmend/hold" in metadata.get("annotations", ())


def _kubernetes_write(gate, path, body):
    metadata, name = body["metadata"], path.rpartition("/")[2]
    if name == "eviction":
        return node_of_pod(metadata["name"]), "evict"
    if name == "events":
        return body["involvedObject"]["name"], "event"
    if name == "jobs":
        operation = metadata["name"].removeprefix("fleetmend-").rpartition("-")[0]
        return body["spec"]["template"]["spec"]["nodeName"], f"{operation}-job"
    if "/configmaps" in path:
        noted = "note-reset" if "reset_at" in json.dumps(metadata) else "note"
        told = {"occur": "isolate", "recover": "recover"}.get(next(iter(assertions_in(body)), None))
        return metadata.get("name", name), told or noted
    labels, case = metadata.get("labels", {}), gate.case_of(name)
    if GKE_LABEL in labels:
        return name, "label"
    if not _changes_the_mark(body):
        return None
    if labels.get("fleetmend/phase") is None:
        return name, "uncordon"
    return name, "mark" if case and ("event" in case.tried or case.subject.prelude) else "cordon"


def reset_command(gate, ascend, log):
    """The server behind the site's command that resets a card. `log` gets each reset's node and time."""

    def forward(verb, url, headers, body):
        _, node, npu = url.split("/")
        log.append((node, time.time()))
        ascend[node].reset_npu(int(npu))
        return 200, b"{}"

    return relay(gate, forward, lambda verb, path, body: (path.split("/")[1], "reset-card"), lambda status: {})


def ssh(gate, fleet):
    def hook(name, given, has_run):
        operation = json.loads(given)["request"]["operation"] if given.endswith(b"}") else ""
        return gate.meet(name, operation.replace("_", "-"), AFTER if has_run else BEFORE) != DROP

    fleet.on_ssh_session(hook)


def nico_write(call):
    """The id that it names, and the write."""
    request = call.request
    if call.method == "ReleaseInstance":
        return request.id.value, "release"
    if call.method == "AdminPowerControl":
        return request.machine_id, {0: "power-on", 4: "reboot"}.get(request.action, "power-off")
    names = {"InsertMachineHealthReport": "hold", "RemoveMachineHealthReport": "lift"}
    return request.machine_id.id, names.get(call.method, "validate")


def nico(gate, site):
    def meet(side, call):
        verdict = gate.meet(*nico_write(call), side) if side == BEFORE or call.carried_out else None
        if verdict == DROP:
            raise Dropped
        if verdict == AGAIN:
            with site.world.lock:
                WRITES[call.method](site.world, call.request)
        elif verdict is not None:
            raise Refusal(_GRPC_CODES[verdict], "injected failure")

    for method in WRITES:
        for side in (BEFORE, AFTER):
            site.on_request(method, partial(meet, side), after_effect=side == AFTER, times=None)
