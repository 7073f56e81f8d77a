"""Taking a machine out of service and giving it back: the guard, the cordon, the drain and the validation."""

import contextlib
from datetime import datetime

from temporalio import workflow

from fleetmend.activities.guard.leases import LEASE_LOST
from fleetmend.contracts.durations import moment
from fleetmend.contracts.guard import Machine, Owed, Purpose, Reply
from fleetmend.contracts.machines import Vm
from fleetmend.contracts.nodes import Node, NodePhase
from fleetmend.contracts.results import NodeState
from fleetmend.workflows.ends import CallFailed, End, NeedsHuman, Refused
from fleetmend.workflows.state import current_run, until
from fleetmend.workflows.steps import commands
from fleetmend.workflows.steps.approval import require_leave_to_act
from fleetmend.workflows.steps.lease import Guarded, inherited_hold
from fleetmend.workflows.steps.marks import NOT_OURS, Marks, stopped_by
from fleetmend.workflows.steps.steering import Steering
from fleetmend.workflows.steps.suspensions import say_what_stays_suspended
from fleetmend.workflows.steps.validation import validate

_GONE = ("vm_deleted", "node_deleted", "overridden", "taken_over")
_MOST_ASKS = 10
_DISMISSED = ("overridden", "rejected")


class Service:
    """A machine that is out of service in this run's name."""

    def __init__(self, machine: Machine, node: Node | None, guarded: Guarded) -> None:
        self._run = current_run()
        self.guarded = guarded
        self.marks = Marks(node, guarded.hold_id) if node else None
        if self.marks and guarded.purpose is Purpose.DISRUPT:
            guarded.steering = Steering(self.marks.claim)
        self.grant: Reply | None = None
        self.back_at: datetime | None = None
        """When the machine came back from its repair."""
        self.kept = False
        """Whether `close` left it out of service."""
        self.stays_out = False
        """Set while the machine has a hold of the runbook's own, which calling the run off does not lift."""
        self.has_isolated = False
        """Set while some of its accelerators are isolated in our name, which an uncordon does not undo either."""
        self.mends_faults = True
        """If not, a fault that another run hands to this one keeps the machine out."""
        self.success = "repaired"
        """The reason that the guard remembers, if the block ends well."""
        self._machine = machine
        self._maybe_marked = False

    async def cordon(self, phase: NodePhase) -> None:
        if self.marks is None:
            return None
        try:
            for last_try in [False] * _MOST_ASKS + [True]:
                if phase is NodePhase.DRAINING:
                    await require_leave_to_act()  # the wait for the hold can last for days
                self._maybe_marked = True
                try:
                    return await self.marks.cordon(phase)
                except CallFailed as failure:
                    if failure.reason != LEASE_LOST or last_try:
                        raise
                # A pause came after the grant, or a Reset replayed it.
                self.grant = await self.guarded.hold()
        except CallFailed as failure:
            if failure.reason not in (*NOT_OURS, "scheduler_forbidden"):
                raise
            self._maybe_marked = failure.reason == "overridden"
            raise Refused(failure.reason, f"{failure.summary} Nothing was done to it.", failure.next_step) from None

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

    async def validate(self, vm: Vm, *, rebooted: bool, accelerators: int | None) -> None:
        run, marks = self._run, self.marks
        validating = validate(vm, marks, rebooted=rebooted, accelerators=accelerators)
        try:
            task = await until(
                validating,
                lambda: (marks is not None and marks.lost is not None) or (run.cancelled and not run.committed),
            )
            if not run.committed:
                run.stop_if_cancelled()
            if marks is not None and marks.lost == "opted_out":
                fix = "Remove the opt-out to have it validated, or release it with --force."
                raise NeedsHuman("opted_out", "it opted out during the repair, and was not checked", fix)
            if marks is not None and marks.lost is not None:
                run.board.notes.append("It was not validated.")  # it is back in use, or another run's
                return
            task.result()
            if self.back_at and run.latest_evidence and run.latest_evidence > self.back_at:
                raise NeedsHuman("fault_after_repair", f"a fault was seen on it again at {moment(run.latest_evidence)}")
        except NeedsHuman as failure:
            summary = f"{vm.name} failed validation: {failure.summary.rstrip('.')}."
            raise NeedsHuman(failure.reason, summary, failure.next_step or "Find out what is wrong with it.") from None

    async def close(self, end: End | None) -> None:
        """Gives the machine back, or leaves it held. Raises if it should go back and cannot."""
        run, reason, failure = self._run, end.reason if end else self.success, None
        if self.marks is not None:
            await self.marks.stop_watching()
        keep = self.grant is not None and self._keeps(end)
        if not (keep or self.mends_faults or reason in _GONE) and run.joined_from_elsewhere:
            before = end.summary if end else f"The work on {self._machine.name} is done."
            summary = f"{before} But another runbook was asked for meanwhile, and this one mends no fault."
            run.board.details["unanswered"] = run.joined_from_elsewhere
            failure = NeedsHuman("fault_unanswered", summary, "Start that runbook again: see details.unanswered.")
            keep, reason = True, failure.reason
        if not keep and reason not in _GONE and (owed := self._stands_in_the_way(end)):
            before = end.summary if end else f"The work on {self._machine.name} is done."
            summary = f"{before} But its backup at {owed.location} is still to be restored."
            failure, keep, reason = NeedsHuman("restore_owed", summary), True, "restore_owed"
        # A Reset forgets a cordon, and the run may then end well with no need of one.
        self._maybe_marked |= end is None and not keep and self.guarded.purpose is not Purpose.RELEASE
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
        run.settled_at = self.back_at or (workflow.now() if reason in _DISMISSED else None)
        await self.guarded.finish(reason, keep=keep if self.grant else None, settled_at=run.settled_at)
        if keep:
            self._say_that_it_is_held(cordoned=cordoned)
        elif self.grant is not None:
            run.board.set(node_state=NodeState.UNTOUCHED if isinstance(end, Refused) else NodeState.RETURNED)
        if self.guarded.owed and reason == "vm_deleted":
            run.board.afterwards = commands.how_to_settle(self.guarded.owed[-1], force=True)
        if self.marks is not None and self.grant is not None:
            await say_what_stays_suspended(self.marks)
        if failure is not None:
            raise failure

    def _stands_in_the_way(self, end: End | None) -> Owed | None:
        """A run that is called off leaves a node as it found it, unless its own backup is what the node lacks."""
        began = workflow.info().workflow_start_time
        return next((owed for owed in reversed(self.guarded.owed) if end is None or owed.since >= began), None)

    def _say_that_it_is_held(self, *, cordoned: bool) -> None:
        run, board = self._run, self._run.board
        board.set(node_state=NodeState.HELD)
        board.notes += ["Our faults keep its NPUs isolated."] if self.has_isolated else []
        if cordoned or not self.has_isolated:
            board.notes.append("The node stays cordoned." if cordoned else "Keep it out of service.")
        release = commands.command("release", run.node or self._machine.key)
        if self.guarded.owed:
            board.details["restore_owed"] = self.guarded.owed[-1].location
            board.afterwards = commands.how_to_settle(self.guarded.owed[-1])
        elif not run.committed and self.guarded.purpose is Purpose.DISRUPT:
            board.afterwards = f"A new run takes the node over; {release} gives it back unrepaired."
        else:
            board.afterwards = f"It counts as out of service until {release}."

    @property
    def _lost(self) -> bool:
        return self.marks is not None and self.marks.lost not in (None, "opted_out")

    def _keeps(self, end: End | None) -> bool:
        if isinstance(end, NeedsHuman):
            return True
        if end is not None and end.reason in _GONE:
            return False
        if self._run.keep_out or self.stays_out or (self.marks is not None and self.marks.displaced and not self._lost):
            return True
        # A node that was held before this run came is not made fit by the run's being called off.
        marked_before = self.marks is not None and self.marks.before.mark is not None and self.marks.before.cordoned
        return end is not None and (marked_before or (self.grant is not None and self.grant.took_over))


