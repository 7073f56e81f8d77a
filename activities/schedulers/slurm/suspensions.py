"""Jobs that are suspended to keep their nodes' VMs, and the other nodes that depend on them."""

from collections.abc import Sequence

from fleetmend.activities.errors import Permanent
from fleetmend.activities.schedulers.slurm.controller import Controller
from fleetmend.activities.schedulers.slurm.jobs import Job, suspended_for
from fleetmend.activities.schedulers.slurm.nodes import SlurmNode
from fleetmend.activities.schedulers.slurm.notes import Note
from fleetmend.activities.schedulers.slurm.power import exposed
from fleetmend.activities.schedulers.slurm.site import read_site
from fleetmend.diagnosis.readiness import is_another_boot


async def suspended_by_us(slurm: Controller, jobs: Sequence[Job]) -> list[Job]:
    """For any node."""
    return suspended_for(await slurm.read_all(), jobs) if any(job.state == "SUSPENDED" for job in jobs) else []


async def _suspended_only_for(slurm: Controller, node: SlurmNode) -> list[Job]:
    if not (jobs := suspended_for([node], await slurm.jobs(node.name))):
        return []
    held = [other for other in await slurm.read_all() if other.cordoned and other.name != node.name]
    return [job for job in jobs if job not in suspended_for(held, jobs)]


async def unsaved(slurm: Controller, node: SlurmNode, jobs: Sequence[Job]) -> list[str]:
    """The nodes that the end of these jobs would leave to power saving too early."""
    if not (jobs := [job for job in jobs if not job.leaving]):
        return []
    nodes = [*await exposed(slurm.client, [node]), *await others_at_risk(slurm, node, jobs)]
    return [each.name for each in nodes if each.is_behind]


async def others_at_risk(slurm: Controller, node: SlurmNode, jobs: Sequence[Job]) -> list[SlurmNode]:
    """The jobs' other nodes that we hold, and whose VMs only the jobs keep."""
    shared = sorted({job.whole_id for job in jobs if job.nodes != "1" or job.id != job.whole_id})
    if not shared or not (await read_site(slurm.client))["SuspendProgram"]:
        return []
    names: set[str] = set()
    for job in shared:
        try:
            names.update(await slurm.nodes_of(job))
        except Permanent as error:
            if error.reason != "unknown_job":
                raise
    names.discard(node.name)
    held = [other for other in await slurm.read_all() if other.name in names and other.cordoned and other.note]
    timed = await exposed(slurm.client, held)
    return [other for other in held if other.ends_with_its_jobs or other in timed]


async def end_suspensions(slurm: Controller, node: SlurmNode, note: Note) -> None:
    """Of the jobs that no other held node needs."""
    if note.suspended and (jobs := await _suspended_only_for(slurm, node)):
        if is_another_boot(note.boot, node.boot_id):
            complaint = await slurm.evict(jobs)  # their processes here are gone
        else:
            ids = ",".join(sorted({job.whole_id for job in jobs}))
            complaint = (await slurm.client.run("scontrol", "resume", ids)).complaint
        if left := await _suspended_only_for(slurm, node):
            raise Permanent(
                "scheduler_error",
                f"Slurm leaves {left[0].name} suspended: {complaint}.",
                fix=f"Run `scontrol resume {left[0].whole_id}` or cancel the job, and release the node again.",
            )
