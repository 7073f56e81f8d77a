"""Choosing the suspects of an experiment, and saying what else to look at where there can be none."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from temporalio import workflow

from fleetmend.activities.providers.activities import ProviderActivities
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.machines import Action, VmQuery
from fleetmend.contracts.workload_requests import SlowWorkload, is_scheduled
from fleetmend.contracts.workloads import Member, SlowJob
from fleetmend.diagnosis import stragglers
from fleetmend.diagnosis.gce import eligibility
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import CallFailed, Diagnosed, Plan, Refused, backup_blockers, call, locate
from fleetmend.workflows.runbooks.stragglers.experiment import Experiment, Suspect
from fleetmend.workflows.runbooks.stragglers.search import Search, find_workload, other_options, search_log
from fleetmend.workflows.runbooks.stragglers.throughput import Throughput


@dataclass(frozen=True, kw_only=True)
class ExperimentPlan(Plan):
    request: SlowWorkload
    search: Search
    suspects: tuple[Suspect, ...]
    throughput: Throughput


async def more_suspects(plan: ExperimentPlan, experiment: Experiment, since: datetime) -> tuple[Suspect, ...]:
    workload = await find_workload(plan.request) if is_scheduled(plan.request.target) else plan.search.workload
    search = await search_log(workload, since, workflow.now())
    more = [
        member for member in search.suspects if all(member.id != suspect.vm.id for suspect in experiment.participants)
    ]
    if search.log.unfinished or not more:
        raise Diagnosed("", f"No more suspects could be found: {search.log.unfinished or 'Google names no other'}.")
    if stragglers.are_too_many(
        len(experiment.participants) + len(more), len(workload.members), current_run().policy.stragglers
    ):
        raise Diagnosed("", f"Google now suspects {stragglers.named(more)} too, which is too many to try.")
    return await inspect_suspects(search, more, [each.suspect for each in experiment.participants])


async def inspect_suspects(
    search: Search, members: Sequence[Member], out_already: Sequence[Suspect] = ()
) -> tuple[Suspect, ...]:
    """Refuses an experiment whose result could not be acted on."""
    run = current_run()
    suspects = []
    for member in members:
        path = f"projects/{search.workload.project}/zones/{member.zone}/instances/{member.name}"
        query = VmQuery(pool=run.policy.pool, target=path)
        found = await call(ProviderActivities.inspect_vms, query, f"Inspect {member.name}")
        if not found or found[0].vm.id != member.id:
            raise Refused("vm_replaced", f"{member.name} has just been deleted or replaced.", "Run this again.")
        if obstacle := eligibility.why_not_reportable(Vm.of(found[0].vm), run.policy.repair, Action.REPORT):
            raise Refused(*obstacle)
        suspects.append(Suspect(await locate(found[0].vm), search.log.suspected[member.id]))
    if why_not := stragglers.why_no_room([each.place.machine for each in (*out_already, *suspects)], run.policy):
        raise Refused(*why_not)
    return tuple(suspects)


async def plan_experiment(request: SlowWorkload, search: Search, suspects: tuple[Suspect, ...]) -> ExperimentPlan:
    run = current_run()
    places, names = [suspect.place for suspect in suspects], stragglers.named(search.suspects)
    summary = f"Google suspects {names}, of {len(search.workload.members)} VMs."
    throughput = Throughput(request)
    blockers = [blocker for place in places for blocker in (*backup_blockers(place.vm), *place.blockers())]
    try:
        summary += await throughput.measure_before(search.since)
    except (CallFailed, Refused) as failure:
        why = f"Its speed (stragglers.speed) cannot be measured, so moving it off {names} would prove nothing."
        blockers.append(Refused(failure.reason, f"{why} {failure.summary}", failure.next_step))
    run.alerts.evidence.append(summary)
    steps = [
        *(place.describe_cordon() for place in places),
        *(place.describe_drain() or f"Ask a person to move the work off {place.vm.name}." for place in places),
        *stragglers.describe_experiment(names, by_query=run.policy.stragglers.has_speed_query),
    ]
    return ExperimentPlan(
        summary=f"{summary} The workload would be moved off, to see whether that helps.",
        steps=tuple(step for step in steps if isinstance(step, str)),
        blockers=tuple(blockers),
        request=request,
        search=search,
        suspects=suspects,
        throughput=throughput,
    )


async def look_elsewhere(
    request: SlowWorkload, workload: SlowJob, branch: stragglers.Branch, suspects: Sequence[str] = ()
) -> Diagnosed:
    metrics, next_step = await other_options(request, workload, suspects)
    current_run().display.details["findings"] = [
        {"kind": branch.reason, "evidence": branch.summary, "fix": branch.next_step}
    ]
    return Diagnosed(branch.reason, f"{branch.summary} {metrics}".strip(), f"{branch.next_step} {next_step}".strip())
