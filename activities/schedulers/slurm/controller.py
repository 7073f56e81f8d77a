"""The reads and writes of nodes and jobs that the other modules are made of."""

import re
from collections.abc import Sequence

from fleetmend.activities.errors import Permanent
from fleetmend.activities.schedulers.protocol import require_ours
from fleetmend.activities.schedulers.slurm.client import SlurmClient, unreadable
from fleetmend.activities.schedulers.slurm.jobs import FORMAT, LEAVING, Job, parse_jobs
from fleetmend.activities.schedulers.slurm.nodes import SlurmNode, is_one_node, parse_hostnames, parse_nodes
from fleetmend.config.slurm import SlurmSettings
from fleetmend.contracts.nodes import Claim, Node

_JOB_ID = re.compile(r"[1-9][0-9]{0,8}(?:[_+][0-9]{1,9})?")
_PLACEMENT = re.compile(r"([A-Z_]+)\|(\w[\w.,\[\]-]*)?\|")


class Controller:
    def __init__(self, settings: SlurmSettings, timeout: float) -> None:
        self.client = SlurmClient(settings, timeout)
        self.opt_out_feature = settings.opt_out_feature
        self._checks = settings.health_check_reasons

    async def read(self, name: str) -> SlurmNode | None:
        if not is_one_node(name):
            return None
        reply = await self.client.run("scontrol", "--all", "show", "node", name)
        if f"Node {name} not found" in (reply.output + reply.errors).splitlines():
            return None
        found = parse_nodes(reply.require(), self._checks, only_one=True)
        return next((node for node in found if node.name == name), None)

    async def read_all(self) -> list[SlurmNode]:
        return parse_nodes((await self.client.run("scontrol", "--all", "show", "nodes")).require(), self._checks)

    async def read_ours(self, claim: Claim) -> SlurmNode:
        return self.ours(claim, await self.read(claim.node))

    def ours(self, claim: Claim, node: SlurmNode | None) -> SlurmNode:
        require_ours(claim, self.describe(node) if node else None)
        assert node is not None
        return node

    def describe(self, node: SlurmNode) -> Node:
        return node.as_node(self.opt_out_feature)

    async def update(self, name: str, *changes: str) -> None:
        (await self.client.run("scontrol", "update", f"NodeName={name}", *changes)).require()

    async def jobs(self, name: str) -> list[Job]:
        reply = await self.client.run("squeue", "--all", "--noheader", f"--nodelist={name}", f"--Format={FORMAT}")
        return parse_jobs(reply.require())

    async def nodes_of(self, workload: str) -> list[str]:
        fix = "Take the id from `squeue`. For a job that has ended, list its VMs."
        unknown = Permanent("unknown_job", f"Slurm has no job {workload[:200]}.", fix=fix)
        if not _JOB_ID.fullmatch(workload):
            raise unknown
        reply = await self.client.run("squeue", "--all", "--noheader", f"--jobs={workload}", "--format=%T|%N|")
        if "Invalid job id" in reply.errors:
            raise unknown
        lists = []
        # An array or a heterogeneous job has a line for each part.
        for line in reply.require().split():
            if not (part := _PLACEMENT.fullmatch(line)):
                raise unreadable(f"squeue printed {line!r}")
            if part[2] and part[1] not in LEAVING:
                lists.append(part[2])
        if not lists:
            return []
        reply = await self.client.run("scontrol", "show", "hostnames", ",".join(lists))
        return sorted(parse_hostnames(reply.require()))

    async def evict(self, jobs: Sequence[Job]) -> str:
        """Returns Slurm's complaint, if any. A job may have just ended, so only the next look tells what happened."""
        cancel = sorted({job.whole_id for job in jobs if job.bare})
        requeue = sorted({job.whole_id for job in jobs}.difference(cancel))
        replies = []
        if requeue:
            # Without Incomplete, a job that has just finished would be run again.
            replies.append(await self.client.run("scontrol", "requeue", "Incomplete", ",".join(requeue)))
        if cancel:
            replies.append(await self.client.run("scancel", *cancel))
        return "; ".join(reply.complaint for reply in replies if not reply.ok)
