"""The runbook `roll`: routine work on many machines. Each gets a run of its own, and passes the guard."""

import asyncio
import contextlib
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.exceptions import FailureError

from fleetmend.activities.other_runs import await_ending, find_open_children, find_parent, find_work_since
from fleetmend.activities.providers.activities import ProviderActivities
from fleetmend.contracts.durations import moment
from fleetmend.contracts.names import APPROVAL_MEMO
from fleetmend.contracts.requests import Request
from fleetmend.contracts.results import RollApproval
from fleetmend.contracts.rolls import Ending, RollMember, RollRequest, RollWork, Selection, WorkQuery
from fleetmend.diagnosis.ledger.usage import routine_share
from fleetmend.diagnosis.rolls import RollProgress
from fleetmend.workflows.engine import commands
from fleetmend.workflows.engine.approval import approved_if_needed, require_config_still_allows
from fleetmend.workflows.engine.children import start_child
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.kit import (
    CallFailed,
    End,
    NeedsHuman,
    NothingToDo,
    Outcome,
    Phase,
    Plan,
    Refused,
    Result,
    Runbook,
    call,
    poll,
)
from fleetmend.workflows.maintenance.inspection import settle_on_one_pool
from fleetmend.workflows.maintenance.lease import counted_with_no_run

_RECORDS_AT_ONCE = 25
_CLOCKS_DIFFER = timedelta(minutes=5)
_LONGEST_SHOWN = 500
_OF_ITS_WORKER = ("--backup-to", "--backup-path", "--no-drain")


@dataclass(frozen=True, kw_only=True)
class RollPlan(Plan):
    progress: RollProgress


@workflow.defn(name=RollRequest.runbook)
class Roll(Runbook[RollRequest, RollPlan]):
    request_model = RollRequest

    @workflow.run
    async def run(self, *raw: Any) -> Result:
        return await self.execute(raw)

    async def assess(self, request: RollRequest) -> RollPlan:
        if request.evidence_at and request.evidence_at > workflow.now() + _CLOCKS_DIFFER:
            summary = f"{moment(request.evidence_at)} is in the future, so no machine would count as done."
            raise Refused("bad_input", summary, "Give --evidence-at the time that the first roll printed.")
        members = await _select(tuple(request.target.split(",")))
        earlier = await _done_before(request, members) if request.evidence_at else {}
        held, progress = await counted_with_no_run(), RollProgress(request, [])
        progress.waiting = [each for each in members if not progress.settles(each, earlier.get(each.path), held)]
        current_run().display.details["roll"] = progress.details
        if not progress.waiting:
            raise _failure(progress) if progress.failed else NothingToDo("nothing_left", progress.summary)
        if request.work is RollWork.HOLD and request.duration is None:
            _require_room_for_faults(len(progress.waiting))
        return RollPlan(summary=progress.summary, steps=(progress.action, progress.pace), progress=progress)

    async def carry_out(self, plan: RollPlan) -> Result:
        run, progress = current_run(), plan.progress
        roller = _Roller(progress)
        try:
            await approved_if_needed(progress.question(run.policy.pool))
        except End:
            await roller.call_off_forgotten_runs()
            raise
        stop = await roller.roll()
        if stop is not None:
            raise End.of(stop.outcome, (stop.reason, f"{stop.summary} {progress.summary}", _how_to_go_on(progress)))
        if progress.failed:
            raise _failure(progress)
        return self.result(Outcome.DONE, "rolled", progress.summary, _how_to_go_on(progress) * bool(progress.left_out))


async def _select(targets: tuple[str, ...]) -> list[RollMember]:
    """Also settles the pool: of several, the one that has all the targets."""
    run, found = current_run(), dict[str, list[RollMember]]()
    pools = [policy for policy in run.candidates if not (policy.is_nico or policy.is_ascend)]
    for policy in pools:
        try:
            selection = Selection(pool=policy.pool, targets=targets)
            found[policy.pool] = await call(
                ProviderActivities.select_machines, selection, "List the machines", policy=policy
            )
        except CallFailed as failure:
            if failure.reason != "vm_not_found" or len(pools) == 1:
                raise
    if pools and not found:
        raise Refused(
            "vm_not_found", "No one pool has a machine for each of the targets.", "Check the machines' names."
        )
    run.candidates = [policy for policy in pools if policy.pool in found] or run.candidates
    return found[settle_on_one_pool()]


def _how_to_go_on(progress: RollProgress) -> str:
    since = commands.evidence_flag()
    if len(progress.request.target) > _LONGEST_SHOWN:
        return f"The same command with `{' '.join(since)}` does only the rest."
    return f"{commands.command('run', *progress.request.words, *since, keeping=_OF_ITS_WORKER)} does only the rest."


def _failure(progress: RollProgress) -> NeedsHuman:
    run = current_run()
    first = progress.request.for_one(next(iter(progress.failed)), run.policy.pool, run.evidence_at).run_id
    next_step = (
        f"A machine that failed may be held out of service: `fleetmend status {first}` shows the first. "
        "See to each, then run this again."
    )
    return NeedsHuman("too_many_failures" if progress.has_given_up else "some_failed", progress.summary, next_step)


