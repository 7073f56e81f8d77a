"""What needs a person although it holds no node, and so would otherwise scroll away unseen."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from fleetmend.contracts.alerts import AlertLog, AlertRecord, Disposition, digest
from fleetmend.contracts.names import OUTCOME, TARGET
from fleetmend.contracts.results import NodeState, Outcome
from fleetmend.workers.gateway.board.outcomes import ENDED, any_of
from fleetmend.workers.gateway.board.rows import SCHEDULE, Row, rows
from fleetmend.workers.gateway.link import GatewayClient

_MOST_RUNS = 200
_LOST = (Disposition.UNKNOWN_TARGET, Disposition.CONFLICTING_LABELS, Disposition.NO_TARGET, Disposition.BAD_INPUTS)
_DID_NOTHING = (Outcome.PLANNED, Outcome.DIAGNOSED, Outcome.REFUSED, Outcome.NOTHING_TO_DO)


@dataclass(frozen=True)
class Unattended:
    key: str
    """By which it is dismissed."""
    at: datetime
    run: Row | None = None
    alert: AlertRecord | None = None


async def unattended(client: GatewayClient, logs: Iterable[AlertLog]) -> list[Unattended]:
    """Newest first. Each stays until it is dismissed, or a later run takes its machine on."""
    alerts = sorted((each for log in logs for each in log.recent if each.fate in _LOST), key=lambda each: each.at)
    latest = {f"alert {each.name} {digest(*sorted(each.tried.values()))}": each for each in alerts}
    found = [Unattended(key, each.at, alert=each) for key, each in latest.items()]
    found += [Unattended(row.status.name, row.ended_at or row.started_at, run=row) for row in await _runs(client)]
    dismissed = await client.dismissed(min(each.at for each in found)) if found else {}
    # A run ends once, but an alert can come again.
    left = [each for each in found if each.key not in dismissed or (each.alert and dismissed[each.key] < each.at)]
    return sorted(left, key=lambda each: each.at, reverse=True)


async def _runs(client: GatewayClient) -> list[Row]:
    ended = await rows(client, f"{ENDED} AND {OUTCOME.name} = 'needs_human' AND {SCHEDULE} IS NULL", _MOST_RUNS)
    left = {row.status.target[:250]: row for row in reversed(ended) if row.status.node_state is not NodeState.HELD}
    if targets := [target for target in left if target]:
        since = min(row.started_at for row in left.values())
        for later in await rows(
            client, f"{TARGET.name} IN {any_of(targets)} AND StartTime > '{since.isoformat()}'", 1000
        ):
            status, first = later.status, left.get(later.status.target[:250])
            has_taken_it_on = status.outcome not in _DID_NOTHING and status.node_state is not NodeState.UNTOUCHED
            is_again = first and status.run_id == first.status.run_id and status.outcome is not Outcome.REFUSED
            if first and later.started_at > first.started_at and (has_taken_it_on or is_again):
                del left[status.target[:250]]
    return [*left.values()]
