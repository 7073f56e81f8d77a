"""A pool's intake: from the gateways' batches to runs. The judgement is in diagnosis/alerts/tracker.py."""

import asyncio
import contextlib
from collections import Counter
from datetime import timedelta
from itertools import islice
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, FailureError, WorkflowAlreadyStartedError

from fleetmend.activities.intake import IntakeActivities
from fleetmend.activities.intake_succession import take_up_intake
from fleetmend.activities.inventory import InventoryActivities
from fleetmend.contracts import memos
from fleetmend.contracts.alerts import AlertRecord, Batch
from fleetmend.contracts.guard import BREAKER, GuardMessage, Pause
from fleetmend.contracts.intake import Alerted, Confirmed, IntakeHandover, IntakeRules, Lookup, RunEnded, Unconfirmed
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.names import ALERTED_MEMO, ALERTS_MEMO, BACKLOG_MEMO, INTAKE, STATUS_MEMO, UI_GUIDE
from fleetmend.contracts.notices import Notice, NoticeKind
from fleetmend.contracts.waiting import PAGE, Backlog, Choice, Chosen, WaitingFault
from fleetmend.diagnosis.alerts import backlog
from fleetmend.diagnosis.alerts.intake_state import IntakeState
from fleetmend.diagnosis.alerts.logbook import for_a_memo, with_records
from fleetmend.diagnosis.alerts.tracker import AlertTracker, Order
from fleetmend.workflows.engine.calls import run_nearby
from fleetmend.workflows.engine.children import announce
from fleetmend.workflows.engine.tasks import may_fail_unheard

# Short, because a worker that takes the intake over replays all of it.
_LONGEST_HISTORY = 500
_LARGEST_HISTORY = 3_000_000
_LARGEST_HANDOVER = 1_500_000
_MOST_LOOKED_UP = 1000
_MOST_NEARBY = 5
_MOST_ORDERS = 100
_LONGEST_RETRY = timedelta(seconds=10)
_TIMEOUTS: dict[str, Any] = {"start_to_close_timeout": timedelta(minutes=5), "heartbeat_timeout": timedelta(seconds=10)}
_FOR_A_MINUTE = RetryPolicy(maximum_interval=timedelta(seconds=5), maximum_attempts=15)
_PATIENT: dict[str, Any] = _TIMEOUTS | {"retry_policy": RetryPolicy(maximum_interval=timedelta(seconds=30))}


