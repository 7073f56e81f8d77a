"""What one run of check-nvlink-partitions learns from Temporal about the others."""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from temporalio import activity
from temporalio.service import RPCError

from fleetmend.activities.errors import NotYet, Transient
from fleetmend.activities.kinds import read
from fleetmend.client.connection import TIMEOUT
from fleetmend.client.reading import status_of
from fleetmend.contracts.names import POOL, TARGET, quoted
from fleetmend.contracts.nico_requests import NvlinkCheck
from fleetmend.contracts.nvlink import NVLINK_MEMO, DomainIncident, IncidentQuery
from fleetmend.contracts.results import Phase

_MOST_RUNS = 100
_UNWATCHED_FOR = timedelta(hours=1)
"""After this, with no hold left, the domain may have recovered unseen, and trouble is news again."""


@read
async def find_nvlink_episode(query: IncidentQuery) -> DomainIncident:
    """The episode that is under way, or a new one that all the runs now open on the domain will agree on."""
    ours = (
        f"WorkflowType = {quoted(NvlinkCheck.runbook)} AND {TARGET.name} = {quoted(query.domain)} "
        f"AND {POOL.name} = {quoted(query.pool)}"
    )
    running, ended = [], []
    with _asking_temporal():
        async for run in activity.client().list_workflows(ours, limit=_MOST_RUNS, rpc_timeout=TIMEOUT):
            episode: DomainIncident | None = await run.memo_value(NVLINK_MEMO, None, type_hint=DomainIncident)
            if episode is None or episode.guard != query.guard:
                continue
            if run.close_time is None and not episode.over:
                running.append((run.start_time, run.run_id, episode))
            elif episode.id or episode.over:
                ended.append((run.close_time or datetime.now(UTC), run.run_id, episode))
    running.sort(key=lambda found: found[:2])
    if under_way := next((episode for _, _, episode in running if episode.id), None):
        return under_way
    if ended:
        at, _, last = max(ended, key=lambda found: found[:2])
        if not last.over and (query.still_held or datetime.now(UTC) - at < _UNWATCHED_FOR):
            return last
    return DomainIncident(guard=query.guard, id=running[0][1] if running else activity.info().workflow_run_id or "")


@read
async def await_nvlink_runs(run_ids: list[str]) -> None:
    """Returns once each has ended, or is only watching or waiting."""
    for run_id in run_ids:
        with _asking_temporal():
            status = await status_of(await activity.client().get_workflow_handle(run_id).describe(rpc_timeout=TIMEOUT))
        if status.outcome is None and status.phase in (Phase.QUEUED, Phase.ASSESSING, Phase.ACTING):
            raise NotYet(f"{run_id}: {status.summary}")


@contextlib.contextmanager
def _asking_temporal() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        raise Transient("temporal_unavailable", f"Temporal did not list the other runs: {error.message}.") from None
