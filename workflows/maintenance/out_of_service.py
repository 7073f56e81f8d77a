"""Taking a machine out of service and giving it back: the guard, the cordon, the drain and the validation."""

import contextlib
from datetime import datetime

from temporalio import workflow

from fleetmend.activities.guard.leases import LEASE_LOST
from fleetmend.contracts.durations import moment
from fleetmend.contracts.guard import MachineRef, Owed, Purpose, Reply
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.nodes import Node, NodePhase
from fleetmend.contracts.records import Outage
from fleetmend.contracts.results import NodeState
from fleetmend.diagnosis.runs.next_steps import TAKEN_OVER
from fleetmend.workflows.engine import commands
from fleetmend.workflows.engine.approval import require_config_still_allows
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallFailed, End, NeedsHuman, Refused
from fleetmend.workflows.engine.holders import doubt_after_a_reset
from fleetmend.workflows.engine.tasks import abandon, until
from fleetmend.workflows.maintenance.checkpoints import Checkpoints
from fleetmend.workflows.maintenance.confirming import Confirmation
from fleetmend.workflows.maintenance.draining import Drain
from fleetmend.workflows.maintenance.evidence import Evidence
from fleetmend.workflows.maintenance.lease import GuardHold, inherited_hold
from fleetmend.workflows.maintenance.load_tests import dcgm_level_for
from fleetmend.workflows.maintenance.mandates import require_mandate, watch_mandate
from fleetmend.workflows.maintenance.marks import NOT_OURS, Marks, stopped_by
from fleetmend.workflows.maintenance.next_steps import how_to_settle
from fleetmend.workflows.maintenance.probing import Checkup
from fleetmend.workflows.maintenance.steering import Steering
from fleetmend.workflows.maintenance.suspensions import say_what_stays_suspended
from fleetmend.workflows.maintenance.validation import validate

GONE = ("vm_deleted", "node_deleted", "overridden", "taken_over")
_MOST_ASKS = 10
_DISMISSED = ("overridden", "rejected")


