"""A run as one row of Temporal's list tells it."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote

from temporalio.client import WorkflowExecution

from fleetmend.client.reading import status_of
from fleetmend.contracts.results import RunStatus
from fleetmend.workers.gateway.link import GatewayClient

SCHEDULE = "TemporalScheduledById"


@dataclass(frozen=True)
class Row:
    status: RunStatus
    execution: str
    started_at: datetime
    ended_at: datetime | None
    schedule: str | None

    @property
    def name(self) -> str:
        status = self.status
        if "," in status.target:
            return f"{status.target.split(',')[0].rpartition('/')[2]} and others"
        return status.target.rpartition("/")[2] or status.pool or status.run_id

    @property
    def path(self) -> str:
        return f"runs/{quote(self.status.run_id, safe='')}"

    @property
    def link(self) -> str:
        # The next run on the same target has the same id.
        return f"{self.path}?execution={self.execution}" if self.ended_at else self.path

    def lines(self, detail: str) -> list[str]:
        """A site's own runbook may keep anything under a key that we use."""
        found: Any = self.status.details.get(detail) or []
        return [str(line) for line in (found if isinstance(found, list) else [found])]


def machine_path(key: str) -> str:
    return f"machines/{quote(key)}"


async def row_of(execution: WorkflowExecution) -> Row:
    try:
        status = await status_of(execution)
    except (ValueError, TypeError):
        # Such as a phase that only a newer worker knows, which must not cost the whole page.
        summary = "This gateway cannot read the run's status. Upgrade it, or look in Temporal's UI."
        status = RunStatus(
            run_id=execution.id, runbook=execution.workflow_type, target="", summary=summary, details={"unread": True}
        )
    schedule = next((str(pair.value) for pair in execution.typed_search_attributes if pair.key.name == SCHEDULE), None)
    return Row(status, execution.run_id, execution.start_time, execution.close_time, schedule)


async def rows(client: GatewayClient, where: str, limit: int | None = None) -> list[Row]:
    return [await row_of(execution) async for execution in client.executions(where, limit)]
