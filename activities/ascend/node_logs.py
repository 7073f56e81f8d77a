"""Fetches the end of a node's result log through its NodeD pod."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from fleetmend.activities.errors import Permanent
from fleetmend.activities.schedulers.kubernetes.client import KubeApi
from fleetmend.diagnosis.pingmesh.daemons import Daemon

RESULTS = "/user/mind-cluster/pingmesh"
START_WITHIN = 5.0
"""A node that has just died still counts as Ready for most of a minute, and its kubelet says nothing."""

# Prints the node's clock and the log's mtime, then the last $2 bytes, of which the first may be the newest backup's.
# The log is held open, so that a rotation in between loses nothing. Backups are named by UTC, so they sort by age.
_TAIL = """
[ -f "$1.log" ] || { echo absent; exit 0; }
exec 3< "$1.log"
size=$(stat -L -c %s /dev/fd/3)
echo "$(date +%s) $(stat -L -c %Y /dev/fd/3)"
for backup in "$1"-????-??-??T??-??-??.???.log; do :; done
if [ "$size" -lt "$2" ] && [ -f "$backup" ]; then tail -c "$(($2 - size))" "$backup"; fi
tail -c "$2" <&3
"""


@dataclass(frozen=True)
class Tail:
    data: bytes
    written_at: datetime
    """By our clock: only the log's age is taken from the node, whose clock and time zone may be anything."""


async def tail_log(api: KubeApi, pod: Daemon, size: int) -> Tail:
    argv = ["sh", "-ec", _TAIL, "sh", f"{RESULTS}/{pod.node}", str(size)]
    output = await api.exec(pod.namespace, pod.name, pod.container, argv, start_within=START_WITHIN)
    first, _, data = output.partition(b"\n")
    try:
        clock, modified = map(int, first.split())
    except ValueError:
        problem = "does not exist" if first == b"absent" else "could not be dated"
        message = f"{RESULTS}/{pod.node}.log {problem} in pod {pod.namespace}/{pod.name}."
        raise Permanent("no_results", message, fix="Run `fleetmend pingmesh check`.") from None
    return Tail(data, datetime.now(UTC) - timedelta(seconds=max(0, clock - modified)))
