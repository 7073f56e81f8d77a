"""One of a provider's actions as a `Disruption`."""

from datetime import datetime

from fleetmend.contracts.acts import Act, Observation, Trace
from fleetmend.contracts.machines import Operation
from fleetmend.contracts.nodes import NodePhase
from fleetmend.contracts.results import Question
from fleetmend.diagnosis.actions import describe_change
from fleetmend.workflows.engine.approval import await_correlation
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallFailed, End, Refused
from fleetmend.workflows.maintenance.act_once import Sender
from fleetmend.workflows.maintenance.disrupt import Disruption
from fleetmend.workflows.maintenance.local_ssd import LocalSsd
from fleetmend.workflows.maintenance.out_of_service import OutOfServiceNode


class ProviderAction(Disruption[Observation]):
    checks_as_it_sends = True

    def __init__(self, node: OutOfServiceNode, act: Act, action: str, backup: LocalSsd | None = None) -> None:
        """`action` is a sentence for whoever approves."""
        rule = act.vm.actions[act.action]
        assert backup is not None or not rule.erases_local_ssd
        super().__init__(node.hold, node.drain(act.vm), backup, evidence=node.evidence)
        self.node, self._vm, self._action = node, act.vm, action
        self._sender = Sender(act, f"{rule.verb} {act.vm.name}", node.checkpoints)
        self._was_prepared = False
        self._doubt: str | None = None
        node.checkpoints.note(vm=act.vm)

    async def cordon(self) -> None:
        if self.hold.waited:
            await self.is_due()
        has_no_fault = self.hold.routine and not current_run().committed
        if has_no_fault:
            try:
                self._doubt = await self._sender.require_safe()
            except CallFailed as failure:
                raise Refused(failure.reason, failure.summary, failure.next_step) from None
        await self.node.cordon(NodePhase.DRAINING)
        await await_correlation()
        if not has_no_fault:  # before its logs are saved, which might be under another machine's name
            self._doubt = await self._sender.require_safe()
        await self.node.look(self._vm)

    async def question(self) -> Question:
        vm, doubt, unwritten = self._vm, self._doubt, "but whatever is not yet written to"
        jobs = await self.drain.describe() if self.drain else f"Whatever runs on the {vm.noun} is stopped."
        data = f"Its Local SSD is kept, {unwritten} it is lost." if vm.local_ssds else "The VM has no Local SSD."
        data = (
            "" if self.backup else data if vm.can_be_handed_over else f"Its disks are kept, {unwritten} them is lost."
        )
        self._was_prepared = True
        return Question(
            self._action, self._vm.identity, " ".join(filter(None, [data, jobs, doubt])), always=bool(doubt)
        )

    async def is_due(self) -> bool:
        if (await self._sender.look()).trace in (Trace.FOUND, Trace.CHANGED):
            raise CallFailed("vm_changed", f"{self._vm.name} changed while the run waited.", "Start a new run.")
        return True

    async def act(self, checked_at: datetime) -> Observation | None:
        return await self._sender.try_once(self.hold.lease(turn=True), checked_at)

    async def despite(self, end: End) -> Observation:
        return await self._sender.despite(end)

    def commits(self, done: Observation) -> bool:
        return done.trace is not Trace.CHANGED

    async def accepted(self, seen: Observation | None) -> Operation | None:
        """From what `disrupt` returned. Someone else's call may have come before our cordon or our backup."""
        assert seen is not None
        if seen.trace is Trace.CHANGED:
            raise End.of(*describe_change(self._vm, seen.vm))
        current_run().display.details |= {"action": self._sender.act.action, "adopted": seen.trace is Trace.FOUND}
        if not self._was_prepared:
            await self.node.cordon(NodePhase.REPAIRING)
        still_up = seen.vm is not None and seen.vm.is_same_boot_as(self._vm)
        if self.backup is not None and still_up and not (self.backup.tried or seen.before_a_reset):
            await self.backup.secure()
        return seen.operation
