"""Our mark as a drain reason. A node has one reason, so whoever wrote it owns the drain."""

import re
from datetime import UTC, datetime
from urllib.parse import quote, unquote

from fleetmend.contracts.nodes import Mark, NodePhase

# What slurmctld writes by itself about a node that went away or came back. It adds these to a reason after " : ".
AUTOMATIC = (
    "Not responding",
    "Node unexpectedly rebooted",
    "ResumeTimeout reached",
    "reboot issued",
    "reboot timed out",
)
TOOLKIT_REPORTS = ("PERFORMANCE", "SDC", "XID", "unspecified")
OURS = re.compile(rf"fleetmend: ({'|'.join(NodePhase)}) hold=(\S+) run=(\S+)(?: since=(\S+))?")


def write_mark(mark: Mark) -> str:
    """Never one of the bare words, such as XID, on which Cluster Toolkit reports the host itself."""
    hold, run = (quote(name, safe="/:") for name in (mark.hold_id, mark.run_id))
    since = f" since={mark.since.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}" if mark.since else ""
    return f"fleetmend: {mark.phase} hold={hold} run={run}{since}"


def read_mark(reason: str) -> Mark | None:
    """None if anyone has added to it, since resuming would then discard what they had to say."""
    first, *added = reason.split(" : ")
    match = OURS.fullmatch(first)
    if not match or not all(part in AUTOMATIC for part in added):
        return None
    phase, hold, run, since = match.groups()
    try:
        when = datetime.strptime(since, "%Y-%m-%dT%H:%M:%S%z") if since else None
    except ValueError:
        return None
    return Mark(hold_id=unquote(hold), run_id=unquote(run), phase=NodePhase(phase), since=when)


def is_automatic(reason: str) -> bool:
    return all(part in AUTOMATIC for part in reason.split(" : "))
