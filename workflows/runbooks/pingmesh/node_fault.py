"""One node's fault, from keeping work off it until enough clean rounds give it back."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from datetime import datetime, timedelta
from itertools import groupby

from temporalio import workflow

from fleetmend.activities.ascend.activities import NO_ROOM, PingmeshActivities
from fleetmend.activities.guard.leases import LEASE_LOST
from fleetmend.contracts.durations import moment, spoken
from fleetmend.contracts.nodes import NodePhase
from fleetmend.contracts.notices import NoticeKind
from fleetmend.contracts.pingmesh_runs import Isolating, Move, NodeProgress, NpuWatch, Resetting, Sight, Spot
from fleetmend.diagnosis.pingmesh.acting import lost, named, next_move, taking_on, to_drain, to_isolate, to_reset
from fleetmend.diagnosis.pingmesh.wording import evidence_of
from fleetmend.workflows.engine.approval import approved_if_needed, await_correlation
from fleetmend.workflows.engine.calls import PollRate
from fleetmend.workflows.engine.context import current_run
from fleetmend.workflows.engine.notices import tell
from fleetmend.workflows.engine.tasks import abandon
from fleetmend.workflows.kit import (
    CallFailed,
    Disruption,
    End,
    NeedsHuman,
    OutOfServiceNode,
    Overdue,
    Phase,
    Question,
    Stopped,
    call,
    disrupt,
    poll,
)
from fleetmend.workflows.maintenance.draining import Drain
from fleetmend.workflows.maintenance.marks import NOT_OURS, stopped_by
from fleetmend.workflows.runbooks.pingmesh.recovery import recover
from fleetmend.workflows.runbooks.pingmesh.results import shown, tell_of_troubles

_MOST_MOVES = 40
_MEND_THE_NPU = "Have the card reset, or it and its links repaired. It comes back by itself after enough clean rounds."
_NO_RESET = ("rejected", "approval_expired")


class NodeFault:
    def __init__(self, spot: Spot, sight: Sight, node: OutOfServiceNode, *, again: bool) -> None:
        assert node.marks is not None
        self._run, self._waits = current_run(), current_run().policy.waits
        self._spot, self._node, self._marks = spot, node, node.marks
        was_marked = node.marks.before.mark is not None
        self.sight, self.progress = sight, taking_on(sight, NodeProgress(again=again, whole_node=was_marked))
        self.hold, self.drain = node.hold, Drain(node.marks, node.checkpoints)
        self._cordoned = was_marked
        self._ends_at = workflow.now() + self._waits.repair
        self.acted = bool(sight.ours) or was_marked
        """Whether it, or an earlier run, took anything out of service."""

    async def see_through(self) -> None:
        """Returns once the node is fit, and our faults are gone."""
        moves: dict[Move, Callable[[], Awaitable[None]]] = {
            Move.ISOLATE: self._isolate,
            Move.DRAIN: self._take_node_out,
            Move.RESET: self._offer_reset,
            Move.WAIT_FOR_REPAIR: self._wait_for_repair,
            Move.WAIT_FOR_FABRIC: self._wait_for_fabric,
            Move.WAIT_FOR_ROOM: self._wait_for_room,
            Move.FLAPPING: self._flapping,
            Move.LIFTED: self._lifted,
        }
        self._node.has_isolated = bool(self.sight.ours)
        if self._cordoned:
            await self._node.take_over_marks(NodePhase.REPAIRING)
        for _ in range(_MOST_MOVES):
            try:
                if (move := await self.look()) is Move.RETURN:
                    return await self._return()
                if self.hold.keeps_turn and move not in (Move.DRAIN, Move.RESET):
                    await self.hold.give_back_turn(even_if_kept=True)
                await moves[move]()
                # Before a Reset it may have begun to drain, and the turn that covers that must last until the act.
                is_uncordoned = move is Move.ISOLATE and not self._cordoned
                self.hold.keeps_turn = is_uncordoned and await self._marks.were_forgotten() is not False
            except CallFailed as failure:
                if failure.reason in NOT_OURS and not self._node.has_isolated:
                    raise stopped_by(failure.reason, failure.summary) from None
                if failure.reason not in (LEASE_LOST, NO_ROOM):
                    raise
                self.hold.keeps_turn = False
            await self.hold.give_back_turn()
        summary = f"The results of {self._spot.node} keep changing. {evidence_of(self.sight.findings)}"
        raise NeedsHuman("npu_flapping", summary, "Have its NPUs and their links checked.")

    async def recall_isolation(self) -> None:
        """Before an early end: a Reset may have taken the run back to a look from before its isolation."""
        if not self._node.has_isolated and self._run.must_look_back("look-for-a-forgotten-isolation"):
            sight = await call(PingmeshActivities.look_at_npus, self._spot, "Look for faults from before the Reset")
            self._node.has_isolated = bool(sight.ours)

    async def keep_out(self) -> None:
        """A no to an isolation leaves nothing on the node that would keep work off it."""
        self._node.stays_out = True
        if not self._cordoned:
            await self._node.cordon(NodePhase.REPAIRING)
            self._cordoned = True

    async def _isolate(self) -> None:
        npus, node = to_isolate(self.sight), self._spot.node
        risk = "Volcano moves the jobs on it that carry `fault-scheduling`. What they have not checkpointed is lost."
        question = self._question(f"Isolate {named(npus)} of {node}.", risk)
        await disrupt(_Move(self, Move.ISOLATE, question, lambda: self._publish_faults(npus)))

    async def _publish_faults(self, npus: tuple[int, ...]) -> bool | None:
        if to_isolate(self.sight) != npus:
            return None
        node = self._spot.node
        self._run.display.show(Phase.ACTING, f"Isolating {named(npus)} of {node}, and waiting for ClusterD to confirm.")
        order = Isolating(spot=self._spot, npus=npus, lease=self.hold.lease(turn=True))
        self._node.has_isolated = True  # from here on it may have
        try:
            await poll(
                PingmeshActivities.isolate_npus,
                order,
                f"Isolate {named(npus)}",
                self._waits.clusterd,
                pace=PollRate.FAST,
            )
        except Overdue as late:
            await self._cordon()
            summary = f"{node} was cordoned instead: after {spoken(self._waits.clusterd)}, still {late.summary}."
            fix = (
                "Check that ClusterD runs, and that its table has the pool's ascend.sender and ascend.fault_code."
                if self.sight.can_isolate
                else f"Move the jobs off {node}. Check that ClusterD runs, and that Ascend Device Plugin runs there."
            )
            raise NeedsHuman("isolation_unconfirmed", summary, fix) from None
        self.acted = True
        self._run.display.details["isolated"] = sorted({*self._run.display.details.get("isolated", ()), *npus})
        return True

    async def _take_node_out(self) -> None:
        await self._cordon()
        question = self._question(f"Drain {self._spot.node}.", await self.drain.describe())
        if await disrupt(_Move(self, Move.DRAIN, question, self.evict)):
            self._note(drained=True)
            await self.hold.give_back_turn(acted=True)

    async def _offer_reset(self) -> None:
        npus, node = to_reset(self.sight, self.progress), self._spot.node
        await self._cordon()
        risk = f"A reset can hit four NPUs, so the node is drained first. {await self.drain.describe()}"
        action = f"Run the site's reset command for {named(npus)} of {node}, now isolated."
        question = self._question(action, risk, always=True)
        try:
            if await disrupt(_Move(self, Move.RESET, question, lambda: self._reset(npus))):
                return
        except (Stopped, NeedsHuman) as end:
            if end.reason not in _NO_RESET:
                raise
            self._note(offered=self.progress.offered + npus)
            self._run.display.notes.append(end.summary)
        if not (self.progress.whole_node or self._run.keep_out):
            await self._node.uncordon()
            self._cordoned = False

    async def _reset(self, npus: tuple[int, ...]) -> bool | None:
        if to_reset(self.sight, self.progress) != npus:
            return None
        for card, chips in groupby(npus, lambda npu: npu // 2):
            self._run.stop_if_cancelled()
            self._run.display.show(Phase.ACTING, f"Resetting card {card} of {self._spot.node}.")
            order = Resetting(
                spot=self._spot, npus=tuple(chips), lease=self.hold.lease(turn=True), claim=self._marks.claim
            )
            if await call(PingmeshActivities.reset_card, order, f"Reset card {card}"):
                self._run.display.details.setdefault("reset_cards", []).append(card)
            else:
                self._run.display.notes.append(f"A reset of card {card} had been begun before, and was not repeated.")
        self._note(was_reset=True)
        await self.hold.give_back_turn(acted=True)
        return True

    async def _wait_for_repair(self) -> None:
        state = self._state()
        if self.progress.was_reset:
            if not await self._wait(
                Move.WAIT_FOR_REPAIR, Phase.VALIDATING, f"{state} It was reset.", self._waits.validation
            ):
                summary = f"{self._spot.node} is not clean {spoken(self._waits.validation)} after its reset."
                fix = "Have the card and its links replaced."
                raise NeedsHuman("reset_did_not_help", f"{summary} {evidence_of(self.sight.findings)}", fix)
            return
        fix = next((finding.next_step for finding in to_drain(self.sight.findings)), _MEND_THE_NPU)
        if self.sight.findings:
            await tell(NoticeKind.DEGRADED, state, f"{state} {evidence_of(self.sight.findings)}", fix, {})
        if not await self._wait(Move.WAIT_FOR_REPAIR, Phase.WATCHING, state, self._ends_at - workflow.now(), fix):
            raise NeedsHuman("repair_overdue", f"{state} It is not clean after {spoken(self._waits.repair)}.", fix)

    async def _wait_for_fabric(self) -> None:
        await tell_of_troubles(self._spot.super_pod, self.sight.findings)
        why = f"{self._spot.super_pod.name} has a shared fault, so nothing more is done to {self._spot.node}."
        if not await self._wait(Move.WAIT_FOR_FABRIC, Phase.BLOCKED, why, self._waits.queue):
            raise NeedsHuman("fabric_still_faulty", why, "Mend the fabric.")

    async def _wait_for_room(self) -> None:
        why = f"{named(to_isolate(self.sight))} of {self._spot.node} cannot be isolated yet. {self.sight.no_room}"
        fix = "Repair one of those, or raise the pool's ascend.most_isolated."
        await tell(NoticeKind.BUDGET_FULL, NO_ROOM, why, fix, {"Evidence": evidence_of(self.sight.findings)})
        if not await self._wait(Move.WAIT_FOR_ROOM, Phase.AWAITING_BUDGET, why, self._waits.queue, fix):
            raise NeedsHuman(NO_ROOM, why, fix)

    async def _flapping(self) -> None:
        npus = sorted({*self.sight.flapping, *self.sight.recurring})
        summary = (
            f"{named(npus)} of {self._spot.node} failed, recovered and failed again, so clean rounds prove nothing."
        )
        raise NeedsHuman("npu_flapping", summary, "Have the card and its links checked or replaced.")

    async def _lifted(self) -> None:
        npus = lost(self.sight)
        await self._cordon()
        await recover(self._spot, npus)  # only our own record of these is left
        self._node.has_isolated = bool(set(self.sight.ours) - set(npus))
        summary = f"ClusterD no longer lists our fault on {named(npus)} of {self._spot.node}, which is not clean."
        fix = "A restart of ClusterD can lose a fault. If a person lifted it, release the node with --force."
        raise NeedsHuman("isolation_lifted", summary, fix)

    async def _return(self) -> None:
        self._run.stop_if_cancelled()
        if self._run.keep_out:
            raise Stopped("kept_out", f"{self._spot.node} is clean, but a person asked to keep it out.")
        if self._node.has_isolated:
            self._run.display.show(Phase.VALIDATING, f"{self._spot.node} is clean. Recovering our faults.")
            await recover(self._spot)
        self._node.has_isolated = self._node.stays_out = False
        self._node.back_at = workflow.now()

    async def evict(self) -> bool:
        self._note(whole_node=True)
        self.acted = self._node.stays_out = True
        await self.drain.evict()
        self._marks.show(NodePhase.REPAIRING)
        return True

    async def _cordon(self) -> None:
        if not self._cordoned:
            await self._node.cordon(NodePhase.DRAINING)
            self._cordoned = True

    async def look(self) -> Move:
        looking = call(PingmeshActivities.look_at_npus, self._spot, "Read the pingmesh results")
        self.sight = shown(await self._run.unless_cancelled(looking))
        self.progress = taking_on(self.sight, self.progress)
        self._node.has_isolated = bool(self.sight.ours)
        self.acted |= self._node.has_isolated
        return next_move(self.sight, self.progress)

    async def _wait(self, move: Move, phase: Phase, summary: str, limit: timedelta, next_step: str = "") -> bool:
        self._run.display.show(phase, f"{summary} Watching until {moment(workflow.now() + limit)}.", next_step)
        return await self._run.unless_cancelled(self.changes(move, limit))

    async def changes(self, move: Move, limit: timedelta, *, quietly: bool = False) -> bool:
        watch = NpuWatch(spot=self._spot, progress=self.progress, move=move)
        # Whoever asks quietly looks again, and so meets the same failure.
        with contextlib.suppress(Overdue, *([CallFailed] if quietly else [])):
            await poll(PingmeshActivities.watch_npus, watch, "Watch the pingmesh results", limit)
            return True
        return False

    def _question(self, action: str, risk: str, *, always: bool = False) -> Question:
        identity = f"node {self._spot.node} (UID {self._spot.uid}) in {self._spot.super_pod.name}"
        self._run.alerts.evidence = [*dict.fromkeys([evidence_of(self.sight.findings), *self._run.alerts.evidence])][:6]
        self._run.display.details["evidence"] = self._run.alerts.evidence
        return Question(action, identity, risk, always)

    def _note(self, **done: object) -> None:
        self.progress = self.progress.model_copy(update=done)

    def _state(self) -> str:
        node, isolated = self._spot.node, self.sight.isolated
        out = f"Isolated on {node}: {named(isolated)}. " if isolated else ""
        return out + (f"{node} is cordoned." if self._cordoned else f"{node} is not cordoned.")


class _Move(Disruption[bool]):
    """An isolation, a drain or a reset. A fault that heals meanwhile withdraws the question."""

    persists, proves_itself = False, True

    def __init__(
        self, fault: NodeFault, move: Move, asked: Question, act: Callable[[], Awaitable[bool | None]]
    ) -> None:
        super().__init__(fault.hold, None if move is Move.ISOLATE else fault.drain)
        self._fault, self._move, self._asked, self._act = fault, move, asked, act
        self.only_moves_work, self.drain_is_the_act = move is Move.ISOLATE, move is Move.DRAIN
        self.always_asks = asked.always

    async def cordon(self) -> None:
        await await_correlation()

    async def question(self) -> Question:
        return self._asked

    async def ask(self, question: Question) -> None:
        limit = 2 * current_run().policy.waits.approval
        watching = asyncio.create_task(self._fault.changes(self._move, limit, quietly=True))
        try:
            await approved_if_needed(question, withdrawn=watching.done)
        except End:
            await abandon(watching)
            raise
        await abandon(watching)

    async def is_due(self) -> bool:
        return await self._fault.look() is self._move

    async def evict(self, drain: Drain) -> None:
        await self._fault.evict()

    async def act(self, checked_at: datetime) -> bool | None:
        return await self._act()

    def commits(self, done: bool) -> bool:
        return False
