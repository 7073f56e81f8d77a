"""Reads `squeue`, and says why each job is still on a node."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from fleetmend.activities.schedulers.slurm.client import unreadable
from fleetmend.activities.schedulers.slurm.nodes import SlurmNode
from fleetmend.contracts.nodes import DrainOrder, DrainState, Obstacle, Suspension, Workload

# JobArrayID, like 12_3, because one task's plain id is also the id of its whole array.
FORMAT = "JobArrayID:|,State:|,UserName:|,NumNodes:|,Requeue:|,BatchFlag:|"
LINE = re.compile(
    r"(\d{1,10}(?:[_+]\d{1,10})?)\|([A-Z_]+)\|([^|]+)\|([^|]+)\|(0|[1-9]\d{0,4})\|(0|[1-9]\d{0,4})\|", re.ASCII
)
LEAVING = {"COMPLETING", "STAGE_OUT", "REQUEUED"}
MOST_OBSTACLES = 5


@dataclass(frozen=True)
class Job:
    id: str
    state: str
    user: str
    nodes: str
    requeueable: bool

    @property
    def whole_id(self) -> str:
        """The parts of a heterogeneous job, like 12+1, go only together."""
        return self.id.partition("+")[0]

    @property
    def name(self) -> str:
        size = "" if self.nodes == "1" else f", {self.nodes} nodes"
        part = ", part of a heterogeneous job" if self.id != self.whole_id else ""
        return f"job {self.id} ({self.user}{size}{part})"

    @property
    def leaving(self) -> bool:
        return self.state in LEAVING

    @property
    def bare(self) -> bool:
        return not self.requeueable and not self.leaving

    @property
    def way_out(self) -> str:
        return f"{'scancel' if self.bare else 'scontrol requeue'} {self.whole_id}"

    def as_workload(self) -> Workload:
        return Workload(name=self.name, uid=self.id, bare=self.bare)


def parse_jobs(output: str) -> list[Job]:
    """Bare jobs first, and last those that are leaving."""
    jobs = []
    for line in output.splitlines():
        match = LINE.fullmatch(line.strip())
        if not match:
            raise unreadable(f"squeue printed {line!r}")
        job_id, state, user, nodes, requeue, batch = match.groups()
        jobs.append(Job(job_id, state, user, nodes, requeueable=requeue != "0" and batch != "0"))
    return sorted(jobs, key=lambda job: (not job.bare, job.leaving))


def suspended_for(nodes: Iterable[SlurmNode], jobs: Sequence[Job]) -> list[Job]:
    """Those that we suspended, by the note of any of these nodes."""
    ids = {job for node in nodes if node.note for job in node.note.suspended}
    return [job for job in jobs if job.state == "SUSPENDED" and job.whole_id in ids]


def as_suspensions(jobs: Iterable[Job]) -> tuple[Suspension, ...]:
    return tuple({job.whole_id: Suspension(job=job.whole_id, way_out=job.way_out) for job in jobs}.values())


def forbids_eviction(job: Job, order: DrainOrder) -> bool:
    return order.evict and job.bare and not order.bare


def drain_state(node: SlurmNode, jobs: Sequence[Job], order: DrainOrder, *, refusal: str = "") -> DrainState:
    stilled = suspended_for([node], jobs)
    obstacles = [_obstacle(node, job, order, refusal) for job in jobs if job not in stilled]
    if node.busy and not jobs:
        obstacles.append(
            Obstacle(
                reason="completing" if "COMPLETING" in node.state else "running",
                summary=f"node {node.name} is {'+'.join(sorted(node.state))}, though squeue shows no job on it",
                fix="Wait for its epilog. If PrivateData hides jobs, let the worker's user see them.",
            )
        )
    gravest = tuple(obstacles[:MOST_OBSTACLES])
    return DrainState(remaining=len(obstacles), obstacles=gravest, suspended=as_suspensions(stilled))


def idle_clock(at_risk: str, fix: str) -> Obstacle:
    return Obstacle(
        reason="power_saving",
        summary=f"once its jobs are gone, Slurm's power saving can delete {at_risk}, whose Local SSD has no backup",
        fix=f"{fix} Set that and run this again, or run report-faulty-host, which makes a backup first.",
        hopeless=True,
    )


def _obstacle(node: SlurmNode, job: Job, order: DrainOrder, refusal: str) -> Obstacle:
    if forbids_eviction(job, order):
        return Obstacle(
            reason="bare_job",
            summary=f"{job.name} cannot be requeued",
            fix="Set the pool's `drain.bare: true` to cancel such jobs, or `drain.how: wait` to let them finish.",
            hopeless=True,
        )
    if job.leaving:
        silent = ", and slurmd does not respond" if "NOT_RESPONDING" in node.state else ""
        return Obstacle(
            reason="completing",
            summary=f"{job.name} is still completing{silent}",
            fix=f"Check slurmd on {node.name}, and look there for a hung epilog or a process that cannot be killed.",
        )
    if node.ends_with_its_jobs and not order.evict:
        return Obstacle(
            reason="powers_down_when_idle",
            summary=f"Slurm powers {node.name} down as soon as {job.name} ends, which leaves no VM to repair",
            fix="Set the pool's `drain.how: evict`, which suspends the job to keep the VM, and run this again.",
            hopeless=True,
        )
    return Obstacle(
        reason="suspended" if job.state in ("SUSPENDED", "STOPPED") else "running",
        summary=f"{job.name} is still {job.state.lower()}" + (f" (Slurm says: {refusal})" if refusal else ""),
        fix=f"Let it finish, or end it with `{job.way_out}`.",
    )
