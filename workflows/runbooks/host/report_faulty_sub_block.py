"""The runbook `report-faulty-sub-block`: one report, which stops a whole rack.

Each VM is repaired as by `report-faulty-host`, in a run of its own. The run on the VM that was named leads: it asks,
starts the others, and sends the report once all are drained and backed up.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from temporalio import workflow

from fleetmend.activities.providers.gce.activities import GceActivities
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.names import SUMMONS_MEMO
from fleetmend.contracts.sub_blocks import StandingBy, SubBlockQuery, SubBlockReport, Summons
from fleetmend.diagnosis.gce import sub_blocks
from fleetmend.diagnosis.gce.repair_verdict import RepairVerdict
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import End, NeedsHuman, Outcome, Refused, Result, Runbook, call, inspect_vm
from fleetmend.workflows.maintenance.lease import holders_in_the_pool
from fleetmend.workflows.runbooks.host.plan import RepairPlan, plan_host_repair, repair_to_resume
from fleetmend.workflows.runbooks.host.report_faulty_host import repair_host
from fleetmend.workflows.runbooks.host.together import NOT_READY, LeadersReport, MembersWait, OtherVms, RollCall


@workflow.defn(name=SubBlockReport.runbook)
class ReportFaultySubBlock(Runbook[SubBlockReport, RepairPlan]):
    request_model = SubBlockReport

    def __init__(self) -> None:
        super().__init__()
        self._roll_call, self._others = RollCall(), list[Vm]()
        summons: Summons | None = workflow.memo_value(SUMMONS_MEMO, None, type_hint=Summons)
        self._summons = summons if workflow.info().parent else None

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: SubBlockReport) -> RepairPlan:
        run, seen = current_run(), await inspect_vm(request.target)
        vm, blockers, shared = Vm.of(seen.vm), list[Refused](), self._summons.shared if self._summons else None
        if not (shared or repair_to_resume(seen)) and vm.running:
            if vm.sub_block is None:
                raise Refused("no_sub_block", f"Google names no sub-block for {vm.name}.", "Report its host instead.")
            query = SubBlockQuery(pool=run.policy.pool, vm=vm)
            found = await call(GceActivities.inspect_sub_block, query, f"List the sub-block of {vm.name}")
            self._others = [other for other in found.running if other.id != vm.id]
            with_runs = [holder.machine for holder in await holders_in_the_pool() if not holder.is_left_behind]
            blockers = [Refused(*each) for each in sub_blocks.objections(found, self._others, with_runs)]
            shared = sub_blocks.report_of(found, vm, request.component)
        by_hand = request.evidence_at is None and not request.again
        plan = await plan_host_repair(seen, request.reasons, report_anyway=True, by_hand=by_hand, shared=shared)
        if plan.shared:
            summary = f"{plan.summary} {sub_blocks.describe_others(self._others, run.policy.backup)}"
            return replace(plan, summary=summary, blockers=(*plan.blockers, *blockers))
        if plan.under_way and (plan.resumed or run.retry):
            return replace(plan, sub_block=plan.vm.sub_block)
        summary = f"{vm.name} is being repaired already, or cannot be reported."
        raise Refused("under_repair", summary, "Name a running VM of the sub-block.")

    async def carry_out(self, plan: RepairPlan) -> Result:
        verdict = await (self._go_along(plan, self._summons) if self._summons else self._lead(plan))
        return self.result(Outcome.REPAIRED, verdict.reason, verdict.summary)

    async def _lead(self, plan: RepairPlan) -> RepairVerdict:
        others = OtherVms(self._others, self._roll_call)
        async with plan.out_of_service() as node:
            try:
                return await repair_host(plan, node, tuple, requesting=partial(LeadersReport, others))
            except End as end:
                # They follow a report that was sent, and learn from this run's ending of one that may have been.
                if not others.may_be_reported and end.reason != "outcome_unknown":
                    await others.dismiss()
                if end.reason == NOT_READY:
                    raise NeedsHuman(end.reason, end.summary, end.next_step) from None
                raise

    async def _go_along(self, plan: RepairPlan, summons: Summons) -> RepairVerdict:
        async with plan.out_of_service(led_by=summons.leaders_hold) as node:
            waiting = partial(MembersWait, summons.leader, self._roll_call)
            return await repair_host(plan, node, tuple, requesting=waiting)

    @workflow.signal
    def standing_by(self, word: StandingBy) -> None:
        self._roll_call.note(word)

    @workflow.signal
    def check_again(self) -> None:
        self._roll_call.is_called = True
