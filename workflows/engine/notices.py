"""What a run tells people."""

from temporalio import workflow

from fleetmend.contracts.alerts import digest
from fleetmend.contracts.durations import moment
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.notices import Notice, NoticeKind
from fleetmend.contracts.results import Gate, NodeState, Result
from fleetmend.diagnosis.runs.notices import facts_of_end, facts_of_gate, notice_of_end
from fleetmend.workflows.engine.children import announce
from fleetmend.workflows.engine.context import current_run, run_key

_REMIND_AT = 0.75


def how_to_answer(gate: Gate) -> str:
    # With the gate, because the next run on this machine has the same id.
    which = f"{workflow.info().workflow_id} --gate {gate.id}"
    waive = " Adding --no-backup to an approval gives up the data." if gate.may_waive_backup else ""
    return f"`fleetmend approve {which}`, or `fleetmend reject {which}`.{waive}"


async def tell_of_gate(gate: Gate) -> None:
    """Runs for as long as the gate is open."""
    run, next_step = current_run(), how_to_answer(gate)
    evidence = " ".join(run.alerts.evidence) or f"Started by hand or by a program; seen at {moment(run.evidence_at)}."
    facts = facts_of_gate(
        gate, evidence, run.policy.pool, may_go_back=run.node_state is NodeState.HELD and not run.committed
    )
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
    kind = notice_of_end(result, by_alert=run.alerts.first is not None, tells_owners=run.policy.is_nico)
    facts = facts_of_end(result, " ".join(run.alerts.evidence))
    return await tell(kind, result.reason, result.summary, result.next_step, facts) if kind else None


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
