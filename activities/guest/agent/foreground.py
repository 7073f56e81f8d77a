"""The agent as a container's main process: it works to the end, and leaves its reply as the termination message."""

from __future__ import annotations

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from fleetmend.activities.guest.agent import gpu_work
from fleetmend.activities.guest.agent.failure import Failure, blame
from fleetmend.activities.guest.agent.main import jobs_for, perform
from fleetmend.activities.guest.agent.spec import Spec

# The kubelet cuts a longer message short.
_MOST_BYTES = 4096


def carry_out(request: dict[str, Any], reply_file: str) -> None:
    try:
        with blame("state_unusable", "keep job state on the node"):
            reply = _reply_to(request)
    except Failure as failure:
        reply = failure.reply()
    Path(reply_file).write_bytes(_fitted(reply))


def _reply_to(request: dict[str, Any]) -> dict[str, Any]:
    operation = request["operation"]
    if operation == "probe":
        return {"result": gpu_work.perform(request, None, in_container=True)}
    if "spec" not in request:
        return gpu_work.jobs_of(request).here(operation, partial(gpu_work.perform, request, in_container=True))
    spec = replace(Spec.parse(request["spec"]), in_container=True)
    return jobs_for(operation, spec).here(operation, partial(perform, request, spec))


def _fitted(reply: dict[str, Any]) -> bytes:
    """Only a result's lists can be too long, and they hold the gravest first."""
    reply.pop("evidence", None)
    while len(data := json.dumps(reply, ensure_ascii=False).encode()) > _MOST_BYTES:
        result = reply["result"]
        if result.get("backups"):
            result["backups"].pop()
            result["more"] = True
        elif len(result.get("warnings", ())) > 1:
            result["warnings"][-2:] = ["And more."]
        elif result.get("examples"):
            result["examples"].pop()
        else:
            reply = Failure("spec_invalid", "The paths are too many to tell of in a Job's message.").reply()
    return data
