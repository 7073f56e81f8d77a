"""The one question that a run may have open, and the record of every answer."""

import hashlib
from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from pydantic import ValidationError
from temporalio.exceptions import ApplicationError

from fleetmend.contracts.answers import RejectDecision, answer_of
from fleetmend.contracts.mistakes import explain
from fleetmend.contracts.names import SIGNED_UPDATE
from fleetmend.contracts.requests import Decision
from fleetmend.contracts.results import Answer, Gate, Question, RollApproval


class Gates:
    def __init__(self, first_execution: str, now: Callable[[], datetime], handed: RollApproval | None = None) -> None:
        self._first_execution, self._now, self._handed = first_execution, now, handed
        self.gate: Gate | None = None
        self.answers: list[Answer] = [handed.answer] if handed else []
        self.doubt = ""
        self._opened = 0

    def open(self, question: Question, lasts: timedelta) -> Gate:
        self._opened += 1
        # A Reset sends old updates again; they answer only the very same question.
        asked = "\n".join([self._first_execution, str(self._opened), question.action, question.identity])
        self.gate = Gate(
            id=hashlib.sha256((asked + question.data_at_risk).encode()).hexdigest()[:8],
            action=question.action,
            identity=question.identity,
            data_at_risk=question.data_at_risk,
            expires_at=self._now() + lasts,
            may_waive_backup=question.may_waive_backup and not question.waives_backup,
            waives_backup=question.waives_backup,
            doubt=self.doubt,
        )
        return self.gate

    def has_approved(self, action: str, within: timedelta) -> bool:
        return any(a.approved and a.action == action and a.at >= self._now() - within for a in self.answers)

    def is_covered(self, question: Question) -> bool:
        """By the approval of its roll, which never gives up data or speaks for another machine."""
        is_plain = not (question.always or question.waives_backup or self.doubt)
        return is_plain and self._handed is not None and self._handed.identity == question.identity

    def close(self) -> None:
        self.gate = None

    def answer_to(self, gate: Gate) -> Answer | None:
        return next((answer for answer in self.answers if answer.gate == gate.id), None)

    def check(self, raw: Any, *, approved: bool) -> tuple[Gate, Decision]:
        model = Decision if approved else RejectDecision
        try:
            decision = model.model_validate(raw)
        except ValidationError as error:
            expected = '{"by": "YOUR NAME", "note": "WHY"}'
            raise ApplicationError(f"Expected {expected}: {explain(error, model)}.") from None
        if self.gate is None:
            last = "".join(f" {a.by} has {'approved' if a.approved else 'rejected'} it." for a in self.answers[-1:])
            raise ApplicationError(f"This run is not waiting for an approval.{last}")
        if decision.gate not in (None, self.gate.id):
            raise ApplicationError(f"Gate {decision.gate} is not open. The run now asks: {self.gate.action}")
        if self._now() > self.gate.expires_at:
            raise ApplicationError("This request for approval has expired.")
        if decision.no_backup and not (self.gate.may_waive_backup or self.gate.waives_backup):
            raise ApplicationError("There is no backup to waive here, or the pool forbids that (backup.waivable).")
        return self.gate, decision

    def record(self, raw: Any, update_id: str, *, approved: bool) -> Answer:
        gate, decision = self.check(raw, approved=approved)
        signature = update_id.split("-")[1][:64] if update_id.startswith(SIGNED_UPDATE) else ""
        answer = answer_of(gate, decision, self._now(), approved=approved, signature=signature)
        self.answers.append(answer)
        self.close()
        return answer
