"""A pool's intake: from the gateways' batches to runs. A thin shell; the judgement is in diagnosis/alerts/desk.py."""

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
from fleetmend.contracts.alerts import AlertRecord, Batch, Disposition, digest
from fleetmend.contracts.durations import moment
from fleetmend.contracts.guard import BREAKER, GuardMessage, Pause
from fleetmend.contracts.intake import Alerted, Bequest, Confirmed, IntakeRules, Lookup, RunEnded, Unconfirmed
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.names import ALERTED_MEMO, ALERTS_MEMO, BACKLOG_MEMO, INTAKE, STATUS_MEMO, UI_GUIDE
from fleetmend.contracts.notices import Notice, NoticeKind
from fleetmend.contracts.waiting import PAGE, Backlog, Choice, Chosen, WaitingFault
from fleetmend.diagnosis.alerts import backlog
from fleetmend.diagnosis.alerts.files import IntakeState, InventoryOutage
from fleetmend.diagnosis.alerts.logbook import for_a_memo, with_matches, with_records
from fleetmend.diagnosis.alerts.tracker import AlertTracker, Order
from fleetmend.workflows.engine.children import announce
from fleetmend.workflows.engine.tasks import may_fail_unheard

# Short, because a worker that takes the intake over replays all of it.
_LONGEST_HISTORY = 500
_LARGEST_HISTORY = 3_000_000
_LARGEST_HANDOVER = 1_500_000
_MOST_LOOKED_UP = 1000
_MOST_ORDERS = 100
_LONGEST_RETRY = timedelta(seconds=10)
_TIMEOUTS: dict[str, Any] = {"start_to_close_timeout": timedelta(minutes=5), "heartbeat_timeout": timedelta(seconds=10)}
_FOR_A_MINUTE = RetryPolicy(maximum_interval=timedelta(seconds=5), maximum_attempts=15)
_PATIENT: dict[str, Any] = _TIMEOUTS | {"retry_policy": RetryPolicy(maximum_interval=timedelta(seconds=30))}


