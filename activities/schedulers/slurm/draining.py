"""Emptying a held node of its jobs, or suspending them where their end would cost a VM."""

from collections.abc import Sequence

from fleetmend.activities.schedulers.slurm.controller import Controller
from fleetmend.activities.schedulers.slurm.holds import hold
from fleetmend.activities.schedulers.slurm.jobs import (
    Job,
    as_suspensions,
    drain_state,
    forbids_eviction,
    idle_clock,
    suspended_for,
)
from fleetmend.activities.schedulers.slurm.power import power_saving_risk
from fleetmend.activities.schedulers.slurm.site import read_site
from fleetmend.activities.schedulers.slurm.suspensions import others_at_risk, suspended_by_us, unsaved
from fleetmend.contracts.node_work import SharedJobs
from fleetmend.contracts.nodes import MOST_WORKLOADS, Claim, DrainOrder, DrainState, NodePhase, Workloads
from fleetmend.contracts.text import some


async def workloads(slurm: Controller, name: str) -> Workloads:
    if (node := await slurm.read(name)) is None:
        return Workloads()
    jobs = await slurm.jobs(name)
    to_suspend = [job for job in jobs if node.ends_with_its_jobs and not job.leaving]
    return Workloads(
        total=len(jobs),
        listed=tuple(job.as_workload() for job in jobs[:MOST_WORKLOADS]),
        to_suspend=as_suspensions(to_suspend),
        suspended=as_suspensions(await suspended_by_us(slurm, jobs)),
        caveat="" if to_suspend else await power_saving_risk(slurm, node, jobs),
    )


async def drain(
    slurm: Controller, order: DrainOrder, *, has_local_ssd: bool = False, backs_up: bool = False
) -> DrainState:
    """Never starts the idle clock of power saving on a Local SSD that has no backup."""
    # The node is checked again after squeue, which can be slow on a large cluster.
    node = await slurm.read_ours(order.claim)
    jobs = await slurm.jobs(order.claim.node)
    at_risk = await unsaved(slurm, node, jobs) if order.evict and has_local_ssd else []
    node = await slurm.read_ours(order.claim)
    staying = [job for job in jobs if not job.leaving and job not in suspended_for([node], jobs)]
    refusal = ""
    if order.evict and staying and not any(forbids_eviction(job, order) for job in staying):
        if at_risk and not (backs_up or node.ends_with_its_jobs):
            obstacle = idle_clock(some(at_risk), (await read_site(slurm.client)).power_saving_fix)
            return DrainState(remaining=len(staying), obstacles=(obstacle,))
        keeps_jobs = node.ends_with_its_jobs or at_risk
        refusal = await (_suspend(slurm, order.claim, staying) if keeps_jobs else slurm.evict(staying))
        jobs = await slurm.jobs(node.name)
        node = await slurm.read_ours(order.claim)
    if not jobs and node.note:
        # Its idle time counts from now, and the wait may have outlasted its place in SuspendExcNodes.
        node = await hold(slurm, order.claim, node.note.mark.phase)
    return drain_state(node, jobs, order, refusal=refusal)


async def declare_ready(slurm: Controller, claim: Claim) -> SharedJobs:
    """Tells the runs on its jobs' other nodes. The last to do so requeues the jobs, unless VMs end with them."""
    node = await hold(slurm, claim, NodePhase.DRAINING, ready=True)
    jobs = suspended_for([node], await slurm.jobs(node.name))
    others = await others_at_risk(slurm, node, jobs)
    if jobs and not any(each.is_behind or each.ends_with_its_jobs for each in (node, *others)):
        await slurm.evict(jobs)
    return await shared_jobs(slurm, claim)


async def shared_jobs(slurm: Controller, claim: Claim) -> SharedJobs:
    jobs = suspended_for([node := await slurm.read_ours(claim)], await slurm.jobs(claim.node))
    behind = tuple(other.name for other in await others_at_risk(slurm, node, jobs) if other.is_behind)
    return SharedJobs(suspended=as_suspensions(jobs), behind=behind)


async def _suspend(slurm: Controller, claim: Claim, jobs: Sequence[Job]) -> str:
    """In place of a requeue, which would delete the VM. Slurm requeues them itself once the VM stops."""
    ids = sorted({job.whole_id for job in jobs if job.state == "RUNNING"})
    shared = [job.whole_id for job in await suspended_by_us(slurm, jobs)]
    if ids or shared:
        await hold(slurm, claim, NodePhase.DRAINING, suspending=[*ids, *shared])
    if not ids:
        return ""
    reply = await slurm.client.run("scontrol", "suspend", ",".join(ids))
    return "" if reply.ok else reply.complaint
