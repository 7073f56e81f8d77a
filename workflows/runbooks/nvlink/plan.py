"""Whether a domain or a site needs watching, and the diagnosis if not."""

from dataclasses import dataclass

from temporalio import workflow

from fleetmend.activities.providers.nico.partitions import PartitionActivities
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.nico import NVLINK_SOURCE, NicoQuery
from fleetmend.contracts.nico_requests import is_machine_id
from fleetmend.contracts.nvlink import DOMAIN_MEMO, Domain, SiteSurvey
from fleetmend.diagnosis.nico.partitions_findings import sum_up
from fleetmend.diagnosis.nico.partitions_watch import next_move
from fleetmend.diagnosis.nico.partitions_wording import describe_watches, diagnose_domain, diagnose_site, sum_up_site
from fleetmend.workflows.engine.children import MOST_NEW_RUNS, has_own_worker
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import Diagnosed, Plan, Purpose, Refused, call
from fleetmend.workflows.maintenance.lease import counted_with_no_run
from fleetmend.workflows.maintenance.place import guards_objection
from fleetmend.workflows.runbooks.nico.site import find_host
from fleetmend.workflows.runbooks.nvlink.holds import hold_on_domain
from fleetmend.workflows.runbooks.nvlink.watch import DomainWatch


@dataclass(frozen=True, kw_only=True)
class WatchPlan(Plan):
    watching: DomainWatch
    counted_already: bool


@dataclass(frozen=True, kw_only=True)
class SweepPlan(Plan):
    survey: SiteSurvey


async def find_domain(target: str) -> Domain:
    run = current_run()
    if is_machine_id(target):
        if (placed := await find_host(target)) is None:
            raise Refused("not_found", f"NICo has no machine {target}.", "`nico-admin-cli machine show` lists them.")
        if placed.host.nvlink_domain is None:
            summary = f"NICo names no NVLink domain for {target}."
            raise Refused(
                "no_nvlink_domain", summary, f"If it should have one, `fleetmend run diagnose-nico {target}`."
            )
        target = placed.host.nvlink_domain
    domain: Domain | None = workflow.memo_value(DOMAIN_MEMO, None, type_hint=Domain)
    for policy in run.candidates:
        query = NicoQuery(pool=policy.pool, target=target)
        find = PartitionActivities.find_nvlink_domain
        if domain := domain or await call(find, query, "Find the domain's hosts", policy=policy):
            run.settle_on(policy)
            run.target = domain.id
            return domain
    summary = f"No host is in the NVLink domain {target}."
    raise Refused("not_found", summary, "Give a machine id, or no target to check every domain.")


async def plan_watch(watching: DomainWatch) -> WatchPlan:
    run = current_run()
    domain, look = watching.domain, watching.look
    move = next_move(look.watch, look.reading)
    steps = [f"Hold {host} against allocation, under {NVLINK_SOURCE}." for host in move.hold]
    steps += [f"Lift the hold on {host}." for host in move.lift]
    counted_already = False
    if run.mode is Mode.OBSERVE:
        if not steps:
            raise diagnosis_of(watching)
        run.display.details["would_hold"] = sorted(move.hold)
        hold = hold_on_domain(domain, look, move.hold, Purpose.DISRUPT)
        if move.hold and (objection := await guards_objection(hold)):
            steps.insert(0, objection)
    elif not (counted_already := domain.id in await counted_with_no_run()) and move.done:
        raise diagnosis_of(watching)
    if not move.lift:
        steps.append("Tell the fabric's owner, watch, and lift the holds on recovery.")
    return WatchPlan(
        summary=sum_up(look.reading), steps=tuple(steps), watching=watching, counted_already=counted_already
    )


def diagnosis_of(watching: DomainWatch, more: str = "") -> Diagnosed:
    return Diagnosed(*diagnose_domain(watching.look, more), watching.fix)


def plan_sweep(survey: SiteSurvey) -> SweepPlan:
    run = current_run()
    to_act = [troubled for troubled in survey.troubled if troubled.to_hold or troubled.held][:MOST_NEW_RUNS]
    if not (to_act if run.mode is Mode.OBSERVE else survey.troubled):
        raise sum_up_sweep(survey)
    if run.mode is Mode.OBSERVE:
        run.display.details["would_hold"] = [host for troubled in to_act for host in troubled.to_hold]
    return SweepPlan(summary=sum_up_site(survey), steps=describe_watches(to_act), survey=survey)


def sum_up_sweep(survey: SiteSurvey, runs: int = 0, started: int = 0) -> Diagnosed:
    return Diagnosed(*diagnose_site(survey, runs, started, served_alone=has_own_worker()))
