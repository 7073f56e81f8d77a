"""How `fleetmend rehearse` scales with the alerts that queue. Run it with `python -m benchmarks.rehearsal`."""

import json
import time
from datetime import UTC, datetime, timedelta

from fleetmend.config.settings import Config
from fleetmend.diagnosis.alerts.recordings import read_recordings
from fleetmend.diagnosis.alerts.rehearsal import rehearse
from fleetmend.workers.registry import runbooks

_START = datetime(2026, 1, 1, tzinfo=UTC)
_KEYS = {
    "pools": {"train": {"gce": {"project": "training"}}},
    "routes": [{"match": {"alertname": "GpuXidError"}, "runbook": "triage-gpu-fault"}],
    "budget": {"breaker": {"machines": 10_000}},
}


def _delivery(number: int) -> str:
    labels = {"alertname": "GpuXidError", "hostname": f"gpu-{number}", "xid": "79"}
    alert = {"status": "firing", "labels": labels, "startsAt": (_START + timedelta(seconds=10 * number)).isoformat()}
    return json.dumps({"version": "4", "status": "firing", "alerts": [alert]})


def main() -> None:
    config, models = Config.model_validate(_KEYS), {name: each.request_model for name, each in runbooks().items()}
    for count in (200, 2000):
        began = time.process_time()
        played = rehearse(config, models, read_recordings("\n".join(map(_delivery, range(count))).encode(), _START))
        print(f"{count} alerts, {played.totals['queued']} queued: {time.process_time() - began:.1f} s of CPU")


if __name__ == "__main__":
    main()
