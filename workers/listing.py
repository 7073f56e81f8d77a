"""The one listing that a worker makes as it starts. It only says where to look: each run is then read by its id."""

import logging
from dataclasses import dataclass, field
from datetime import UTC, datetime

from temporalio.client import Client, WorkflowExecution
from temporalio.service import RPCError

from fleetmend.client.connection import TIMEOUT
from fleetmend.client.guard import describe
from fleetmend.contracts.names import NOT_RUNBOOKS, RECORD, quoted

_log = logging.getLogger(__name__)

UNTIL_MEMO = "imported_until"


@dataclass(frozen=True)
class StartListing:
    bookmark: str
    """The id of the workflow that marks how far runs have been imported into the records."""
    imported_until: datetime | None
    listed_at: datetime | None = None
    """None if Temporal would not list."""
    runs: list[WorkflowExecution] = field(default_factory=list)
    """Those that are open, were terminated, or have ended since the last import."""
    ended_records: set[str] = field(default_factory=set)


async def list_at_start(client: Client, queues: str) -> StartListing:
    """Of the task queues that begin with `queues`. The first raises if it fails, since the records would lack runs."""
    bookmark, now = f"import.{RECORD}.{queues}", datetime.now(UTC)
    last = await describe(client, bookmark)
    until: datetime | None = await last.memo_value(UNTIL_MEMO, None, type_hint=datetime) if last else None
    runs = f"TaskQueue STARTS_WITH {quoted(queues)} AND WorkflowType NOT IN {NOT_RUNBOOKS}"
    if until is not None:
        runs += f" AND (ExecutionStatus IN ('Running', 'Terminated') OR CloseTime >= '{until.isoformat()}')"
    records = f"WorkflowId STARTS_WITH '{RECORD}.' AND ExecutionStatus IN ('Terminated', 'Canceled')"
    try:
        listed = [each async for each in client.list_workflows(f"({runs}) OR ({records})", rpc_timeout=TIMEOUT)]
    except RPCError as error:
        if until is None:
            raise
        _log.warning("The open runs were not checked (%s). Restart a worker to have that done.", error.message)
        return StartListing(bookmark, until)
    ended_records = {each.id for each in listed if each.workflow_type == RECORD}
    return StartListing(bookmark, until, now, [each for each in listed if each.workflow_type != RECORD], ended_records)
