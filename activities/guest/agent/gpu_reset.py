"""Resetting GPUs once. A journal lets whoever runs this again put back what was stopped, and reset nothing."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fleetmend.activities.guest.agent import kernel_log
from fleetmend.activities.guest.agent.host import HostShell
from fleetmend.activities.guest.agent.probe import boot_id

_STEP_SECONDS = 120.0
_IN_DOUBT = "it was interrupted, and is not tried again"


def reset_gpus(host: HostShell, order: dict[str, Any], folder: Path) -> dict[str, object]:
    journal = folder / "gpu-reset.json"
    noted: dict[str, Any] = json.loads(journal.read_bytes()) if journal.exists() else {}

    def note(**facts: object) -> None:
        noted.update(facts)
        with journal.with_suffix(".new").open("w") as draft:
            json.dump(noted, draft)
            draft.flush()
            os.fsync(draft.fileno())
        os.replace(draft.name, journal)

    if not noted:
        if boot_id() != order["boot_id"]:
            return {"failure": "the machine has restarted since it was probed"}
        running = [name for name in order["services"] if _systemctl(host, "is-active", name)]
        note(stopped=running, failure=_IN_DOUBT)
        note(failure=_reset(host, order, running, note))
    if "not_restarted" not in noted:
        for uuid in order["persistent"]:
            host.run("nvidia-smi", "-i", uuid, "-pm", "1", seconds=_STEP_SECONDS)
        note(not_restarted=[name for name in noted["stopped"][::-1] if not _systemctl(host, "start", name)])
    return noted


def _reset(host: HostShell, order: dict[str, Any], running: list[str], note: Callable[..., None]) -> str | None:
    for name in running:
        if not _systemctl(host, "stop", name):
            return f"{name} could not be stopped"
    for uuid in order["persistent"]:
        host.run("nvidia-smi", "-i", uuid, "-pm", "0", seconds=_STEP_SECONDS)
    note(xids=kernel_log.xids_in(kernel_log.read_log(host) or ""))
    chosen = ["-i", ",".join(order["gpus"])] if order["gpus"] else []
    ran = host.run("nvidia-smi", "--gpu-reset", *chosen, seconds=order["seconds"])
    if ran.status is None:
        return f"nvidia-smi hung for {order['seconds']:g} s"
    return f"nvidia-smi ended with status {ran.status}: {ran.last_words}" if ran.status else None


def _systemctl(host: HostShell, verb: str, service: str) -> bool:
    return host.run("systemctl", verb, service, seconds=_STEP_SECONDS).status == 0
