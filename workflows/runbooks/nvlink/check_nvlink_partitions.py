"""The runbook `check-nvlink-partitions`: judge each partition by its mode. It never edits one."""

from dataclasses import dataclass
from typing import Any

from temporalio import workflow

from fleetmend.activities.providers.nico.partitions import PartitionActivities
from fleetmend.contracts.durations import spoken
from fleetmend.contracts.guard import Purpose
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.nico import NVLINK_SOURCE, NicoQuery
from fleetmend.contracts.nico_requests import NvlinkCheck, is_machine_id
from fleetmend.contracts.nvlink import DOMAIN_MEMO, Condition, Domain, SiteSurvey
from fleetmend.contracts.results import Outcome, Result
from fleetmend.contracts.text import counted
from fleetmend.diagnosis.nico.partitions_findings import findings_of, sum_up
from fleetmend.diagnosis.nico.partitions_watch import is_clear, next_move, worst
from fleetmend.workflows.engine.base import Runbook
from fleetmend.workflows.engine.calls import call
from fleetmend.workflows.engine.children import MOST_NEW_RUNS, has_own_worker
from fleetmend.workflows.engine.ends import NeedsHuman, Refused
from fleetmend.workflows.engine.plans import Plan
from fleetmend.workflows.maintenance.lease import counted_with_no_run
from fleetmend.workflows.maintenance.place import guards_objection
from fleetmend.workflows.runbooks.nico.site import find_host, require_one_site
from fleetmend.workflows.runbooks.nvlink.holds import guarded_domain
from fleetmend.workflows.runbooks.nvlink.sweep import start_watches, survey_site
from fleetmend.workflows.runbooks.nvlink.watch import STILL_UNHEALTHY, DomainWatch


@dataclass(frozen=True, kw_only=True)
class WatchPlan(Plan):
    watching: DomainWatch
    counted_already: bool


@dataclass(frozen=True, kw_only=True)
class SweepPlan(Plan):
    survey: SiteSurvey


