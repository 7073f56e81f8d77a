"""What one run of check-nvlink-partitions learns from Temporal about the others."""

import contextlib
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from temporalio import activity
from temporalio.service import RPCError

from fleetmend.activities.errors import NotYet, Transient
from fleetmend.activities.kinds import read
from fleetmend.activities.records import own_line, reaching_the_record
from fleetmend.client.connection import TIMEOUT
from fleetmend.client.reading import status_of
from fleetmend.client.records import read_record, write_for_all_to_see
from fleetmend.contracts.nvlink import NVLINK_MEMO, DomainIncident, IncidentQuery
from fleetmend.contracts.records import LineOrder, machine_key
from fleetmend.contracts.results import Phase

_UNWATCHED_FOR = timedelta(hours=1)
"""After this, with no hold left, the domain may have recovered unseen, and trouble is news again."""


@read
async def find_nvlink_episode(query: IncidentQuery) -> DomainIncident:
    """The episode that is under way, or a new one that all the runs now open on the domain will agree on."""
    client, key = activity.client(), machine_key(query.domain, query.pool)
    with reaching_the_record():
        # A dry run notes no episode, and writes nothing.
        if (own := await own_line(LineOrder(key=key))) and NVLINK_MEMO in own.notes:
            await write_for_all_to_see(client, key, own)
        record = await read_record(client, key)
    running, ended = [], []
    for line in record.lines:
        episode = line.note(NVLINK_MEMO, DomainIncident)
        if episode is None or episode.guard != query.guard or line.status.pool not in (None, query.pool):
            continue
        if line.ended_at is None and not episode.over:
            running.append((line.execution, episode))
        elif episode.id or episode.over:
            ended.append((line.ended_at or datetime.now(UTC), line.execution, episode))
    if under_way := next((episode for _, episode in running if episode.id), None):
        return under_way
    if ended:
        at, _, last = max(ended, key=lambda found: found[:2])
        if not last.over and (query.still_held or datetime.now(UTC) - at < _UNWATCHED_FOR):
            return last
    return DomainIncident(guard=query.guard, id=running[0][0] if running else activity.info().workflow_run_id or "")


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
        raise Transient("temporal_unavailable", f"Temporal did not show the other runs: {error.message}.") from None