class OutOfServiceNode:
    """A machine that is out of service in this run's name."""

    def __init__(self, node: Node | None, hold: GuardHold) -> None:
        self._run = current_run()
        self.hold = hold
        self.marks = Marks(node, hold) if node else None
        hold.is_in_service = node is not None and not (node.cordoned or node.mark or self._run.policy.is_ascend)
        if self.marks and hold.purpose is Purpose.DISRUPT:
            hold.steering = Steering(self.marks.claim)
        self.checkpoints = Checkpoints()
        self.checkup, self.evidence = Checkup(hold.machine.node), Evidence(hold.machine.node)
        self.confirmation: Confirmation | None = None
        self.grant: Reply | None = None
        self.back_at: datetime | None = None
        """When the machine came back from its repair."""
        self.kept = False
        """Whether `close` left it out of service."""
        self.stays_out = False
        """Set while the machine has a hold of the runbook's own, which calling the run off does not lift."""
        self.has_isolated = False
        """Set while some of its accelerators are isolated in our name, which an uncordon does not undo either."""
        self.mends_faults = not hold.routine
        """If not, a fault that another run hands to this one keeps the machine out."""
        self.success = "done" if hold.routine else "repaired"
        """The reason that the guard remembers, if the block ends well."""
        self._machine = hold.machine
        self._maybe_marked = False
        self._mandate = watch_mandate()

    async def cordon(self, phase: NodePhase) -> None:
        if self.marks is None:
            return None
        try:
            for last_try in [False] * _MOST_ASKS + [True]:
                if phase is NodePhase.DRAINING:
                    await require_config_still_allows()  # the wait for the hold can last for days
                    await require_mandate()
                self._maybe_marked = True
                try:
                    return await self.marks.cordon(phase)
                except CallFailed as failure:
                    if failure.reason != LEASE_LOST or last_try:
                        raise
                # A pause came after the grant, or a Reset replayed it.
                self.grant = await self.hold.take()
        except CallFailed as failure:
            if failure.reason not in (*NOT_OURS, "scheduler_forbidden"):
                raise
            self._maybe_marked = failure.reason == "overridden"
            raise Refused(failure.reason, f"{failure.summary} Nothing was done to it.", failure.next_step) from None

    async def look(self, vm: Machine) -> None:
        """Probes, unless it has, and begins to save the logs."""
        await self.checkup.look(vm)
        self.evidence.collect(vm, self.checkup)
        if self.confirmation is not None:
            await self.confirmation.settle(self.checkup.health)

    def show(self, phase: NodePhase) -> None:
        if self.marks is not None:
            self.marks.show(phase)

    def note_restart(self, now: Node | None) -> None:
        """A repair that follows must show a boot after this one."""
        if self.marks is not None and now is not None:
            self.marks.before = self.marks.before.model_copy(update={"boot_id": now.boot_id})

    def drain(self, vm: Machine | None = None) -> Drain | None:
        """None where the pool has no scheduler. With no `vm`, emptyDir volumes cannot be saved."""
        return Drain(self.marks, self.checkpoints, vm) if self.marks else None

    async def uncordon(self) -> None:
        """While the machine stays this run's."""
        if self.marks is not None:
            await self.marks.stop_watching()
            await self.marks.uncordon()
            self._maybe_marked = False

    async def take_over_marks(self, phase: NodePhase) -> None:
        """For a release. A node that a person has uncordoned meanwhile is not cordoned again."""
        if self.marks is None:
            return
        node = self.marks.before
        if node.cordoned and not node.opted_out:
            await self.cordon(phase)
        elif node.mark is not None:
            self.marks.claim = self.marks.claim.model_copy(update={"hold_id": node.mark.hold_id})
            self._maybe_marked = True
        else:
            self.marks.claim = self.marks.claim.model_copy(update={"unmarked": True})

    async def validate(
        self, vm: Machine, *, rebooted: bool, accelerators: int | None, dcgm_level: int | None = None
    ) -> bool:
        """Raises if it fails. False if someone has taken the node over, so that it was not checked."""
        run, marks = self._run, self.marks
        level = dcgm_level_for(dcgm_level)
        validating = validate(vm, marks, self.checkup, rebooted=rebooted, accelerators=accelerators, dcgm_level=level)
        # A test that is called off goes on in the guest, where no job should meet it.
        was_to_stay, under_load = self.stays_out, level or run.policy.validation.nccl_bandwidth
        self.stays_out |= bool(under_load)
        try:
            task = await until(
                validating,
                lambda: (marks is not None and marks.lost is not None) or (run.cancelled and not run.committed),
            )
            if not run.committed:
                run.stop_if_cancelled()
            self.stays_out = was_to_stay
            if marks is not None and marks.lost == "opted_out":
                fix = "Remove the opt-out to have it validated, or release it with --force."
                raise NeedsHuman("opted_out", "it opted out during the repair, and was not checked", fix)
            if marks is not None and marks.lost is not None:
                run.display.notes.append("It was not validated.")  # it is back in use, or another run's
                return False
            task.result()
            if run.test_owed:
                self.checkpoints.note_test(vm, 0)
            if self.back_at and run.inbox.latest_evidence and run.inbox.latest_evidence > self.back_at:
                raise NeedsHuman(
                    "fault_after_repair", f"a fault was seen on it again at {moment(run.inbox.latest_evidence)}"
                )
        except NeedsHuman as failure:
            if level and failure.reason == "dcgm_failed":
                self.checkpoints.note_test(vm, level)
            summary = f"{vm.name} failed validation: {failure.summary.rstrip('.')}."
            raise NeedsHuman(failure.reason, summary, failure.next_step or "Find out what is wrong with it.") from None
        return True

    async def close(self, end: End | None) -> None:
        """Gives the machine back, or leaves it held. Raises if it should go back and cannot."""
        run, reason, failure = self._run, end.reason if end else self.success, None
        await self._end_background_work(end)
        keep = self.grant is not None and self.keeps(end)
        if end is not None and reason not in GONE and (failure := await doubt_after_a_reset(self._machine.name, end)):
            # With no grant, only the guard knows whether the machine is this run's to keep.
            keep, reason = self.grant is not None, failure.reason
            await self._keeps_a_forgotten_cordon(reason)
        if not (keep or self.mends_faults or reason in GONE) and run.inbox.for_other_runbooks:
            before = end.summary if end else f"The work on {self._machine.name} is done."
            summary = f"{before} But another runbook was asked for meanwhile, and this one mends no fault."
            run.display.details["unanswered"] = run.inbox.for_other_runbooks
            failure = NeedsHuman("fault_unanswered", summary, "Start that runbook again: see details.unanswered.")
            keep, reason = True, failure.reason
        if not keep and reason not in GONE and (owed := self._stands_in_the_way(end)):
            before = end.summary if end else f"The work on {self._machine.name} is done."
            summary = f"{before} But its backup at {owed.location} is still to be restored."
            failure, keep, reason = NeedsHuman("restore_owed", summary), True, "restore_owed"
        # A Reset forgets a cordon, and the run may then end well with no need of one.
        self._maybe_marked |= end is None and not keep and self.hold.purpose is not Purpose.RELEASE
        keep = keep or await self._keeps_a_forgotten_cordon(reason)
        if self.marks is not None and self._maybe_marked and not keep:
            try:
                await self.marks.uncordon()
            except CallFailed as failed:
                before = end.summary if end else f"{self._machine.name} is fit for service."
                failure = NeedsHuman(
                    failed.reason, f"{before} But its node could not be uncordoned: {failed.summary}", failed.next_step
                )
                keep, reason = True, failed.reason
        cordoned = keep and self._maybe_marked and not self._lost
        self.kept = keep = keep or self.has_isolated
        run.alerts.settled_at = self.back_at or (workflow.now() if reason in _DISMISSED else None)
        await self.hold.finish(reason, keep=keep if self.grant else None, settled_at=run.alerts.settled_at)
        if keep:
            self._say_that_it_is_held(cordoned=cordoned)
        elif self.grant is not None:
            run.node_state = NodeState.UNTOUCHED if isinstance(end, Refused) else NodeState.RETURNED
        if self.hold.owed and reason == "vm_deleted":
            run.display.afterwards = how_to_settle(self.hold.owed[-1], force=True)
        if self.marks is not None and self.grant is not None:
            await say_what_stays_suspended(self.marks)
        if failure is not None:
            raise failure

    async def _keeps_a_forgotten_cordon(self, reason: str) -> bool:
        """It stays, because what else the run had done before its Reset is not known."""
        if self.marks is None or self.grant is None or self._maybe_marked:
            return False
        if (found := await self.marks.were_forgotten()) is False:
            return False
        self._maybe_marked = bool(found) or reason in GONE
        self._run.display.notes.append(
            f"This run {'had' if found else 'may have'} cordoned the node before it was reset."
        )
        return reason not in GONE

    async def _end_background_work(self, end: End | None) -> None:
        if isinstance(end, NeedsHuman):
            await self.evidence.saved()
        await self.evidence.stop()
        if self._mandate is not None:
            await abandon(self._mandate)
        if self.confirmation is not None:
            await self.confirmation.stop(stays_out=isinstance(end, NeedsHuman))
        if self.marks is not None:
            await self.marks.stop_watching()

    def _stands_in_the_way(self, end: End | None) -> Owed | None:
        """A run that is called off leaves a node as it found it, unless its own backup is what the node lacks."""
        began = workflow.info().workflow_start_time
        return next((owed for owed in reversed(self.hold.owed) if end is None or owed.since >= began), None)

    def _say_that_it_is_held(self, *, cordoned: bool) -> None:
        run, display = self._run, self._run.display
        display.set(node_state=NodeState.HELD)
        display.notes += ["Our faults keep its NPUs isolated."] if self.has_isolated else []
        if cordoned or not self.has_isolated:
            display.notes.append("The node stays cordoned." if cordoned else "Keep it out of service.")
        release = commands.command("release", self._machine.node or self._machine.key)
        if self.hold.owed:
            display.details["restore_owed"] = self.hold.owed[-1].location
            display.afterwards = how_to_settle(self.hold.owed[-1])
        elif not (run.committed or self.hold.routine) and self.hold.purpose is Purpose.DISRUPT:
            display.afterwards = f"{TAKEN_OVER}; {release} gives it back unrepaired."
        else:
            display.afterwards = f"It counts as out of service until {release}."

    @property
    def _lost(self) -> bool:
        return self.marks is not None and self.marks.lost not in (None, "opted_out")

    def keeps(self, end: End | None) -> bool:
        """Whether it would stay out of service, if the block ended so."""
        if isinstance(end, NeedsHuman):
            return True
        if end is not None and end.reason in GONE:
            return False
        if self._run.keep_out or self.stays_out or (self.marks is not None and self.marks.displaced and not self._lost):
            return True
        # A node that was held before this run came is not made fit by the run's being called off, or by routine work.
        return self.was_held and (end is not None or (self.hold.routine and not self._run.found_in_service))

    @property
    def was_held(self) -> bool:
        marked_before = self.marks is not None and self.marks.before.mark is not None and self.marks.before.cordoned
        return marked_before or (self.grant is not None and self.grant.took_over)


