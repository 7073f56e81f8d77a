"""Having a host reported by a run of its own, which inherits the hold so that the node never serves in between."""

import asyncio
import contextlib
from dataclasses import dataclass
from datetime import datetime

from temporalio import workflow
from temporalio.exceptions import FailureError

from fleetmend.activities.other_runs import await_result
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.names import HOLD_MEMO
from fleetmend.contracts.requests import Behavior, FaultReason, FaultReport, MayReport
from fleetmend.contracts.results import NodeState
from fleetmend.workflows.engine.children import start_child
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import CallFailed, Overdue, Result, poll
from fleetmend.workflows.maintenance.lease import GuardHold


@dataclass
class Report:
    name: str
    run_id: str
    hold: GuardHold
    result: Result | None = None
    """None if it could not be followed to its end."""

    @property
    def left_held(self) -> bool:
        result = self.result
        return result is None or result.node_state is NodeState.HELD or "inherited_hold" not in result.details

    async def follow(self) -> None:
        """A cancel is passed on. The report itself decides whether that is too late."""
        run = current_run()
        limit = run.policy.waits.queue + run.policy.waits.jobs + 2 * run.policy.waits.repair
        waiting = asyncio.create_task(poll(await_result, self.run_id, f"Wait for the repair of {self.name}", limit))
        await workflow.wait_condition(lambda: waiting.done() or run.cancelled)
        if not waiting.done():
            with contextlib.suppress(FailureError):
                await workflow.get_external_workflow_handle(self.run_id).cancel()
        with contextlib.suppress(CallFailed, Overdue):
            self.result = await waiting
        # This means nothing to the guard if the hold was inherited, and otherwise keeps the machine counted.
        await self.hold.finish(self.result.reason if self.result else "cut_short", keep=True, settled_at=None)


async def start_report(vm: Vm, hold: GuardHold, seen_at: datetime, proof: str) -> Report:
    run = current_run()
    reason = FaultReason(behavior=Behavior.STRAGGLER, description=proof[:500])
    request = FaultReport(
        target=vm.path,
        pool=run.policy.pool,
        mode=run.mode,
        evidence_at=seen_at,
        reasons=reason,
        no_backup=isinstance(run.request, MayReport) and run.request.no_backup,
    )
    run.display.details.setdefault("runs", []).append(request.run_id)
    # One that is open already is this run's own, from before a Reset, or is about to be turned away by the guard.
    await start_child(request, {HOLD_MEMO: hold.hold_id})
    return Report(vm.name, request.run_id, hold)
