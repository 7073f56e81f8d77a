"""What every runbook is: input, policy, modes, status, approval, cancelling and outcomes."""

import asyncio
import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping, Sequence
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
from fleetmend.contracts.results import BY_A_LATER_FAULT, Answer, NodeState, Outcome, Phase, Result, RunStatus
from fleetmend.diagnosis.runs.alerts import with_latest
from fleetmend.diagnosis.runs.next_steps import how_to_act, offering_retry
from fleetmend.workflows.engine.alerts import end_for, tell_intake
from fleetmend.workflows.engine.calls import load_policies
from fleetmend.workflows.engine.commands import retry_command
from fleetmend.workflows.engine.context import RunContext
from fleetmend.workflows.engine.ends import CallFailed, End, Refused
from fleetmend.workflows.engine.holders import with_forgotten_holds
from fleetmend.workflows.engine.notices import tell_of_end
from fleetmend.workflows.engine.plans import Plan
from fleetmend.workflows.engine.recording import close_line, open_line

R = TypeVar("R", bound=Request)
T = TypeVar("T")
P = TypeVar("P", bound=Plan)


class Runbook(ABC, Generic[R, P]):
    """Subclass this, and give it a `@workflow.run` method that returns `await self.execute(raw)`."""

    request_model: ClassVar[type[Request]]
    activities: ClassVar[Sequence[Callable[..., Any]]] = ()
    """A site's runbook lists its own here, for every worker to serve."""
    guest_commands: ClassVar[Mapping[str, str]] = {}
    """What `run_in_guest` may run, by name. The worker looks them up here, so that no payload can bring one."""

    def __init__(self) -> None:
        self._fleetmend = RunContext()
        self.joined: list[R] = []
        """Later requests that joined this run. They add evidence, and never change the mode."""
        self._asked_for = self._may_write = False
        if self._fleetmend.alerts.first is not None:
            self._take_alerts(self._fleetmend.alerts.first, self._fleetmend.alerts.first.faults[1:])
        for raw in self._fleetmend.retry.joined if self._fleetmend.retry else ():
            self._join(raw)

    @abstractmethod
    async def assess(self, request: R) -> P | Result:
        """Look, and decide. Only `read` activities are let through."""

    @abstractmethod
    async def carry_out(self, plan: P) -> Result: ...

    def result(self, outcome: Outcome, reason: str, summary: str, next_step: str = "") -> Result:
        ending = {"outcome": outcome, "reason": reason, "summary": summary, "next_step": next_step}
        return self._fleetmend.display.status.model_copy(update=ending).result()

    def stop_if_cancelled(self) -> None:
        self._fleetmend.stop_if_cancelled()

    async def unless_cancelled(self, step: Coroutine[Any, Any, T]) -> T:
        """Runs a step that is safe to abandon, and ends the run if it is cancelled meanwhile."""
        return await self._fleetmend.unless_cancelled(step)

    def require_leave_to_write(self, activity: str) -> None:
        """The worker's interceptor asks this before any activity that is not declared `read`."""
        if not self._may_write:
            summary = f"The runbook called {activity}, which is not declared `read`, while it may only look."
            raise Refused("write_while_observing", summary, "Move that call to carry_out, or declare it @read.")

    async def execute(self, raw: Sequence[Any]) -> Result:
        # The work has a task of its own, so that a cancel reaches it only where a step allows that.
        work = asyncio.create_task(self._work_and_tell(raw))
        while not work.done():
            try:
                await asyncio.shield(work)
            except asyncio.CancelledError:
                if work.cancelled() or not workflow.in_workflow() or workflow.cancellation_reason() is None:
                    raise  # the worker is evicting this run from its cache
                self._fleetmend.cancelled = True
        result = work.result()
        if result.outcome is Outcome.NEEDS_HUMAN:
            message = f"{result.summary} Next: {result.next_step}"
            raise ApplicationError(message, result, type=Outcome.NEEDS_HUMAN.value, non_retryable=True)
        return result

    async def _work_and_tell(self, raw: Sequence[Any]) -> Result:
        run = self._fleetmend
        result = self._publish(await with_forgotten_holds(await self._work(raw)))
        if notice := await tell_of_end(result):
            result = result.model_copy(update={"details": result.details | {"notice": notice}})
        if run.candidates and run.mode is not Mode.OBSERVE:
            await close_line(run.machine_key, result)
        await workflow.wait_condition(workflow.all_handlers_finished)
        for intake, ended in run.alerts.endings(result, run.evidence_at, observed=run.requested_mode is Mode.OBSERVE):
            await tell_intake(intake, ended)
        return result

    async def _work(self, raw: Sequence[Any]) -> Result:
        try:
            plan = await self._assessed(raw)
            if isinstance(plan, Result):
                return plan
            if self._fleetmend.mode is Mode.OBSERVE:
                return self._planned(plan)
            if plan.blockers:
                summary = " ".join(blocker.summary for blocker in plan.blockers)
                raise Refused(plan.blockers[0].reason, summary, " ".join(b.next_step for b in plan.blockers))
            self._may_write = True
            open_line(self._fleetmend.machine_key, self._fleetmend.display)
            return await self.carry_out(plan)
        except End as end:
            return self.result(end.outcome, end.reason, end.summary, end.next_step)

    async def _assessed(self, raw: Sequence[Any]) -> P | Result:
        run = self._fleetmend
        request = self._parse(raw)
        run.request = request
        run.evidence_at = _earliest(request.evidence_at, workflow.info().workflow_start_time)
        run.target = request.subject
        run.display.show(Phase.ASSESSING, f"Looking at {request.subject or 'the site'}.")
        vm = request.target or None if isinstance(request, VmRequest) else None
        query = PolicyQuery(pool=request.pool, vm=vm, kind=request.pool_kind, provider=request.needs_provider)
        try:
            run.candidates = await load_policies(query)
            if len(run.candidates) == 1:
                run.settle_on(run.candidates[0])
            run.alerts.mark_assessed()
            return await run.unless_cancelled(self.assess(request))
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
        run = self._fleetmend
        run.display.details["plan"] = list(plan.steps)
        run.display.details["blockers"] = [{"reason": b.reason, "summary": b.summary} for b in plan.blockers]
        summary = " ".join([plan.summary, *(blocker.summary for blocker in plan.blockers), "Nothing was changed."])
        to_act = how_to_act(run.policy.mode, by_alert=run.alerts.first is not None)
        next_step = " ".join([*(blocker.next_step for blocker in plan.blockers), to_act])
        return self.result(Outcome.PLANNED, "observe_mode", summary, next_step)

    def _publish(self, result: Result) -> Result:
        run = self._fleetmend
        display = run.display
        display.details = result.details | display.details
        if run.cancelled and run.committed and result.reason != "cancelled":
            display.notes.append("The cancellation came too late to stop the request, so the run followed it through.")
        if run.keep_out and run.node_state is not NodeState.HELD:
            display.notes.append("Nothing is kept out: the run holds no machine.")
        elif run.cancelled and run.committed and run.keep_out:
            display.notes.append(
                f"It is kept out as asked ({(workflow.cancellation_reason() or 'by nobody named')[:300]})."
            )
        if run.candidates and (speedup := run.candidates[0].speedup) != 1:
            display.details["speedup"] = speedup
        if run.retry is not None:
            display.details["retry"] = run.retry.model_dump(include={"execution", "by"})
        if self.joined:
            display.details["joined"] = [r.model_copy(update={"target": r.subject}) for r in self.joined]
        if run.gates.answers:
            display.details["approvals"] = run.gates.answers
        next_step = f"{result.next_step} {display.afterwards}".strip()
        if result.outcome is Outcome.NEEDS_HUMAN and result.reason not in BY_A_LATER_FAULT:
            next_step = offering_retry(next_step, display.fields.phase, retry_command())
        display.set(outcome=result.outcome, reason=result.reason, gate=None)
        display.show(Phase.DONE, " ".join([result.summary, *dict.fromkeys(display.notes)]), next_step)
        return display.status.result()

    @workflow.query
    def status(self) -> RunStatus:
        """Where the run stands."""
        return self._fleetmend.display.status

    @workflow.signal
    def join(self, raw: Any = None) -> None:
        """Add a later request for the same target as evidence."""
        self._asked_for = True
        self._join(raw)
        self._note_for_a_retry()

    def _note_for_a_retry(self) -> None:
        """Before the first status there is no memo to add to, and that status brings it."""
        if self._fleetmend.request is not None and workflow.patched("signals-in-the-memo"):
            self._fleetmend.display.write_memo()

    def _join(self, raw: Any) -> None:
        run = self._fleetmend
        if isinstance(raw, dict):
            run.inbox.joined = with_latest(run.inbox.joined, raw)
        try:
            self.joined = with_latest(self.joined, self._parse([raw]))
        except Refused:
            if isinstance(raw, dict):
                run.inbox.for_other_runbooks = with_latest(run.inbox.for_other_runbooks, raw)
        # Even another runbook's request says when it saw a fault.
        with contextlib.suppress(AttributeError, ValidationError):
            if claimed := Request(target="", evidence_at=raw.get("evidence_at")).evidence_at:
                seen_at = _earliest(claimed, workflow.now())
                run.inbox.latest_evidence = max(seen_at, run.inbox.latest_evidence or seen_at)

    @workflow.signal(name="alerted")
    def hear_alerts(self, alerted: Alerted) -> None:
        self._take_alerts(alerted, alerted.faults)
        self._fleetmend.display.show_again()
        self._note_for_a_retry()

    def _take_alerts(self, alerted: Alerted, joining: Sequence[Fault]) -> None:
        run = self._fleetmend
        run.alerts.take(alerted)
        run.display.details["evidence"] = run.alerts.evidence
        for fault in joining:
            self._join(alerted.request_for(fault))

    @workflow.signal(name="incident_ruling")
    def hear_decision(self, decision: IncidentDecision) -> None:
        run = self._fleetmend
        if run.alerts.first is not None and run.alerts.first.incident == decision.incident and not run.committed:
            if decision.fate is Disposition.BYSTANDER and self._asked_for:
                # Someone has asked for this run too, and knows better.
                decision = IncidentDecision(incident=decision.incident, fate=Disposition.STARTED)
            run.alerts.decision, run.interruption = decision, run.interruption or end_for(decision)

    @workflow.signal(name="guard_reply")
    def hear_guard(self, reply: Reply) -> None:
        self._fleetmend.inbox.guard_reply = reply

    @workflow.signal(name="keep_out")
    def ask_to_keep_out(self) -> None:
        """Leave the node out of service however the run ends."""
        self._fleetmend.keep_out = True
        self._note_for_a_retry()

    @workflow.update
    def approve(self, decision: Any = None) -> Answer:
        """Say yes to the open question: {"by": "YOUR NAME", "note": "WHY"}."""
        return self._fleetmend.gates.record(decision, _update_id(), approved=True)

    @workflow.update
    def reject(self, decision: Any = None) -> Answer:
        """Say no to the open question: {"by": "YOUR NAME", "note": "WHY"}."""
        answer = self._fleetmend.gates.record(decision, _update_id(), approved=False)
        self._fleetmend.keep_out |= answer.keep_out
        return answer

    @approve.validator
    def _check_approval(self, decision: Any = None) -> None:
        self._fleetmend.gates.check(decision, approved=True)

    @reject.validator
    def _check_rejection(self, decision: Any = None) -> None:
        self._fleetmend.gates.check(decision, approved=False)


def _earliest(claimed: datetime | None, started: datetime) -> datetime:
    return min(claimed, started) if claimed else started


def _update_id() -> str:
    return update.id if (update := workflow.current_update_info()) else ""
