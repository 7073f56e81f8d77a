"""A no, with what goes with it."""

from datetime import datetime

from fleetmend.contracts.requests import Decision
from fleetmend.contracts.results import Answer, Gate


class RejectDecision(Decision):
    """The argument of the `reject` update."""

    keep_out: bool = False
    """Leave the node out of service. It counts only if the rejection does."""


def answer_of(gate: Gate, decision: Decision, at: datetime, *, approved: bool, signature: str = "") -> Answer:
    return Answer(
        gate=gate.id,
        action=gate.action,
        approved=approved,
        by=decision.by,
        note=decision.note,
        at=at,
        signature=signature,
        no_backup=approved and (decision.no_backup or gate.waives_backup),
        keep_out=isinstance(decision, RejectDecision) and decision.keep_out,
    )
