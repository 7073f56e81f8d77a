"""What a run tells people."""

from temporalio import workflow

from fleetmend.contracts.alerts import Disposition, digest
from fleetmend.contracts.durations import moment
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.notices import Notice, NoticeKind
from fleetmend.contracts.results import Gate, NodeState, Outcome, Result
from fleetmend.workflows.engine.children import announce
from fleetmend.workflows.engine.context import current_run, run_key

# People have been told of these by the guard, or asked for them.
_NO_NEWS = (Disposition.STORM, "breaker_tripped", "budget_full", "paused", "opted_out")
_REMIND_AT = 0.75


def how_to_answer(gate: Gate) -> str:
    # With the gate, because the next run on this machine has the same id.
    which = f"{workflow.info().workflow_id} --gate {gate.id}"
    waive = " Adding --no-backup to an approval gives up the data." if gate.may_waive_backup else ""
    return f"`fleetmend approve {which}`, or `fleetmend reject {which}`.{waive}"


async def tell_of_gate(gate: Gate) -> None:
    """Runs for as long as the gate is open."""
    run, next_step = current_run(), how_to_answer(gate)
    facts = {
        "Evidence": " ".join(run.alerts.evidence)
        or f"Started by hand or by a program; seen at {moment(run.evidence_at)}.",
        "At risk": gate.data_at_risk,
        "Answer by": moment(gate.expires_at),
        "If nobody answers": "Silence is a no. This is not done, the machine stays as it is, and you are told again.",
    }
    if run.node_state is NodeState.HELD and not run.committed:
        facts["If you reject"] = "The node goes back into service as it is, unless you add --keep-out."
    facts |= {"Pool": run.policy.pool, "Machine": gate.identity}
    await tell(NoticeKind.APPROVAL_NEEDED, gate.id, f"Approval needed: {gate.action}", next_step, facts)
    await workflow.sleep(_REMIND_AT * run.policy.waits.approval, summary="Wait to remind")
    if run.gates.gate == gate:
        summary = f"Still waiting for approval: {gate.action}"
        await tell(NoticeKind.APPROVAL_REMINDER, gate.id, summary, next_step, facts)


async def tell_of_end(result: Result) -> str | None:
    """Returns the notice's id, if there was one to send."""
    run = current_run()
    if not run.candidates or not run.policy.notifies or run.mode is Mode.OBSERVE:
        return None
    # Whoever starts a run sees its refusal, but nobody is watching one that an alert started.
    unseen_refusal = (
        result.outcome is Outcome.REFUSED and run.alerts.first is not None and result.reason not in _NO_NEWS
    )
    if result.outcome is Outcome.REPAIRED:
        kind = NoticeKind.REPAIRED
    elif result.outcome is Outcome.DIAGNOSED and run.alerts.first is not None and not run.policy.is_nico:
        kind = NoticeKind.DIAGNOSED  # NICo's runbooks tell each finding's owner instead
    elif unseen_refusal or (result.outcome is Outcome.NEEDS_HUMAN and result.reason != Disposition.SHARED_FAULT):
        kind = NoticeKind.NEEDS_HUMAN
    else:
        return None
    node = "held out of service" if result.node_state is NodeState.HELD else result.node_state.value
    facts = {"Evidence": " ".join(run.alerts.evidence), "Result": f"{result.outcome} ({result.reason})", "Node": node}
    return await tell(kind, result.reason, result.summary, result.next_step, facts)


async def tell(kind: NoticeKind, about: str, summary: str, next_step: str, facts: dict[str, str]) -> str | None:
    """Once in this run for each `about`."""
    run = current_run()
    if not run.policy.notifies:
        return None
    return await announce(
        Notice(
            event=kind,
            incident=digest(run.alerts.first.incident if run.alerts.first else run_key(), about),
            run_id=workflow.info().workflow_id,
            target=run.target or f"pool {run.policy.pool}",
            owner=run.owner,
            summary=summary,
            next_step=next_step,
            facts={label: text for label, text in facts.items() if text},
        )
    )
