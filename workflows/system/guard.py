"""The guard: one workflow that every disruption passes. A thin shell; the judgement is in diagnosis/ledger."""

import asyncio
import contextlib
from collections.abc import Coroutine
from datetime import datetime, timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, FailureError

from fleetmend.activities.guard.surroundings import GuardActivities, Inheritance
from fleetmend.activities.schedulers.activities import SchedulerActivities
from fleetmend.contracts.guard import Admission, Ask, Event, GuardMessage, HeldBy, Leases, Pause, Reply, Surroundings
from fleetmend.contracts.guard_status import GuardStatus
from fleetmend.contracts.names import GUARD, LEASES_MEMO, STATUS_MEMO
from fleetmend.contracts.notices import Notice
from fleetmend.diagnosis.ledger.admission import Round, preview
from fleetmend.diagnosis.ledger.holds import Hold, State
from fleetmend.diagnosis.ledger.ledger import Ledger
from fleetmend.diagnosis.ledger.notices import notices_due
from fleetmend.workflows.engine.children import announce

LOST_LEDGER = "the guard was restarted and could not read its old ledger"

# Short, because a worker that takes the guard over replays all of it.
_LONGEST_HISTORY = 1000
_CHECK_PER_HOLD = timedelta(milliseconds=100)
_CHECKED_AT_ONCE = 30
# Temporal fails a workflow task during which 100 events arrive, and each delivery makes one.
_SENT_AT_ONCE = 50
_SWEEP_EVERY = timedelta(minutes=10)
_BRIEF: dict[str, Any] = {"start_to_close_timeout": timedelta(seconds=30), "heartbeat_timeout": timedelta(seconds=10)}