@workflow.defn(name=INTAKE)
class Intake:
    @workflow.init
    def __init__(self, pool: str | None, files: IntakeState | None = None) -> None:
        self._pool, self._files = pool, files.unpack() if files else IntakeState()
        self._told: set[str] = set()
        self._signals = Counter[str]()
        self._backlog: Backlog | None = None
        self._has_its_files, self._has_decisions = files is not None, False
        self._rounds, self._keeps_faults = 0, False

    @workflow.run
    async def run(self, pool: str | None, files: IntakeState | None = None) -> None:
        if files is None and workflow.patched("succession"):
            await self._take_up()
        self._has_its_files = True
        while True:
            # By the round, since the SDK would give the answer of a replay for the rest of the execution.
            self._keeps_faults = self._keeps_faults or workflow.patched(f"keeps-faults-{self._rounds}")
            self._rounds += 1
            await self._round()
            self._hand_over_if_due()
            with contextlib.suppress(asyncio.TimeoutError):
                await workflow.wait_condition(self._has_mail, timeout=self._time_to_spare())

    @workflow.signal
    def deliver(self, batch: Batch) -> None:
        self._signals["deliver"] += 1
        self._files.batches.append(batch)

    @workflow.signal
    def run_ended(self, ended: RunEnded) -> None:
        self._signals["run_ended"] += 1
        self._files.endings.append(ended)

    @workflow.update
    async def decide(self, choice: Choice) -> Chosen:
        """Start or discard stopped faults."""
        await workflow.wait_condition(lambda: self._has_its_files)
        self._has_decisions = True
        return backlog.decide(self._files.acting.stopped.values(), choice)

    @workflow.query
    def waiting(self, skip: int) -> list[WaitingFault]:
        """One page."""
        why = self._files.blind.why if self._files.blind else "For its machine to be confirmed."
        return list(islice(self._files.acting.waiting(why), skip, skip + PAGE))

    @workflow.query
    def bequest(self) -> Bequest:
        """For a successor. Unread batches are left out, since it finds those in the history."""
        if not self._has_its_files:
            raise ApplicationError("The intake has not got its files yet.")
        batches = self._files.batches
        unread = min(self._signals["deliver"], len(batches))
        files = self._files.model_copy(update={"batches": batches[: len(batches) - unread]})
        return Bequest(files=files.pack(), signals=self._signals - Counter(deliver=unread))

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
        files = IntakeState.model_validate(found.files).unpack()
        files.batches += self._files.batches
        files.endings += self._files.endings
        self._files = files

    async def _rules(self) -> IntakeRules:
        return await workflow.execute_local_activity_method(
            IntakeActivities.read_intake_rules, self._pool or "", start_to_close_timeout=timedelta(seconds=30)
        )

    async def _round(self) -> None:
        if self._pool is None:
            known = await self._rules() if self._keeps_faults else None
            batches, self._files.batches, self._files.endings = self._files.batches, [], []
            self._has_decisions = False
            return await self._write_down([record for batch in batches for record in batch.dropped], known)
        rules = await self._rules()
        acting = AlertTracker(self._files.acting, rules, workflow.now())
        observing = AlertTracker(self._files.observing, rules, workflow.now(), observing=True)
        self._read_mail(rules, acting, observing)
        for desk in (acting, observing):
            await self._confirm(desk, rules)
            await self._trip_if_needed(desk)
            # Mail that came meanwhile may belong to an incident.
            desk.close_incidents(
                min((fault.received_at for b in self._files.batches for fault in b.faults), default=None)
            )
            await self._carry_out(desk, rules)
        for notice in acting.notices if rules.notifies else ():
            if notice.incident not in self._told:
                self._told.add(notice.incident)
                await announce(notice)
        return await self._write_down(acting.records + observing.records, rules)

    def _read_mail(self, rules: IntakeRules, acting: AlertTracker, observing: AlertTracker) -> None:
        for ended in self._files.endings:
            (observing if ended.observed else acting).hear_of(ended)
        self._has_decisions = False
        acting.follow_decisions()
        for batch in self._files.batches:
            acting.records += batch.dropped
            # It reaches the memo with the records of these same alerts.
            self._files.log = with_matches(self._files.log, batch.routes, workflow.now())
            for desk in (acting, observing):
                own = [f for f in batch.faults if (rules.mode.lowered_to(f.mode) is Mode.OBSERVE) == desk.observing]
                desk.receive(own, batch.unseen_machines)
            if rules.mode is not Mode.OBSERVE:
                acting.notices += [
                    _truncated(record) for record in batch.dropped if record.fate is Disposition.TRUNCATED
                ]
        self._files.batches, self._files.endings = [], []

    async def _confirm(self, desk: AlertTracker, rules: IntakeRules) -> None:
        faults = list(desk.papers.unconfirmed.values())
        if not faults:
            return None
        blind, found = self._files.blind, list[Confirmed | Unconfirmed]()
        if blind is not None and workflow.now() < blind.retry_at:
            return desk.keep_waiting(blind.why, again=True)
        try:
            while len(found) < len(faults):
                # Every try stays in the history, so only one name tests an inventory that was down.
                count = 1 if blind and not found else _MOST_LOOKED_UP
                namings = tuple(fault.naming for fault in faults[len(found) :][:count])
                found += await workflow.execute_activity_method(
                    InventoryActivities.confirm_targets,
                    Lookup(pool=rules.pool, namings=namings),
                    task_queue=rules.task_queue,
                    schedule_to_start_timeout=timedelta(seconds=30),
                    summary=f"Confirm {len(namings)} targets in the inventory",
                    retry_policy=RetryPolicy(maximum_attempts=1),
                    **_TIMEOUTS,
                )
        except ActivityError as error:
            return self._go_blind(desk, rules, error)
        if desk.papers.tripped and not await workflow.execute_activity_method(
            IntakeActivities.is_breaker_tripped, desk.observing, **_PATIENT
        ):
            desk.calm_down()
        self._files.blind, desk.now = None, workflow.now()
        return desk.admit(list(zip(faults, found, strict=True)))

    def _go_blind(self, desk: AlertTracker, rules: IntakeRules, error: ActivityError) -> None:
        said = error.cause.message if isinstance(error.cause, ApplicationError) else None
        why = said or f"No worker answers on the task queue {rules.task_queue}."
        now, before = workflow.now(), self._files.blind
        since = before.since if before else now
        longest = _LONGEST_RETRY if self._keeps_faults else timedelta(minutes=5)
        retry_at = now + min(now - since + timedelta(seconds=1), longest)
        self._files.blind = InventoryOutage(since=since, why=why, retry_at=retry_at)
        desk.keep_waiting(why, again=before is not None)
        if now - since >= rules.patience:
            desk.notices.append(
                Notice(
                    event=NoticeKind.NEEDS_HUMAN,
                    incident=digest(rules.pool, str(since)),
                    target=f"pool {rules.pool}",
                    summary=f"Alerts are waiting, because their machines cannot be confirmed. {why}",
                    next_step="Mend that, and they go on by themselves. `fleetmend status --alerts` lists them.",
                )
            )

    async def _trip_if_needed(self, desk: AlertTracker) -> None:
        if desk.trip and desk.observing:
            letter = GuardMessage(guard="", event=Pause(reason=desk.trip, by=BREAKER, at=workflow.now()))
            await workflow.execute_activity_method(IntakeActivities.tell_shadow, letter, **_PATIENT)
        elif desk.trip:
            await workflow.execute_activity_method(IntakeActivities.trip_breaker, desk.trip, **_PATIENT)
            # One page is enough for a storm, however much of it the sender left out.
            desk.notices.clear()

    async def _carry_out(self, desk: AlertTracker, rules: IntakeRules) -> None:
        orders = desk.papers.orders[:_MOST_ORDERS]
        # Starts first: the rest may be for the runs that they start.
        await asyncio.gather(*(self._start(order, desk, rules) for order in orders if order.mode))
        await asyncio.gather(*(self._signal(order, desk) for order in orders if not order.mode))
        del desk.papers.orders[: len(orders)]  # only now, or a successor would not find those in flight

    async def _start(self, order: Order, desk: AlertTracker, rules: IntakeRules) -> None:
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
            return await self._signal(order, desk)
        # How it ends comes by signal, which a later execution can hear too.
        may_fail_unheard(child)
        return await self._signal(order, desk) if noted != alerted and self._keeps_faults else None

    async def _signal(self, order: Order, desk: AlertTracker) -> None:
        run = workflow.get_external_workflow_handle(order.run_id)
        try:
            if order.alerted is not None:
                await run.signal("alerted", _signed(order.alerted))
            else:
                await run.signal("incident_ruling", order.ruling)
        except FailureError:
            desk.lose_run(order)

    async def _write_down(self, records: list[AlertRecord], rules: IntakeRules | None) -> None:
        files, noted = self._files, self._backlog
        files.log = with_records(files.log, records)
        why = (
            f"since {moment(files.blind.since)}: {files.blind.why}" if files.blind and files.acting.unconfirmed else ""
        )
        self._backlog = backlog.totals(files.acting.stopped.values(), sum(1 for _ in files.acting.passing()), why)
        if records or (self._keeps_faults and self._backlog != noted):
            workflow.upsert_memo(self._memo())
        if rules is None or not self._keeps_faults:
            return
        if rules.notifies and rules.mode is not Mode.OBSERVE:
            files.unheard.gather(records, workflow.now(), rules.window)
        if notice := files.unheard.take(workflow.info().workflow_id, self._pool, workflow.now()):
            await announce(notice)

    def _memo(self) -> dict[str, Any]:
        return {ALERTS_MEMO: for_a_memo(self._files.log), BACKLOG_MEMO: self._backlog}

    def _has_mail(self) -> bool:
        return bool(self._files.batches or self._files.endings or self._has_decisions)

    def _time_to_spare(self) -> timedelta | None:
        now, files, at_once = workflow.now(), self._files, timedelta(milliseconds=1)
        desks = (files.acting, files.observing)
        if any(papers.orders for papers in desks):
            return at_once
        if any(papers.unconfirmed for papers in desks):
            return max(files.blind.retry_at - now, at_once) if files.blind else at_once
        files.blind = None
        closings = [incident.closes_at for papers in desks for incident in papers.incidents.values()]
        closings += filter(None, [files.unheard.due_at])
        return max(min(closings) - now, at_once) if closings else None

    def _hand_over_if_due(self) -> None:
        info = workflow.info()
        if info.get_current_history_length() < _LONGEST_HISTORY and info.get_current_history_size() < _LARGEST_HISTORY:
            return
        files = self._files.pack() if self._keeps_faults else self._files.model_dump(mode="json", exclude_defaults=True)
        # Too much for one payload only while tens of thousands of faults wait.
        if memos.fits(files, _LARGEST_HANDOVER) and workflow.all_handlers_finished():
            workflow.continue_as_new(args=[self._pool, files], memo=self._memo())


def _signed(alerted: Alerted) -> Alerted:
    return alerted.model_copy(update={"intake": workflow.info().workflow_id})


def _truncated(record: AlertRecord) -> Notice:
    return Notice(
        event=NoticeKind.NEEDS_HUMAN,
        incident=digest(Disposition.TRUNCATED, workflow.info().workflow_id, record.source, f"{record.at:%F}"),
        target=record.source,
        summary=f"{record.count} alerts of one delivery were not read: {record.why}.",
        next_step="Group alerts by node, so that each delivery is small.",
    )
