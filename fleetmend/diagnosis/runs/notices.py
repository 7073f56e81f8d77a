"""Which of a run's endings people are told of, and the facts that go with a notice."""

from fleetmend.contracts.alerts import Disposition
from fleetmend.contracts.durations import moment
from fleetmend.contracts.notices import NoticeKind
from fleetmend.contracts.results import Gate, NodeState, Outcome, Result

# People have been told of these by the guard, or asked for them.
_NO_NEWS = (Disposition.STORM, "breaker_tripped", "budget_full", "paused", "opted_out")


def facts_of_gate(gate: Gate, evidence: str, pool: str, *, may_go_back: bool) -> dict[str, str]:
    facts = {
        "Evidence": evidence,
        "At risk": gate.data_at_risk,
        "Answer by": moment(gate.expires_at),
        "If nobody answers": "Silence is a no. This is not done, the machine stays as it is, and you are told again.",
    }
    if may_go_back:
        facts["If you reject"] = "The node goes back into service as it is, unless you add --keep-out."
    return facts | {"Pool": pool, "Machine": gate.identity}


def notice_of_end(result: Result, *, by_alert: bool, tells_owners: bool) -> NoticeKind | None:
    """`tells_owners` is for runbooks that tell each finding's owner instead."""
    if result.outcome is Outcome.REPAIRED:
        return NoticeKind.REPAIRED
    if result.outcome is Outcome.DIAGNOSED and by_alert and not tells_owners:
        return NoticeKind.DIAGNOSED
    # Whoever starts a run sees its refusal, but nobody is watching one that an alert started.
    unseen_refusal = result.outcome is Outcome.REFUSED and by_alert and result.reason not in _NO_NEWS
    calls_a_person = result.outcome is Outcome.NEEDS_HUMAN and result.reason != Disposition.SHARED_FAULT
    return NoticeKind.NEEDS_HUMAN if unseen_refusal or calls_a_person else None


def facts_of_end(result: Result, evidence: str) -> dict[str, str]:
    node = "held out of service" if result.node_state is NodeState.HELD else result.node_state.value
    return {"Evidence": evidence, "Result": f"{result.outcome} ({result.reason})", "Node": node}
