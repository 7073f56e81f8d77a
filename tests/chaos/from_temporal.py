"""Evidence from Temporal: how each execution ended, what its history holds, and what the machine's record says."""

import json
import math

from temporalio.api.enums.v1 import WorkflowTaskFailedCause
from temporalio.service import RPCError, RPCStatusCode

from fleetmend import ReleaseRequest
from fleetmend.client.records import read_record
from fleetmend.contracts.names import ALERTED_MEMO, RETRY_MEMO
from fleetmend.contracts.records import machine_key
from fleetmend.workers.handover import HANDED_OVER
from tests.chaos.evidence import Execution
from tests.chaos.stories.subject import FILES

_BUGS = (
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE,
    WorkflowTaskFailedCause.WORKFLOW_TASK_FAILED_CAUSE_NON_DETERMINISTIC_ERROR,
)
# From the record's words to those of the evidence.
_ACTS = {
    "reportHostAsFaulty": ("repair",),
    "performMaintenance": ("repair",),
    "reset": ("reset", "bmc-restart"),
    "powerCycle": ("bmc-off",),
    "power_cycle": ("power-off",),
    "validation": ("validate",),
    "activity reset_card": ("reset-card",),
}


def record_key(subject):
    return machine_key(subject.key, subject.request.pool)


async def recorded_acts(temporal, subject):
    for line in (await read_record(temporal, record_key(subject))).lines:
        for sent in line.sent:
            for kind in _ACTS.get(sent.action, (sent.action,)):
                yield kind, sent.at.timestamp()
        if line.checkpoint and line.checkpoint.gpus_reset_at:
            yield "reset-gpus", line.checkpoint.gpus_reset_at.timestamp()


def telltales(site):
    return ({"the BMCs' password": site.bmcs.password} if site.has("bmcs") else {}) | {
        "the Kubernetes token": site.token.encode(),
        "a private key": b"PRIVATE KEY",
        "a raw reply from Google": b"compute#",
        "a raw reply from Kubernetes": b"managedFields",
        "a file's content": next(iter(FILES.values()))[:26],
    }


async def executions_of(temporal, case, telltales, histories):
    """Also adds each history to `histories`, by a name for its file."""
    subject, found = case.subject, []
    requests = [subject.request, subject.prelude, subject.child, ReleaseRequest(target=subject.key)]
    for run_id in {request.run_id for request in requests if request} | case.run_ids:
        for execution in await _executions(temporal, run_id):
            handle = temporal.get_workflow_handle(run_id, run_id=execution)
            described, history = await handle.describe(), await handle.fetch_history()
            histories[f"{case.name}.{execution}.json"] = history
            found.append(_read(described, history.events, telltales, cut_short=case.cut_short))
    return sorted(found, key=lambda execution: execution.started)


async def _executions(temporal, run_id):
    listed = {execution.run_id async for execution in temporal.list_workflows(f"WorkflowId = '{run_id}'")}
    try:
        # The list can lag.
        return listed | {(await temporal.get_workflow_handle(run_id).describe()).run_id}
    except RPCError as error:
        if error.status is not RPCStatusCode.NOT_FOUND:
            raise
        return listed


def _read(described, events, telltales, *, cut_short):
    last, raw = events[-1], [event.SerializeToString() for event in events]
    payloads = [
        *last.workflow_execution_completed_event_attributes.result.payloads,
        *last.workflow_execution_failed_event_attributes.failure.application_failure_info.details.payloads,
    ]
    result = json.loads(payloads[0].data) if payloads else {}
    failures = [event.workflow_task_failed_event_attributes for event in events]
    # A Reset copies the events before it, so its execution begins where the copy ends.
    forks = [e.event_time for e in events if e.workflow_task_failed_event_attributes.new_run_id == described.run_id]
    memo = events[0].workflow_execution_started_event_attributes.memo.fields
    cut_short |= last.workflow_execution_terminated_event_attributes.reason == HANDED_OVER
    return Execution(
        runbook=described.workflow_type,
        started=(forks or [events[0].event_time])[0].ToMicroseconds() / 1e6,
        closed=described.close_time.timestamp() if described.close_time else math.inf,
        cut_short=cut_short and last.HasField("workflow_execution_terminated_event_attributes"),
        by_alert=ALERTED_MEMO in memo,
        is_a_retry=RETRY_MEMO in memo,
        **{key: result.get(key, "") for key in ("outcome", "reason", "summary", "node_state", "next_step")},
        crashes=tuple(failed.failure.message[:200] for failed in failures if failed.cause in _BUGS),
        events=len(events),
        largest_event=max(map(len, raw)),
        leaks=tuple(name for name, text in telltales.items() if any(text in event for event in raw)),
    )
