"""A digest of the alerts that started nothing, although each may hide a real fault."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from pydantic import BaseModel, Field

from fleetmend.contracts.alerts import AlertRecord, Disposition, digest
from fleetmend.contracts.notices import Notice, NoticeKind
from fleetmend.contracts.text import counted, inert

_MEANINGS = {
    Disposition.UNMATCHED: "no route takes",
    Disposition.NO_TARGET: "no label names a machine in",
    Disposition.BAD_INPUTS: "the runbook lacks an input in",
    Disposition.MALFORMED: "nothing could be read of",
    Disposition.UNKNOWN_TARGET: "the inventory lacks the machine of",
    Disposition.CONFLICTING_LABELS: "the labels name several machines in",
    Disposition.TOO_OLD: "alerts.max_age had passed for",
}
_LONGEST_GATHERING = timedelta(minutes=1)
_BETWEEN_DIGESTS = timedelta(minutes=15)
_TOLD_AGAIN_AFTER = timedelta(days=1).total_seconds()
_MOST_TOLD = 2000
_MOST_EXAMPLES = 3


class Unheard(BaseModel):
    counts: dict[Disposition, int] = Field(default_factory=dict)
    examples: dict[Disposition, list[str]] = Field(default_factory=dict)
    due_at: datetime | None = None
    sent_at: datetime | None = None
    told: dict[str, int] = Field(default_factory=dict)
    """When each alert was last in a digest, the oldest first. A sender repeats one for as long as it fires."""

    def gather(self, records: Iterable[AlertRecord], now: datetime, window: timedelta) -> None:
        seconds = int(now.timestamp())
        for record in (record for record in records if record.fate in _MEANINGS):
            labels = " ".join(f"{label}={value}" for label, value in record.tried.items() if value)
            key = digest(record.fate, record.name, labels)
            if seconds - self.told.get(key, 0) < _TOLD_AGAIN_AFTER:
                continue
            self.told.pop(key, None)
            self.told[key] = seconds
            self.counts[record.fate] = self.counts.get(record.fate, 0) + max(record.count, 1)
            example = inert(f"{record.name} {labels} ({record.why.rstrip('.')})", 300)
            self.examples[record.fate] = [*self.examples.get(record.fate, []), example][:_MOST_EXAMPLES]
            soon = now + min(window, _LONGEST_GATHERING)
            self.due_at = self.due_at or (max(soon, self.sent_at + _BETWEEN_DIGESTS) if self.sent_at else soon)
        if len(self.told) > _MOST_TOLD:
            self.told = dict([*self.told.items()][-_MOST_TOLD:])

    def take(self, intake: str, pool: str | None, now: datetime) -> Notice | None:
        """The digest, once it is due."""
        if self.due_at is None or now < self.due_at:
            return None
        said = "; ".join(
            f"{_MEANINGS[disposition]} {count:,} ({disposition})" for disposition, count in self.counts.items()
        )
        alerts = counted(sum(self.counts.values()), "alert")
        notice = Notice(
            event=NoticeKind.ALERTS_DROPPED,
            incident=digest(intake, str(self.due_at)),
            target=f"pool {pool}" if pool else "no pool",
            summary=f"{alerts} started nothing, and may hide a real fault: {said}.",
            next_step="`fleetmend status --alerts` shows the labels that were tried. Mend the route or the rule, and "
            "start any repair that is due with `fleetmend run`.",
            facts={str(disposition): "; ".join(examples) for disposition, examples in self.examples.items()},
        )
        self.counts, self.examples, self.due_at, self.sent_at = {}, {}, None, now
        return notice
