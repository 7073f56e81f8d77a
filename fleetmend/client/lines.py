"""An execution's line for its machine's record, from what Temporal stores about it."""

import contextlib
from datetime import UTC, datetime
from typing import Any

from pydantic import ValidationError
from temporalio.client import Client, WorkflowExecution, WorkflowExecutionDescription

from fleetmend.client.events import facts_in
from fleetmend.client.guard import first_event
from fleetmend.client.reading import status_of, stored_result
from fleetmend.contracts import memos, names
from fleetmend.contracts.intake import Alerted
from fleetmend.contracts.nico_repairs import RepairIntent
from fleetmend.contracts.records import RunLine, SentCall, machine_key
from fleetmend.contracts.releases import FixIntent
from fleetmend.contracts.requests import Request
from fleetmend.contracts.results import Phase, Result

FOR_A_RETRY = ("sent", "joined", "keep_out", "found_in_service")
"""The fields of `Retry` that a run keeps in its status memo. Its line has them among its notes."""
_DETAILS = ("mode", "evidence", "approvals", "backup", "restore_owed", "restore_waiver", "release", "owner")
_ROOM_FOR_DETAILS, _ROOM_FOR_A_REQUEST = 4_000, 32_000


async def key_of(execution: WorkflowExecution) -> str:
    """Empty for a run that concerns a whole site."""
    key: str = await execution.memo_value(names.MACHINE_MEMO, "")
    if key:
        return key
    status = await status_of(execution)
    return machine_key(status.target, status.pool)


async def line_of(
    temporal: Client,
    described: WorkflowExecutionDescription,
    *,
    known: RunLine | None = None,
    result: Result | None = None,
) -> RunLine:
    """`known` is an earlier reading. `result` is for a run that is about to end with it."""
    status, ended_at = await status_of(described), described.close_time
    if result is not None:
        status, ended_at = status.model_copy(update=dict(result)), ended_at or datetime.now(UTC)
    elif ended_at and (stored := await stored_result(temporal, described.id, described.run_id)):
        status = status.model_copy(update={"details": stored.details})
    details = memos.abridged({key: status.details[key] for key in _DETAILS if key in status.details}, _ROOM_FOR_DETAILS)
    if known is None:
        request, began_at, evidence_at = await _as_started(temporal, described)
    else:
        request, began_at, evidence_at = known.request, known.began_at, known.evidence_at
    memo = await described.memo()
    notes = {key: memo[key] for key in memo if key not in (names.STATUS_MEMO, names.MACHINE_MEMO)}
    notes |= {key: kept for key in FOR_A_RETRY if (kept := memo.get(names.STATUS_MEMO, {}).get(key))}
    if _may_have_sent_unnoted(memo.get(names.STATUS_MEMO, {})):
        notes["sent"] = {"1": {"action": "whatever it sent under an earlier release.", "finished": False}}
    line = RunLine(
        execution=described.run_id,
        status=status.model_copy(update={"details": details}),
        began_at=began_at,
        ended_at=ended_at,
        events=described.history_length,
        evidence_at=evidence_at,
        request=request,
        notes=notes,
        **facts_in(status.details, request),
    )
    return _with_facts(line)


def _may_have_sent_unnoted(status: dict[str, Any]) -> bool:
    """The first release did not note a site's acts, so a retry must take them to be in doubt."""
    phases = {status.get("phase"), *status.get("phase_seconds", ())}
    return "sent" not in status and bool(phases & {Phase.ACTING, Phase.VALIDATING})


async def _as_started(
    temporal: Client, described: WorkflowExecutionDescription
) -> tuple[dict[str, Any] | None, datetime, datetime]:
    started = await first_event(temporal, described.id, described.run_id)
    given = await temporal.data_converter.decode(started.workflow_execution_started_event_attributes.input.payloads)
    request = given[0] if given and isinstance(given[0], dict) else {}
    began_at = evidence_at = started.event_time.ToDatetime(UTC)
    with contextlib.suppress(ValidationError):
        claimed = Request(target="", evidence_at=request.get("evidence_at")).evidence_at
        evidence_at = min(claimed or evidence_at, evidence_at)
    return request if memos.fits(request, _ROOM_FOR_A_REQUEST) else None, began_at, evidence_at


def _with_facts(line: RunLine) -> RunLine:
    """Those that outlast its notes."""
    checkpoint, alerted = line.checkpoint, line.note(names.ALERTED_MEMO, Alerted)
    sent = [SentCall(action=intent.action, at=intent.at) for intent in (checkpoint.intents if checkpoint else ())]
    sent += [SentCall(action=fix.fix, at=fix.at) for fix in line.note(names.FIXES_MEMO, list[FixIntent]) or ()]
    repair_calls = line.note(names.REPAIR_CALLS_MEMO, list[RepairIntent]) or ()
    sent += [SentCall(action=intent.call, at=intent.at) for intent in repair_calls]
    gpus = dict.fromkeys(gpu for fault in (alerted.faults if alerted else ()) for gpu in fault.gpus)
    host = checkpoint.vm.host if checkpoint else line.outage and line.outage.machine.host
    return line.model_copy(update={"sent": tuple(sent), "host": host, "gpus": tuple(gpus)[:16]})
