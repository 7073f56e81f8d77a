"""The requests that are about the GPUs and have no backup to do with."""

from __future__ import annotations

import base64
import json
import zlib
from typing import Any

from fleetmend.activities.guest.agent.host import HostShell
from fleetmend.activities.guest.agent.jobs import Jobs
from fleetmend.activities.guest.agent.work import Work

# A Job's whole reply has 4 KiB.
_MOST_BYTES = 3900


def jobs_of(request: dict[str, Any]) -> Jobs:
    return Jobs(f"{request['operation']} {request['check_id']}")


def perform(request: dict[str, Any], work: Work | None, *, in_container: bool) -> dict[str, object]:
    host, order = HostShell(in_container=in_container), request["order"]
    # Each is compiled only where it is used.
    if request["operation"] == "probe":
        from fleetmend.activities.guest.agent.probe import probe

        return packed(probe(host, order["seconds"]))
    if request["operation"] == "test_gpus":
        from fleetmend.activities.guest.agent.gpu_tests import run_test

        return packed(run_test(host, order))
    from fleetmend.activities.guest.agent.gpu_reset import reset_gpus

    assert work is not None
    return packed(reset_gpus(host, order, work.folder))


def packed(result: dict[str, Any]) -> dict[str, object]:
    while True:
        text = base64.b64encode(zlib.compress(json.dumps(result).encode(), 9)).decode()
        if len(text) <= _MOST_BYTES or not result.get("xids"):
            return {"packed": text}
        result = {**result, "xids": result["xids"][:-1]}


def unpacked(reply: dict[str, Any]) -> dict[str, Any]:
    return dict(json.loads(zlib.decompress(base64.b64decode(reply["packed"]))))
