"""Which nodes power saving can take from under a run. Only a job on a node, running or suspended, then keeps its VM."""

import re
from collections.abc import Sequence

from fleetmend.activities.schedulers.slurm.client import SlurmClient
from fleetmend.activities.schedulers.slurm.nodes import SlurmNode
from fleetmend.activities.schedulers.slurm.site import Site, read_site, spared_nodes

_NEVER = ("INFINITE", "NONE")


async def exposed(client: SlurmClient, nodes: Sequence[SlurmNode]) -> list[SlurmNode]:
    """Our own entry in SuspendExcNodes counts only where it outlasts a reconfigure."""
    if not nodes or not (site := await read_site(client)).exposes_held_nodes:
        return []
    listed = await spared_nodes(client, site)
    if not (nodes := [node for node in nodes if node.name not in listed or (node.note and node.note.spared)]):
        return []
    shown = (await client.run("scontrol", "--all", "--oneliner", "show", "partitions")).require()
    times = dict(re.findall(r"^PartitionName=(\S+) .* SuspendTime=(\d+|INFINITE)\b", shown, re.MULTILINE))
    return [node for node in nodes if _times_out(node, site, times)]


def _times_out(node: SlurmNode, site: Site, times: dict[str, str]) -> bool:
    if node.partitions & set(site["SuspendExcParts"].split(",")):
        return False
    if node.suspend_time:
        return node.suspend_time not in _NEVER
    # The longest of its partitions' times holds, or else the cluster's.
    set_for_it = [times[name] for name in node.partitions if name in times] or [site["SuspendTime"]]
    return not any(time in _NEVER for time in set_for_it)
