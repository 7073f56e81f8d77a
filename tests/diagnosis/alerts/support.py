import base64
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

from fleetmend.config.settings import Config, merged
from fleetmend.contracts.alerts import Source
from fleetmend.contracts.requests import FaultReport, GpuFault, ReleaseRequest
from fleetmend.diagnosis.alerts.routing import Router
from fleetmend.diagnosis.alerts.sources import read_delivery

SAMPLES = Path(__file__).parent / "samples"
DEPLOY = Path(__file__).parents[3] / "deploy" / "alerts"
STARTED = datetime(2026, 5, 14, 8, 30, 15, tzinfo=UTC)
NOW = STARTED + timedelta(minutes=1)
MODELS = {model.runbook: model for model in (FaultReport, GpuFault, ReleaseRequest)}
TRIAGE = {"match": {"alertname": "GpuXid*"}, "runbook": "triage-gpu-fault"}
REPORT = {"match": {"alertname": "GpuXid*"}, "runbook": "report-faulty-host"}


def sample(name, **changes):
    return merged(json.loads((SAMPLES / f"{name}.json").read_bytes()), changes)


def firing(node="gpu-1", xid="79", *, at=STARTED, summary="", **labels):
    return {
        "status": "firing",
        "labels": {"alertname": "GpuXidError", "node": node, "xid": xid} | labels,
        "annotations": {"summary": summary},
        "startsAt": at.isoformat() if isinstance(at, datetime) else at,
    }


def pushed(content, **message):
    data = base64.b64encode(json.dumps(content).encode()).decode()
    return sample("pubsub", message={"data": data} | message)


def read(source, document):
    return read_delivery(Source(source), json.dumps(document).encode())


def router(*routes, pools=None, **keys):
    pools = {name: {"gce": {"project": "my-project"}} | pool for name, pool in (pools or {"train": {}}).items()}
    return Router(Config.model_validate({"pools": pools, "routes": routes or [TRIAGE]} | keys), MODELS)
