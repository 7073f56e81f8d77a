"""Resetting GPUs in a machine that keeps running, and putting back whatever had to let go of them."""

from datetime import datetime

from temporalio import workflow

from fleetmend.activities.guard.leases import LEASE_LOST
from fleetmend.activities.guest.gpus import GpuActivities
from fleetmend.activities.schedulers.activities import SchedulerActivities
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.node_work import GpuAgents, Marking
from fleetmend.contracts.nodes import NodePhase
from fleetmend.contracts.probes import GpuResetOrder, GpuResetReport, Probe
from fleetmend.contracts.results import Phase
from fleetmend.workflows.engine.calls import PollRate, call, poll
from fleetmend.workflows.engine.context import current_run, run_key
from fleetmend.workflows.engine.ends import CallFailed, End, Overdue
from fleetmend.workflows.maintenance.disrupt import Disruption
from fleetmend.workflows.maintenance.inspection import require_unchanged
from fleetmend.workflows.maintenance.marks import NOT_OURS, stopped_by
from fleetmend.workflows.maintenance.out_of_service import OutOfServiceNode


class GpuReset(Disruption[GpuResetReport]):
    """It ends no run by failing: its report says so, and the next rung follows."""

    proves_itself = True

    def __init__(self, node: OutOfServiceNode, vm: Machine, probe: Probe, gpus: tuple[str, ...]) -> None:
        """With no `gpus`, all are reset."""
        super().__init__(node.hold, node.drain(vm), evidence=node.evidence)
        self._run, self._node, self._vm = current_run(), node, vm
        self._probe, self._gpus = probe, gpus

    async def is_due(self) -> bool:
        await require_unchanged(self._vm, "no GPU was reset", "Start a new run if the fault is still there.")
        return True

    async def act(self, checked_at: datetime) -> GpuResetReport:
        self._run.display.show(Phase.ACTING, f"Stopping what holds the GPUs of {self._vm.name} open.")
        try:
            report = await self._reset(await self._without_agents())
        except (CallFailed, Overdue) as failure:
            await self._bring_agents_back()
            if failure.reason in NOT_OURS:
                raise stopped_by(failure.reason, failure.summary) from None
            if failure.reason == LEASE_LOST:
                raise
            return GpuResetReport(failure=failure.summary.rstrip("."))
        except End:
            await self._bring_agents_back()
            raise
        await self._bring_agents_back()
        return report

    async def _without_agents(self) -> GpuAgents:
        if (marks := self._node.marks) is None:
            return GpuAgents()
        marking = Marking(claim=marks.claim, phase=NodePhase.DRAINING, lease=self.hold.lease(turn=True))
        summary, limit = "Move the GPU agents off the node", self._run.policy.waits.gpu_reset
        pausing = poll(SchedulerActivities.pause_gpu_agents, marking, summary, limit, pace=PollRate.FAST)
        return await self._run.unless_cancelled(pausing)

    async def _reset(self, agents: GpuAgents) -> GpuResetReport:
        waits = self._run.policy.waits
        chosen = [gpu for gpu in self._probe.gpus or () if not self._gpus or gpu.id in self._gpus]
        order = GpuResetOrder(
            pool=self._run.policy.pool,
            vm=self._vm,
            node=self.hold.machine.node,
            check_id=run_key(),
            patience=waits.guest,
            lease=self.hold.lease(turn=True),
            boot_id=self._probe.boot_id,
            gpus=self._gpus,
            persistent=tuple(g.id for g in chosen if g.id and g.persistence == "Enabled" and agents.keeps_persistent),
            timeout=waits.gpu_reset,
        )
        self._node.checkpoints.note(vm=self._vm, gpus_reset_at=workflow.now())
        self._run.display.show(Phase.ACTING, f"Resetting {len(chosen)} of the GPUs of {self._vm.name}.")
        try:
            await call(GpuActivities.start_gpu_reset, order, "Reset the GPUs")
        except CallFailed as failure:
            if failure.reason == LEASE_LOST:
                self._node.checkpoints.note(gpus_reset_at=None)
            raise
        limit = waits.guest + 3 * waits.gpu_reset
        return await poll(GpuActivities.await_gpu_reset, order, "Wait for the GPU reset", limit, pace=PollRate.FAST)

    async def _bring_agents_back(self) -> None:
        """If this fails, the uncordon or the next run to mark the node does it."""
        if (marks := self._node.marks) is not None:
            await call(SchedulerActivities.resume_gpu_agents, marks.claim, "Bring the GPU agents back")
