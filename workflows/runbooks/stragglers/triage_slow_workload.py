"""The runbook `triage-slow-workload`: Google's guide to slow performance, as an experiment."""

import asyncio
from collections.abc import Sequence
from typing import Any

from temporalio import workflow

from fleetmend.contracts.results import NodeState
from fleetmend.contracts.workload_requests import SlowWorkload
from fleetmend.diagnosis import stragglers
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import Diagnosed, End, NeedsHuman, NothingToDo, Outcome, Refused, Result, Runbook
from fleetmend.workflows.runbooks.stragglers.experiment import Experiment, Participant, names_of
from fleetmend.workflows.runbooks.stragglers.plan import (
    ExperimentPlan,
    inspect_suspects,
    look_elsewhere,
    more_suspects,
    plan_experiment,
)
from fleetmend.workflows.runbooks.stragglers.reports import Report
from fleetmend.workflows.runbooks.stragglers.search import find_workload, search_once_warm

_DID_IT_MOVE = "If the work never really left those VMs, this proves nothing: move it, and run this again."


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
        current_run().display.details["suspects"] = []
        if all(member.unsupported for member in workload.members) and (branch := stragglers.why_unsupported(workload)):
            raise await look_elsewhere(request, workload, branch)
        search = await search_once_warm(workload, since, until, to_now=request.until is None)
        if branch := search.branch:
            raise await look_elsewhere(request, workload, branch, [member.name for member in search.suspects])
        return await plan_experiment(request, search, await inspect_suspects(search, search.suspects))

    async def carry_out(self, plan: ExperimentPlan) -> Result:
        experiment = Experiment()
        reports: list[Report] = []
        try:
            guilty, findings = await self._experiment(plan, experiment)
            reports = await experiment.hand_over(guilty, findings) if guilty else []
            following = asyncio.gather(*(report.follow() for report in reports))
            for suspect in list(experiment.participants):
                await experiment.give_back(suspect, Diagnosed("not_a_straggler", ""))
            await following
            experiment.held += [report.name for report in reports if report.left_held]
            if not guilty:
                self.stop_if_cancelled()
                branch = stragglers.Branch("migration_did_not_help", f"{findings} No host was reported.", _DID_IT_MOVE)
                end = await look_elsewhere(plan.request, plan.search.workload, branch, experiment.tried)
                raise NeedsHuman(end.reason, end.summary, end.next_step) if experiment.held else end
        except End as end:
            await experiment.close_all(end)
            self._say_who_stays_out(experiment, reports)
            raise
        self._say_who_stays_out(experiment, reports)
        return self._after_reports(reports, findings, experiment)

    async def _experiment(self, plan: ExperimentPlan, experiment: Experiment) -> tuple[list[Participant], str]:
        """Those whose leaving restored the workload's speed, if it was restored; and what was measured."""
        throughput = plan.throughput
        suspects = await experiment.take_out(plan.suspects, throughput.take_baseline)
        helped, findings = list[Participant](), list[str]()
        for rounds_left in reversed(range(current_run().policy.stragglers.rounds)):
            moved_at = workflow.now()
            change = await throughput.measure_after(names_of(suspects))
            helped += suspects if change.faster else []
            findings.append(change.summary)
            if change.restored:
                return helped, " ".join(findings)
            if not rounds_left:
                break
            try:
                suspects = await experiment.take_out(
                    await more_suspects(plan, experiment, moved_at), throughput.take_baseline
                )
            except (Diagnosed, NothingToDo, Refused) as why_not:
                findings.append(why_not.summary)
                break
        return [], " ".join(findings)

    def _say_who_stays_out(self, experiment: Experiment, reports: Sequence[Report]) -> None:
        run = current_run()
        if experiment.held:
            run.node_state = NodeState.HELD
            run.display.details["held"] = experiment.held
            run.display.afterwards = f"Out of service until `fleetmend release NODE`: {', '.join(experiment.held)}."
        elif reports:
            run.node_state = NodeState.RETURNED

    def _after_reports(self, reports: Sequence[Report], findings: str, experiment: Experiment) -> Result:
        repaired = [report.name for report in reports if report.result and report.result.outcome is Outcome.REPAIRED]
        current_run().display.details["reported"] = repaired
        said = [r.result.summary if r.result else f"Run {r.run_id} could not be followed to its end." for r in reports]
        summary = " ".join([findings, *said])
        if len(repaired) == len(reports) and not experiment.held:
            return self.result(Outcome.REPAIRED, "stragglers_reported", summary)
        if current_run().cancelled:
            return self.result(Outcome.STOPPED, "cancelled", summary)
        next_step = next((r.result.next_step for r in reports if r.result and r.name not in repaired), "")
        return self.result(Outcome.NEEDS_HUMAN, "repair_unfinished", summary, next_step or "See `fleetmend status`.")
