"""The runbook `check-nvlink-partitions`: judge each partition by its mode. It never edits one."""

from typing import Any

from temporalio import workflow

from fleetmend.contracts.durations import spoken
from fleetmend.contracts.nico_requests import NvlinkCheck
from fleetmend.contracts.nvlink import Condition
from fleetmend.diagnosis.nico.partitions_findings import sum_up
from fleetmend.diagnosis.nico.partitions_watch import worst
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import NeedsHuman, Outcome, Result, Runbook
from fleetmend.workflows.runbooks.nico.site import require_one_site
from fleetmend.workflows.runbooks.nvlink.plan import (
    SweepPlan,
    WatchPlan,
    diagnosis_of,
    find_domain,
    plan_sweep,
    plan_watch,
    sum_up_sweep,
)
from fleetmend.workflows.runbooks.nvlink.sweep import start_watches, survey_site
from fleetmend.workflows.runbooks.nvlink.watch import STILL_UNHEALTHY, DomainWatch


@workflow.defn(name=NvlinkCheck.runbook)
class CheckNvlinkPartitions(Runbook[NvlinkCheck, WatchPlan | SweepPlan]):
    request_model = NvlinkCheck

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: NvlinkCheck) -> WatchPlan | SweepPlan:
        if not request.target:
            require_one_site()
            return plan_sweep(await survey_site())
        watching = DomainWatch(await find_domain(request.target))
        await watching.take_first_row()
        return await plan_watch(watching)

    async def carry_out(self, plan: WatchPlan | SweepPlan) -> Result:
        if isinstance(plan, SweepPlan):
            raise sum_up_sweep(plan.survey, *await start_watches(plan.survey))
        watching = plan.watching
        over = await watching.see_through(counted_already=plan.counted_already)
        watch, state = watching.look.watch, sum_up(watching.look.reading)
        watched = f"It was watched for {spoken(current_run().policy.waits.partition)}."
        if watch.held or worst(watch) is Condition.UNHEALTHY:
            raise NeedsHuman(STILL_UNHEALTHY, f"{state} {watched}", watching.fix)
        if watch.was_down:
            lifted = f"Holds lifted: {len(watching.holds.lifted)}."
            summary = f"The domain has recovered. {state} {lifted}"
            return self.result(Outcome.REPAIRED, "partition_recovered", summary, watching.fix)
        if over and watch.told:
            return self.result(Outcome.DIAGNOSED, "partition_recovered", f"The domain has recovered. {state}")
        raise diagnosis_of(watching, "" if over else watched)
