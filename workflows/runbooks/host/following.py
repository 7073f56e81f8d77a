"""Following a repair until the VM is back, and helping where Google leaves that to us.

A cancel does not reach this step: what has been set going is seen through.
"""

import contextlib
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta

from temporalio import workflow

from fleetmend.activities.guard.leases import LEASE_LOST
from fleetmend.activities.providers.gce.activities import GceActivities
from fleetmend.contracts.acts import Trace
from fleetmend.contracts.durations import moment, spoken
from fleetmend.contracts.gce import Vm
from fleetmend.contracts.machines import Action, Operation
from fleetmend.contracts.nodes import NodePhase
from fleetmend.contracts.policy import WhenDepleted
from fleetmend.contracts.repairs import SOON, Repair, Stage, Start
from fleetmend.diagnosis.gce.eligibility import may_be_started
from fleetmend.diagnosis.gce.repair_progress import (
    awaits_a_host,
    logging_query,
    may_be_wiped,
    next_backup,
    stop_in_force,
)
from fleetmend.diagnosis.gce.repair_verdict import (
    BY_HAND,
    deleted,
    depleted,
    failure_of,
    how_to_start_by_hand,
    nothing_happened,
    overdue,
    stockout_in,
    stuck,
)
from fleetmend.workflows.engine.approval import asking, refusal, require_config_still_allows
from fleetmend.workflows.engine.calls import PollRate
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.tasks import until
from fleetmend.workflows.kit import (
    CallFailed,
    End,
    LocalSsd,
    NeedsHuman,
    OutOfServiceNode,
    Overdue,
    Phase,
    Question,
    Stopped,
    call,
    poll,
)
from fleetmend.workflows.maintenance.act_once import Sender, act_on
from fleetmend.workflows.maintenance.local_ssd import NothingErased
from fleetmend.workflows.runbooks.host.plan import RepairPlan

MOST_STARTS = 3


async def follow_repair(
    plan: RepairPlan, operation: Operation | None, node: OutOfServiceNode, ssd: LocalSsd
) -> tuple[Repair, Vm]:
    run, before = current_run(), plan.vm
    node.show(NodePhase.REPAIRING)
    await ssd.stop_copying()
    began = operation.inserted_at if operation else None
    repair = Repair(
        pool=run.policy.pool,
        action=Action(operation.type) if operation and operation.type in tuple(Action) else plan.action,
        before=before,
        since=began
        or min(
            (intent.at for intent in node.checkpoints.intents if intent.action is not Action.RESET),
            default=run.evidence_at,
        ),
        gke_node=plan.gke_node,
        sub_block=plan.sub_block,
        after_report=plan.after_report,
        soon=SOON / run.policy.speedup,
        operation=operation,
        went_down=not before.running,
    )
    try:
        repair, vm = await _Follower(repair, plan, node, ssd).follow()
    except CallFailed:
        run.display.notes.append("Google's repair goes on, and nobody follows it now.")
        raise
    node.back_at = vm.last_start if vm.last_start != before.last_start else workflow.now()
    return repair, vm


