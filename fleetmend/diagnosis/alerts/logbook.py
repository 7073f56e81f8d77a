"""What became of recent alerts."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from pydantic_core import to_json

from fleetmend.contracts import memos
from fleetmend.contracts.alerts import AlertLog, AlertRecord, Disposition, Fault

MOST_RECORDS = 100
_MOST_ROUTES = 500


def record_of(
    fault: Fault,
    disposition: Disposition,
    why: str,
    at: datetime,
    machine: str | None = None,
    run_id: str | None = None,
) -> AlertRecord:
    name = fault.name if fault.xid is None else f"{fault.name}, {fault.cause}"
    return AlertRecord(
        at=at,
        source=fault.source,
        name=name,
        fate=disposition,
        why=why[:400],
        count=fault.count,
        tried=fault.naming.names,
        target=machine,
        run_id=run_id,
    )


def with_records(log: AlertLog, records: list[AlertRecord]) -> AlertLog:
    counts = dict(log.counts)
    kept = {_likeness(record, record.fate): record for record in reversed(log.recent)}
    for record in records:
        if record.fate is not Disposition.DUPLICATE:
            kept.pop(_likeness(record, Disposition.WAITING), None)
        if record.fate is not Disposition.WAITING:
            counts[record.fate] = counts.get(record.fate, 0) + record.count
        earlier = kept.pop(_likeness(record, record.fate), None)
        total = max(record.count + (earlier.count if earlier else 0), 1)
        kept[_likeness(record, record.fate)] = record.model_copy(update={"count": total})
    return AlertLog(recent=_newest_of_each_disposition(list(kept.values())), counts=counts, matched=log.matched)


def with_matches(log: AlertLog, routes: Iterable[str], at: datetime) -> AlertLog:
    matched = log.matched | dict.fromkeys(routes, at)
    # Nothing says when a route has left the config, so the longest unused go first.
    newest = sorted(matched.items(), key=lambda entry: entry[1])[-_MOST_ROUTES:]
    return log.model_copy(update={"matched": dict(newest)})


def for_a_memo(log: AlertLog) -> AlertLog:
    matched = dict(memos.as_many_as_fit([*reversed(log.matched.items())], dict, memos.INTAKE_LOG // 2))
    room = memos.INTAKE_LOG - len(to_json(AlertLog(counts=log.counts, matched=matched)))
    most = MOST_RECORDS
    while not memos.fits(recent := _newest_of_each_disposition([*reversed(log.recent)], most), room):
        most = most * 9 // 10
    return AlertLog(recent=recent, counts=log.counts, matched=matched)


def _likeness(record: AlertRecord, disposition: Disposition) -> tuple[object, ...]:
    return disposition, record.name, *record.tried.items()


def _newest_of_each_disposition(records: list[AlertRecord], most: int = MOST_RECORDS) -> tuple[AlertRecord, ...]:
    """A flood of one disposition does not push out the one alert that started a run."""
    seen: dict[Disposition, int] = defaultdict(int)
    ranked = []
    for age, record in enumerate(reversed(records)):
        seen[record.fate] += 1
        ranked.append((seen[record.fate], age, record))
    chosen = sorted(ranked, key=lambda entry: entry[:2])[:most]
    return tuple(record for _, _, record in sorted(chosen, key=lambda entry: entry[1]))
