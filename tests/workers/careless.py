"""A site's runbook that declares nothing and calls Temporal directly."""

from datetime import timedelta

from temporalio import workflow

from fleetmend.contracts.requests import Request
from fleetmend.workflows.engine.base import Runbook
from fleetmend.workflows.engine.plans import Plan


@workflow.defn(name="careless")
class Careless(Runbook):
    request_model = Request

    @workflow.run
    async def run(self, *raw):
        return await self.execute(raw)

    async def assess(self, request):
        if request.target == "in assess":
            await self.carry_out(None)
        return Plan(summary="Power would be cut.", steps=("Cut the power.",))

    async def carry_out(self, plan):
        await workflow.execute_activity("cut_power", start_to_close_timeout=timedelta(seconds=10))
