"""All that an intake holds, and hands to its next execution."""

import base64
import zlib
from datetime import datetime, timedelta
from typing import Self

from pydantic import BaseModel, Field

from fleetmend.contracts.alerts import AlertLog, AlertRecord, Batch, Disposition, digest
from fleetmend.contracts.durations import moment
from fleetmend.contracts.intake import IntakeRules, RunEnded
from fleetmend.contracts.modes import Mode
from fleetmend.contracts.notices import Notice, NoticeKind
from fleetmend.contracts.waiting import Backlog
from fleetmend.diagnosis.alerts import backlog
from fleetmend.diagnosis.alerts.logbook import with_matches
from fleetmend.diagnosis.alerts.tracker import AlertTracker, TrackerState
from fleetmend.diagnosis.alerts.unheard import Unheard


class InventoryOutage(BaseModel):
    """An inventory that does not answer."""

    since: datetime
    why: str
    retry_at: datetime


class IntakeState(BaseModel):
    """What was only observed counts as new once the mode is raised."""

    batches: list[Batch] = Field(default_factory=list)
    endings: list[RunEnded] = Field(default_factory=list)
    acting: TrackerState = Field(default_factory=TrackerState)
    observing: TrackerState = Field(default_factory=TrackerState)
    log: AlertLog = AlertLog()
    blind: InventoryOutage | None = None
    unheard: Unheard = Field(default_factory=Unheard)
    packed: str = ""
    """All of the above, compressed, since the faults of one storm would fill a payload."""

    def pack(self) -> dict[str, str]:
        text = self.model_dump_json(exclude_defaults=True)
        return {"packed": base64.b64encode(zlib.compress(text.encode(), 3)).decode()}

    def unpack(self) -> Self:
        return self.model_validate_json(zlib.decompress(base64.b64decode(self.packed))) if self.packed else self

    def read_input(self, intake: str, rules: IntakeRules, acting: AlertTracker, observing: AlertTracker) -> None:
        for ended in self.endings:
            (observing if ended.observed else acting).hear_of(ended)
        acting.follow_decisions()
        for batch in self.batches:
            acting.records += batch.dropped
            # It reaches the memo with the records of these same alerts.
            self.log = with_matches(self.log, batch.routes, acting.now)
            for tracker in (acting, observing):
                own = [f for f in batch.faults if (rules.mode.lowered_to(f.mode) is Mode.OBSERVE) == tracker.observing]
                tracker.receive(own, batch.unseen_machines)
            if rules.mode is not Mode.OBSERVE:
                acting.notices += [
                    _truncated(intake, record) for record in batch.dropped if record.fate is Disposition.TRUNCATED
                ]
        self.batches, self.endings = [], []

    def note_outage(
        self, tracker: AlertTracker, rules: IntakeRules, why: str, now: datetime, longest: timedelta
    ) -> None:
        before = self.blind
        since = before.since if before else now
        retry_at = now + min(now - since + timedelta(seconds=1), longest)
        self.blind = InventoryOutage(since=since, why=why, retry_at=retry_at)
        tracker.keep_waiting(why, again=before is not None)
        if now - since >= rules.patience:
            tracker.notices.append(
                Notice(
                    event=NoticeKind.NEEDS_HUMAN,
                    incident=digest(rules.pool, str(since)),
                    target=f"pool {rules.pool}",
                    summary=f"Alerts are waiting, because their machines cannot be confirmed. {why}",
                    next_step="Mend that, and they go on by themselves. `fleetmend status --alerts` lists them.",
                )
            )

    def time_to_spare(self, now: datetime) -> timedelta | None:
        at_once = timedelta(milliseconds=1)
        trackers = (self.acting, self.observing)
        if any(tracked.orders for tracked in trackers):
            return at_once
        if any(tracked.unconfirmed for tracked in trackers):
            return max(self.blind.retry_at - now, at_once) if self.blind else at_once
        self.blind = None
        closings = [incident.closes_at for tracked in trackers for incident in tracked.incidents.values()]
        closings += filter(None, [self.unheard.due_at])
        return max(min(closings) - now, at_once) if closings else None

    def totals(self) -> Backlog:
        why = f"since {moment(self.blind.since)}: {self.blind.why}" if self.blind and self.acting.unconfirmed else ""
        return backlog.totals(self.acting.stopped.values(), sum(1 for _ in self.acting.passing()), why)


def _truncated(intake: str, record: AlertRecord) -> Notice:
    return Notice(
        event=NoticeKind.NEEDS_HUMAN,
        incident=digest(Disposition.TRUNCATED, intake, record.source, f"{record.at:%F}"),
        target=record.source,
        summary=f"{record.count} alerts of one delivery were not read: {record.why}.",
        next_step="Group alerts by node, so that each delivery is small.",
    )
