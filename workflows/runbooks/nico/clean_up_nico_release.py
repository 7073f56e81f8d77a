"""The runbook `clean-up-nico-release`: see a release through to a clean, usable host. It never force-deletes."""

import asyncio
from typing import Any

from temporalio import workflow

from fleetmend.activities.providers.nico.release import ReleaseActivities
from fleetmend.contracts.nico_requests import NicoRelease, is_machine_id
from fleetmend.contracts.notices import NoticeKind
from fleetmend.contracts.releases import Standing
from fleetmend.diagnosis.nico.release_wording import blocker_of, describe, describe_set_aside, describe_steps
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.tasks import abandon
from fleetmend.workflows.kit import (
    End,
    NothingToDo,
    Outcome,
    Purpose,
    Refused,
    Result,
    Runbook,
    Stopped,
    call,
    out_of_service,
)
from fleetmend.workflows.maintenance.keeping_out import is_to_be_kept_out
from fleetmend.workflows.maintenance.lease import counted_with_no_run
from fleetmend.workflows.runbooks.nico.clean_up_steps import (
    CleanUpPlan,
    hold_until_clean,
    is_over,
    keep_out_if_asked,
    keep_out_meanwhile,
    machine_of,
    note_release,
    start_release,
)
from fleetmend.workflows.runbooks.nico.fixes import Fixer
from fleetmend.workflows.runbooks.nico.following import ReleaseFollower, show_blocker
from fleetmend.workflows.runbooks.nico.site import find_host, tell_owner


@workflow.defn(name=NicoRelease.runbook)
class CleanUpNicoRelease(Runbook[NicoRelease, CleanUpPlan]):
    request_model = NicoRelease

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: NicoRelease) -> CleanUpPlan:
        if (placed := await find_host(request.target)) is None:
            raise _not_found(request.target)
        release = await call(
            ReleaseActivities.record_release, (current_run().policy.pool, placed), "Record the release"
        )
        look = await call(ReleaseActivities.look_at_release, release, "Look at the release")
        machine = release.machine
        if look.standing is Standing.IN_USE and not request.start_release:
            summary = f"Nobody has released instance {release.instance} of {release.tenant} on {machine}."
            raise Refused("not_releasing", summary, "To release it, which wipes its disks, add --start-release.")
        note_release(release, clean=look.standing is Standing.CLEAN)
        if look.standing is Standing.CLEAN and not look.held and machine not in await counted_with_no_run():
            raise NothingToDo("already_clean", f"{machine} is Ready, allocatable and clean. {look.remark}".strip())
        blocked = look.stuck or look.standing in (Standing.DIRTY, Standing.UNUSABLE)
        show_blocker(blocker_of(release, look) if blocked else look.blocker)
        summary = describe(release, look) if blocked else f"{machine} is at {look.step}, and would be followed."
        steps = describe_steps(release, look)
        if look.is_set_aside:
            show_blocker(None)
            summary, steps = describe_set_aside(machine, look), ("Finish, and leave it so.",)
        return CleanUpPlan(
            summary=summary, steps=steps, release=release, look=look, gpus=placed.host.gpus, again=request.again
        )

    async def carry_out(self, plan: CleanUpPlan) -> Result:
        fixer = Fixer(plan.release, again=plan.again and current_run().retry is None)
        follower = ReleaseFollower(plan.release, plan.look, fixer)
        keeping = asyncio.create_task(keep_out_meanwhile(plan.release))
        try:
            result = await self._see_through(plan, follower, fixer)
        except End as end:
            await abandon(keeping)
            await keep_out_if_asked(plan, follower.look, end)
            raise
        await abandon(keeping)
        if await keep_out_if_asked(plan, follower.look, None) and result.outcome is Outcome.REPAIRED:
            raise Stopped("kept_out", f"{plan.release.machine} is Ready and clean, but a person keeps it out.")
        return result

    async def _see_through(self, plan: CleanUpPlan, follower: ReleaseFollower, fixer: Fixer) -> Result:
        if plan.look.standing is Standing.IN_USE:
            await start_release(fixer, follower)
        while True:
            await follower.follow_until(lambda look: look.held or look.standing is Standing.DIRTY or is_over(look))
            if is_over(follower.look) and not follower.look.held:
                break
            await hold_until_clean(plan, follower, fixer)
        note_release(plan.release, clean=True)
        if follower.look.kept_out:
            raise Stopped("kept_out", describe_set_aside(plan.release.machine, follower.look))
        if not is_to_be_kept_out(None) and plan.release.machine in await counted_with_no_run():
            # An earlier run left it held, and a person has lifted that.
            async with out_of_service(machine_of(plan), None, Purpose.RELEASE):
                pass
        if quarantine := follower.look.quarantine:
            summary = describe_set_aside(plan.release.machine, follower.look)
            current_run().owner = quarantine.owner
            current_run().display.details |= {"owner": quarantine.owner, "quarantine": quarantine}
            await tell_owner(NoticeKind.NEEDS_HUMAN, quarantine, summary, plan.release.machine, quarantine.evidence)
            return self.result(Outcome.DONE, quarantine.kind, summary, f"{quarantine.fix} See `{quarantine.command}`.")
        summary = f"{plan.release.machine} is Ready and allocatable, with nothing of its tenant's left on any fabric."
        return self.result(Outcome.REPAIRED, "released_clean", f"{summary} {follower.look.remark}".strip())


def _not_found(target: str) -> Refused:
    if is_machine_id(target):
        return Refused("machine_not_found", f"NICo has no machine {target}.", "Check the id, and the site.")
    summary = f"NICo has no instance {target}. It deletes that record halfway through a release."
    return Refused(
        "instance_gone",
        summary,
        "Run this with the host's machine id (fm100h…), which `diagnose-nico` lists if it is stuck.",
    )
