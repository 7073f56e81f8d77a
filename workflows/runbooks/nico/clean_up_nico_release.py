"""The runbook `clean-up-nico-release`: see a release through to a clean, usable host. It never force-deletes."""

import asyncio
import contextlib
from dataclasses import dataclass
from typing import Any

from temporalio import workflow

from fleetmend.activities.providers.nico.release import ReleaseActivities
from fleetmend.contracts.guard import MachineRef, Purpose
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.names import RELEASE_MEMO
from fleetmend.contracts.nico_requests import NicoRelease, is_machine_id
from fleetmend.contracts.notices import NoticeKind
from fleetmend.contracts.releases import Fix, Lifting, Release, ReleaseHold, ReleaseLook, ReleaseNote, Standing
from fleetmend.contracts.results import NodeState, Outcome, Phase, Result
from fleetmend.contracts.text import inert
from fleetmend.workflows.engine.approval import require_leave_to_act
from fleetmend.workflows.engine.base import Runbook
from fleetmend.workflows.engine.calls import call
from fleetmend.workflows.engine.context import abandon
from fleetmend.workflows.engine.ends import End, NeedsHuman, NothingToDo, Refused, Stopped
from fleetmend.workflows.engine.notices import tell_owner
from fleetmend.workflows.engine.plans import Plan
from fleetmend.workflows.maintenance.keeping_out import (
    despite_a_cancel,
    is_to_be_kept_out,
    keep_out_in_nico,
    say_how_to_lift,
)
from fleetmend.workflows.maintenance.lease import counted_with_no_run, lease
from fleetmend.workflows.maintenance.out_of_service import out_of_service
from fleetmend.workflows.runbooks.nico.fixes import Fixer, Sent, question_about
from fleetmend.workflows.runbooks.nico.following import ReleaseFollower, blocker_of, describe, show_blocker
from fleetmend.workflows.runbooks.nico.site import find_host

_NO_LEFTOVERS = (Standing.CLEAN, Standing.UNUSABLE)


@dataclass(frozen=True, kw_only=True)
class CleanUpPlan(Plan):
    release: Release
    look: ReleaseLook
    gpus: int
    again: bool


