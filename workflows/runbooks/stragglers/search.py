"""Finding a workload's VMs and asking Google which of them straggle. It only reads."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from temporalio import workflow

from fleetmend.activities.workloads import WorkloadActivities
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.workload_requests import SlowWorkload
from fleetmend.contracts.workloads import LogFindings, LogSearch, Member, SlowJob, SpeedQuery, WorkloadQuery
from fleetmend.diagnosis import stragglers
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import CallFailed, Phase, Refused, call

_MOST_SEARCHES = 3
_MOST_LISTED = 200


@dataclass(frozen=True)
class Search:
    workload: SlowJob
    log: LogFindings
    since: datetime
    until: datetime
    waited: bool = False
    """Whether new VMs have been given their time."""

    @property
    def suspects(self) -> list[Member]:
        return stragglers.suspects_in(self.workload, self.log)

    @property
    def branch(self) -> stragglers.Branch | None:
        return stragglers.branch_for(
            self.workload, self.log, current_run().policy.stragglers, self.since, self.until, waited=self.waited
        )


async def find_workload(request: SlowWorkload) -> SlowJob:
    """Also settles the run's pool."""
    run, found, failures = current_run(), [], []
    for policy in (policy for policy in run.candidates if not (policy.is_nico or policy.is_ascend)):
        query = WorkloadQuery(pool=policy.pool, target=request.target)
        try:
            found.append((policy, await call(WorkloadActivities.find_workload, query, "Find the VMs", policy=policy)))
        except CallFailed as failure:
            failures.append(failure)
    whole = [(policy, workload) for policy, workload in found if workload.members and not workload.unknown]
    if len(whole) > 1:
        pools = " or ".join(policy.pool for policy, _ in whole)
        raise Refused("ambiguous_target", f"{request.subject} could be in pool {pools}.", "Name the pool.")
    if whole:
        run.settle_on(whole[0][0])
        run.display.details["vms"] = len(whole[0][1].members)
        return whole[0][1]
    if unknown := min((workload.unknown for _, workload in found if workload.unknown), key=len, default=()):
        more = f" and {len(unknown) - 5} more" if len(unknown) > 5 else ""
        summary = f"There is no VM {', '.join(unknown[:5])}{more}."
        raise Refused("vm_not_found", summary, "Check the names. A workload's VMs must all be in one pool.")
    raise (
        failures[0]
        if failures
        else Refused(
            "empty_workload", f"{request.subject} runs on no VM.", "Check that it is running, or name its VMs."
        )
    )


async def search_log(workload: SlowJob, since: datetime, until: datetime) -> Search:
    run = current_run()
    run.display.show(Phase.ASSESSING, f"Searching the straggler log for {len(workload.members)} VMs.")
    ids = tuple(member.id for member in workload.members)
    search = LogSearch(pool=run.policy.pool, project=workload.project, instance_ids=ids, since=since, until=until)
    for tries_left in reversed(range(_MOST_SEARCHES)):
        log = await call(WorkloadActivities.search_straggler_log, search, "Search the straggler log")
        if not (log.unfinished and log.worth_retrying and tries_left):
            break
        await workflow.sleep(run.policy.waits.quota_retry, summary="Wait for Cloud Logging's quota")
    found = Search(workload, log, since, until)
    names = [*run.display.details.get("suspects", ()), *(member.name for member in found.suspects)]
    run.display.details |= {"suspects": [*dict.fromkeys(names)], "log_filter": log.filter}
    latencies = {m.name: log.latency_ms[m.id] for m in found.suspects[:_MOST_LISTED] if m.id in log.latency_ms}
    run.display.details["latency_ms"] = run.display.details.get("latency_ms", {}) | latencies
    return found


async def search_once_warm(workload: SlowJob, since: datetime, until: datetime, *, to_now: bool) -> Search:
    """An empty log says nothing of VMs that have only just started."""
    run, found = current_run(), await search_log(workload, since, until)
    left = stragglers.still_warming_up(workload, workflow.now()) / run.policy.speedup
    if not (left and to_now and found.log.has_entries is False):
        return found
    run.display.show(Phase.ASSESSING, f"The VMs are new, and detection takes 10 minutes. Waiting {spoken(left)}.")
    await workflow.sleep(left, summary="Wait for detection to begin")
    return replace(await search_log(workload, since, workflow.now()), waited=True)


async def other_options(request: SlowWorkload, workload: SlowJob, suspects: Sequence[str]) -> tuple[str, str]:
    """What the per-node queries show, and the next step."""
    run, said, odd = current_run(), "", list[str]()
    if run.policy.stragglers.has_node_queries:
        query = SpeedQuery(pool=run.policy.pool, variables=request.variables, start=workflow.now(), end=workflow.now())
        try:
            answers = await call(WorkloadActivities.read_node_queries, query, "Read the per-node metrics")
            said, far = stragglers.judge_node_metrics(workload, answers)
        except CallFailed as failure:
            said, far = f"The per-node metrics could not be read: {failure.summary}", {}
        run.display.details["outliers"], odd = far, [name for names in far.values() for name in names]
    first = [*suspects[:_MOST_LISTED], *odd]
    return said, stragglers.other_options(workload, first, on_kubernetes=run.policy.scheduler == "kubernetes")
