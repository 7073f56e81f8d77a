"""The gateway's way to Temporal, which may be down at any time, the start included."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Self

from temporalio.client import WorkflowExecution, WorkflowExecutionDescription

from fleetmend.client.asynchronous import Client
from fleetmend.client.connection import TIMEOUT, connect
from fleetmend.client.executions import split_name
from fleetmend.client.journal import DISMISSALS
from fleetmend.config.gateway import GatewaySettings
from fleetmend.config.settings import Config
from fleetmend.contracts import names
from fleetmend.contracts.alerts import AlertLog
from fleetmend.contracts.errors import ConfigError, NotAccepted, RunNotFound, TemporalUnavailable
from fleetmend.contracts.fleet_report import FleetReport
from fleetmend.contracts.records import RunLine
from fleetmend.contracts.results import RunStatus
from fleetmend.contracts.waiting import Backlog
from fleetmend.diagnosis.fleet_report import BEFORE, ago, fleet_report
from fleetmend.workers.gateway.refusals import known_pool

# Pub/Sub gives a push 10 s in all.
PATIENCE_SECONDS = 5
# Beyond the usual wait, since the client takes a while to find that no worker is there.
ANSWER_SECONDS = 12
# For whatever may read the whole journal.
JOURNAL_SECONDS = 55
_LONGEST_ID_BYTES = 1000


class GatewayClient(Client):
    @classmethod
    def like(cls, client: Client, settings: GatewaySettings) -> Self:
        return cls(replace(client.connection, gateway=settings), client._task_queue, guard=client._guard)

    @property
    def task_queue(self) -> str:
        return self._task_queue

    @property
    def guard_id(self) -> str:
        return self._guard

    async def require_run(self, run_id: str, execution: str | None = None) -> WorkflowExecutionDescription:
        """The guard, the intakes and other applications' workflows have ids too."""
        if run_id.isprintable() and len(run_id.encode()) <= _LONGEST_ID_BYTES:
            with contextlib.suppress(RunNotFound), self.connection.explaining_errors(run_id):
                found = await self._temporal.get_workflow_handle(run_id, run_id=execution).describe(rpc_timeout=TIMEOUT)
                if found.workflow_type not in names.NOT_RUNBOOKS and found.task_queue.startswith(self._task_queue):
                    return found
        raise RunNotFound(f"There is no run {run_id[:200]}. GET /v1/runs lists them.")

    async def require_known(self, name: str) -> None:
        """As `require_run`, but it may name an execution, or a run that only its machine's record still has."""
        run_id = split_name(name)[0]
        if run_id.isprintable() and 0 < len(run_id.encode()) <= _LONGEST_ID_BYTES:
            with self.connection.explaining_errors():
                if isinstance(await self._executions.find(run_id), RunLine):
                    return
        await self.require_run(run_id)

    async def require_question(self, run_id: str, gate: str | None) -> None:
        """The run would say the same, but with no worker it takes a long wait to learn that it cannot."""
        status = await self._require_open(run_id)
        if status.gate is None:
            raise NotAccepted(f"Run {run_id} is not waiting for an approval; it is {status.phase}.")
        if gate not in (None, status.gate.id):
            raise NotAccepted(f"Gate {gate} is not open. The run now asks: {status.gate.action}")

    async def as_they_stand(self, runs: Sequence[RunStatus]) -> list[RunStatus]:
        with self.connection.explaining_errors():
            return await self._executions.as_they_stand(runs)

    async def report(self, period: timedelta, pool: str | None, pools: Collection[str]) -> FleetReport:
        events, guard = (await self.history(since=(since := ago(period)) - BEFORE)).events, await self.guard()
        # One that has left the config still has its history.
        known_pool(pool, {*pools, *(event.pool for event in events if event.pool)})
        return await asyncio.to_thread(fleet_report, events, guard, since, datetime.now(UTC), pool)

    async def logs_and_backlogs(self) -> tuple[dict[str | None, AlertLog], dict[str, Backlog]]:
        with self.connection.explaining_errors():
            return await self._intakes.logs_and_backlogs()

    async def dismiss(self, what: str, *, by: str, note: str | None) -> None:
        if not await self._auditor.note(by, "dismissed", target=what, note=note, journal=DISMISSALS):
            raise TemporalUnavailable("Temporal did not take that. Try again.")

    async def dismissed(self, since: datetime) -> dict[str, datetime]:
        """When each thing last was."""
        with self.connection.explaining_errors():
            return {each.target: each.at for each in (await DISMISSALS.read(self._temporal, since)).audit}

    def closed_since(self, since: datetime) -> AsyncIterator[WorkflowExecution]:
        return self.executions(f"ExecutionStatus != 'ContinuedAsNew' AND CloseTime >= '{since.isoformat()}'")

    async def executions(self, where: str, limit: int | None = None) -> AsyncIterator[WorkflowExecution]:
        """Our runs that match a visibility query, the latest first."""
        query = (
            f"TaskQueue STARTS_WITH {names.quoted(self._task_queue)} AND WorkflowType NOT IN {names.NOT_RUNBOOKS} "
            f"AND {where}"
        )
        with self.connection.explaining_errors():
            async for execution in self._temporal.list_workflows(
                query, limit=limit, page_size=limit or 1000, rpc_timeout=TIMEOUT
            ):
                yield execution


class VerifiedClient(GatewayClient):
    """It signs the names that it is given, so give it only those that were authenticated."""

    _signs = True


class Link:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._kind = VerifiedClient if config.gateway.callers else GatewayClient
        self._client: GatewayClient | None = None

    def use(self, client: Client) -> None:
        """From here on, the SDK reconnects by itself."""
        self._client = self._kind.like(client, self._config.gateway)

    @contextlib.asynccontextmanager
    async def client(self, extra_seconds: float = 0) -> AsyncIterator[GatewayClient]:
        """Raises `TemporalUnavailable` if the block is not done in time."""
        seconds = PATIENCE_SECONDS + extra_seconds
        try:
            async with asyncio.timeout(seconds):
                yield self._client or await self._connect()
        except TimeoutError:
            raise TemporalUnavailable(
                f"Temporal did not answer within {seconds} s. Try again: to repeat a request does no harm."
            ) from None

    async def _connect(self) -> GatewayClient:
        try:
            connection = await connect(self._config)
        except ConfigError as error:
            # Such as a namespace that a server which has just come up does not have yet.
            raise TemporalUnavailable(str(error)) from None
        self._client = self._client or self._kind(connection)
        return self._client
