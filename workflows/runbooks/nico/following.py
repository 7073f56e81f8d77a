"""Following a release: naming what blocks it, offering the fix where one is safe, and waiting for the rest."""

import asyncio
from collections.abc import Callable
from datetime import datetime, timedelta

from temporalio import workflow

from fleetmend.activities.providers.nico.release import ReleaseActivities
from fleetmend.contracts.durations import moment, spoken
from fleetmend.contracts.nico import Finding
from fleetmend.contracts.notices import NoticeKind
from fleetmend.contracts.releases import Following, Release, ReleaseLook
from fleetmend.diagnosis.nico.release import UFM_DOWN
from fleetmend.diagnosis.nico.release_wording import NAMES, blocker_of, describe, why_following_ends
from fleetmend.workflows.engine.calls import PollRate
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.tasks import abandon
from fleetmend.workflows.kit import End, NeedsHuman, Overdue, Phase, poll
from fleetmend.workflows.runbooks.nico.fixes import Fixer, Sent
from fleetmend.workflows.runbooks.nico.site import tell_owner

_USUAL_PATIENCE = timedelta(minutes=30)
_LEAST_PATIENCE = timedelta(seconds=3)


def show_blocker(blocker: Finding | None) -> None:
    run, details = current_run(), current_run().display.details
    details.pop("owner", None)
    details.pop("blocker", None)
    if blocker is not None:
        run.owner = blocker.owner  # who then hears of the block's end too
        details |= {"owner": blocker.owner, "blocker": blocker}


class ReleaseFollower:
    def __init__(self, release: Release, look: ReleaseLook, fixer: Fixer) -> None:
        self._run, self._release, self._fixer = current_run(), release, fixer
        self.look = look
        self._waits, self._since = self._run.policy.waits, workflow.now()
        self._changes = 0
        self._blocks: dict[str, datetime] = {}
        """When each step was first seen to be blocked, since NICo may leave one and come back."""
        self._told: set[tuple[str, ...]] = set()

    async def follow_until(self, done: Callable[[ReleaseLook], bool]) -> None:
        while not done(self.look):
            if verdict := why_following_ends(self._release.machine, self.look, self._changes):
                raise End.of(*verdict)
            look, patience = self.look, self._patience()
            if not look.stuck and workflow.now() < self._since + patience:
                show_blocker(None)
                self._run.display.show(
                    Phase.REPAIRING, f"Following the release of {self._release.machine}: {look.step}."
                )
                await self._run.unless_cancelled_in_time(self.moves_on(self._since + patience))
            else:
                await self._blocked(look)
        show_blocker(None)

    async def moves_on(self, deadline: datetime) -> bool:
        before = self.look
        following, limit = Following(release=self._release, last=before), deadline - workflow.now()
        try:
            self.look = await poll(
                ReleaseActivities.watch_release, following, f"Watch {before.step}", limit, pace=PollRate.STEADY
            )
        except Overdue:
            return False
        self._changes += 1
        if (self.look.standing, self.look.step) != (before.standing, before.step):
            self._since = workflow.now()
        return True

    async def _blocked(self, look: ReleaseLook) -> None:
        run, release, blocker = self._run, self._release, blocker_of(self._release, look)
        deadline = self._blocks.setdefault(look.step, workflow.now()) + self._waits.release
        summary = describe(release, look)
        show_blocker(blocker)
        if blocker.kind not in (kinds := run.display.details.setdefault("blocked_on", [])):
            kinds.append(blocker.kind)
        run.display.details["last_owner"] = blocker.owner
        await self._tell(blocker, summary)
        if look.fix is not None and not self._fixer.has_tried(look.fix):
            if await self._offer_fix(look, deadline):
                return
            summary += f" No {NAMES[look.fix]} was sent, because {self._fixer.why_not}." if self._fixer.why_not else ""
        elif look.fix is not None:
            summary += f" One {NAMES[look.fix]} has not helped, and no second is sent."
            await self._tell(blocker, summary, "after the fix")
        next_step = f"{blocker.fix} See `{blocker.command}`."
        run.display.show(Phase.BLOCKED, f"{summary} Waiting until {moment(deadline)}.", next_step)
        if not await run.unless_cancelled_in_time(self.moves_on(deadline)):
            waited = f"It has been so for {spoken(self._waits.release)}."
            raise NeedsHuman(
                blocker.kind, f"{summary} {waited}", f"{next_step} Do not force-delete it. Then run this again."
            )

    async def _offer_fix(self, look: ReleaseLook, deadline: datetime) -> bool:
        """Whether there is anything new: the release has moved on, or the fix has had its time."""
        assert look.fix is not None
        watching = asyncio.create_task(self.moves_on(deadline))
        try:
            sent = await self._fixer.offer(look.fix, look, watching.done)
        finally:
            watching.cancel()
        await abandon(watching)
        if not watching.cancelled() and not watching.result() and sent is Sent.NO:
            self._fixer.why_not = self._fixer.why_not or "it was still waiting for an approval or for the guard"
        if sent is not Sent.NO and self.look is look:
            self._run.display.show(Phase.REPAIRING, f"Waiting to see whether the {NAMES[look.fix]} helps.")
            await self._run.unless_cancelled_in_time(self.moves_on(workflow.now() + self._patience()))
        return sent is not Sent.NO or self.look is not look

    async def _tell(self, blocker: Finding, summary: str, *stage: str) -> None:
        # An outage blocks every release on the site, and is one incident.
        about = (
            f"{workflow.now():%F}" if blocker.kind == UFM_DOWN else f"{self._release.machine} {self._run.evidence_at}"
        )
        if (blocker.kind, *stage) not in self._told:
            self._told.add((blocker.kind, *stage))
            await tell_owner(NoticeKind.BLOCKED, blocker, summary, about, *stage)

    def _patience(self) -> timedelta:
        """NICo flags a step that is late, but not in maintenance, and not every step."""
        return max((self.look.patience or _USUAL_PATIENCE) / self._run.policy.speedup, _LEAST_PATIENCE)