def out_of_service(
    machine: MachineRef,
    node: Node | None,
    purpose: Purpose,
    *,
    by_hand: bool = False,
    follows_call: bool = False,
    routine: bool = False,
) -> contextlib.AbstractAsyncContextManager[OutOfServiceNode]:
    """The machine is this run's inside the block. It is given back unless the block needs a person.

    `routine` work is for no fault: it is never counted as a repair, and faults go before it.
    """
    hold = GuardHold((machine,), purpose, by_hand=by_hand, follows_call=follows_call, routine=routine)
    return OutOfServiceBlock(OutOfServiceNode(node, hold), node)


class OutOfServiceBlock:
    # Not a generator: when a worker exits, one may be collected before the run that is paused in it.

    def __init__(self, out: OutOfServiceNode, node: Node | None) -> None:
        self._out, self._node = out, node

    async def __aenter__(self) -> OutOfServiceNode:
        try:
            await self._hold()
        except End as end:
            await self._out.close(end)
            raise
        return self._out

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or isinstance(error, End):
            await self._out.close(error)

    async def _hold(self) -> None:
        run, node = current_run(), self._node
        try:
            self._out.grant = await self._out.hold.take()
        except CallFailed as failure:
            raise Refused(failure.reason, f"{failure.summary} Nothing was changed.", failure.next_step) from None
        run.found_in_service |= self._out.hold.routine and not self._out.was_held
        run.node_state = NodeState.HELD
        hold = self._out.hold
        outage = Outage(since=workflow.now(), machine=hold.machine, took_over=self._out.was_held, routine=hold.routine)
        run.display.details.setdefault("outage", outage)
        if inherited_hold():
            run.display.details["inherited_hold"] = True
            if node is not None and not node.cordoned:
                raise stopped_by("overridden", f"Someone put node {node.name} back in service.")