def out_of_service(
    machine: Machine, node: Node | None, purpose: Purpose, *, by_hand: bool = False, follows_call: bool = False
) -> contextlib.AbstractAsyncContextManager[Service]:
    """The machine is this run's inside the block. It is given back unless the block needs a person."""
    guarded = Guarded((machine,), purpose, by_hand=by_hand, follows_call=follows_call)
    return _OutOfService(Service(machine, node, guarded), node)


class _OutOfService:
    # Not a generator: when a worker exits, one may be collected before the run that is paused in it.

    def __init__(self, service: Service, node: Node | None) -> None:
        self._service, self._node = service, node

    async def __aenter__(self) -> Service:
        try:
            await self._hold()
        except End as end:
            await self._service.close(end)
            raise
        return self._service

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or isinstance(error, End):
            await self._service.close(error)

    async def _hold(self) -> None:
        run, node = current_run(), self._node
        try:
            self._service.grant = await self._service.guarded.hold()
        except CallFailed as failure:
            raise Refused(failure.reason, f"{failure.summary} Nothing was changed.", failure.next_step) from None
        run.board.set(node_state=NodeState.HELD)
        if inherited_hold():
            run.board.details["inherited_hold"] = True
            if node is not None and not node.cordoned:
                raise stopped_by("overridden", f"Someone put node {node.name} back in service.")
