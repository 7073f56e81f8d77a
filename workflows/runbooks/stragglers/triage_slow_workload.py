"""The runbook `triage-slow-workload`: Google's guide to slow performance, as an experiment."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from temporalio import workflow

from fleetmend.activities.providers.activities import ProviderActivities
from fleetmend.contracts.guard import MachineRef
from fleetmend.contracts.machines import Action, VmQuery
from fleetmend.contracts.results import NodeState, Outcome, Result
from fleetmend.contracts.workload_requests import SlowWorkload, is_scheduled
from fleetmend.contracts.workloads import Member, SlowJob
from fleetmend.diagnosis import stragglers
from fleetmend.diagnosis.gce import eligibility
from fleetmend.workflows.engine.base import Runbook
from fleetmend.workflows.engine.calls import call
from fleetmend.workflows.engine.ends import CallFailed, Diagnosed, End, NeedsHuman, NothingToDo, Refused
from fleetmend.workflows.engine.plans import Plan
from fleetmend.workflows.maintenance.backup_plan import BackupPlan
from fleetmend.workflows.maintenance.place import locate
from fleetmend.workflows.runbooks.stragglers.experiment import Experiment, Participant, Suspect, names_of
from fleetmend.workflows.runbooks.stragglers.reports import Report
from fleetmend.workflows.runbooks.stragglers.search import (
    Search,
    find_workload,
    other_options,
    search_log,
    search_once_warm,
)
from fleetmend.workflows.runbooks.stragglers.throughput import Throughput

_DID_IT_MOVE = "If the work never really left those VMs, this proves nothing: move it, and run this again."


@dataclass(frozen=True, kw_only=True)
class ExperimentPlan(Plan):
    request: SlowWorkload
    search: Search
    suspects: tuple[Suspect, ...]
    speedometer: Throughput


@workflow.defn(name=SlowWorkload.runbook)
class TriageSlowWorkload(Runbook[SlowWorkload, ExperimentPlan]):
    request_model = SlowWorkload

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: SlowWorkload) -> ExperimentPlan:
        try:
            since, until = request.time_range(workflow.now())
        except ValueError as error:
            raise Refused("bad_input", f"Bad input: {error}.", "Give --since a time in the past.") from None
        workload = await find_workload(request)
        self.board.details["suspects"] = []
        if all(member.unsupported for member in workload.members) and (branch := stragglers.why_unsupported(workload)):
            raise await self._look_elsewhere(request, workload, branch)
        search = await search_once_warm(workload, since, until, to_now=request.until is None)
        if branch := search.branch:
            raise await self._look_elsewhere(request, workload, branch)
        return await self._plan(request, search, await self._inspect(search, search.suspects))

    async def carry_out(self, plan: ExperimentPlan) -> Result:
        bench = Experiment()
        reports: list[Report] = []
        try:
            guilty, findings = await self._experiment(plan, bench)
            reports = await bench.hand_over(guilty, findings) if guilty else []
            following = asyncio.gather(*(report.follow() for report in reports))
            for seat in list(bench.seats):
                await bench.give_back(seat, Diagnosed("not_a_straggler", ""))
            await following
            bench.held += [report.name for report in reports if report.left_held]
            if not guilty:
                self.stop_if_cancelled()
                branch = stragglers.Branch("migration_did_not_help", f"{findings} No host was reported.", _DID_IT_MOVE)
                end = await self._look_elsewhere(plan.request, plan.search.workload, branch)
                raise NeedsHuman(end.reason, end.summary, end.next_step) if bench.held else end
        except End as end:
            await bench.close_all(end)
            raise
        finally:
            self._say_who_stays_out(bench, reports)
        return self._after_reports(reports, findings, bench)

    async def _experiment(self, plan: ExperimentPlan, bench: Experiment) -> tuple[list[Participant], str]:
        """Those whose leaving restored the workload's speed, if it was restored; and what was measured."""
        speedometer = plan.speedometer
        seats = await bench.take_out(plan.suspects, speedometer.take_baseline)
        helped, findings = list[Participant](), list[str]()
        for rounds_left in reversed(range(self.policy.stragglers.rounds)):
            moved_at = workflow.now()
            change = await speedometer.measure_after(names_of(seats))
            helped += seats if change.faster else []
            findings.append(change.summary)
            if change.restored:
                return helped, " ".join(findings)
            if not rounds_left:
                break
            try:
                seats = await bench.take_out(
                    await self._more_suspects(plan, bench, moved_at), speedometer.take_baseline
                )
            except (Diagnosed, NothingToDo, Refused) as why_not:
                findings.append(why_not.summary)
                break
        return [], " ".join(findings)

    async def _more_suspects(self, plan: ExperimentPlan, bench: Experiment, since: datetime) -> tuple[Suspect, ...]:
        workload = await find_workload(plan.request) if is_scheduled(plan.request.target) else plan.search.workload
        search = await search_log(workload, since, workflow.now())
        more = [member for member in search.suspects if all(member.id != seat.vm.id for seat in bench.seats)]
        if search.log.unfinished or not more:
            raise Diagnosed("", f"No more suspects could be found: {search.log.unfinished or 'Google names no other'}.")
        if stragglers.are_too_many(len(bench.seats) + len(more), len(workload.members), self.policy.stragglers):
            raise Diagnosed("", f"Google now suspects {stragglers.named(more)} too, which is too many to try.")
        return await self._inspect(search, more, [seat.suspect for seat in bench.seats])

    async def _inspect(
        self, search: Search, members: Sequence[Member], out_already: Sequence[Suspect] = ()
    ) -> tuple[Suspect, ...]:
        """Refuses an experiment whose result could not be acted on."""
        suspects = []
        for member in members:
            path = f"projects/{search.workload.project}/zones/{member.zone}/instances/{member.name}"
            query = VmQuery(pool=self.policy.pool, target=path)
            found = await call(ProviderActivities.inspect_vms, query, f"Inspect {member.name}")
            if not found or found[0].vm.id != member.id:
                raise Refused("vm_replaced", f"{member.name} has just been deleted or replaced.", "Run this again.")
            if obstacle := eligibility.why_not_reportable(found[0].vm, self.policy.repair, Action.REPORT):
                raise Refused(obstacle.reason, obstacle.summary, obstacle.next_step)
            suspects.append(Suspect(await locate(found[0].vm), search.log.suspected[member.id]))
        self._require_room([suspect.place.machine for suspect in (*out_already, *suspects)])
        return tuple(suspects)

    def _require_room(self, machines: Sequence[MachineRef]) -> None:
        """They are held one by one, so with too little room the run would wait for itself."""
        together = max(Counter(machine.domain for machine in machines if machine.domain).values(), default=0)
        for wanted, cap in ((len(machines), self.policy.most_out_of_service), (together, self.policy.most_in_a_domain)):
            if wanted > cap:
                summary = f"The budget allows {cap} out of service there, and the experiment needs {wanted}."
                raise Refused("over_budget", summary, "Raise the budget's out_of_service, or try fewer suspects.")

    async def _plan(self, request: SlowWorkload, search: Search, suspects: tuple[Suspect, ...]) -> ExperimentPlan:
        places, names = [suspect.place for suspect in suspects], stragglers.named(search.suspects)
        by_query = self.policy.stragglers.has_speed_query
        summary = f"Google suspects {names}, of {len(search.workload.members)} VMs."
        speedometer = Throughput(request)
        blockers = [blocker for place in places for blocker in (*BackupPlan(place.vm).blockers(), *place.blockers())]
        try:
            summary += await speedometer.measure_before(search.since)
        except (CallFailed, Refused) as failure:
            why = f"Its speed (stragglers.speed) cannot be measured, so moving it off {names} would prove nothing."
            blockers.append(Refused(failure.reason, f"{why} {failure.summary}", failure.next_step))
        self.evidence.append(summary)
        steps = [
            *(place.describe_cordon() for place in places),
            *(place.describe_drain() or f"Ask a person to move the work off {place.vm.name}." for place in places),
            "Let it settle, and measure again." if by_query else "Ask a person whether its speed is back.",
            f"If it is faster, run report-faulty-host on {names}, with the reason STRAGGLER.",
            "If not, look for more suspects; then check the nodes and give them back.",
        ]
        return ExperimentPlan(
            summary=f"{summary} The workload would be moved off, to see whether that helps.",
            steps=tuple(step for step in steps if isinstance(step, str)),
            blockers=tuple(blockers),
            request=request,
            search=search,
            suspects=suspects,
            speedometer=speedometer,
        )

    async def _look_elsewhere(self, request: SlowWorkload, workload: SlowJob, branch: stragglers.Branch) -> Diagnosed:
        metrics, next_step = await other_options(request, workload)
        self.board.details["findings"] = [{"kind": branch.reason, "evidence": branch.summary, "fix": branch.next_step}]
        return Diagnosed(
            branch.reason, f"{branch.summary} {metrics}".strip(), f"{branch.next_step} {next_step}".strip()
        )

    def _say_who_stays_out(self, bench: Experiment, reports: Sequence[Report]) -> None:
        if bench.held:
            self.board.set(node_state=NodeState.HELD)
            self.board.details["held"] = bench.held
            self.board.afterwards = f"Out of service until `fleetmend release NODE`: {', '.join(bench.held)}."
        elif reports:
            self.board.set(node_state=NodeState.RETURNED)

    def _after_reports(self, reports: Sequence[Report], findings: str, bench: Experiment) -> Result:
        repaired = [report.name for report in reports if report.result and report.result.outcome is Outcome.REPAIRED]
        self.board.details["reported"] = repaired
        said = [r.result.summary if r.result else f"Run {r.run_id} could not be followed to its end." for r in reports]
        summary = " ".join([findings, *said])
        if len(repaired) == len(reports) and not bench.held:
            return self.result(Outcome.REPAIRED, "stragglers_reported", summary)
        if self.cancelled:
            return self.result(Outcome.STOPPED, "cancelled", summary)
        next_step = next((r.result.next_step for r in reports if r.result and r.name not in repaired), "")
        return self.result(Outcome.NEEDS_HUMAN, "repair_unfinished", summary, next_step or "See `fleetmend status`.")
