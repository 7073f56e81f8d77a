"""What every runbook is: input, policy, modes, status, approval, cancelling and outcomes."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, ClassVar, Generic, TypeVar, cast

from pydantic import ValidationError
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from fleetmend.contracts.alerts import Disposition, Fault
from fleetmend.contracts.converter import Unreadable
from fleetmend.contracts.guard import Reply
from fleetmend.contracts.intake import Alerted, IncidentDecision
from fleetmend.contracts.mistakes import explain
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.policy import PolicyQuery
from fleetmend.contracts.requests import Request, VmRequest
from fleetmend.contracts.results import Answer, NodeState, Outcome, Phase, Result, RunStatus
from fleetmend.workflows.engine.alerts import describe_evidence, end_for, report_to_intakes
from fleetmend.workflows.engine.calls import load_policies
from fleetmend.workflows.engine.context import RunContext
from fleetmend.workflows.engine.display import Display
from fleetmend.workflows.engine.ends import CallFailed, End, Refused
from fleetmend.workflows.engine.gates import Gates
from fleetmend.workflows.engine.notices import tell_of_end
from fleetmend.workflows.engine.plans import Plan
from fleetmend.workflows.maintenance.lease import own_up_to_forgotten_hold

R = TypeVar("R", bound=Request)
J = TypeVar("J", bound=Iterable[Any])
P = TypeVar("P", bound=Plan)

MOST_JOINS = 20
MOST_EVIDENCE = 6


class Runbook(RunContext, ABC, Generic[R, P]):
    """Subclass this, and give it a `@workflow.run` method that returns `await self.execute(raw)`."""

    request_model: ClassVar[type[Request]]
    activities: ClassVar[Sequence[Callable[..., Any]]] = ()
    """A site's runbook lists its own here, for every worker to serve."""

    def __init__(self) -> None:
        super().__init__(Display(), Gates())
        self.joined: list[R] = []
        """Later requests that joined this run. They add evidence, and never change the mode."""
        self._causes: set[str] = set()
        self._asked_for = False
        if self.alerted is not None:
            self._take_alerts(self.alerted, self.alerted.faults[1:])

    @abstractmethod
    async def assess(self, request: R) -> P | Result:
        """Look, and decide. Only `read` activities are let through."""

    @abstractmethod
    async def carry_out(self, plan: P) -> Result: ...

    def result(self, outcome: Outcome, reason: str, summary: str, next_step: str = "") -> Result:
        ending = {"outcome": outcome, "reason": reason, "summary": summary, "next_step": next_step}
        return self.board.status.model_copy(update=ending).result()

    async def execute(self, raw: Sequence[Any]) -> Result:
        # The work has a task of its own, so that a cancel reaches it only where a step allows that.
        work = asyncio.create_task(self._work_and_tell(raw))
        while not work.done():
            try:
                await asyncio.shield(work)
            except asyncio.CancelledError:
                if work.cancelled() or not workflow.in_workflow() or workflow.cancellation_reason() is None:
                    raise  # the worker is evicting this run from its cache
                self.cancelled = True
        result = work.result()
        if result.outcome is Outcome.NEEDS_HUMAN:
            message = f"{result.summary} Next: {result.next_step}"
            raise ApplicationError(message, result, type=Outcome.NEEDS_HUMAN.value, non_retryable=True)
        return result

    async def _work_and_tell(self, raw: Sequence[Any]) -> Result:
        result = await self._work(raw)
        await own_up_to_forgotten_hold()
        result = self._publish(result)
        if notice := await tell_of_end(result):
            result = result.model_copy(update={"details": result.details | {"notice": notice}})
        await workflow.wait_condition(workflow.all_handlers_finished)
        await report_to_intakes(result)
        return result

    async def _work(self, raw: Sequence[Any]) -> Result:
        try:
            plan = await self._assessed(raw)
            if isinstance(plan, Result):
                return plan
            if self.mode is Mode.OBSERVE:
                return self._planned(plan)
            if plan.blockers:
                summary = " ".join(blocker.summary for blocker in plan.blockers)
                raise Refused(plan.blockers[0].reason, summary, " ".join(b.next_step for b in plan.blockers))
            self.may_write = True
            return await self.carry_out(plan)
        except End as end:
            return self.result(end.outcome, end.reason, end.summary, end.next_step)

    async def _assessed(self, raw: Sequence[Any]) -> P | Result:
        request = self._parse(raw)
        self.request, self.requested_mode = request, request.mode
        self.evidence_at = _earliest(request.evidence_at, workflow.info().workflow_start_time)
        self.board.set(target=request.subject)
        self.board.show(Phase.ASSESSING, f"Looking at {request.subject or 'the site'}.")
        vm = request.target if isinstance(request, VmRequest) else None
        query = PolicyQuery(pool=request.pool, vm=vm, kind=request.pool_kind)
        try:
            self.candidates = await load_policies(query)
            if len(self.candidates) == 1:
                self.settle_on(self.candidates[0])
            self.assessed_faults = [fault for alerted in self.unreported for fault in alerted.faults]
            return await self.unless_cancelled(self.assess(request))
        except CallFailed as failure:
            raise Refused(failure.reason, f"{failure.summary} Nothing was changed.", failure.next_step) from None

    def _parse(self, raw: Sequence[Any]) -> R:
        example = 'Start the run with one JSON object, like {"target": "projects/P/zones/Z/instances/N"}.'
        if len(raw) != 1:
            raise Refused("bad_input", f"Bad input: expected one argument, got {len(raw)}.", example)
        if isinstance(raw[0], Unreadable):
            raise Refused("bad_input", "Bad input: it is not valid JSON in UTF-8.", example)
        try:
            return cast(R, self.request_model.model_validate(raw[0]))
        except ValidationError as error:
            raise Refused("bad_input", f"Bad input: {explain(error, self.request_model)}.", example) from None

    def _planned(self, plan: P) -> Result:
        self.board.details["plan"] = list(plan.steps)
        self.board.details["blockers"] = [{"reason": b.reason, "summary": b.summary} for b in plan.blockers]
        summary = " ".join([plan.summary, *(blocker.summary for blocker in plan.blockers), "Nothing was changed."])
        if self.alerted is not None:
            to_act = (
                "To act on such alerts, set `mode: approve` in the config, and in their pool or route if it is set."
            )
        elif self.policy.mode is not Mode.OBSERVE:
            to_act = "To act, run this with `--mode approve`."
        else:
            to_act = "The config allows only mode observe. To act, set `mode: approve` there and run this again."
        next_step = " ".join([*(blocker.next_step for blocker in plan.blockers), to_act])
        return self.result(Outcome.PLANNED, "observe_mode", summary, next_step)

    def _publish(self, result: Result) -> Result:
        board = self.board
        board.details = result.details | board.details
        if self.cancelled and self.committed:
            board.notes.append("The cancellation came too late to stop the request, so the run followed it through.")
        if self.keep_out and board.status.node_state is not NodeState.HELD:
            board.notes.append("Nothing is kept out: the run holds no machine.")
        elif self.cancelled and self.committed and self.keep_out:
            board.notes.append(
                f"It is kept out as asked ({(workflow.cancellation_reason() or 'by nobody named')[:300]})."
            )
        if self.candidates and (speedup := self.candidates[0].speedup) != 1:
            board.details["speedup"] = speedup
        if self.joined:
            board.details["joined"] = [r.model_copy(update={"target": r.subject}) for r in self.joined]
        if self.gatekeeper.answers:
            board.details["approvals"] = self.gatekeeper.answers
        board.set(outcome=result.outcome, reason=result.reason, gate=None)
        board.show(
            Phase.DONE,
            " ".join([result.summary, *dict.fromkeys(board.notes)]),
            f"{result.next_step} {board.afterwards}".strip(),
        )
        return board.status.result()

    @workflow.query
    def status(self) -> RunStatus:
        """Where the run stands."""
        return self.board.status

    @workflow.signal
    def join(self, raw: Any = None) -> None:
        """Add a later request for the same target as evidence."""
        self._asked_for = True
        self._join(raw)

    def _join(self, raw: Any) -> None:
        try:
            self.joined = _with_latest(self.joined, self._parse([raw]))
        except Refused:
            if isinstance(raw, dict):
                self.joined_from_elsewhere = _with_latest(self.joined_from_elsewhere, raw)
        # Even another runbook's request says when it saw a fault.
        with contextlib.suppress(AttributeError, ValidationError):
            if claimed := Request(target="", evidence_at=raw.get("evidence_at")).evidence_at:
                seen_at = _earliest(claimed, workflow.now())
                self.latest_evidence = max(seen_at, self.latest_evidence or seen_at)

    @workflow.signal(name="alerted")
    def hear_alerts(self, alerted: Alerted) -> None:
        self._take_alerts(alerted, alerted.faults)
        self.board.show_again()

    def _take_alerts(self, alerted: Alerted, joining: Sequence[Fault]) -> None:
        self.unreported = [*self.unreported[:1], *self.unreported[1:][-MOST_JOINS:], alerted]
        news = [fault for fault in alerted.faults if fault.cause not in self._causes]
        self._causes |= {fault.cause for fault in news}
        self.may_be_an_echo |= any(fault.cause in alerted.told_before for fault in news)
        said = [*map(describe_evidence, news), alerted.caveat]
        self.evidence = [*dict.fromkeys(filter(None, self.evidence + said))][:MOST_EVIDENCE]
        self.board.details["evidence"] = self.evidence
        for fault in joining:
            self._join(alerted.request_for(fault))

    @workflow.signal(name="incident_ruling")
    def hear_ruling(self, ruling: IncidentDecision) -> None:
        if self.alerted is not None and self.alerted.incident == ruling.incident and not self.committed:
            if ruling.fate is Disposition.BYSTANDER and self._asked_for:
                ruling = IncidentDecision(incident=ruling.incident, fate=Disposition.STARTED)  # someone knows better
            self.ruling, self.interruption = ruling, self.interruption or end_for(ruling)

    @workflow.signal(name="guard_reply")
    def hear_guard(self, reply: Reply) -> None:
        self.guard_reply = reply

    @workflow.signal(name="keep_out")
    def ask_to_keep_out(self) -> None:
        """Leave the node out of service however the run ends."""
        self.keep_out = True

    @workflow.update
    def approve(self, decision: Any = None) -> Answer:
        """Say yes to the open question: {"by": "YOUR NAME", "note": "WHY"}."""
        return self.gatekeeper.record(decision, approved=True)

    @workflow.update
    def reject(self, decision: Any = None) -> Answer:
        """Say no to the open question: {"by": "YOUR NAME", "note": "WHY"}."""
        answer = self.gatekeeper.record(decision, approved=False)
        self.keep_out |= answer.keep_out
        return answer

    @approve.validator
    def _check_approval(self, decision: Any = None) -> None:
        self.gatekeeper.check(decision, approved=True)

    @reject.validator
    def _check_rejection(self, decision: Any = None) -> None:
        self.gatekeeper.check(decision, approved=False)


def _with_latest(joined: list[J], new: J) -> list[J]:
    """A request that is only repeated takes no room from one that says something new."""

    def gist(request: J) -> dict[str, Any]:
        return dict(request) | {"evidence_at": None}

    others = [request for request in joined if gist(request) != gist(new)]
    return [*others, new] if len(others) < MOST_JOINS else joined


def _earliest(claimed: datetime | None, started: datetime) -> datetime:
    return min(claimed, started) if claimed else started