@workflow.defn(name=NvlinkCheck.runbook)
class CheckNvlinkPartitions(Runbook[NvlinkCheck, WatchPlan | SweepPlan]):
    request_model = NvlinkCheck

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: NvlinkCheck) -> WatchPlan | SweepPlan | Result:
        if not request.target:
            require_one_site()
            return self._plan_sweep(await survey_site())
        watching = DomainWatch(await self._find_domain(request.target))
        await watching.take_first_row()
        return await self._plan_watch(watching)

    async def carry_out(self, plan: WatchPlan | SweepPlan) -> Result:
        if isinstance(plan, SweepPlan):
            return self._swept(plan.survey, *await start_watches(plan.survey))
        watching = plan.watching
        over = await watching.see_through(counted_already=plan.counted_already)
        watch, state = watching.look.watch, sum_up(watching.look.reading)
        watched = f"It was watched for {spoken(self.policy.waits.partition)}."
        if watch.held or worst(watch) is Condition.UNHEALTHY:
            raise NeedsHuman(STILL_UNHEALTHY, f"{state} {watched}", watching.fix)
        if watch.was_down:
            lifted = f"Holds lifted: {len(watching.holds.lifted)}."
            summary = f"The domain has recovered. {state} {lifted}"
            return self.result(Outcome.REPAIRED, "partition_recovered", summary, watching.fix)
        if over and watch.told:
            return self.result(Outcome.DIAGNOSED, "partition_recovered", f"The domain has recovered. {state}")
        return self._diagnosed(watching, "" if over else watched)

    async def _find_domain(self, target: str) -> Domain:
        if is_machine_id(target):
            if (placed := await find_host(target)) is None:
                raise Refused(
                    "not_found", f"NICo has no machine {target}.", "`nico-admin-cli machine show` lists them."
                )
            if placed.host.nvlink_domain is None:
                summary = f"NICo names no NVLink domain for {target}."
                raise Refused(
                    "no_nvlink_domain", summary, f"If it should have one, `fleetmend run diagnose-nico {target}`."
                )
            target = placed.host.nvlink_domain
        domain: Domain | None = workflow.memo_value(DOMAIN_MEMO, None, type_hint=Domain)
        for policy in self.candidates:
            query = NicoQuery(pool=policy.pool, target=target)
            find = PartitionActivities.find_nvlink_domain
            if domain := domain or await call(find, query, "Find the domain's hosts", policy=policy):
                self.settle_on(policy)
                self.board.set(target=domain.id)
                return domain
        summary = f"No host is in the NVLink domain {target}."
        raise Refused("not_found", summary, "Give a machine id, or no target to check every domain.")

    async def _plan_watch(self, watching: DomainWatch) -> WatchPlan | Result:
        domain, look = watching.domain, watching.look
        move = next_move(look.watch, look.reading)
        steps = [f"Hold {host} against allocation, under {NVLINK_SOURCE}." for host in move.hold]
        steps += [f"Lift the hold on {host}." for host in move.lift]
        counted_already = False
        if self.mode is Mode.OBSERVE:
            if not steps:
                return self._diagnosed(watching)
            self.board.details["would_hold"] = sorted(move.hold)
            guarded = guarded_domain(domain, look, move.hold, Purpose.DISRUPT)
            if move.hold and (objection := await guards_objection(guarded)):
                steps.insert(0, objection)
        elif not (counted_already := domain.id in await counted_with_no_run()) and move.done:
            return self._diagnosed(watching)
        if not move.lift:
            steps.append("Tell the fabric's owner, watch, and lift the holds on recovery.")
        return WatchPlan(
            summary=sum_up(look.reading), steps=tuple(steps), watching=watching, counted_already=counted_already
        )

    def _diagnosed(self, watching: DomainWatch, more: str = "") -> Result:
        watch, reading = watching.look.watch, watching.look.reading
        belief = worst(watch)
        if belief is Condition.UNKNOWN:
            reason, more = "readings_disagree", f"No {watch.needed} readings in a row agreed. {more}"
        elif belief is not None:
            reason = f"partition_{belief}"
        elif not is_clear(reading):
            reason = reading.blind.reason if reading.blind else "health_unknown"
        else:
            reason = "gpus_ailing" if findings_of([reading]) else "healthy"
        gpus = [finding.evidence for finding in findings_of([reading]) if finding.kind == "nvlink_gpus_ailing"]
        return self.result(Outcome.DIAGNOSED, reason, " ".join([sum_up(reading), *gpus, more]).strip(), watching.fix)

    def _plan_sweep(self, survey: SiteSurvey) -> SweepPlan | Result:
        to_act = [troubled for troubled in survey.troubled if troubled.to_hold or troubled.held][:MOST_NEW_RUNS]
        if not (to_act if self.mode is Mode.OBSERVE else survey.troubled):
            return self._swept(survey)
        if self.mode is Mode.OBSERVE:
            self.board.details["would_hold"] = [host for troubled in to_act for host in troubled.to_hold]
        steps = [
            f"Watch domain {troubled.domain.id}"
            + (f"; once confirmed, hold {counted(len(troubled.to_hold), 'free host')}" if troubled.to_hold else "")
            + (f"; on recovery, lift {counted(len(troubled.held), 'earlier hold')}." if troubled.held else ".")
            for troubled in to_act
        ]
        return SweepPlan(summary=_sum_up_site(survey), steps=tuple(steps), survey=survey)

    def _swept(self, survey: SiteSurvey, started: int = 0, left: int = 0) -> Result:
        summary, next_step = _sum_up_site(survey), next((finding.fix for finding in survey.findings), "")
        if runs := self.board.details.get("runs"):
            summary += f" Domains with a run of their own: {len(runs)}, of which {started} new."
            summary += f" Left for the next sweep: {left}." if left else ""
            next_step += (
                " No other worker can serve the new runs, so they were stopped. Their holds stay: "
                "run this again after the repair, and it lifts them."
                if started and has_own_worker()
                else " Those runs need a worker: keep `fleetmend worker` running. `fleetmend status` lists them."
            )
        return self.result(Outcome.DIAGNOSED, "findings" if survey.findings else "healthy", summary, next_step.strip())


def _sum_up_site(survey: SiteSurvey) -> str:
    if not survey.domains:
        return "No host of this site is in an NVLink domain."
    read = f"Read {counted(survey.total, 'partition')} in {counted(survey.domains - survey.unread, 'domain')}"
    unread = f"; the health of {counted(survey.unread, 'domain')} is unknown" if survey.unread else ""
    return f"{read}{unread}. " + (survey.findings[0].evidence if survey.findings else "Nothing is wrong.")
