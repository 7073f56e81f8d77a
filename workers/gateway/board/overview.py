"""What the board's first page shows: a few lists and memos, however many runs there are."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.service import RPCError

from fleetmend.client.connection import LONGEST_SILENCE
from fleetmend.client.guard import inquire, noted, stranded
from fleetmend.config.budget import Budget
from fleetmend.contracts.errors import TemporalUnavailable
from fleetmend.contracts.guard import BREAKER, Caps, Debts, Owed
from fleetmend.contracts.guard_status import GuardStatus, Holder
from fleetmend.contracts.intake import ShadowStatus
from fleetmend.contracts.results import NodeState, Phase
from fleetmend.contracts.waiting import Backlog, WaitingFault
from fleetmend.workers.gateway.board.outcomes import ENDED, Sweeps, any_of, recent_runs, recent_sweeps
from fleetmend.workers.gateway.board.rows import Row, rows
from fleetmend.workers.gateway.board.unattended import Unattended, unattended
from fleetmend.workers.gateway.link import GatewayClient

MOST_CARDS = 20
_GUARD_SECONDS = 2
_WAITING = (Phase.QUEUED, Phase.AWAITING_BUDGET)


@dataclass(frozen=True)
class LeftHeld:
    """An ended run, if Temporal still has it, and the nodes that it left out of service."""

    run: Row | None
    holders: list[Holder]


@dataclass(frozen=True)
class Overview:
    open: list[Row]
    recent: list[Row]
    sweeps: list[Sweeps]
    guard: GuardStatus
    shadow: ShadowStatus | None
    stranded: list[Holder]
    left_held: list[LeftHeld]
    has_worker: bool
    stopped: dict[str, Backlog]
    """By pool: the faults that wait for a person, with no run."""
    stopped_faults: Sequence[WaitingFault]
    """Only a worker can list them."""
    unattended: list[Unattended]

    @property
    def questions(self) -> list[Row]:
        deadlines = [(row.status.gate.expires_at, row) for row in self.open if row.status.gate]
        return [row for _, row in sorted(deadlines, key=lambda pair: (pair[0], pair[1].status.run_id))]

    @property
    def phases(self) -> list[tuple[Phase, int]]:
        return Counter(row.status.phase for row in self.open).most_common()

    @property
    def out(self) -> list[Holder]:
        return [holder for holder in self.guard.holders if holder.state != "waiting"]

    def owed_to(self, holders: list[Holder]) -> list[Owed]:
        return self._debts.to(holder.as_machine for holder in holders)

    @cached_property
    def _debts(self) -> Debts:
        return Debts(self.guard.owed)

    @cached_property
    def owed_in_service(self) -> list[Owed]:
        """To machines that a person has put back, or that are gone."""
        held = set(self.owed_to(self.out))
        return [owed for owed in self.guard.owed if owed not in held]

    @property
    def tripped(self) -> bool:
        return any(pause.by == BREAKER for pause in self.guard.pauses)

    @property
    def hours(self) -> dict[str, float]:
        now = datetime.now(UTC)
        return {pool: meter.seconds_at(now) / 3600 for pool, meter in sorted(self.guard.meters.items())}


async def read_overview(client: GatewayClient, budget: Budget) -> Overview:
    running, recent, sweeps, guard, shadow, served = await asyncio.gather(
        rows(client, "ExecutionStatus = 'Running'"),
        recent_runs(client),
        recent_sweeps(client),
        _guard(client, budget),
        client.shadow(),
        has_worker(client),
    )
    running.sort(key=lambda r: (r.status.phase is not Phase.BLOCKED, r.status.phase in _WAITING, r.started_at))
    with client.connection.explaining_errors():
        left = await stranded(client.connection.temporal, guard, {row.status.run_id for row in running})
    left_held = _held_lately(running, recent) if guard.unlisted else await _left_held(client, left)
    logs, backlogs = await client.logs_and_backlogs()
    stopped, faults = {pool: each for pool, each in backlogs.items() if each.stopped}, []
    if stopped and served:
        with contextlib.suppress(TemporalUnavailable, TimeoutError):
            async with asyncio.timeout(_GUARD_SECONDS):
                faults = [each for each in await client.waiting_faults() if each.needs_a_person]
    unseen = await unattended(client, logs.values())
    return Overview(running, recent, sweeps, guard, shadow, left, left_held, served, stopped, faults, unseen)


async def has_worker(client: GatewayClient) -> bool:
    silences = await client.connection.silences(client.task_queue, TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW)
    return any(silence <= LONGEST_SILENCE for silence in silences.values())


async def _guard(client: GatewayClient, budget: Budget) -> GuardStatus:
    temporal = client.connection.temporal
    with client.connection.explaining_errors():
        status = await noted(temporal, client.guard_id, GuardStatus)
    if status is not None and status.unlisted:
        # Only a worker can list so many, and the page must not wait long for one.
        with contextlib.suppress(RPCError, TimeoutError):
            async with asyncio.timeout(_GUARD_SECONDS):
                return await inquire(temporal, client.guard_id, "status", GuardStatus) or status
    unused = Caps(out_of_service=budget.out_of_service, disrupting=budget.disrupting)
    return status or GuardStatus(caps=unused, holders=(), pauses=())


async def _left_held(client: GatewayClient, left: list[Holder]) -> list[LeftHeld]:
    by_run: dict[str, list[Holder]] = {}
    for holder in left:
        by_run.setdefault(holder.run_id, []).append(holder)
    ended = await rows(client, f"{ENDED} AND WorkflowId IN {any_of([*by_run][:MOST_CARDS])}", 200) if by_run else []
    # A later run under the same id may have been refused, and left the node as it was.
    latest = {row.status.run_id: row for row in reversed(ended) if row.status.node_state is NodeState.HELD}
    return [LeftHeld(latest.get(run_id), holders) for run_id, holders in by_run.items()]


def _held_lately(running: list[Row], recent: list[Row]) -> list[LeftHeld]:
    """The best guess while the guard cannot be asked."""
    touched = [row for row in [*running, *recent] if row.status.node_state is not NodeState.UNTOUCHED]
    latest = {row.name: row for row in reversed(touched)}.values()
    return [LeftHeld(row, []) for row in latest if row.ended_at and row.status.node_state is NodeState.HELD]
