"""Suspects that sit out while a workload runs without them. Each has its own hold, which its report can inherit."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from fleetmend.contracts.gce import Vm
from fleetmend.contracts.nodes import NodePhase
from fleetmend.contracts.results import NodeState
from fleetmend.diagnosis.stragglers import question_about
from fleetmend.workflows.engine.approval import approved_if_needed, await_correlation, require_config_still_allows
from fleetmend.workflows.engine.context import current_run, run_key
from fleetmend.workflows.kit import (
    Disruption,
    End,
    NeedsHuman,
    OutOfServiceNode,
    Phase,
    Place,
    Purpose,
    Question,
    Stopped,
    disrupt,
)
from fleetmend.workflows.maintenance.draining import Drain
from fleetmend.workflows.maintenance.inspection import require_unchanged
from fleetmend.workflows.maintenance.lease import GuardHold
from fleetmend.workflows.runbooks.stragglers.reports import Report, start_report

Look = Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class Suspect:
    place: Place
    seen_at: datetime


@dataclass
class Participant:
    suspect: Suspect
    node: OutOfServiceNode
    drain: Drain | None = None
    was_drained: bool = False

    @property
    def vm(self) -> Vm:
        return Vm.of(self.suspect.place.vm)


def names_of(participants: Sequence[Participant]) -> str:
    return ", ".join(each.vm.name for each in participants)


class _MoveWorkOff(Disruption[bool]):
    only_moves_work = drain_is_the_act = proves_itself = True

    def __init__(self, each: Participant, question: Question, last_look: Look | None) -> None:
        super().__init__(each.node.hold, each.drain)
        self._each, self._question, self._last_look = each, question, last_look
        self.had_a_turn = False

    async def question(self) -> Question:
        return self._question

    async def is_due(self) -> bool:
        self.had_a_turn = True
        await _require_unchanged(self._each)
        return True

    async def act(self, checked_at: datetime) -> bool:
        assert self.drain is not None
        if self._last_look is not None:
            await self._last_look()
        self._last_look = None
        await self.drain.evict()
        return True

    def commits(self, done: bool) -> bool:
        return False


class Experiment:
    def __init__(self) -> None:
        self._run = current_run()
        self.participants: list[Participant] = []
        """Those that this run still answers for."""
        self.tried: list[str] = []
        self.held: list[str] = []
        """The names of those that it has left out of service."""

    async def take_out(self, suspects: Sequence[Suspect], last_look: Look) -> list[Participant]:
        """All are cordoned before any is drained, so that the work does not land on another suspect.

        `last_look` runs after every wait, just before the work is first disturbed.
        """
        participants = [await self._hold(suspect) for suspect in suspects]
        for each in participants:
            await each.node.cordon(NodePhase.DRAINING)
            each.drain = each.node.drain(each.vm)
        await await_correlation()
        question = await _question(participants)
        if question.always:
            await last_look()
        for each in participants:
            await self._empty(each, question, last_look if each is participants[0] else None)
            each.was_drained = True
        return participants

    async def _hold(self, suspect: Suspect) -> Participant:
        machine = suspect.place.machine
        self.tried.append(machine.name)
        hold = GuardHold((machine,), Purpose.DISRUPT, evidence_at=suspect.seen_at, hold=run_key(machine.key))
        self.participants.append(each := Participant(suspect, OutOfServiceNode(suspect.place.node, hold)))
        each.node.grant = await hold.take()
        self._run.node_state = NodeState.HELD
        return each

    async def _empty(self, each: Participant, question: Question, last_look: Look | None) -> None:
        if each.drain is None:
            return await approved_if_needed(question)
        moving, details = _MoveWorkOff(each, question, last_look), self._run.display.details
        try:
            await disrupt(moving)
        except End:
            if moving.had_a_turn:
                await moving.hold.give_back_turn()
            raise
        await moving.hold.give_back_turn()
        details.setdefault("drains", {})[each.vm.name] = details.pop("drain", {})
        return None

    async def give_back(self, each: Participant, end: End) -> None:
        """After the site's check. One that fails it stays out."""
        run, place = self._run, each.suspect.place
        try:
            if each.was_drained:
                await each.node.validate(place.vm, rebooted=False, accelerators=place.accelerators)
        except NeedsHuman as failure:
            run.display.notes.append(failure.summary)
            end = failure
        except Stopped as stop:
            end = stop
        await self._close(each, end)

    async def close_all(self, end: End) -> None:
        for each in list(self.participants):
            await self._close(each, end)

    async def _close(self, each: Participant, end: End) -> None:
        self.participants.remove(each)
        try:
            await each.node.close(end)
        except NeedsHuman as failure:
            self._run.display.notes.append(failure.summary)
        if each.node.kept:
            self.held.append(each.vm.name)

    async def hand_over(self, participants: Sequence[Participant], proof: str) -> list[Report]:
        """Starts a report for each. From here on those answer for the nodes."""
        for each in participants:
            await _require_unchanged(each)
        await require_config_still_allows()
        self._run.display.show(Phase.REPAIRING, f"{proof} Having the hosts of {names_of(participants)} repaired.")
        for each in participants:
            self.participants.remove(each)
            if each.node.marks is not None:
                await each.node.marks.stop_watching()
        return [await start_report(each.vm, each.node.hold, each.suspect.seen_at, proof) for each in participants]


async def _require_unchanged(each: Participant) -> None:
    await require_unchanged(
        each.vm, "the experiment would prove nothing", "Run this again if the workload is still slow."
    )


async def _question(participants: Sequence[Participant]) -> Question:
    drains = [each.drain for each in participants if each.drain]
    jobs = [await drain.describe() for drain in drains] if len(drains) == len(participants) else None
    return question_about([each.vm for each in participants], current_run().alerts.evidence[0], jobs)