@workflow.defn(name=GUARD)
class Guard:
    @workflow.init
    def __init__(self, ledger: Ledger | None = None, swept_at: datetime | None = None) -> None:
        self._ledger = ledger
        self._swept_at = swept_at
        self._execution = workflow.info().original_execution_run_id
        self._around: Surroundings | None = None
        self._inbox: list[GuardMessage] = []
        self._noted: dict[str, Any] = {}
        self._checked_at = workflow.now()
        self._sending: set[asyncio.Task[None]] = set()
        self._outbox: dict[str, Reply] = {}
        """The latest for each hold."""
        self._unreached: dict[str, None] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}

    @workflow.run
    async def run(self, ledger: Ledger | None = None, swept_at: datetime | None = None) -> None:
        while True:
            ledger, around = await self._take_stock()
            messages, self._inbox = self._inbox, []
            ledger.read(messages, workflow.now())
            decided = Round(ledger, around.limits, workflow.now(), everyone=not around.paced).decide()
            self._write_down(ledger, around)
            self._outbox |= {reply.hold_id: reply for reply in decided.replies}
            self._send_replies()
            if around.remind_after is not None:
                for notice in notices_due(ledger, around.limits, around.remind_after, workflow.now()):
                    self._send(_tell(notice))
            if self._is_time_to_hand_over(ledger):
                await workflow.wait_condition(lambda: not self._sending)
                if checking := self._tasks.get("unreached"):
                    await checking
                await self._check_unreached(ledger)
                self._hand_over(ledger)
            self._start_tasks(ledger, around, decided.to_check)
            idle = not any(hold.has_run or hold.state is State.ORPHANED for hold in ledger.holds.values())
            rest = min(_SWEEP_EVERY, around.remind_after) if around.remind_after and ledger.holds else _SWEEP_EVERY
            with contextlib.suppress(asyncio.TimeoutError):
                await workflow.wait_condition(lambda: bool(self._inbox), timeout=rest if idle else around.tick)

    async def _take_stock(self) -> tuple[Ledger, Surroundings]:
        around = await workflow.execute_local_activity_method(
            GuardActivities.read_limits, start_to_close_timeout=timedelta(seconds=30)
        )
        # After a Reset, what was replayed is an old ledger.
        if self._ledger is None or around.execution != self._execution:
            self._ledger, self._execution = None, around.execution
            self._ledger = await self._inherit()
        self._around = around
        return self._ledger, around

    async def _inherit(self) -> Ledger:
        self._swept_at = None
        with contextlib.suppress(ActivityError):
            retry = RetryPolicy(maximum_attempts=5)
            found: Inheritance = await workflow.execute_activity_method(
                GuardActivities.find_inheritance, retry_policy=retry, **_BRIEF
            )
            if found.ledger is not None and found.ended_at is not None:
                # A Reset posts old messages again. The ledger has had those.
                self._inbox = [
                    message for message in self._inbox if not message.sent_at or message.sent_at > found.ended_at
                ]
                return found.ledger
            if not found.had_predecessor and self._execution == workflow.info().original_execution_run_id:
                return Ledger()
        self._inbox = [message for message in self._inbox if message.event is None or message.event.kind != "resume"]
        return Ledger(pauses=[Pause(reason=LOST_LEDGER, by="the guard", at=workflow.now())])

    def _write_down(self, ledger: Ledger, around: Surroundings) -> None:
        """Before the replies, so that no run hears of a grant before it can confirm it."""
        status = ledger.status(around.limits, abridged=True)
        memo: dict[str, GuardStatus | Leases] = {STATUS_MEMO: status, LEASES_MEMO: self.leases()}
        if changed := {key: value.for_a_memo() for key, value in memo.items() if value != self._noted.get(key)}:
            self._noted = memo
            workflow.upsert_memo(changed)

    def _send_replies(self) -> None:
        replies, room = [*self._outbox.values()], _SENT_AT_ONCE - len(self._sending)
        if self._ready()[1].paced and len(replies) > room:
            # A grant does not wait while thousands are told of a pause.
            replies = sorted(replies, key=lambda reply: reply.ruling is Admission.WAIT)[: max(room, 0)]
        for reply in replies:
            self._send(self._answer(self._outbox.pop(reply.hold_id)))

    async def _answer(self, reply: Reply) -> None:
        try:
            await workflow.get_external_workflow_handle(reply.run_id).signal("guard_reply", reply)
        except FailureError:
            # A run that is gone must not keep the place that it has just been given.
            if self._ready()[1].paced:
                self._unreached[reply.hold_id] = None
                self._inbox.append(GuardMessage(guard=""))

    def _send(self, sending: Coroutine[Any, Any, None]) -> None:
        async def send() -> None:
            try:
                await sending
            finally:
                self._sending.remove(task)
            if self._outbox and len(self._sending) <= _SENT_AT_ONCE / 2:
                self._send_replies()

        self._sending.add(task := asyncio.create_task(send()))

    def _is_time_to_hand_over(self, ledger: Ledger) -> bool:
        """A large ledger costs more to hand over, and nothing is decided while the last replies go out."""
        longest = max(_LONGEST_HISTORY, len(ledger.holds) // 2)
        return workflow.info().get_current_history_length() > longest * (4 if self._outbox else 1)

    def _hand_over(self, ledger: Ledger) -> None:
        ledger.read(self._inbox, workflow.now())
        workflow.continue_as_new(args=[ledger.stored(), self._swept_at])

    def _start_tasks(self, ledger: Ledger, around: Surroundings, in_the_way: set[str]) -> None:
        now, holds = workflow.now(), ledger.holds.values()
        if in_the_way:
            self._start_task(
                "rivals", self._check([hold for hold in holds if hold.ask.hold_id in in_the_way], in_the_way=True)
            )
        if self._unreached:
            self._start_task("unreached", self._check_unreached(ledger))
        if now - self._checked_at >= (around.tick if around.paced else max(around.tick, len(holds) * _CHECK_PER_HOLD)):
            self._checked_at = now
            self._start_task("runs", self._check(ledger.longest_unseen(_CHECKED_AT_ONCE)))
        # An orphan counts until its marks are gone, so those are looked at more often.
        every = 5 * around.tick if any(hold.state is State.ORPHANED for hold in holds) else _SWEEP_EVERY
        if self._swept_at is None or now - self._swept_at >= every:
            self._swept_at = now
            for pool, queue in around.swept_pools.items():
                self._start_task(f"pool {pool}", self._sweep(pool, queue))

    def _start_task(self, name: str, task: Coroutine[Any, Any, None]) -> None:
        """Runs beside the decisions, which never wait for it. If it fails, a later round sends it again."""
        if name in self._tasks and not self._tasks[name].done():
            task.close()
        else:
            self._tasks[name] = asyncio.create_task(task)

    async def _check_unreached(self, ledger: Ledger) -> None:
        while batch := [*self._unreached][:_SENT_AT_ONCE]:
            for hold_id in batch:
                del self._unreached[hold_id]
            await self._check([ledger.holds[hold_id] for hold_id in batch if hold_id in ledger.holds])

    async def _check(self, holds: list[Hold], *, in_the_way: bool = False) -> None:
        held = [
            HeldBy(hold_id=h.ask.hold_id, run_id=h.ask.run_id, execution=h.ask.execution, in_the_way=in_the_way)
            for h in holds
        ]
        if held:
            with contextlib.suppress(ActivityError):
                retry = RetryPolicy(maximum_attempts=1)
                self._learn(
                    *await workflow.execute_activity_method(
                        GuardActivities.check_runs, held, retry_policy=retry, **_BRIEF
                    )
                )

    async def _sweep(self, pool: str, queue: str) -> None:
        with contextlib.suppress(ActivityError):
            seen = await workflow.execute_activity_method(
                SchedulerActivities.find_marks,
                pool,
                task_queue=queue,
                schedule_to_close_timeout=timedelta(minutes=1),
                **_BRIEF,
            )
            self._learn(seen)

    def require_leave_to_write(self, activity: str) -> None:
        """The worker's interceptor asks this. The guard has no mode, but its sweep goes by each pool's."""
        if activity != SchedulerActivities.find_marks.__name__:
            raise TypeError(f"The guard may not call {activity}, which is not declared `read`")

    def _learn(self, *events: Event) -> None:
        self._inbox += [GuardMessage(guard="", event=event) for event in events]

    def _ready(self) -> tuple[Ledger, Surroundings]:
        if self._ledger is None or self._around is None:
            raise ApplicationError("The guard has not got its ledger yet.")
        return self._ledger, self._around

    @workflow.signal
    def post(self, messages: list[GuardMessage]) -> None:
        self._inbox += messages

    @workflow.query
    def status(self) -> GuardStatus:
        ledger, around = self._ready()
        return ledger.status(around.limits)

    @workflow.query
    def leases(self) -> Leases:
        return self._ready()[0].leases(self._execution)

    @workflow.query
    def preview(self, ask: Ask) -> Reply | None:
        ledger, around = self._ready()
        return preview(ledger, ask, around.limits, ask.at)

    @workflow.query
    def ledger(self) -> Ledger:
        """For a successor."""
        if self._ledger is None:
            raise ApplicationError("The guard has not got its ledger yet.")
        unread = self._ledger.duplicate()
        unread.read(self._inbox, workflow.now())
        return unread


async def _tell(notice: Notice) -> None:
    await announce(notice)
