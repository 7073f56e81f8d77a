"""The guard's own `Ledger`, with runs that are only imagined: for observe mode and for rehearsals."""

import heapq
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from pydantic import BaseModel, Field

from fleetmend.contracts.guard import Admission, Ask, Event, Finish, GiveBackTurn, Limits, Reply, Resume
from fleetmend.contracts.intake import Assumptions, ShadowStatus
from fleetmend.diagnosis.ledger.admission import Round
from fleetmend.diagnosis.ledger.holds import Hold
from fleetmend.diagnosis.ledger.ledger import Ledger

# The rate and the maintenance windows let a run in with no event to say so.
_LOOK_EVERY = timedelta(minutes=1)


class Books(BaseModel):
    """All that a shadow keeps."""

    ledger: Ledger = Field(default_factory=Ledger)
    began: dict[str, datetime] = Field(default_factory=dict)
    """By hold: when it got its turn."""
    queued: set[str] = Field(default_factory=set)
    totals: ShadowStatus
    now: datetime


@dataclass(frozen=True)
class Happening:
    at: datetime
    reply: Reply
    """What the guard said, or with the reason `repaired` or `expired`, how the run ended."""


class Shadow:
    def __init__(self, books: Books, limits_at: Callable[[datetime], Limits], assumed: Assumptions) -> None:
        self._books, self._ledger, self._limits_at, self._assumed = books, books.ledger, limits_at, assumed
        self.happenings: list[Happening] = []
        self._agenda = sorted((self._due(hold), hold_id) for hold_id, hold in books.ledger.holds.items())
        """A heap. An entry may be too early, or of a hold that is gone, but none is too late."""
        self._census = books.ledger.census(limits_at(books.now))

    def apply(self, event: Event, now: datetime) -> Reply | None:
        """For an ask, the guard's answer."""
        self.advance(now)
        if isinstance(event, Ask):
            event = event.model_copy(update={"turn": event.hold_id not in self._books.began, "at": self._books.now})
        seen, was_tripped = len(self.happenings), self._ledger.breaker is not None
        self._ledger.apply(event, self._books.now)
        if isinstance(event, Ask):
            self._expect(event.hold_id)
        self._decide()
        self._count(breaker_trips=self._ledger.breaker is not None and not was_tripped)
        answers = (happening.reply for happening in self.happenings[seen:])
        return next((reply for reply in answers if isinstance(event, Ask) and reply.hold_id == event.hold_id), None)

    def advance(self, now: datetime) -> None:
        while (due := self.next_due()) is not None and due <= now:
            self._books.now = due
            self._end_what_is_due()
            self._decide()
        self._books.now = max(now, self._books.now)

    def next_due(self) -> datetime | None:
        breaker = self._ledger.breaker
        times = [first[0]] if (first := self._first_due()) else []
        times += [self._books.now + _LOOK_EVERY] if self._books.queued else []
        return min([*times, *([breaker.at + self._assumed.breaker] if breaker else [])], default=None)

    def status(self) -> ShadowStatus:
        update = {"waiting": len(self._books.queued), "tripped": self._ledger.breaker is not None}
        return self._books.totals.model_copy(update=update | {"out_of_service": self._census.out})

    def _due(self, hold: Hold) -> datetime:
        if (began := self._books.began.get(hold.ask.hold_id)) is None:
            return hold.since + self._assumed.queue
        return began + (self._assumed.disruption if hold.turn else max(self._assumed.repair, self._assumed.disruption))

    def _expect(self, hold_id: str) -> None:
        if hold := self._ledger.holds.get(hold_id):
            heapq.heappush(self._agenda, (self._due(hold), hold_id))

    def _first_due(self) -> tuple[datetime, str] | None:
        while self._agenda:
            at, hold_id = self._agenda[0]
            if (hold := self._ledger.holds.get(hold_id)) and self._due(hold) == at:
                return at, hold_id
            heapq.heappop(self._agenda)
            self._expect(hold_id)
        return None

    def _end_what_is_due(self) -> None:
        ledger, now = self._ledger, self._books.now
        if ledger.breaker and ledger.breaker.at + self._assumed.breaker <= now:
            ledger.apply(Resume(reasons=(ledger.breaker.reason,), at=now), now)
        due = set()
        while (first := self._first_due()) and first[0] <= now:
            due.add(heapq.heappop(self._agenda)[1])
        for hold_id in sorted(due, key=self._census.order.__getitem__):
            if (hold := ledger.holds[hold_id]).turn:
                ledger.apply(GiveBackTurn(hold_id=hold_id, at=now, acted=True), now)
                self._expect(hold_id)
            else:
                reason = "repaired" if hold.acted else "expired"
                self.happenings.append(Happening(now, hold.reply(Admission.NEEDLESS, reason)))
                self._finish(hold_id, reason, settled_at=now if hold.acted else None)

    def _decide(self) -> None:
        books, ledger, now = self._books, self._ledger, self._books.now
        limits = self._limits_at(now)
        for reply in Round(ledger, limits, now, all_alive=True).decide().replies:
            self.happenings.append(Happening(now, reply))
            if reply.reason == "breaker_tripped" or reply.repeat_offence:
                self._count(stopped_by_breaker=reply.reason == "breaker_tripped")
                self._finish(reply.hold_id, reply.reason)
            elif reply.ruling is Admission.GRANTED and reply.hold_id not in books.began:
                books.began[reply.hold_id] = now
                books.queued.discard(reply.hold_id)
                self._expect(reply.hold_id)
                self._count(admitted=True)
            elif reply.ruling is Admission.WAIT and reply.hold_id not in books.queued:
                books.queued.update(() if reply.hold_id in books.began else [reply.hold_id])
                self._count(queued=True)
        if len(books.queued) + len(books.began) > len(ledger.holds):  # some were turned away as they waited
            books.queued = {hold_id for hold_id in books.queued if hold_id in ledger.holds}
        self._census = ledger.census(limits)
        if self._census.out > books.totals.most_out_of_service:
            books.totals = books.totals.model_copy(update={"most_out_of_service": self._census.out})

    def _finish(self, hold_id: str, reason: str, settled_at: datetime | None = None) -> None:
        now = self._books.now
        self._ledger.apply(Finish(hold_id=hold_id, at=now, reason=reason, settled_at=settled_at), now)
        self._books.began.pop(hold_id, None)
        self._books.queued.discard(hold_id)

    def _count(self, **more: bool) -> None:
        totals = self._books.totals
        self._books.totals = totals.model_copy(update={key: getattr(totals, key) + n for key, n in more.items()})
