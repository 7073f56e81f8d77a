"""A call to NICo that cannot be undone: asked about, passed by the guard, and never sent twice."""

from collections.abc import Callable
from enum import Enum, auto

from temporalio import workflow

from fleetmend.activities.guard.leases import LEASE_LOST
from fleetmend.activities.providers.nico.release import ReleaseActivities
from fleetmend.contracts.guard import MachineRef, Purpose
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.names import FIXES_MEMO
from fleetmend.contracts.releases import Fix, Fixing, FixIntent, FixSend, Release, ReleaseLook
from fleetmend.contracts.results import NodeState, Phase
from fleetmend.contracts.text import inert
from fleetmend.workflows.engine.approval import Question, approved_if_needed, needs_approval
from fleetmend.workflows.engine.calls import call
from fleetmend.workflows.engine.context import current_run, until
from fleetmend.workflows.engine.ends import CallFailed, CallInDoubt, CallRefused, End, Stopped
from fleetmend.workflows.maintenance.clearance import is_still_allowed
from fleetmend.workflows.maintenance.lease import GuardHold, lease

NAMES = {Fix.RELEASE: "release", Fix.POWER_CYCLE: "power cycle", Fix.VALIDATION: "on-demand validation"}
_MOST_ROUNDS = 5


class Sent(Enum):
    YES = auto()
    PERHAPS = auto()
    NO = auto()


def question_about(fix: Fix, release: Release, look: ReleaseLook) -> Question:
    machine = release.machine
    identity = f"{machine}, in state {look.state}"
    if fix is Fix.RELEASE:
        route = "" if release.by_rest else " It goes by gRPC, so a REST layer, if the site has one, is not told."
        action = f"Release instance {release.instance} of tenant {inert(release.tenant, 100)}. This cannot be undone."
        risk = f"The tenant's work is stopped, and all the host's disks are wiped with NO backup.{route} {look.remark}"
        return Question(action, identity, risk.strip(), always=True)
    # The version, so that one approval never covers the same trouble at another time.
    where = f"{machine} (state version {look.state_version})"
    why = f" It waits on {look.blocker.owner}: {inert(look.blocker.evidence, 400)}" if look.blocker else ""
    if fix is Fix.POWER_CYCLE:
        risk = "None of a tenant's: the instance is being released, and no wipe is under way."
        return Question(f"Power-cycle {where}, once.{why}", identity, risk, always=True)
    return Question(f"Run on-demand validation on {where}.{why}", identity, "The host reboots. It has no tenant.")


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
        question, sent = question_about(fix, self._release, look), None
        for _ in range(_MOST_ROUNDS):
            if self.why_not or sent is not None:
                break
            await approved_if_needed(question, withdrawn=moved_on)
            if moved_on():
                break
            sent = await self._guarded(fix, look, question, moved_on)
        else:
            self.why_not = self.why_not or "NICo or the guard kept putting it off"
        return sent or Sent.NO

    async def _guarded(
        self, fix: Fix, look: ReleaseLook, question: Question, moved_on: Callable[[], bool]
    ) -> Sent | None:
        """None if it should be asked about or tried again."""
        machine = MachineRef(key=self._release.machine, pool=self._release.pool)
        guarded, sent = self.within or GuardHold((machine,), Purpose.DISRUPT, evidence_at=workflow.now()), None
        try:
            cleared = await until(self._clear(guarded, question), moved_on)
            if not cleared.cancelled() and cleared.result():
                sent = await self._send(fix, look)
                await guarded.give_back_turn(acted=fix is not Fix.RELEASE and sent in (Sent.YES, Sent.PERHAPS))
        except End:
            await self._give_back(guarded, fix)
            raise
        await self._give_back(guarded, fix)
        return sent

    async def _give_back(self, guarded: GuardHold, fix: Fix) -> None:
        if guarded is self.within:
            await guarded.give_back_turn()
        else:
            await guarded.finish(fix, keep=None, settled_at=None)

    async def _clear(self, guarded: GuardHold, question: Question) -> bool:
        if offence := (await guarded.hold()).repeat_offence:
            self._run.lower_mode(Mode.APPROVE)
            self._run.evidence.append(offence)
        if needs_approval(question):
            return False
        await guarded.turn()
        return await is_still_allowed(question)

    async def _send(self, fix: Fix, look: ReleaseLook) -> Sent | None:
        run, name, fixing = self._run, NAMES[fix], self._fixing(fix, look)
        at, waits, sent = fixing.intent.at, run.policy.waits, Sent.YES
        run.board.show(Phase.ACTING, f"Asking NICo for a {name} of {self._release.machine}.")
        self._note([*self._intents, fixing.intent])
        send = FixSend(
            fixing=fixing,
            lease=lease(turn=True),
            not_after=at + waits.send_window,
            watch_until=at + waits.send_settling,
        )
        try:
            self.why_not = await call(ReleaseActivities.send_fix, send, f"Ask for a {name}")
        except CallInDoubt as doubt:
            sent = Sent.PERHAPS
            run.board.notes.append(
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
        run.committed |= fix is Fix.RELEASE
        if self.within is None:
            run.board.set(node_state=NodeState.RETURNED)
        run.board.details["actions"] = [intent.fix for intent in self._intents]
        run.board.notes += [f"NICo was asked for one {name}."] if sent is Sent.YES else []
        return sent

    async def _see_that_it_is_on(self) -> None:
        try:
            await call(ReleaseActivities.finish_power_cycle, self._release, "See that the host is on")
        except CallFailed as failure:
            # Some BMCs refuse that for a host which is on already.
            self._run.board.notes.append(f"Check that it is powered on: {failure.summary}")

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
