"""One look at the GPUs, the network ports and the Local SSDs. It writes nothing."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from fleetmend.activities.guest.agent import kernel_log, smi
from fleetmend.activities.guest.agent.disks import Disks
from fleetmend.activities.guest.agent.failure import printable
from fleetmend.activities.guest.agent.host import NOT_FOUND, HostShell

_MOST_PORTS = 40


def probe(host: HostShell, seconds: float) -> dict[str, Any]:
    """`seconds` is how long nvidia-smi may take."""
    query = host.run("nvidia-smi", "-q", "-x", seconds=seconds)
    # After the query, which is often what makes a broken GPU log its fault.
    log = kernel_log.read_log(host)
    found = smi.read_query(query.text)
    return {
        "boot_id": boot_id(),
        "uptime": _uptime(),
        "as_root": os.geteuid() == 0,
        "has_dcgmi": host.run("dcgmi", script="true", seconds=seconds).status != NOT_FOUND,
        "smi_status": query.status,
        "smi_said": "" if found and not query.errors else query.last_words,
        **found,
        "xids": None if log is None else kernel_log.xids_in(log),
        "ports": _ports(),
        "disks": _disks(host, log),
    }


def boot_id() -> str | None:
    return _read("/proc/sys/kernel/random/boot_id")


def nameplate() -> dict[str, Any]:
    uuid, *serials = (_read(f"/sys/class/dmi/id/{name}") for name in ("product_uuid", "product_serial", "board_serial"))
    return {"boot_id": boot_id(), "uptime": _uptime(), "uuid": uuid, "serials": [*filter(None, serials)]}


def _uptime() -> float | None:
    uptime = _read("/proc/uptime")
    return float(uptime.split()[0]) if uptime else None


def _ports() -> list[dict[str, object]]:
    ports = []
    for port in sorted(Path("/sys/class/infiniband").glob("*/ports/*"))[:_MOST_PORTS]:
        downed = _read(port / "counters/link_downed") or ""
        fields: dict[str, object] = {name: _read(port / name) for name in ("state", "phys_state", "link_layer", "rate")}
        fields.update(name=f"{port.parent.parent.name}/{port.name}", downed=int(downed) if downed.isdigit() else None)
        ports.append(fields)
    return ports


def _disks(host: HostShell, log: str | None) -> list[dict[str, object]]:
    errors = None if log is None else kernel_log.io_errors_in(log)
    return [
        {
            "name": name,
            "state": _read(f"/sys/class/block/{name}/device/state"),
            "io_errors": None if errors is None else errors[name],
        }
        for name in Disks(in_container=host.in_container).local_ssds
    ]


def _read(path: Path | str) -> str | None:
    with suppress(OSError):
        return printable(Path(path).read_text(errors="replace").strip(), 60) or None
    return None
