"""Runs by a filter, a page at a time."""

from datetime import UTC, datetime
from typing import Annotated

from pydantic import AwareDatetime, ConfigDict, Field

from fleetmend.client.history import canonical
from fleetmend.contracts import names
from fleetmend.contracts.base import Record
from fleetmend.contracts.results import Outcome, RunStatus
from fleetmend.workers.gateway.board.rows import Row, rows
from fleetmend.workers.gateway.link import GatewayClient

_Name = Annotated[str, Field(pattern=r"^[ -~]{1,300}$")]


class RunFilter(Record):
    model_config = ConfigDict(extra="forbid")

    target: _Name | None = None
    runbook: _Name | None = None
    pool: _Name | None = None
    outcome: Outcome | None = None
    limit: Annotated[int, Field(ge=0, le=1000)] = 50
    """How many ended runs a page has at most."""
    before: AwareDatetime | None = None
    """Only runs that ended before this. A page's `next` goes here."""


class Runs(Record):
    runs: list[RunStatus]
    next: datetime | None = None
    """Set if there are older ones."""


async def page_of(client: GatewayClient, wanted: RunFilter) -> tuple[list[Row], datetime | None]:
    """The first page begins with every open run."""
    where = _clauses(wanted)
    has_open = wanted.before is None and wanted.outcome is None
    running = await rows(client, " AND ".join([*where, "ExecutionStatus = 'Running'"])) if has_open else []
    where += ["ExecutionStatus != 'Running'", "ExecutionStatus != 'ContinuedAsNew'"]
    if wanted.before is not None:
        within = min(max(wanted.before, datetime(2000, 1, 1, tzinfo=UTC)), datetime(2200, 1, 1, tzinfo=UTC))
        where.append(f"CloseTime < '{within.astimezone(UTC).isoformat()}'")
    ended = await rows(client, " AND ".join(where), wanted.limit + 1) if wanted.limit else []
    shown = [row for row in ended[: wanted.limit] if wanted.outcome in (None, row.status.outcome)]
    found = {row.execution: row for row in [*running, *shown]}
    return [*found.values()], ended[-2].ended_at if ended[wanted.limit :] else None


def _clauses(wanted: RunFilter) -> list[str]:
    where = []
    if wanted.target:
        target = canonical(wanted.target)
        # A run's id begins with the name that it was started by, and its target is the machine's path.
        by_id = (
            "" if "/" in target else f" OR WorkflowId STARTS_WITH {names.quoted(target.lower().split('.')[0] + '.')}"
        )
        where.append(f"({names.TARGET.name} = {names.quoted(target)}{by_id})")
    if wanted.runbook:
        where.append(f"WorkflowType = {names.quoted(wanted.runbook.strip().lower().replace('_', '-'))}")
    if wanted.pool:
        where.append(f"{names.POOL.name} = {names.quoted(wanted.pool.strip())}")
    if wanted.outcome:
        # One that was ended from outside could not say how.
        cut_short = " OR ExecutionStatus = 'Terminated'" * (wanted.outcome in (Outcome.NEEDS_HUMAN, Outcome.STOPPED))
        where.append(f"({names.OUTCOME.name} = {names.quoted(wanted.outcome)}{cut_short})")
    return where