class _Roller:
    def __init__(self, progress: RollProgress) -> None:
        self._run, self._progress, self._stop = current_run(), progress, list[End]()

    async def roll(self) -> End | None:
        """Returns once no run of it is open, with what stopped it early."""
        progress, tasks = self._progress, list[asyncio.Task[None]]()

        def next_up() -> RollMember | None:
            return None if self._stop or self._run.called_off else progress.next_up()

        while True:
            await workflow.wait_condition(lambda: next_up() is not None or not progress.working)
            if (machine := next_up()) is None:
                break
            progress.waiting.remove(machine)
            progress.working.append(machine)
            tasks.append(asyncio.create_task(self._work_on(machine)))
        await asyncio.gather(*tasks)
        await self.call_off_forgotten_runs()
        try:
            self._run.stop_if_cancelled()
        except End as end:
            return end
        return next(iter(self._stop), None)

    async def call_off_forgotten_runs(self) -> None:
        """A roll that is cancelled after a Reset or a retry may not have come back to the runs that it had open."""
        run, progress = self._run, self._progress
        if not (run.cancelled and (run.may_have_been_reset or run.retry) and workflow.patched("forgotten-children")):
            return
        by_id = {self._request_for(machine).run_id: machine for machine in progress.waiting}
        run_ids, still_open = list(by_id), list[str]()
        try:
            for first in range(0, len(run_ids), _RECORDS_AT_ONCE):
                some = run_ids[first : first + _RECORDS_AT_ONCE]
                still_open += await call(find_open_children, some, "Look for runs that the roll had started")
            endings = await asyncio.gather(*(self._follow(by_id[run_id]) for run_id in still_open))
        except End as end:
            run.display.notes.append(f"Its runs may still be open: `fleetmend status` lists them. {end.summary}")
            return
        for run_id, ending in zip(still_open, endings, strict=True):
            progress.waiting.remove(by_id[run_id])
            progress.note(by_id[run_id], ending)
        self._show()

    async def _work_on(self, machine: RollMember) -> None:
        progress = self._progress
        try:
            self._show()
            # Looked at afresh: a roll lasts for days, and a Reset forgets what it has done.
            earlier = await _done_before(progress.request, [machine])
            if not progress.settles(machine, earlier.get(machine.path), await counted_with_no_run(machine.path)):
                await require_config_still_allows()
                progress.note(machine, await self._run_for(machine))
        except End as end:
            self._stop.append(end)
            progress.waiting.insert(0, machine)
        finally:
            progress.working.remove(machine)
        self._show()

    def _request_for(self, machine: RollMember) -> Request:
        return self._progress.request.for_one(machine.path, self._run.policy.pool, self._run.evidence_at)

    async def _run_for(self, machine: RollMember) -> Ending:
        request, yes = self._request_for(machine), self._run.gates.answers[-1:]
        memo = {APPROVAL_MEMO: RollApproval(answer=yes[0], identity=machine.identity)} if yes else {}
        if await start_child(request, memo) is None:
            # Only its own, from before a retry, is this roll's to count or to cancel.
            parent = await call(find_parent, request.run_id, f"Ask whose run is open on {machine.name}")
            if parent != workflow.info().workflow_id:
                return Ending(outcome=Outcome.NOTHING_TO_DO, reason="already_running")
        return await self._follow(machine)

    async def _follow(self, machine: RollMember) -> Ending:
        run, roll, waits = self._run, self._progress.request, self._run.policy.waits
        request = self._request_for(machine)
        limit = 2 * waits.queue + waits.approval + waits.jobs + 2 * waits.repair + (roll.duration or timedelta())
        ending = asyncio.create_task(poll(await_ending, request.run_id, f"Wait for the run on {machine.name}", limit))
        await workflow.wait_condition(lambda: ending.done() or run.cancelled)
        if not ending.done():
            # The run itself decides whether that is too late.
            with contextlib.suppress(FailureError):
                await workflow.get_external_workflow_handle(request.run_id).cancel()
        return await ending

    def _show(self) -> None:
        self._run.display.details["roll"] = self._progress.details
        self._run.display.show(Phase.ACTING, self._progress.summary)


async def _done_before(request: RollRequest, machines: list[RollMember]) -> dict[str, Ending]:
    found, since = dict[str, Ending](), current_run().evidence_at
    for first in range(0, len(machines), _RECORDS_AT_ONCE):
        paths = tuple(machine.path for machine in machines[first : first + _RECORDS_AT_ONCE])
        query = WorkQuery(paths=paths, runbook=request.work, since=since, level=request.level)
        found.update(await call(find_work_since, query, "Look for work that is done already"))
    return found


def _require_room_for_faults(count: int) -> None:
    """The guard holds routine work to its share only while it has runs, and these would end with their nodes held."""
    if count > (most := routine_share(current_run().policy.most_out_of_service)):
        summary = f"{count} held nodes would leave too little room for faults. The most is {most}."
        raise Refused("over_budget", summary, "Hold fewer, add --for, or raise budget.out_of_service.")