@workflow.defn(name=INTAKE)
class Intake:
    @workflow.init
    def __init__(self, pool: str | None, state: IntakeState | None = None) -> None:
        self._pool, self._state = pool, state.unpack() if state else IntakeState()
        self._told: set[str] = set()
        self._signals = Counter[str]()
        self._backlog: Backlog | None = None
        self._has_its_state, self._has_decisions = state is not None, False
        self._rounds, self._keeps_faults = 0, False

    @workflow.run
    async def run(self, pool: str | None, state: IntakeState | None = None) -> None:
        if state is None and workflow.patched("succession"):
            await self._take_up()
        self._has_its_state = True
        while True:
            # By the round, since the SDK would give the answer of a replay for the rest of the execution.
            self._keeps_faults = self._keeps_faults or workflow.patched(f"keeps-faults-{self._rounds}")
            self._rounds += 1
            await self._round()
            self._hand_over_if_due()
            with contextlib.suppress(asyncio.TimeoutError):
                await workflow.wait_condition(self._has_input, timeout=self._state.time_to_spare(workflow.now()))

    @workflow.signal
    def deliver(self, batch: Batch) -> None:
        self._signals["deliver"] += 1
        self._state.batches.append(batch)

    @workflow.signal
    def run_ended(self, ended: RunEnded) -> None:
        self._signals["run_ended"] += 1
        self._state.endings.append(ended)

    @workflow.update
    async def decide(self, choice: Choice) -> Chosen:
        """Start or discard stopped faults."""
        await workflow.wait_condition(lambda: self._has_its_state)
        self._has_decisions = True
        return backlog.decide(self._state.acting.stopped.values(), choice)

    @workflow.query
    def waiting(self, skip: int) -> list[WaitingFault]:
        """One page."""
        why = self._state.blind.why if self._state.blind else "For its machine to be confirmed."
        return list(islice(self._state.acting.waiting(why), skip, skip + PAGE))

    @workflow.query(name="bequest")
    def handover(self) -> IntakeHandover:
        """For a successor. Unread batches are left out, since it finds those in the history."""
        if not self._has_its_state:
            raise ApplicationError("The intake has not got its state yet.")
        batches = self._state.batches
        unread = min(self._signals["deliver"], len(batches))
        state = self._state.model_copy(update={"batches": batches[: len(batches) - unread]})
        return IntakeHandover(files=state.pack(), signals=self._signals - Counter(deliver=unread))

    def require_leave_to_write(self, activity: str) -> None:
        """The worker's interceptor asks this. An intake's one write is to trip the breaker."""

    async def _take_up(self) -> None:
        try:
            found = await workflow.execute_activity(take_up_intake, retry_policy=_FOR_A_MINUTE, **_TIMEOUTS)
        except ActivityError as error:
            # New alerts must not wait for ever on old ones.
            why = f"An earlier intake of {self._pool or 'no pool'} could not be read, so its faults may be lost."
            next_step = f"Read the history of {workflow.info().workflow_id} in Temporal: {error.cause}"
            lost = {"incident": workflow.info().run_id, "summary": why, "next_step": next_step[:400]}
            await announce(Notice(event=NoticeKind.NEEDS_HUMAN, **lost))
            return
        if found.forgetful and (await self._rules()).mode is not Mode.OBSERVE:
            why = "an intake could not replay its predecessor, and judges old alerts again"
            await workflow.execute_activity_method(IntakeActivities.trip_breaker, why, **_PATIENT)
        state = IntakeState.model_validate(found.files).unpack()
        state.batches += self._state.batches
        state.endings += self._state.endings
        self._state = state

    async def _rules(self) -> IntakeRules:
        return await workflow.execute_local_activity_method(
            IntakeActivities.read_intake_rules, self._pool or "", start_to_close_timeout=timedelta(seconds=30)
        )

    async def _round(self) -> None:
        if self._pool is None:
            known = await self._rules() if self._keeps_faults else None
            batches, self._state.batches, self._state.endings = self._state.batches, [], []
            self._has_decisions = False
            return await self._write_down([record for batch in batches for record in batch.dropped], known)
        rules = await self._rules()
        acting = AlertTracker(self._state.acting, rules, workflow.now())
        observing = AlertTracker(self._state.observing, rules, workflow.now(), observing=True)
        self._has_decisions = False
        self._state.read_input(workflow.info().workflow_id, rules, acting, observing)
        for tracker in (acting, observing):
            await self._confirm(tracker, rules)
            await self._trip_if_needed(tracker)
            tracker.forget_old()
            # Alerts that came meanwhile may belong to an incident.
            tracker.close_incidents(
                min((fault.received_at for b in self._state.batches for fault in b.faults), default=None)
            )
            await self._carry_out(tracker, rules)
        for notice in acting.notices if rules.notifies else ():
            if notice.incident not in self._told:
                self._told.add(notice.incident)
                await announce(notice)
        return await self._write_down(acting.records + observing.records, rules)

    async def _confirm(self, tracker: AlertTracker, rules: IntakeRules) -> None:
        faults = list(tracker.state.unconfirmed.values())
        if not faults:
            return None
        outage, found = self._state.blind, list[Confirmed | Unconfirmed]()
        if outage is not None and workflow.now() < outage.retry_at:
            return tracker.keep_waiting(outage.why, again=True)
        try:
            while len(found) < len(faults):
                # Every try stays in the history, so only one name tests an inventory that was down.
                count = 1 if outage and not found else _MOST_LOOKED_UP
                namings = tuple(fault.naming for fault in faults[len(found) :][:count])
                found += await _look_up(Lookup(pool=rules.pool, namings=namings), rules, was_down=outage is not None)
        except ActivityError as error:
            return self._note_outage(tracker, rules, error)
        if tracker.state.tripped and not await workflow.execute_activity_method(
            IntakeActivities.is_breaker_tripped, tracker.observing, **_PATIENT
        ):
            tracker.calm_down()
        self._state.blind, tracker.now = None, workflow.now()
        return tracker.admit(list(zip(faults, found, strict=True)))

    def _note_outage(self, tracker: AlertTracker, rules: IntakeRules, error: ActivityError) -> None:
        said = error.cause.message if isinstance(error.cause, ApplicationError) else None
        why = said or f"No worker answers on the task queue {rules.task_queue}."
        longest = _LONGEST_RETRY if self._keeps_faults else timedelta(minutes=5)
        self._state.note_outage(tracker, rules, why, workflow.now(), longest)

    async def _trip_if_needed(self, tracker: AlertTracker) -> None:
        if tracker.trip and tracker.observing:
            message = GuardMessage(guard="", event=Pause(reason=tracker.trip, by=BREAKER, at=workflow.now()))
            await workflow.execute_activity_method(IntakeActivities.tell_shadow, message, **_PATIENT)
        elif tracker.trip:
            await workflow.execute_activity_method(IntakeActivities.trip_breaker, tracker.trip, **_PATIENT)
            # One page is enough for a storm, however much of it the sender left out.
            tracker.notices.clear()

    async def _carry_out(self, tracker: AlertTracker, rules: IntakeRules) -> None:
        orders = tracker.state.orders[:_MOST_ORDERS]
        # Starts first: the rest may be for the runs that they start.
        await asyncio.gather(*(self._start(order, tracker, rules) for order in orders if order.mode))
        await asyncio.gather(*(self._signal(order, tracker) for order in orders if not order.mode))
        del tracker.state.orders[: len(orders)]  # only now, or a successor would not find those in flight

    async def _start(self, order: Order, tracker: AlertTracker, rules: IntakeRules) -> None:
        assert order.alerted is not None
        alerted, fault = _signed(order.alerted), order.alerted.faults[0]
        noted = alerted.for_a_memo()
        try:
            child = await workflow.start_child_workflow(
                fault.runbook,
                alerted.request_for(fault) | {"pool": rules.pool, "mode": order.mode},
                id=order.run_id,
                memo={STATUS_MEMO: {"target": alerted.machine}, ALERTED_MEMO: noted},
                parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
                static_summary=f"{fault.runbook} for `{alerted.machine or 'the site'}`",
                static_details=UI_GUIDE,
            )
        except WorkflowAlreadyStartedError:
            return await self._signal(order, tracker)
        # How it ends comes by signal, which a later execution can hear too.
        may_fail_unheard(child)
        return await self._signal(order, tracker) if noted != alerted and self._keeps_faults else None

    async def _signal(self, order: Order, tracker: AlertTracker) -> None:
        run = workflow.get_external_workflow_handle(order.run_id)
        try:
            if order.alerted is not None:
                await run.signal("alerted", _signed(order.alerted))
            else:
                await run.signal("incident_ruling", order.ruling)
        except FailureError:
            tracker.lose_run(order)

    async def _write_down(self, records: list[AlertRecord], rules: IntakeRules | None) -> None:
        state, noted = self._state, self._backlog
        state.log = with_records(state.log, records)
        self._backlog = state.totals()
        if records or (self._keeps_faults and self._backlog != noted):
            workflow.upsert_memo(self._memo())
        if rules is None or not self._keeps_faults:
            return
        if rules.notifies and rules.mode is not Mode.OBSERVE:
            state.unheard.gather(records, workflow.now(), rules.window)
        if notice := state.unheard.take(workflow.info().workflow_id, self._pool, workflow.now()):
            await announce(notice)

    def _memo(self) -> dict[str, Any]:
        return {ALERTS_MEMO: for_a_memo(self._state.log), BACKLOG_MEMO: self._backlog}

    def _has_input(self) -> bool:
        return bool(self._state.batches or self._state.endings or self._has_decisions)

    def _hand_over_if_due(self) -> None:
        info = workflow.info()
        if info.get_current_history_length() < _LONGEST_HISTORY and info.get_current_history_size() < _LARGEST_HISTORY:
            return
        state = self._state.pack() if self._keeps_faults else self._state.model_dump(mode="json", exclude_defaults=True)
        # Too much for one payload only while tens of thousands of faults wait.
        if memos.fits(state, _LARGEST_HANDOVER) and workflow.all_handlers_finished():
            workflow.continue_as_new(args=[self._pool, state], memo=self._memo())


async def _look_up(lookup: Lookup, rules: IntakeRules, *, was_down: bool) -> list[Confirmed | Unconfirmed]:
    summary = f"Confirm {len(lookup.namings)} targets in the inventory"
    if rules.is_served_here and not was_down and len(lookup.namings) <= _MOST_NEARBY:
        with contextlib.suppress(FailureError):
            return await run_nearby(InventoryActivities.confirm_targets, lookup, summary)
    return await workflow.execute_activity_method(
        InventoryActivities.confirm_targets,
        lookup,
        task_queue=rules.task_queue,
        schedule_to_start_timeout=timedelta(seconds=30),
        summary=summary,
        retry_policy=RetryPolicy(maximum_attempts=1),
        **_TIMEOUTS,
    )


def _signed(alerted: Alerted) -> Alerted:
    return alerted.model_copy(update={"intake": workflow.info().workflow_id})
