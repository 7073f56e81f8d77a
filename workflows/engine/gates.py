"""The one question that a run may have open, and the record of every answer."""

import hashlib
from datetime import timedelta
from typing import Any

from pydantic import ValidationError
from temporalio import workflow
from temporalio.exceptions import ApplicationError

from fleetmend.contracts.answers import RejectDecision
from fleetmend.contracts.mistakes import explain
from fleetmend.contracts.names import VERIFIED_UPDATE
from fleetmend.contracts.requests import Decision
from fleetmend.contracts.results import Answer, Gate


class Gates:
    def __init__(self) -> None:
        self.gate: Gate | None = None
        self.answers: list[Answer] = []
        self._opened = 0

    def open(
        self,
        action: str,
        identity: str,
        data_at_risk: str,
        lasts: timedelta,
        may_waive_backup: bool = False,
        waives_backup: bool = False,
    ) -> Gate:
        self._opened += 1
        # A Reset sends old updates again; they answer only the very same question.
        question = "\n".join([workflow.info().first_execution_run_id, str(self._opened), action, identity])
        self.gate = Gate(
            id=hashlib.sha256((question + data_at_risk).encode()).hexdigest()[:8],
            action=action,
            identity=identity,
            data_at_risk=data_at_risk,
            expires_at=workflow.now() + lasts,
            may_waive_backup=may_waive_backup and not waives_backup,
            waives_backup=waives_backup,
        )
        return self.gate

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
        if workflow.now() > self.gate.expires_at:
            raise ApplicationError("This request for approval has expired.")
        if decision.no_backup and not (self.gate.may_waive_backup or self.gate.waives_backup):
            raise ApplicationError("There is no backup to waive here, or the pool forbids that (backup.waivable).")
        return self.gate, decision

    def record(self, raw: Any, *, approved: bool) -> Answer:
        gate, decision = self.check(raw, approved=approved)
        update = workflow.current_update_info()
        answer = Answer(
            gate=gate.id,
            action=gate.action,
            approved=approved,
            by=decision.by,
            note=decision.note,
            at=workflow.now(),
            verified=update is not None and update.id.startswith(VERIFIED_UPDATE),
            no_backup=approved and (decision.no_backup or gate.waives_backup),
            keep_out=isinstance(decision, RejectDecision) and decision.keep_out,
        )
        self.answers.append(answer)
        self.close()
        return answer
