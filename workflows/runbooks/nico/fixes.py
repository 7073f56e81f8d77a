"""A call to NICo that cannot be undone: asked about, passed by the guard, and never sent twice."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from enum import Enum, auto

from temporalio import workflow

from fleetmend.activities.guard.leases import LEASE_LOST
from fleetmend.activities.providers.nico.release import ReleaseActivities
from fleetmend.contracts.guard import MachineRef
from fleetmend.contracts.names import FIXES_MEMO
from fleetmend.contracts.releases import Fix, Fixing, FixIntent, FixSend, Release, ReleaseLook
from fleetmend.contracts.results import NodeState
from fleetmend.diagnosis.nico.release_wording import NAMES, question_about
from fleetmend.workflows.engine.approval import approved_if_needed
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallInDoubt, CallRefused
from fleetmend.workflows.engine.tasks import until
from fleetmend.workflows.kit import CallFailed, Disruption, End, Phase, Purpose, Question, Stopped, call, disrupt
from fleetmend.workflows.maintenance.disrupt import REPEAT_OFFENDER, require_no_repeat
from fleetmend.workflows.maintenance.lease import GuardHold

_MOST_ROUNDS = 5


class Sent(Enum):
    YES = auto()
    PERHAPS = auto()
    NO = auto()


class _FixOnce(Disruption[Sent]):
    persists, proves_itself = False, True

    def __init__(
        self,
        hold: GuardHold,
        fix: Fix,
        asked: Question,
        send: Callable[[], Awaitable[Sent | None]],
        moved_on: Callable[[], bool],
    ) -> None:
        super().__init__(hold)
        self._fix, self._asked, self._send, self._moved_on = fix, asked, send, moved_on
        self.always_asks, self.asked_the_guard = asked.always, False

    async def question(self) -> Question:
        current_run().stop_if_cancelled()
        return self._asked

    async def ask(self, question: Question) -> None:
        await approved_if_needed(question, withdrawn=self._moved_on)

    async def take_turn(self) -> bool:
        async def hold_and_turn() -> None:
            await self.hold.take()
            require_no_repeat(self)
            await self.hold.turn()

        if self._moved_on():
            return False
        self.asked_the_guard = True
        waiting = await until(hold_and_turn(), self._moved_on)
        return not waiting.cancelled() and waiting.result() is None

    async def act(self, checked_at: datetime) -> Sent | None:
        if self._moved_on():
            return None
        sent = await self._send()
        await self.hold.give_back_turn(acted=self._fix is not Fix.RELEASE and sent in (Sent.YES, Sent.PERHAPS))
        return sent

    def commits(self, done: Sent) -> bool:
        return self._fix is Fix.RELEASE and done is not Sent.NO


class Fixer:
    def __init__(self, release: Release, *, again: bool) -> None:
        self._run, self._release, self._again = current_run(), release, again
        self._intents: list[FixIntent] = []
        self.why_not: str | None = None
        """Why the last fix was not sent."""
        self.within: GuardHold | None = None
        """The run's hold on the host, while it has one. A fix then takes only a turn."""
        self._stop: Stopped | None = None

    def has_tried(self, fix: Fix | None) -> bool:
        return any(intent.fix is fix for intent in self._intents)

    async def offer(self, fix: Fix, look: ReleaseLook, moved_on: Callable[[], bool] = bool) -> Sent:
        """Gives up, having sent nothing, as soon as the release has `moved_on`."""
        if self._stop is None:
            try:
                return await self._offer(fix, look, moved_on)
            except Stopped as stop:
                if not self._run.committed:
                    raise
                self._stop = stop
        # A no, a cancel or a lower mode stops further fixes, but not the release that this run has begun.
        self.why_not = f"fixes were called off ({self._stop.reason})"
        return Sent.NO

    async def _offer(self, fix: Fix, look: ReleaseLook, moved_on: Callable[[], bool]) -> Sent:
        self.why_not = await call(ReleaseActivities.check_fix, self._fixing(fix, look), f"Check a {NAMES[fix]}")
        for _ in range(_MOST_ROUNDS):
            if self.why_not or moved_on():
                return Sent.NO
            if (sent := await self._try_once(fix, look, moved_on)) is not None:
                return sent
        self.why_not = self.why_not or "NICo or the guard kept putting it off"
        return Sent.NO

    async def _try_once(self, fix: Fix, look: ReleaseLook, moved_on: Callable[[], bool]) -> Sent | None:
        machine = MachineRef(key=self._release.machine, pool=self._release.pool)
        hold = self.within or GuardHold((machine,), Purpose.DISRUPT, evidence_at=workflow.now())
        once = _FixOnce(
            hold, fix, question_about(fix, self._release, look), lambda: self._send(fix, look, hold), moved_on
        )
        try:
            sent = await disrupt(once)
        except End as end:
            await self._give_back(once, fix)
            if end.reason != REPEAT_OFFENDER:
                raise
            self.why_not = f"{hold.repeat_offence} Only a run in mode approve offers it"
            return Sent.NO
        await self._give_back(once, fix)
        return sent

    async def _give_back(self, once: _FixOnce, fix: Fix) -> None:
        if once.hold is self.within:
            await once.hold.give_back_turn()
        elif once.asked_the_guard:
            await once.hold.finish(fix, keep=None, settled_at=None)

    async def _send(self, fix: Fix, look: ReleaseLook, hold: GuardHold) -> Sent | None:
        run, name, fixing = self._run, NAMES[fix], self._fixing(fix, look)
        at, waits, sent = fixing.intent.at, run.policy.waits, Sent.YES
        run.display.show(Phase.ACTING, f"Asking NICo for a {name} of {self._release.machine}.")
        self._note([*self._intents, fixing.intent])
        send = FixSend(
            fixing=fixing,
            lease=hold.lease(turn=True),
            not_after=at + waits.send_window,
            watch_until=at + waits.send_settling,
        )
        try:
            self.why_not = await call(ReleaseActivities.send_fix, send, f"Ask for a {name}")
        except CallInDoubt as doubt:
            sent = Sent.PERHAPS
            run.display.notes.append(
                f"A {name} may or may not have reached NICo, and was not sent again: {doubt.summary}"
            )
            if fix is Fix.POWER_CYCLE:
                await self._see_that_it_is_on()
        except CallFailed as refusal:
            if isinstance(refusal, CallRefused) or refusal.reason == LEASE_LOST:
                self._note(self._intents[:-1])
                await run.unless_cancelled(workflow.sleep(waits.quota_retry, summary="Wait before trying again"))
                return None
            self.why_not = refusal.summary.rstrip(".")
        if self.why_not:
            self._note(self._intents[:-1])
            return Sent.NO
        if self.within is None:
            run.node_state = NodeState.RETURNED
        run.display.details["actions"] = [intent.fix for intent in self._intents]
        run.display.notes += [f"NICo was asked for one {name}."] if sent is Sent.YES else []
        return sent

    async def _see_that_it_is_on(self) -> None:
        try:
            await call(ReleaseActivities.finish_power_cycle, self._release, "See that the host is on")
        except CallFailed as failure:
            # Some BMCs refuse that for a host which is on already.
            self._run.display.notes.append(f"Check that it is powered on: {failure.summary}")

    def _fixing(self, fix: Fix, look: ReleaseLook) -> Fixing:
        intent = FixIntent(
            fix=fix,
            release_noted_at=self._release.noted_at,
            state_version=look.state_version,
            at=workflow.now(),
            run_started_at=workflow.info().workflow_start_time,
        )
        return Fixing(release=self._release, intent=intent, again=self._again)

    def _note(self, intents: list[FixIntent]) -> None:
        self._intents = intents
        workflow.upsert_memo({FIXES_MEMO: intents})