@workflow.defn(name=NicoRelease.runbook)
class CleanUpNicoRelease(Runbook[NicoRelease, CleanUpPlan]):
    request_model = NicoRelease

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: NicoRelease) -> CleanUpPlan:
        if (placed := await find_host(request.target)) is None:
            raise _not_found(request.target)
        release = await call(ReleaseActivities.record_release, (self.policy.pool, placed), "Record the release")
        look = await call(ReleaseActivities.look_at_release, release, "Look at the release")
        machine = release.machine
        if look.standing is Standing.IN_USE and not request.start_release:
            summary = f"Nobody has released instance {release.instance} of {release.tenant} on {machine}."
            raise Refused("not_releasing", summary, "To release it, which wipes its disks, add --start-release.")
        self._note(release, clean=look.standing is Standing.CLEAN)
        if look.standing is Standing.CLEAN and not look.held and machine not in await counted_with_no_run():
            raise NothingToDo("already_clean", f"{machine} is Ready, allocatable and clean. {look.remark}".strip())
        blocked = look.stuck or look.standing in (Standing.DIRTY, Standing.UNUSABLE)
        show_blocker(blocker_of(release, look) if blocked else look.blocker)
        summary = describe(release, look) if blocked else f"{machine} is at {look.step}, and would be followed."
        steps = _steps(release, look)
        if look.is_set_aside:
            show_blocker(None)
            summary, steps = _set_aside(machine, look), ("Finish, and leave it so.",)
        return CleanUpPlan(
            summary=summary, steps=steps, release=release, look=look, gpus=placed.host.gpus, again=request.again
        )

    async def carry_out(self, plan: CleanUpPlan) -> Result:
        fixer = Fixer(plan.release, again=plan.again)
        follower = ReleaseFollower(plan.release, plan.look, fixer)
        keeping = asyncio.create_task(self._keep_out_meanwhile(plan.release))
        try:
            result = await self._see_through(plan, follower, fixer)
        except End as end:
            await abandon(keeping)
            await self._leave(plan, follower.look, end)
            raise
        await abandon(keeping)
        if await self._leave(plan, follower.look, None) and result.outcome is Outcome.REPAIRED:
            raise Stopped("kept_out", f"{plan.release.machine} is Ready and clean, but a person keeps it out.")
        return result

    async def _keep_out_meanwhile(self, release: Release) -> None:
        """A release that this run has sent goes on after a no, and the host can be allocated the moment it is Ready."""

        def said_no() -> bool:
            return self.cancelled or any(not answer.approved for answer in self.gatekeeper.answers)

        await workflow.wait_condition(lambda: self.keep_out and self.committed and said_no())
        if workflow.patched("keep-out-at-once"):
            with contextlib.suppress(NeedsHuman):  # it is tried again at the end
                await keep_out_in_nico([release.machine])

    async def _leave(self, plan: CleanUpPlan, look: ReleaseLook, end: End | None) -> bool:
        """Whether the host is kept out for a person."""
        machine = plan.release.machine
        if is_to_be_kept_out(end):
            await keep_out_in_nico([machine])
        elif not look.kept_out:
            return False
        if self.board.status.node_state is not NodeState.HELD:
            with contextlib.suppress(NothingToDo):  # another run has the host, and counts it
                await despite_a_cancel(self._count_as_out(plan))
        say_how_to_lift(machine)
        return True

    async def _count_as_out(self, plan: CleanUpPlan) -> None:
        async with out_of_service(_machine(plan), None, Purpose.FOLLOW) as service:
            service.stays_out, service.success = True, "kept_out"

    async def _see_through(self, plan: CleanUpPlan, follower: ReleaseFollower, fixer: Fixer) -> Result:
        if plan.look.standing is Standing.IN_USE:
            await self._start_release(fixer, follower)
        while True:
            await follower.follow_until(lambda look: look.held or look.standing is Standing.DIRTY or _is_over(look))
            if _is_over(follower.look) and not follower.look.held:
                break
            await self._hold_until_clean(plan, follower, fixer)
        self._note(plan.release, clean=True)
        if follower.look.kept_out:
            raise Stopped("kept_out", _set_aside(plan.release.machine, follower.look))
        if not is_to_be_kept_out(None) and plan.release.machine in await counted_with_no_run():
            # An earlier run left it held, and a person has lifted that.
            async with out_of_service(_machine(plan), None, Purpose.RELEASE):
                pass
        if quarantine := follower.look.quarantine:
            summary = _set_aside(plan.release.machine, follower.look)
            self.board.details |= {"owner": quarantine.owner, "quarantine": quarantine}
            await tell_owner(NoticeKind.NEEDS_HUMAN, quarantine, summary, plan.release.machine, quarantine.evidence)
            return self.result(Outcome.DONE, quarantine.kind, summary, f"{quarantine.fix} See `{quarantine.command}`.")
        summary = f"{plan.release.machine} is Ready and allocatable, with nothing of its tenant's left on any fabric."
        return self.result(Outcome.REPAIRED, "released_clean", f"{summary} {follower.look.remark}".strip())

    def _note(self, release: Release, *, clean: bool) -> None:
        if self.mode is not Mode.OBSERVE:
            workflow.upsert_memo({RELEASE_MEMO: ReleaseNote(release=release, at=workflow.now(), clean=clean)})

    async def _start_release(self, fixer: Fixer, follower: ReleaseFollower) -> None:
        sent = await fixer.offer(Fix.RELEASE, follower.look)
        if sent is not Sent.NO:
            self.board.details["backup_waiver"] = {"why": "the release was approved, and NICo wipes the disks"}
        # The REST layer passes a release on in its own time.
        deadline = workflow.now() + self.policy.waits.send_settling * (sent is not Sent.NO)
        while follower.look.standing is Standing.IN_USE:
            if await follower.moves_on(deadline):
                continue
            if sent is Sent.NO:
                raise Refused(
                    "release_refused", f"The instance was not released: {fixer.why_not}.", "Look at it again."
                )
            summary = "NICo does not show the instance as terminating, and the release is not sent again."
            raise NeedsHuman(
                "outcome_unknown", summary, "Look at the instance. If it is still in use, start a new run."
            )

    async def _hold_until_clean(self, plan: CleanUpPlan, follower: ReleaseFollower, fixer: Fixer) -> None:
        release = plan.release
        # Counted, but never made to wait: meanwhile it could go to a new tenant with the old one's access.
        async with out_of_service(_machine(plan), None, Purpose.FOLLOW) as service:
            if not follower.look.held:
                if not self.committed:
                    await require_leave_to_act()
                message = f"{blocker_of(release, follower.look).evidence} Run {workflow.info().workflow_id} lifts this."
                hold = ReleaseHold(release=release, lease=lease(turn=False), message=message)
                service.stays_out = True
                self.board.show(Phase.ACTING, f"Holding {release.machine} against allocation until it is clean.")
                await call(ReleaseActivities.hold_released_host, hold, "Hold the host against allocation")
                follower.look = await call(ReleaseActivities.look_at_release, release, "Look at the held host")
            service.stays_out, fixer.within = True, service.guarded
            over = (*_NO_LEFTOVERS, Standing.NEW_TENANT, Standing.GONE)
            await follower.follow_until(lambda look: look.standing in over or not look.held)
            if follower.look.standing not in over:
                summary = f"Someone lifted fleetmend's hold on {release.machine}, which is not yet seen to be clean."
                raise Stopped("overridden", summary, "Run this again to have it held and followed.")
            if follower.look.held:
                if is_to_be_kept_out(None):
                    await keep_out_in_nico([release.machine])  # first, so that it is never allocatable
                lifting = Lifting(pool=release.pool, target=release.machine, keep_out_too=False)
                await call(ReleaseActivities.lift_nico_holds, lifting, "Lift the hold")
            service.stays_out, fixer.within = False, None
        follower.look = await call(ReleaseActivities.look_at_release, release, "Look at the host")


