"""Saving what a reset, a restart or a repair would erase. The quick things come first, in case time runs out."""

from __future__ import annotations

from typing import Any

from fleetmend.activities.guest.agent import kernel_log, preflight
from fleetmend.activities.guest.agent.disks import Disks
from fleetmend.activities.guest.agent.host import NOT_FOUND, HostShell
from fleetmend.activities.guest.agent.spec import Spec
from fleetmend.activities.guest.agent.store import Store

_BUG_REPORT = "nvidia-bug-report.log.gz"
_IN_A_FOLDER_OF_ITS_OWN = f"""
folder=$(mktemp -d) && cd "$folder" || exit 1
"$0" "$@" >&2
cat {_BUG_REPORT}; status=$?
cd / && rm -rf "$folder"
exit $status
"""


def save_evidence(spec: Spec, store: Store, order: dict[str, Any]) -> dict[str, object]:
    host = HostShell(in_container=spec.in_container)
    preflight.check_destination(spec, Disks(in_container=spec.in_container))
    store.examine(write=True)
    store.keep("probe.json", order["case"].encode())
    if order.get("events"):
        store.keep("bmc.log", order["events"].encode())
    missing = []
    if (log := kernel_log.read_log(host)) is None:
        missing.append("the kernel log could not be read")
    else:
        store.keep("kernel.log", log.encode())
    flags = ("--safe-mode", "--extra-system-data") if order["hangs"] else ()
    ran = host.run("nvidia-bug-report.sh", *flags, seconds=order["seconds"], script=_IN_A_FOLDER_OF_ITS_OWN)
    if ran.status == 0:
        store.keep(_BUG_REPORT, ran.output)
    else:
        why = {None: "ran out of time", NOT_FOUND: "is not installed"}.get(ran.status, f"failed ({ran.last_words})")
        missing.append(f"nvidia-bug-report.sh {why}")
    return {"missing": missing}
