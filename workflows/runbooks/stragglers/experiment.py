"""Suspects that sit out while a workload runs without them. Each has its own hold, which its report can inherit."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from fleetmend.contracts.gce import Vm
from fleetmend.contracts.guard import Purpose
from fleetmend.contracts.nodes import NodePhase
from fleetmend.contracts.results import NodeState, Phase
from fleetmend.diagnosis.readiness import expected_accelerators
from fleetmend.workflows.engine.alerts import await_ruling
from fleetmend.workflows.engine.approval import Question, approved_if_needed, require_leave_to_act
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.ends import End, NeedsHuman, Stopped
from fleetmend.workflows.maintenance.clearance import in_rounds, is_still_allowed, take_turn
from fleetmend.workflows.maintenance.draining import Drain
from fleetmend.workflows.maintenance.inspection import require_unchanged
from fleetmend.workflows.maintenance.lease import GuardHold, hold_id
from fleetmend.workflows.maintenance.out_of_service import OutOfServiceNode
from fleetmend.workflows.maintenance.place import Place
from fleetmend.workflows.runbooks.stragglers.reports import Report, start_report


@dataclass(frozen=True)
class Suspect:
    place: Place
    seen_at: datetime


@dataclass
class Participant:
    suspect: Suspect
    service: OutOfServiceNode
    drain: Drain | None = None
    was_drained: bool = False

    @property
    def vm(self) -> Vm:
        return self.suspect.place.vm


def names_of(seats: Sequence[Participant]) -> str:
    return ", ".join(seat.vm.name for seat in seats)


class Experiment:
    def __init__(self) -> None:
        self._run = current_run()
        self.seats: list[Participant] = []
        """Those that this run still answers for."""
        self.held: list[str] = []
        """The names of those that it has left out of service."""

    async def take_out(
        self, suspects: Sequence[Suspect], last_look: Callable[[], Awaitable[None]]
    ) -> list[Participant]:
        """All are cordoned before any is drained, so that the work does not land on another suspect.

        `last_look` runs after every wait, just before the work is first disturbed.
        """
        seats = [await self._hold(suspect) for suspect in suspects]
        for seat in seats:
            await seat.service.cordon(NodePhase.DRAINING)
            seat.drain = Drain(seat.service.marks, seat.vm) if seat.service.marks else None
        await await_ruling()
        question = await _question(seats)
        if question.always:
            await last_look()
        for seat in seats:
            await self._empty(seat, question, last_look if seat is seats[0] else None)
            seat.was_drained = True
        return seats

    async def _hold(self, suspect: Suspect) -> Participant:
        machine = suspect.place.machine
        guarded = GuardHold((machine,), Purpose.DISRUPT, evidence_at=suspect.seen_at, hold=hold_id(machine.key))
        self.seats.append(seat := Participant(suspect, OutOfServiceNode(machine, suspect.place.node, guarded)))
        seat.service.grant = await guarded.hold()
        self._run.board.set(node_state=NodeState.HELD)
        return seat

    async def _empty(
        self, seat: Participant, question: Question, last_look: Callable[[], Awaitable[None]] | None
    ) -> None:
        guarded, drain, details = seat.service.guarded, seat.drain, self._run.board.details
        if drain is None:
            await approved_if_needed(question)
            return
        self._run.node = seat.suspect.place.machine.node

        async def evict_if_allowed() -> bool | None:
            nonlocal last_look
            await _require_unchanged(seat)
            if not await is_still_allowed(question):
                return None
            if last_look is not None:
                await last_look()
            last_look = None
            await drain.evict()
            return True

        async def one_round() -> bool | None:
            await take_turn(guarded, question, drain)
            try:
                evicted = await evict_if_allowed()
            except End:
                await guarded.give_back_turn()
                raise
            await guarded.give_back_turn()
            return evicted

        await in_rounds(guarded, seat.vm.name, one_round)
        details.setdefault("drains", {})[seat.vm.name] = details.pop("drain", {})

    async def give_back(self, seat: Participant, end: End) -> None:
        """After the site's check. One that fails it stays out."""
        run, place = self._run, seat.suspect.place
        run.node = place.machine.node
        accelerators = expected_accelerators(run.policy.validation.accelerators, place.vm, place.node)
        try:
            if seat.was_drained:
                await seat.service.validate(place.vm, rebooted=False, accelerators=accelerators)
        except NeedsHuman as failure:
            run.board.notes.append(failure.summary)
            end = failure
        except Stopped as stop:
            end = stop
        await self._close(seat, end)

    async def close_all(self, end: End) -> None:
        for seat in list(self.seats):
            await self._close(seat, end)

    async def _close(self, seat: Participant, end: End) -> None:
        self.seats.remove(seat)
        self._run.node = seat.suspect.place.machine.node
        try:
            await seat.service.close(end)
        except NeedsHuman as failure:
            self._run.board.notes.append(failure.summary)
        if seat.service.kept:
            self.held.append(seat.vm.name)

    async def hand_over(self, seats: Sequence[Participant], proof: str) -> list[Report]:
        """Starts a report for each. From here on those answer for the nodes."""
        for seat in seats:
            await _require_unchanged(seat)
        await require_leave_to_act()
        self._run.board.show(Phase.REPAIRING, f"{proof} Having the hosts of {names_of(seats)} repaired.")
        for seat in seats:
            self.seats.remove(seat)
            if seat.service.marks is not None:
                await seat.service.marks.stop_watching()
        return [await start_report(seat.vm, seat.service.guarded, seat.suspect.seen_at, proof) for seat in seats]


async def _require_unchanged(seat: Participant) -> None:
    await require_unchanged(
        seat.vm, "the experiment would prove nothing", "Run this again if the workload is still slow."
    )


async def _question(seats: Sequence[Participant]) -> Question:
    names, identity = names_of(seats), "; ".join(seat.vm.identity for seat in seats)
    why = current_run().evidence[0]
    if any(seat.drain is None for seat in seats):
        action = (
            f"Move the workload off {names} yourself, since the pool has no scheduler. Approve once it has left. {why}"
        )
        return Question(action, identity, "If that restores its speed, their hosts are reported.", always=True)
    jobs = [await seat.drain.describe() for seat in seats if seat.drain]
    return Question(f"Drain {names}, to see whether the workload is faster without. {why}", identity, " ".join(jobs))