def _is_over(look: ReleaseLook) -> bool:
    return look.standing is Standing.CLEAN or look.is_set_aside


def _set_aside(machine: str, look: ReleaseLook) -> str:
    if look.quarantine is None:
        return f"{machine} is Ready and clean, but a person keeps it out."
    return f"{machine} is Ready and clean, and NICo keeps it for repair: {inert(look.quarantine.evidence, 600)}"


def _machine(plan: CleanUpPlan) -> MachineRef:
    # As a node, so that the guard goes on counting it if its run is terminated.
    return MachineRef(
        key=plan.release.machine, pool=plan.release.pool, node=plan.release.machine, accelerators=plan.gpus
    )


def _not_found(target: str) -> Refused:
    if is_machine_id(target):
        return Refused("machine_not_found", f"NICo has no machine {target}.", "Check the id, and the site.")
    summary = f"NICo has no instance {target}. It deletes that record halfway through a release."
    return Refused(
        "instance_gone",
        summary,
        "Run this with the host's machine id (fm100h…), which `diagnose-nico` lists if it is stuck.",
    )


def _steps(release: Release, look: ReleaseLook) -> tuple[str, ...]:
    fix = Fix.RELEASE if look.standing is Standing.IN_USE else look.fix if look.stuck else None
    question = question_about(fix, release, look) if fix else None
    steps = [
        question
        and f"Ask {'' if question.always else '(unless the mode is auto) '}for approval of this: {question.action}",
        "Follow the release, and tell the owner of any step that is blocked.",
        "If the host is Ready with P_Keys or GPUs left in the tenant's partitions, hold it until they are gone.",
        "Finish once it is Ready, allocatable and seen to be clean.",
    ]
    return tuple(step for step in steps if step)
