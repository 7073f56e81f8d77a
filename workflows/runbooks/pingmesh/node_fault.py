"""One node's fault, from keeping work off it until enough clean rounds give it back."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from datetime import timedelta
from itertools import groupby

from temporalio import workflow

from fleetmend.activities.ascend.activities import NO_ROOM, PingmeshActivities
from fleetmend.activities.guard.leases import LEASE_LOST
from fleetmend.contracts.durations import moment, spoken
from fleetmend.contracts.nodes import NodePhase
from fleetmend.contracts.notices import NoticeKind
from fleetmend.contracts.pingmesh_runs import Isolating, Move, NodeProgress, NpuWatch, Resetting, Sight, Spot
from fleetmend.contracts.results import Phase
from fleetmend.diagnosis.pingmesh.acting import lost, named, next_move, taking_on, to_drain, to_isolate, to_reset
from fleetmend.workflows.engine.alerts import await_ruling
from fleetmend.workflows.engine.approval import Question, approved_if_needed, needs_approval
from fleetmend.workflows.engine.calls import PollRate, call, poll
from fleetmend.workflows.engine.context import abandon, current_run
from fleetmend.workflows.engine.ends import CallFailed, End, NeedsHuman, Overdue, Stopped
from fleetmend.workflows.engine.notices import tell
from fleetmend.workflows.maintenance.clearance import is_still_allowed, take_turn
from fleetmend.workflows.maintenance.draining import Drain
from fleetmend.workflows.maintenance.lease import lease
from fleetmend.workflows.maintenance.marks import NOT_OURS, stopped_by
from fleetmend.workflows.maintenance.out_of_service import OutOfServiceNode
from fleetmend.workflows.runbooks.pingmesh.recovery import recover
from fleetmend.workflows.runbooks.pingmesh.results import evidence_of, shown, tell_of_troubles

_MOST_MOVES = 40
_MEND_THE_NPU = "Have the card reset, or it and its links repaired. It comes back by itself after enough clean rounds."
_NO_RESET = ("rejected", "approval_expired")


class NodeFault:
    def __init__(self, spot: Spot, sight: Sight, service: OutOfServiceNode, *, again: bool) -> None:
        assert service.marks is not None
        self._run, self._waits = current_run(), current_run().policy.waits
        self._spot, self._service, self._marks = spot, service, service.marks
        was_marked = service.marks.before.mark is not None
        self.sight, self.progress = sight, taking_on(sight, NodeProgress(again=again, whole_node=was_marked))
        self._drain = Drain(service.marks)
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
        self._service.has_isolated = bool(self.sight.ours)
        if self._cordoned:
            await self._service.take_over_marks(NodePhase.REPAIRING)
        for _ in range(_MOST_MOVES):
            try:
                if (move := await self._look()) is Move.RETURN:
                    return await self._return()
                await moves[move]()
            except CallFailed as failure:
                if failure.reason in NOT_OURS and not self._service.has_isolated:
                    raise stopped_by(failure.reason, failure.summary) from None
                if failure.reason not in (LEASE_LOST, NO_ROOM):
                    raise
            await self._service.guarded.give_back_turn()
        summary = f"The results of {self._spot.node} keep changing. {evidence_of(self.sight.findings)}"
        raise NeedsHuman("npu_flapping", summary, "Have its NPUs and their links checked.")

    async def keep_out(self) -> None:
        """A no to an isolation leaves nothing on the node that would keep work off it."""
        self._service.stays_out = True
        if not self._cordoned:
            await self._service.cordon(NodePhase.REPAIRING)
            self._cordoned = True

    async def _isolate(self) -> None:
        npus, node = to_isolate(self.sight), self._spot.node
        risk = "Volcano moves the jobs on it that carry `fault-scheduling`. What they have not checkpointed is lost."
        question = self._question(f"Isolate {named(npus)} of {node}.", risk)
        if not await self._may_act(question, Move.ISOLATE) or to_isolate(self.sight) != npus:
            return
        self._run.board.show(Phase.ACTING, f"Isolating {named(npus)} of {node}, and waiting for ClusterD to confirm.")
        order = Isolating(spot=self._spot, npus=npus, lease=lease(turn=True))
        self._service.has_isolated = True  # from here on it may have
        try:
            await poll(
                PingmeshActivities.isolate_npus,
                order,
                f"Isolate {named(npus)}",
                self._waits.clusterd,
                pace=PollRate.BRISK,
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
        self._run.board.details["isolated"] = sorted({*self._run.board.details.get("isolated", ()), *npus})

    async def _take_node_out(self) -> None:
        await self._cordon()
        if (grant := self._service.grant) and grant.repeat_offence and not self.progress.again:
            summary = f"{grant.repeat_offence} It has failed again, so clean rounds prove nothing."
            raise NeedsHuman("repeat_offender", summary, "Have the node and its switch ports checked.")
        question = self._question(f"Drain {self._spot.node}.", await self._drain.describe())
        if await self._emptied(question, Move.DRAIN):
            self._note(drained=True)
            await self._service.guarded.give_back_turn(acted=True)

    async def _offer_reset(self) -> None:
        npus, node = to_reset(self.sight, self.progress), self._spot.node
        await self._cordon()
        risk = f"A reset can hit four NPUs, so the node is drained first. {await self._drain.describe()}"
        action = f"Run the site's reset command for {named(npus)} of {node}, now isolated."
        question = self._question(action, risk, always=True)
        try:
            if await self._emptied(question, Move.RESET) and to_reset(self.sight, self.progress) == npus:
                return await self._reset(npus)
        except (Stopped, NeedsHuman) as end:
            if end.reason not in _NO_RESET:
                raise
            self._note(offered=self.progress.offered + npus)
            self._run.board.notes.append(end.summary)
        if not (self.progress.whole_node or self._run.keep_out):
            await self._service.uncordon()
            self._cordoned = False
        return None

    async def _reset(self, npus: tuple[int, ...]) -> None:
        for card, chips in groupby(npus, lambda npu: npu // 2):
            self._run.stop_if_cancelled()
            self._run.board.show(Phase.ACTING, f"Resetting card {card} of {self._spot.node}.")
            order = Resetting(spot=self._spot, npus=tuple(chips), lease=lease(turn=True), claim=self._marks.claim)
            if await call(PingmeshActivities.reset_card, order, f"Reset card {card}"):
                self._run.board.details.setdefault("reset_cards", []).append(card)
            else:
                self._run.board.notes.append(f"A reset of card {card} had been begun before, and was not repeated.")
        self._note(was_reset=True)
        await self._service.guarded.give_back_turn(acted=True)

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
        self._service.has_isolated = bool(set(self.sight.ours) - set(npus))
        summary = f"ClusterD no longer lists our fault on {named(npus)} of {self._spot.node}, which is not clean."
        fix = "A restart of ClusterD can lose a fault. If a person lifted it, release the node with --force."
        raise NeedsHuman("isolation_lifted", summary, fix)

    async def _return(self) -> None:
        self._run.stop_if_cancelled()
        if self._run.keep_out:
            raise Stopped("kept_out", f"{self._spot.node} is clean, but a person asked to keep it out.")
        if self._service.has_isolated:
            self._run.board.show(Phase.VALIDATING, f"{self._spot.node} is clean. Recovering our faults.")
            await recover(self._spot)
        self._service.has_isolated = self._service.stays_out = False
        self._service.back_at = workflow.now()

    async def _emptied(self, question: Question, move: Move) -> bool:
        """Whether the node is empty, and `move` is still called for and allowed."""
        if not await self._may_act(question, move, self._drain):
            return False
        self._note(whole_node=True)
        self.acted = self._service.stays_out = True
        await self._drain.evict()
        self._marks.show(NodePhase.REPAIRING)
        return move is Move.DRAIN or (await self._is_due(question, move) and await self._drain.is_empty())

    async def _may_act(self, question: Question, move: Move, drain: Drain | None = None) -> bool:
        """Approval, then a turn, then a fresh look. A fault that heals meanwhile withdraws the question."""
        await await_ruling()
        if needs_approval(question):
            watching = asyncio.create_task(self._changes(move, 2 * self._waits.approval, quietly=True))
            try:
                await approved_if_needed(question, withdrawn=watching.done)
            except End:
                await abandon(watching)
                raise
            await abandon(watching)
            if needs_approval(question):
                return False
        await take_turn(self._service.guarded, question, drain)
        return await self._is_due(question, move)

    async def _is_due(self, question: Question, move: Move) -> bool:
        due = await self._look() is move
        return await is_still_allowed(question) and due

    async def _cordon(self) -> None:
        if not self._cordoned:
            await self._service.cordon(NodePhase.DRAINING)
            self._cordoned = True

    async def _look(self) -> Move:
        looking = call(PingmeshActivities.look_at_npus, self._spot, "Read the pingmesh results")
        self.sight = shown(await self._run.unless_cancelled(looking))
        self.progress = taking_on(self.sight, self.progress)
        self._service.has_isolated = bool(self.sight.ours)
        self.acted |= self._service.has_isolated
        return next_move(self.sight, self.progress)

    async def _wait(self, move: Move, phase: Phase, summary: str, limit: timedelta, next_step: str = "") -> bool:
        self._run.board.show(phase, f"{summary} Watching until {moment(workflow.now() + limit)}.", next_step)
        return await self._run.unless_cancelled(self._changes(move, limit))

    async def _changes(self, move: Move, limit: timedelta, *, quietly: bool = False) -> bool:
        watch = NpuWatch(spot=self._spot, progress=self.progress, move=move)
        # Whoever asks quietly looks again, and so meets the same failure.
        with contextlib.suppress(Overdue, *([CallFailed] if quietly else [])):
            await poll(PingmeshActivities.watch_npus, watch, "Watch the pingmesh results", limit)
            return True
        return False

    def _question(self, action: str, risk: str, *, always: bool = False) -> Question:
        identity = f"node {self._spot.node} (UID {self._spot.uid}) in {self._spot.super_pod.name}"
        self._run.evidence = [*dict.fromkeys([evidence_of(self.sight.findings), *self._run.evidence])][:6]
        self._run.board.details["evidence"] = self._run.evidence
        return Question(action, identity, risk, always)

    def _note(self, **done: object) -> None:
        self.progress = self.progress.model_copy(update=done)

    def _state(self) -> str:
        node, isolated = self._spot.node, self.sight.isolated
        out = f"Isolated on {node}: {named(isolated)}. " if isolated else ""
        return out + (f"{node} is cordoned." if self._cordoned else f"{node} is not cordoned.")
