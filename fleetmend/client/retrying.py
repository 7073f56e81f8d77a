"""Taking up a run that needs a person or was terminated, as a new execution under the same id."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from temporalio.client import Client, WorkflowHandle
from temporalio.exceptions import WorkflowAlreadyStartedError

from fleetmend.client.connection import TIMEOUT
from fleetmend.client.executions import Executions, split_name
from fleetmend.client.guard import describe
from fleetmend.client.lines import FOR_A_RETRY, line_of
from fleetmend.contracts import names
from fleetmend.contracts.errors import NotAccepted, RunNotFound
from fleetmend.contracts.intake import Alerted
from fleetmend.contracts.records import MachineRecord, RunLine
from fleetmend.contracts.requests import Request
from fleetmend.contracts.results import BY_A_LATER_FAULT, CUT_SHORT, Hosting, NodeState, Outcome, Retry, RunStatus

_CARRIED_OVER = (names.HOST_MEMO, names.EPISODE_MEMO)


async def line_to_take_up(executions: Executions, name: str) -> RunLine:
    """Raises unless it may be taken up."""
    temporal, (run_id, ending) = executions.temporal, split_name(name)
    latest = await describe(temporal, run_id)
    if latest is not None and latest.workflow_type in names.NOT_RUNBOOKS:
        raise RunNotFound(f"{run_id} is not a run.")
    if latest is not None and latest.close_time is None:
        raise _still_open(run_id)
    record = await executions.record_of(run_id, latest)
    if latest is not None:
        record = record.with_lines([await line_of(temporal, latest)])
    own = [line for line in record.newest_first if line.status.run_id == run_id and line.execution.endswith(ending)]
    if not own:
        raise RunNotFound(f"There is no run {name[:200]}. `fleetmend status` lists them.")
    # A later execution that was only turned away does not hide the one that left the machine as it is.
    line = next((line for line in own if line.touched or _was_left_unfinished(line.status)), own[0])
    if why_not := why_not_retry(line, record):
        raise NotAccepted(why_not)
    return line


async def take_up(
    executions: Executions, name: str, task_queue: str, hosting: Hosting | None, *, by: str, no_backup: bool
) -> str:
    """The run's id."""
    line = await line_to_take_up(executions, name)
    run_id = line.status.run_id
    if hosting is None and names.HOST_MEMO in line.notes:
        raise NotAccepted(
            f"Run {run_id} was served by its own command, with flags that shared workers lack. "
            f"Run `fleetmend retry {run_id}` where that command ran."
        )
    inputs = backup_waiver(line.status.runbook, has_own_worker=hosting is not None) if no_backup else {}
    memo = {names.HOST_MEMO: hosting} if hosting else {}
    if await start_successor(executions.temporal, line, task_queue, by=by, inputs=inputs, memo=memo) is None:
        raise _still_open(run_id)
    return run_id


def _still_open(run_id: str) -> NotAccepted:
    return NotAccepted(f"Run {run_id} is still open, so there is nothing to retry. See `fleetmend status {run_id}`.")


def _was_left_unfinished(status: RunStatus) -> bool:
    return status.outcome is Outcome.NEEDS_HUMAN or status.reason in CUT_SHORT


def why_not_retry(line: RunLine, record: MachineRecord) -> str | None:
    status, anew = line.status, f"If there is more to do, start a new run with `fleetmend run {line.status.runbook}`."
    if not _was_left_unfinished(status):
        return (
            f"Run {status.name} ended {status.outcome} ({status.reason}). "
            f"Only one that ended needs_human, or was terminated, can be retried. {anew}"
        )
    if status.reason in BY_A_LATER_FAULT:
        return f"Run {status.name} ended because of a later fault ({status.reason}), which needs a run of its own."
    newest = record.newest_first
    for later in newest[: [each.execution for each in newest].index(line.execution)]:
        other = later.status
        if later.ended_at is None:
            return f"Run {other.run_id} has {status.target} now. See `fleetmend status {other.run_id}`."
        if later.touched:
            did = "gave it back" if other.node_state is NodeState.RETURNED else f"ended {other.outcome}"
            then = anew if why_not_retry(later, record) else f"`fleetmend retry {other.name}` takes that one up."
            return (
                f"Run {status.name} has been overtaken: {other.name} has had {status.target} since, and {did}. {then}"
            )
    return f"The request of run {status.name} is no longer kept. {anew}" if line.request is None else None


def backup_waiver(runbook: str, *, has_own_worker: bool) -> dict[str, Any]:
    """What `--no-backup` adds to the request: nothing, if it is a flag of the run's own worker. May refuse it."""

    def models(base: type[Request]) -> Iterator[type[Request]]:
        for model in base.__subclasses__():
            yield from (model, *models(model))

    known = [model for model in models(Request) if getattr(model, "runbook", None) == runbook]
    # A site's runbook that this program has not imported says so itself.
    if not known or any("no_backup" in model.model_fields for model in known):
        return {"no_backup": True}
    if has_own_worker and any("no_backup" in model.worker_flags for model in known):
        return {}
    raise NotAccepted(f"A run of {runbook} takes no --no-backup. Retry it without.")


async def start_successor(
    temporal: Client,
    line: RunLine,
    task_queue: str,
    *,
    by: str,
    inputs: Mapping[str, Any] | None = None,
    memo: Mapping[str, Any] | None = None,
    awaits_ruling: bool = False,
) -> WorkflowHandle[Any, Any] | None:
    """None if another is open already. `awaits_ruling` is for a run whose incident may not have been judged yet."""
    status, earlier = line.status, line.note(names.RETRY_MEMO, Retry)
    first_started_at = earlier.first_started_at if earlier else line.began_at
    kept = {key: line.notes[key] for key in FOR_A_RETRY if key in line.notes}
    notes = {key: line.notes[key] for key in _CARRIED_OVER if key in line.notes} | {
        names.STATUS_MEMO: {"target": status.target, "pool": status.pool, **kept},
        names.RETRY_MEMO: Retry(execution=line.execution, first_started_at=first_started_at, by=by, **kept),
    }
    if alerted := line.note(names.ALERTED_MEMO, Alerted):
        waits = alerted.awaits_ruling and awaits_ruling
        notes[names.ALERTED_MEMO] = alerted.model_copy(update={"awaits_ruling": waits})
    with contextlib.suppress(WorkflowAlreadyStartedError):
        return await temporal.start_workflow(
            status.runbook,
            {**(line.request or {}), "evidence_at": line.evidence_at.isoformat(), **(inputs or {})},
            id=status.run_id,
            task_queue=task_queue,
            memo={**notes, **(memo or {})},
            static_summary=f"{status.runbook} for `{status.target[:100] or 'the site'}`, taken up again",
            static_details=names.UI_GUIDE,
            rpc_timeout=TIMEOUT,
        )
    return None
