"""Which nodes power saving can take from under a run, and sparing them in SuspendExcNodes.

Where that cannot be relied on, only a job on a node, running or suspended, keeps its VM.
"""

import contextlib
import logging
import re
from collections.abc import Sequence

from fleetmend.activities.errors import AdapterError
from fleetmend.activities.schedulers.slurm.client import SlurmClient
from fleetmend.activities.schedulers.slurm.controller import Controller
from fleetmend.activities.schedulers.slurm.jobs import Job
from fleetmend.activities.schedulers.slurm.nodes import SlurmNode
from fleetmend.activities.schedulers.slurm.site import Site, read_site, spared_nodes

_log = logging.getLogger(__name__)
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


async def keep_spared(slurm: Controller, node: SlurmNode) -> None:
    if node.cordoned and node.note and node.note.spared:
        try:
            await _spare_again(slurm, node.name)
        except AdapterError as error:
            _log.warning("Node %s may be missing from SuspendExcNodes: %s", node.name, error)


async def keep_all_spared(slurm: Controller, nodes: Sequence[SlurmNode]) -> None:
    """The list is read once, and only a node that is missing from it costs calls of its own."""
    if spared := [node for node in nodes if node.cordoned and node.note and node.note.spared]:
        with contextlib.suppress(AdapterError):  # each node then tries, and says what is wrong
            listed = await spared_nodes(slurm.client, await read_site(slurm.client))
            spared = [node for node in spared if node.name not in listed]
        for node in spared:
            await keep_spared(slurm, node)


async def _spare_again(slurm: Controller, name: str) -> None:
    if await needs_sparing(slurm, await read_site(slurm.client), name):
        await start_sparing(slurm, name)
        # It may have been given back meanwhile.
        if not ((node := await slurm.read(name)) and node.note and node.note.spared):
            await stop_sparing(slurm, name)


async def needs_sparing(slurm: Controller, site: Site, name: str) -> bool:
    return site.powers_down_drained_nodes and site.can_spare and name not in await spared_nodes(slurm.client, site)


async def start_sparing(slurm: Controller, name: str) -> None:
    (await slurm.client.run("scontrol", "update", f"SuspendExcNodes+={name}")).require()


async def stop_sparing(slurm: Controller, name: str) -> None:
    site = await read_site(slurm.client)
    if site.can_spare and name in await spared_nodes(slurm.client, site):
        (await slurm.client.run("scontrol", "update", f"SuspendExcNodes-={name}")).require()


async def power_saving_risk(slurm: Controller, node: SlurmNode, jobs: Sequence[Job]) -> str:
    if not await exposed(slurm.client, [node]):
        return ""
    return (await read_site(slurm.client)).power_saving_risk(node.name, has_jobs=bool(jobs))
