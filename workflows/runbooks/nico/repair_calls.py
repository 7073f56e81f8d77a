"""One call of a NICo host's repair: approved, passed by the guard, and sent once."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import datetime

from temporalio import workflow

from fleetmend.activities.providers.nico.release import ReleaseActivities
from fleetmend.activities.providers.nico.repair import RepairActivities
from fleetmend.contracts.names import REPAIR_CALLS_MEMO
from fleetmend.contracts.nico_repairs import RepairCall, RepairIntent, RepairLook, RepairSend
from fleetmend.contracts.releases import Release
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import CallInDoubt, CallRefused
from fleetmend.workflows.kit import CallFailed, Disruption, NeedsHuman, Phase, Question, Stopped, call
from fleetmend.workflows.maintenance.lease import GuardHold
from fleetmend.workflows.runbooks.nico.repair_plan import HostRepairPlan

_MOST_TRIES = 5


class CallOnce(Disruption[RepairIntent]):
    """Gives the intent that stands, which may be an earlier execution's. A call in doubt counts as sent."""

    proves_itself = True

    def __init__(
        self,
        plan: HostRepairPlan,
        hold: GuardHold,
        what: RepairCall,
        look: RepairLook,
        sent: list[RepairIntent],
        take_out: Callable[[], Awaitable[None]],
    ) -> None:
        super().__init__(hold)
        self._plan, self._what, self._look, self._sent, self._take_out = plan, what, look, sent, take_out
        self._run, self._name, self._tries = current_run(), what.replace("_", " "), 0
        self.always_asks = plan.question.always and what is not RepairCall.REPAIR_REQUEST
        self.only_moves_work = what is RepairCall.REPAIR_REQUEST

    async def cordon(self) -> None:
        await self._take_out()

    async def question(self) -> Question:
        return replace(self._plan.question, always=self.always_asks)

    async def act(self, checked_at: datetime) -> RepairIntent | None:
        run, now, waits = self._run, workflow.now(), self._run.policy.waits
        run.display.show(Phase.ACTING, f"Asking NICo for a {self._name} of {self._look.machine}.")
        intent = RepairIntent(call=self._what, at=now, validation_before=self._look.validation)
        send = RepairSend(
            planned_for=self._plan.look,
            intent=intent,
            fault=self._plan.fault,
            since=run.first_started_at if self._plan.again else run.evidence_at,
            lease=self.hold.lease(turn=True),
            not_after=now + waits.send_window,
            watch_until=now + waits.send_settling,
        )
        self._tries += 1
        self._note(intent)
        try:
            earlier = await call(RepairActivities.send_repair_call, send, f"Ask for a {self._name}")
        except CallInDoubt as doubt:
            if self._what in (RepairCall.REPAIR_REQUEST, RepairCall.ONLINE_REPAIR):
                return await self._try_again(doubt)
            if self._what is RepairCall.INSTANCE_REBOOT:  # no later step could tell
                summary = f"The reboot may not have reached NICo, and is not sent again: {doubt.summary}"
                raise NeedsHuman("outcome_unknown", summary, "See on the instance whether it has booted.") from None
            run.display.notes.append(
                f"A {self._name} may not have reached NICo, and was not sent again: {doubt.summary}"
            )
            return await self._settled(intent)
        except CallFailed as failure:
            self._note(None)
            if failure.reason == "overridden":
                raise Stopped(failure.reason, failure.summary, "Run this again to have it repaired.") from None
            if not isinstance(failure, CallRefused):
                raise
            return await self._try_again(failure)
        self._note(earlier or intent)
        return await self._settled(earlier) if earlier else intent

    async def _try_again(self, failure: CallFailed) -> RepairIntent | None:
        if self._tries >= _MOST_TRIES:
            raise failure
        waits = self._run.policy.waits
        pause = waits.send_settling if failure.reason == "settling" else waits.quota_retry
        await workflow.sleep(pause, summary="Wait before trying again")
        return None

    async def _settled(self, intent: RepairIntent) -> RepairIntent:
        if self._what is RepairCall.POWER_CYCLE:
            host = Release(pool=self._look.pool, machine=self._look.machine, noted_at=intent.at)
            try:
                await call(ReleaseActivities.finish_power_cycle, host, "See that the host is on")
            except CallFailed as failure:
                # Some BMCs refuse that for a host which is on already.
                self._run.display.notes.append(f"Check that it is powered on: {failure.summary}")
        return intent

    def _note(self, intent: RepairIntent | None) -> None:
        self._sent[:] = [each for each in self._sent if each.call is not self._what] + ([intent] if intent else [])
        workflow.upsert_memo({REPAIR_CALLS_MEMO: self._sent})
        self._run.display.details["actions"] = [each.call for each in self._sent]