class _Follower:
    def __init__(self, repair: Repair, plan: RepairPlan, node: OutOfServiceNode, ssd: LocalSsd) -> None:
        self._run = current_run()
        self._waits, self._mode = self._run.policy.waits, self._run.mode
        self._repair, self._node, self._hold, self._ssd = repair, node, node.hold, ssd
        self._name, self._in_place = repair.before.name, plan.in_place
        self._planned = plan.planned
        self._work = "maintenance" if plan.planned else "repair"
        self._ends_at = workflow.now() + self._waits.repair
        self._confirmed = self._restart_tried = False
        self._starts = 0
        # An intent with no request id is someone else's call, which may have come before any approval or drain.
        drained = plan.under_way.drained if plan.under_way else any(i.request_id for i in node.checkpoints.intents)
        self._may_start_repair = drained and repair.action is Action.REPORT
        self._start_by, self._before_start = workflow.now() + self._waits.nothing_happened, self._waits.longest_look
        self._backed_up_at = workflow.now()
        self._opens: datetime | None = None

    async def follow(self) -> tuple[Repair, Vm]:
        """The repair and the VM, once the VM is running after it."""
        self._keep(self._repair)
        self._keep(await call(GceActivities.look_at_repair, self._repair, "Look at the repair", nearby=True))
        stages: dict[Stage | None, Callable[[], Awaitable[None]]] = {
            Stage.REQUESTED: self._requested,
            Stage.MARKED: self._marked,
            Stage.SCHEDULED: self._scheduled,
            Stage.REPAIRING: self._repairing,
            Stage.IN_TRANSITION: self._in_transition,
            Stage.STOPPED: self._stopped,
            Stage.STOPPED_BY_PERSON: self._stopped_by_person,
            Stage.MISSING: self._missing,
            Stage.SETTLING: self._settling,
            Stage.FAILED: self._failed,
        }
        while True:
            stage, operation = self._repair.stage, self._repair.operation
            if stage is not Stage.REQUESTED and (stage is not Stage.MARKED or operation is not None):
                await self._confirm()
            if stage is Stage.BACK:
                return self._repair, self._vm
            await stages[stage]()

    async def _confirm(self) -> None:
        """The disruption is over, as far as it is ours: the wait for Google holds no turn."""
        if not self._confirmed:
            self._confirmed = True
            await self._hold.give_back_turn(acted=self._repair.stage is not Stage.FAILED)

    @property
    def _vm(self) -> Vm:
        return self._repair.vm or self._repair.before

    async def _requested(self) -> None:
        if self._repair.sub_block:  # Google gives no time for this, and no restart of one VM would hurry it
            waiting = f"Google is working on the report of the sub-block of {self._name}"
            if not await self._moves_on(waiting, self._waits.stuck_operation):
                await self._confirm()
                await self._wait_out(waiting)
            return
        limit = self._waits.nothing_happened if self._restart_tried else self._waits.stuck_operation
        if await self._moves_on(f"Google is working on the request for {self._name}, which takes 10 to 12 min", limit):
            return
        if self._restart_tried:
            raise NeedsHuman(*stuck(self._repair, "A restart of the VM did not free it."))
        await self._confirm()
        await self._restart_if_approved()

    async def _marked(self) -> None:
        limit = self._waits.nothing_happened
        if not await self._moves_on(f"Waiting for Google to stop or migrate {self._name}", limit):
            verdict = nothing_happened(self._repair, spoken(limit))
            raise NeedsHuman(verdict.reason, verdict.summary, verdict.next_step)

    async def _scheduled(self) -> None:
        """Emergent maintenance can be two weeks away. Whatever changes its notice leads here again."""
        vm, notice = self._vm, self._vm.maintenance
        assert notice is not None
        opens = self._opens = notice.window_start or self._opens or workflow.now()
        self._ends_at = max(self._ends_at, opens + self._waits.repair)
        waiting = f"Google has scheduled the {self._work} of {self._name} for {moment(opens)}"
        # After a restart, neither the drain nor the files are those that this run knew.
        unchanged = vm.is_same_boot_as(self._repair.before) and not may_be_wiped(self._repair)
        # Days later, neither the approval nor the drain can be relied on.
        if self._may_start_repair and unchanged and may_be_started(vm) and workflow.now() < self._start_by:
            # A repair that follows its report at once begins within a minute, whatever an older notice says.
            wait = min(self._before_start, self._start_by - workflow.now())
            if not await self._moves_on(f"{waiting}; about to start it", wait):
                await self._start_repair()
            return
        gives_up_at = max(opens, notice.window_end or opens) + self._waits.nothing_happened
        renew_at = next_backup(opens, self._backed_up_at, self._run.policy.speedup) if unchanged else None
        if renew_at and renew_at <= workflow.now():
            await self._ssd.renew()
            self._backed_up_at = workflow.now()
            renew_at = next_backup(opens, self._backed_up_at, self._run.policy.speedup)
        deadline = min(renew_at or gives_up_at, gives_up_at)
        startable = may_be_started(vm) and not self._repair.saw(Action.START_REPAIR)
        moved_on = await self._moves_on(
            waiting, deadline - workflow.now(), next_step=how_to_start_by_hand(vm) if startable else ""
        )
        if not moved_on and deadline == gives_up_at:
            summary = f"{waiting}, but the window has passed and the VM has not been stopped. It may be at any time."
            raise NeedsHuman("nothing_happened", summary, BY_HAND)

    async def _start_repair(self) -> None:
        if not await self._ssd.renew():
            self._may_start_repair = False
            self._run.display.notes.append("The repair was not started early, for want of an up-to-date backup.")
            return
        done = await self._act(Action.START_REPAIR, f"Start the repair that Google scheduled for {self._name}")
        # A pause only puts it off.
        self._may_start_repair, self._before_start = done == LEASE_LOST, 2 * self._before_start
        if done is Trace.SENT:
            self._run.display.notes.append("Google had only scheduled the repair, so the run started it.")
        self._keep(await call(GceActivities.look_at_repair, self._repair, "Look at the repair"))

    async def _repairing(self) -> None:
        # A guard that was terminated may have lost the first message, and this wait can take weeks.
        await self._hold.give_back_turn(acted=True)
        if self._in_place or self._planned:
            doing = (
                "at work on the host of {}" if self._planned else "repairing the host of {}, which takes 3 to 14 days"
            )
            await self._wait_out(f"Google is {doing.format(self._name)}")
            return
        waiting = f"{self._name} is REPAIRING: waiting for Google to find it a healthy host"
        # An instance group would answer a stop by recreating the VM.
        if self._run.policy.repair.when_depleted is WhenDepleted.STOP and not self._vm.instance_group:
            if await self._moves_on(waiting, self._waits.replacement_host):
                return
            await self._stop_for_want_of_a_host()
        await self._wait_out(waiting)

    async def _in_transition(self) -> None:
        await self._wait_out(f"{self._name} is {self._vm.status}")

    async def _stopped(self) -> None:
        vm, operation = self._vm, self._repair.operation
        if operation is not None and operation.unfinished:
            waiting = f"{self._name} has stopped; waiting for Google's operation to finish"
            if await self._moves_on(waiting, self._waits.stuck_operation, or_finished=True):
                return
        elif vm.automatic_restart or vm.instance_group:
            waiting = f"{self._name} has stopped; waiting for Google to restart it"
            if await self._moves_on(waiting, self._waits.automatic_restart):
                return
        await self._start()

    async def _stopped_by_person(self) -> None:
        stop = stop_in_force(self._repair.operations, self._vm)
        fact = f"{self._name} was stopped by {stop.user if stop and stop.user else 'someone else'}"
        if not await self._moves_on(f"{fact}; waiting for them to start it", self._waits.nothing_happened):
            next_step = "Start the VM when it is wanted, and check that its physical host has changed."
            raise NeedsHuman("stopped_by_someone_else", f"{fact} during the {self._work}, and stays so.", next_step)

    async def _missing(self) -> None:
        waiting = f"Waiting for the instance group to recreate {self._name}"
        if self._repair.before.instance_group and await self._moves_on(waiting, self._waits.recreate):
            return
        if (
            awaits_a_host(self._repair, in_place=self._in_place)
            and workflow.now() < self._ends_at
            and workflow.patched("recreation-takes-days")
            and await self._moves_on(f"{waiting}, which takes days while no host is free", self._waits.repair)
        ):
            return
        raise Stopped(*deleted(self._repair))

    async def _settling(self) -> None:
        waiting = f"{self._name} is running; waiting for its operation to finish and its host to show"
        if not await self._moves_on(waiting, self._waits.automatic_restart):
            self._repair = self._repair.model_copy(update={"stage": Stage.BACK})

    async def _failed(self) -> None:
        failure = failure_of(self._repair)
        assert failure is not None
        raise NothingErased(failure.reason, f"{failure.summary} The VM is still running as it was.", failure.next_step)

    async def _restart_if_approved(self) -> None:
        """Google's remedy for a stuck operation. It is asked for in every mode, since it is a guess."""
        gates, why_not = self._run.gates, "The run was cancelled or overridden, so the VM was not restarted."
        deadline = workflow.now() + self._waits.approval
        if not self._run.called_off:
            action = (
                f"Reset {self._name}, because Google's operation is stuck after {spoken(self._waits.stuck_operation)}."
            )
            risk = "A hard reset keeps the Local SSD, but loses whatever is not yet written to it."
            with asking(Question(action, self._vm.identity, risk)) as gate:
                watching = self._watch("Watch the stuck operation", deadline)
                await until(watching, lambda: gates.gate is None or self._run.called_off)
            answer = gates.answer_to(gate)
            if self._repair.stage is not Stage.REQUESTED:
                return
            if answer is not None and answer.approved:
                self._restart_tried = isinstance(await self._act(Action.RESET, f"Reset {self._name}"), Trace)
                if self._restart_tried:
                    return
                why_not = "The VM was not restarted."
            elif not self._run.called_off:
                why_not = f"{refusal(answer)} to a restart." if answer else "Nobody approved a restart of the VM."
        if not await self._moves_on(f"Google's operation for {self._name} is stuck", deadline - workflow.now()):
            raise NeedsHuman(*stuck(self._repair, why_not))

    async def _stop_for_want_of_a_host(self) -> None:
        """Ends the run, unless the VM has moved on meanwhile or may not be stopped."""
        trace = await self._act(Action.STOP, f"Stop {self._name}, since its block has no healthy host")
        if trace not in (Trace.SENT, Trace.FOUND):
            return
        self._keep(await call(GceActivities.look_at_repair, self._repair, "Look at the stopped VM"))
        while not self._vm.stopped and await self._moves_on(f"Stopping {self._name}", self._waits.automatic_restart):
            pass
        raise NeedsHuman(*depleted(self._vm, self._waits.replacement_host))

    async def _act(self, action: Action, summary: str) -> Trace | str:
        """Or the reason why it could not be done. The repair goes on regardless, so the run must too."""
        starts, marks = action is Action.START_REPAIR, self._node.marks
        sender = Sender(
            act_on(self._vm, action, self._repair.since, after_report=starts), summary, self._node.checkpoints
        )
        try:
            while True:
                try:
                    await require_config_still_allows()
                    if starts and ((marks and marks.displaced) or self._run.mode is not self._mode):
                        raise Stopped("overridden", "Someone has taken the node over, or the mode was lowered.")
                except End as end:
                    return (await sender.despite(end)).trace
                # The machine has been disrupted already, and takes no new turn.
                if seen := await sender.try_once(self._hold.lease(turn=False), workflow.now()):
                    return seen.trace
        except End as end:
            given = "put off" if starts and end.reason == LEASE_LOST else "given up"
            self._run.display.notes.append(f"The {action} of {self._name} was {given}: {end.summary}")
            return end.reason

    async def _start(self) -> None:
        self._starts += 1
        if self._starts > MOST_STARTS:
            raise NeedsHuman("start_failed", f"{self._name} stopped again after each of {MOST_STARTS} starts.", BY_HAND)
        # A host that is repaired in place has no room until the repair ends.
        limit = self._ends_at - workflow.now() if self._in_place else self._waits.start
        self._run.display.show(Phase.STARTING, f"Starting {self._name}; trying until {moment(workflow.now() + limit)}.")
        start = Start(
            pool=self._repair.pool,
            vm=self._vm,
            since=self._repair.since,
            first_backoff=self._waits.first_look,
            longest_backoff=self._waits.longest_start_backoff,
        )
        failure: NeedsHuman | None = None
        late = False
        try:
            await poll(GceActivities.start_vm, start, f"Start {self._name}", limit)
        except Overdue as lateness:
            late, summary = True, f"{self._name} could not be started within {spoken(limit)} ({lateness.summary})."
            failure = NeedsHuman("start_failed", summary, BY_HAND)
        except CallFailed as failed:
            failure = NeedsHuman(failed.reason, failed.summary, f"{failed.next_step} Then run this again.")
        self._keep(await call(GceActivities.look_at_repair, self._repair, "Look at the VM after the start"))
        if failure is None or self._repair.stage is not Stage.STOPPED:
            return
        if late and (stockout := stockout_in(self._repair, limit)):
            raise NeedsHuman(*stockout)
        raise failure

    async def _wait_out(self, waiting: str) -> None:
        if not await self._moves_on(waiting, self._waits.repair):
            raise NeedsHuman(*overdue(self._repair, self._waits.repair))

    async def _moves_on(
        self, waiting: str, limit: timedelta, *, or_finished: bool = False, next_step: str = ""
    ) -> bool:
        """Whether the repair leaves its stage within `limit`; or, if it is scheduled, has any news."""
        if workflow.now() > self._ends_at:
            raise NeedsHuman(*overdue(self._repair, self._waits.repair))
        deadline = min(workflow.now() + limit, self._ends_at)
        self._run.display.show(Phase.REPAIRING, f"{waiting}. Deadline: {moment(deadline)}.", next_step)
        return await self._watch(waiting, deadline, or_finished=or_finished)

    async def _watch(self, summary: str, deadline: datetime, *, or_finished: bool = False) -> bool:
        # A repair in place takes days, so minutes do not matter, and many may be waiting.
        stage, pace = self._repair.stage, PollRate.SLOWING if self._in_place else PollRate.PRECISE
        with contextlib.suppress(Overdue):
            while True:
                left = deadline - workflow.now()
                self._keep(await poll(GceActivities.watch_repair, self._repair, summary, left, pace=pace, by_pool=True))
                operation = self._repair.operation
                finished = or_finished and not (operation and operation.unfinished)
                if self._repair.stage is not stage or stage is Stage.SCHEDULED or finished:
                    return True
        return False

    def _keep(self, repair: Repair) -> None:
        unnoted = not any(
            intent.operation for intent in self._node.checkpoints.intents if intent.action is repair.action
        )
        if repair.operation and (repair.operation.failed or unnoted):
            self._node.checkpoints.note_operation(repair.action, repair.operation)
        self._repair = repair
        operations = [op.model_dump(exclude_none=True) for op in repair.operations or filter(None, [repair.operation])]
        self._run.display.details |= {
            "after": repair.vm,
            "operations": operations,
            "logging_query": logging_query(repair),
        }
