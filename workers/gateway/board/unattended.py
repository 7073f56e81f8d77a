"""What needs a person although it holds no node, and so would otherwise scroll away unseen."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

from fleetmend.contracts.alerts import AlertLog, AlertRecord, Disposition, digest
from fleetmend.contracts.names import TARGET
from fleetmend.contracts.results import NodeState, Outcome
from fleetmend.workers.gateway.board.outcomes import any_of
from fleetmend.workers.gateway.board.rows import SCHEDULE, Row, rows
from fleetmend.workers.gateway.link import GatewayClient

_MOST_RUNS = 200
_LOST = (Disposition.UNKNOWN_TARGET, Disposition.CONFLICTING_LABELS, Disposition.NO_TARGET, Disposition.BAD_INPUTS)
_DID_NOTHING = (Outcome.PLANNED, Outcome.DIAGNOSED, Outcome.REFUSED)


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
    # That is how needs_human ends. Our own search attributes exist only once a worker has started.
    ended = await rows(client, f"ExecutionStatus = 'Failed' AND {SCHEDULE} IS NULL", _MOST_RUNS)
    left = {row.status.run_id: row for row in reversed(ended) if row.status.node_state is not NodeState.HELD}.values()
    others = defaultdict[str, list[Row]](list)
    if targets := {row.status.target[:250] for row in left} - {""}:
        since = min(row.started_at for row in left).isoformat()
        for row in await rows(client, f"{TARGET.name} IN {any_of(targets)} AND StartTime > '{since}'", 5 * _MOST_RUNS):
            others[row.status.target].append(row)
    return [row for row in left if not any(_takes_on(other, row) for other in others[row.status.target])]


def _takes_on(later: Row, first: Row) -> bool:
    if later.started_at <= first.started_at or later.status.outcome in _DID_NOTHING:
        return False
    return later.status.run_id == first.status.run_id or later.status.node_state is not NodeState.UNTOUCHED
