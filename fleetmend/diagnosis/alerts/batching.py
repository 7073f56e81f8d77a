"""One pool's share of a delivery: collapsed, cleaned, and cut into signals of bounded size."""

import json
from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from fleetmend.contracts.alerts import AlertRecord, Batch, Disposition, Fault, Source
from fleetmend.contracts.text import inert
from fleetmend.diagnosis.alerts.labels import NamedMachine
from fleetmend.diagnosis.alerts.routes import CheckedRoute

LONGEST_NAME = 100
# Temporal warns of a payload of 512 kB. The rest is for the batch's own fields.
_FULLEST_BYTES = 500_000
_MOST_RECORDS_PER_DISPOSITION = 20
_MOST_TRIED = 12
_MOST_GPUS = 32


class Drop(NamedTuple):
    name: str
    fate: Disposition
    why: str
    tried: tuple[tuple[str, str], ...] = ()


@dataclass
class AlertGroup:
    """The alerts so far of one machine and cause."""

    route: CheckedRoute
    machine: NamedMachine
    name: str
    xid: int | None
    inputs: dict[str, Any]
    summary: str = ""
    started_at: datetime | None = None
    may_be_newer: bool = False
    gpus: set[str] = field(default_factory=set)
    count: int = 0

    def add(self, summary: str, started_at: datetime | None, gpu: str) -> None:
        self.count += 1
        if started_at and (self.started_at is None or started_at > self.started_at):
            self.started_at, self.summary = started_at, summary or self.summary
        self.summary = self.summary or summary
        if gpu and len(self.gpus) < _MOST_GPUS:
            self.gpus.add(gpu)


class PoolShare:
    def __init__(self, pool: str | None, source: Source, now: datetime) -> None:
        self._pool, self._source, self._now = pool, source, now
        self.groups: dict[Hashable, AlertGroup] = {}
        self.unseen_machines = 0
        self.routes: set[str] = set()
        self._drops: dict[Disposition, Counter[Drop]] = {}
        self._unlisted = Counter[Disposition]()

    @property
    def machines(self) -> int:
        return len({group.machine.identity for group in self.groups.values()})

    def drop(self, drop: Drop, count: int = 1) -> None:
        alike = self._drops.setdefault(drop.fate, Counter())
        if drop in alike or len(alike) < _MOST_RECORDS_PER_DISPOSITION:
            alike[drop] += count
        else:
            self._unlisted[drop.fate] += count

    def batches(self) -> Iterator[Batch]:
        # Records go first, so that the news of a truncation is never behind its faults.
        items: list[Fault | AlertRecord] = [*self._records(), *map(self._fault, self.groups.values())]
        for place, chunk in enumerate(_chunks(items)):
            yield Batch(
                pool=self._pool,
                faults=tuple(item for item in chunk if isinstance(item, Fault)),
                dropped=tuple(item for item in chunk if isinstance(item, AlertRecord)),
                unseen_machines=0 if place else self.unseen_machines,
                routes=() if place else tuple(sorted(self.routes)),
            )

    def _records(self) -> Iterator[AlertRecord]:
        for disposition in sorted(self._drops, key=lambda disposition: disposition is not Disposition.TRUNCATED):
            yield from (self._record(drop, count) for drop, count in self._drops[disposition].items())
            if count := self._unlisted[disposition]:
                yield self._record(Drop("others", disposition, "more of the same delivery, too many to list"), count)

    def _record(self, drop: Drop, count: int) -> AlertRecord:
        return AlertRecord(
            at=self._now,
            source=self._source,
            name=inert(drop.name, LONGEST_NAME),
            fate=drop.fate,
            why=inert(drop.why, 300),
            count=count,
            tried={inert(label, 64): inert(value, 100) for label, value in drop.tried[:_MOST_TRIED]},
            pool=self._pool,
        )

    def _fault(self, seen: AlertGroup) -> Fault:
        return Fault(
            source=self._source,
            name=inert(seen.name, LONGEST_NAME),
            naming=seen.machine.naming(),
            runbook=seen.route.runbook,
            mode=seen.route.mode,
            inputs=seen.inputs,
            xid=seen.xid,
            knock_on=seen.route.is_knock_on(seen.xid, seen.inputs.get("recovery")),
            gpus=tuple(sorted({inert(gpu, 64) for gpu in seen.gpus})),
            summary=inert(seen.summary, 200),
            started_at=seen.started_at,
            may_be_newer=seen.may_be_newer,
            received_at=self._now,
            count=seen.count,
        )


def _chunks(items: list[Fault | AlertRecord]) -> Iterator[list[Fault | AlertRecord]]:
    chunk: list[Fault | AlertRecord] = []
    filled = 0
    for item in items:
        # The longest way to write it: with spaces, and with escapes for all but ASCII.
        size = len(json.dumps(item.model_dump(mode="json"))) + len(", ")
        if chunk and filled + size > _FULLEST_BYTES:
            yield chunk
            chunk, filled = [], 0
        chunk.append(item)
        filled += size
    if chunk:
        yield chunk
