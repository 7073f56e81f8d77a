"""The guard's state, and how each event changes it. `admission` decides who goes next."""

from bisect import bisect
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Self

from pydantic import BaseModel, Field

from fleetmend.contracts.guard import (
    BREAKER,
    MOST_MACHINES,
    Ask,
    Confirm,
    Debts,
    Event,
    Finish,
    GiveBackTurn,
    GuardMessage,
    Intend,
    Leases,
    Limits,
    MarksSeen,
    Owe,
    Owed,
    Pause,
    Purpose,
    Resume,
    RunSeen,
)
from fleetmend.contracts.guard_status import GuardStatus, Meter
from fleetmend.diagnosis.ledger.census import Census
from fleetmend.diagnosis.ledger.holds import Hold, State, locks
from fleetmend.diagnosis.ledger.memory import Memory

MOST_PAUSES = 50
_MOST_NOTED, _MOST_NOTED_OWED = 30, 20
_UNREPORTABLE = ("spot_not_supported", "machine_type_not_supported", "no_reservation")
_ECHOES_LAST = timedelta(minutes=15)
_FORGET_EVERY = timedelta(hours=1)


@dataclass
class _Unstored:
    """What only saves work, and follows from the rest."""

    census: Census | None = None
    changed: dict[str, None] = field(default_factory=dict)
    """The holds that the census has yet to count again."""
    orphans: set[str] = field(default_factory=set)
    """Those that may still have a turn to give up."""
    pauses: list[Pause] = field(default_factory=list)
    """As the census last heard of them."""
    owed: Debts | None = None
    forgot_at: datetime | None = None


class Ledger(BaseModel):
    holds: dict[str, Hold] = Field(default_factory=dict)
    """In order of first asking."""
    pauses: list[Pause] = Field(default_factory=list)
    memory: Memory = Field(default_factory=Memory)
    askers: dict[str, datetime] = Field(default_factory=dict)
    """For the breaker: when each machine last asked."""
    turns: list[datetime] = Field(default_factory=list)
    """For the rate: when each recent turn began."""
    finished: dict[str, datetime] = Field(default_factory=dict)
    """So that a late copy of a message, or an old look at the nodes, does not bring a hold back."""
    meters: dict[str, Meter] = Field(default_factory=dict)
    told: list[str] = Field(default_factory=list)
    """The kinds of notice that have been sent for troubles which still stand."""
    reminded_at: datetime | None = None
    owed: list[Owed] = Field(default_factory=list)
    """Apart from the holds, since neither a person's uncordon nor a lost VM makes a backup needless."""
    pool_sizes: dict[str, int] = Field(default_factory=dict)
    """As each pool's last confirmed fault told."""

    @cached_property
    def _unstored(self) -> _Unstored:
        return _Unstored(orphans={hold_id for hold_id, hold in self.holds.items() if hold.state is State.ORPHANED})

    def stored(self) -> dict[str, object]:
        return self.model_dump(mode="json", exclude_defaults=True)

    def duplicate(self) -> Self:
        return self.model_validate_json(self.model_dump_json(exclude_defaults=True))

    def touch(self, hold: Hold) -> None:
        """Whoever changes a hold says so."""
        self._unstored.changed[hold.ask.hold_id] = None
        if hold.state is State.ORPHANED:
            self._unstored.orphans.add(hold.ask.hold_id)

    def drop(self, hold: Hold) -> None:
        del self.holds[hold.ask.hold_id]
        self.touch(hold)

    def census(self, limits: Limits) -> Census:
        known = self._unstored
        changed, known.changed = [*known.changed], {}
        if known.census is None or (known.census.limits is not limits and known.census.limits != limits):
            known.census, changed = Census(self.holds, limits), [*self.holds]
        known.census.limits = limits
        known.census.recount(changed, self.pool_sizes)
        if known.pauses != self.pauses:
            known.pauses = [*self.pauses]
            known.census.wake(self.holds)
        return known.census

    @property
    def breaker(self) -> Pause | None:
        return next((pause for pause in self.pauses if pause.by == BREAKER), None)

    def apply(self, event: Event, now: datetime) -> None:
        match event:
            case Ask():
                self._ask(event, now)
            case Confirm():
                self._confirm(event)
            case GiveBackTurn() | Finish():
                self._give_back(event, now)
            case Owe():
                self.owed, self._unstored.owed = event.applied_to(self.owed), None
            case Intend():
                self._intend(event, now)
            case Pause() if event.by == BREAKER and self.breaker is not None:
                pass
            case Pause():
                others = [pause for pause in self.pauses if (pause.reason, pause.pool) != (event.reason, event.pool)]
                # With no room for its reason, a pause still pauses.
                self.pauses = [*others[: MOST_PAUSES - 1], event]
            case Resume():
                self._resume(event)
            case RunSeen():
                self._run_seen(event, now)
            case MarksSeen():
                self._marks_seen(event, now)

    def read(self, messages: Iterable[GuardMessage], now: datetime) -> None:
        for message in messages:
            if message.event is not None:
                self.apply(message.event, now)

    def status(self, limits: Limits, *, abridged: bool = False) -> GuardStatus:
        """`abridged` leaves long lists out, for a memo that is written again at every change."""
        census = self.census(limits)
        slots, is_long = census.slots, census.listed > _MOST_NOTED or len(self.owed) > _MOST_NOTED_OWED
        brief = GuardStatus(
            caps=limits.fleet, holders=(), confirmed_caps=slots.caps, pauses=tuple(self.pauses), meters=self.meters
        )
        if abridged and is_long:
            return brief.model_copy(update={"unlisted": max(census.listed, len(self.owed))})
        holders = tuple(holder for hold in self.holds.values() for holder in hold.holders(slots.of(hold)))
        return brief.model_copy(update={"holders": holders, "owed": tuple(self.owed)})

    def leases(self, execution: str = "") -> Leases:
        active = {hold_id: hold for hold_id, hold in self.holds.items() if hold.state is State.ACTIVE}
        return Leases(
            execution=execution,
            holds=tuple(active),
            turns=tuple(hold_id for hold_id, hold in active.items() if hold.turn),
            paused=tuple(hold_id for hold_id, hold in active.items() if self.pauses and self.pause_of(hold)),
            intents={i: (h.intent_by, h.intent_until) for i, h in active.items() if h.intent_by and h.intent_until},
        )

    def owed_to(self, ask: Ask) -> tuple[Owed, ...]:
        if self._unstored.owed is None:
            self._unstored.owed = Debts(self.owed)
        return tuple(self._unstored.owed.to(ask.machines))

    def longest_unseen(self, count: int) -> list[Hold]:
        """Whose runs to check on: `count` with a turn, as many that wait, and of the rest at least a tenth."""
        with_runs = sorted((h for h in self.holds.values() if h.has_run), key=lambda h: h.seen_alive_at or h.since)
        waiting = [hold for hold in with_runs if hold.state is State.WAITING]
        rest = [hold for hold in with_runs if hold.state is State.ACTIVE and not hold.turn]
        return [hold for hold in with_runs if hold.turn][:count] + waiting[:count] + rest[: max(count, len(rest) // 10)]

    def pause_of(self, hold: Hold) -> Pause | None:
        pools = {None, *(machine.pool for machine in hold.ask.machines)}
        return next((pause for pause in self.pauses if pause.pool in pools), None)

    def orphan(self, hold: Hold, now: datetime) -> None:
        """Its run has ended without a word."""
        if hold.state is State.WAITING:
            self.drop(hold)
            return
        hold.leave_behind(State.ORPHANED, "its run was terminated", now)
        self.touch(hold)
        hold.turn_asked_at = None
        if hold.intent_until is not None:
            self._note_act(hold, now)

    def tidy(self, limits: Limits, now: datetime) -> None:
        known = self._unstored
        for hold_id in sorted(known.orphans):
            if (hold := self.holds.get(hold_id)) and hold.state is State.ORPHANED:
                if hold.intent_is_open(now):
                    continue
                hold.turn = False
                self.touch(hold)
                if not (hold.acted or hold.took_over or any(machine.node for machine in hold.ask.machines)):
                    self.drop(hold)  # it left no mark and sent nothing
            known.orphans.remove(hold_id)
        self.finished = _later_than(now - _ECHOES_LAST, self.finished)
        if len(self.finished) > MOST_MACHINES:
            self.finished = dict([*self.finished.items()][-MOST_MACHINES:])
        self.askers = _later_than(now - limits.breaker.window, self.askers)
        del self.turns[: bisect(self.turns, now - limits.rate.window)]
        if known.forgot_at is None or now - known.forgot_at >= _FORGET_EVERY or self.memory.is_overfull:
            known.forgot_at = now
            self.memory.forget_old(limits.repeats, now)

    def read_meters(self, limits: Limits, now: datetime) -> None:
        out = self.census(limits).accelerators_out
        for pool in [*self.meters, *out]:
            meter = self.meters.get(pool, Meter(since=now))
            if meter.out != out[pool]:
                self.meters[pool] = Meter(seconds=meter.seconds_at(now), out=out[pool], since=now)

    def _enter(self, hold: Hold) -> Hold:
        self.holds[hold.ask.hold_id] = hold
        self._unstored.changed.pop(hold.ask.hold_id, None)  # it goes to the end of the order
        self.touch(hold)
        return hold

    def _ask(self, ask: Ask, now: datetime) -> None:
        hold = self.holds.get(ask.hold_id)
        if hold is None:
            if ask.hold_id in self.finished and ask.at <= self.finished[ask.hold_id]:
                return
            hold = self._enter(Hold(ask=ask, since=now))
            self._inherit(hold, now)
        if ask.at < hold.ask.at:
            return
        self.touch(hold)
        if not hold.has_run:
            hold.state = State.ACTIVE  # a Reset has brought its run back
        hold.ask, hold.owed_reply, hold.seen_alive_at = ask, True, now
        hold.turn_asked_at = (hold.turn_asked_at or now) if ask.turn else None

    def _confirm(self, event: Confirm) -> None:
        if (hold := self.holds.get(event.hold_id)) is not None:
            hold.confirmed, self.pool_sizes[hold.pool] = True, event.pool_size
            self.touch(hold)

    def _inherit(self, successor: Hold, now: datetime) -> None:
        old = self.holds.get(successor.ask.inherits or "")
        same = old is not None and [m.key for m in old.ask.machines] == [m.key for m in successor.ask.machines]
        if old is not None and same and old.state is not State.WAITING:
            self.drop(old)
            self.finished[old.ask.hold_id] = now
            successor.succeed(old)
            successor.state, successor.counted = State.ACTIVE, True

    def _give_back(self, event: GiveBackTurn | Finish, now: datetime) -> None:
        if isinstance(event, Finish):
            self.finished[event.hold_id] = event.at
        hold = self.holds.get(event.hold_id)
        if hold is None or event.at < hold.ask.at:
            return
        self.touch(hold)
        hold.ask = hold.ask.model_copy(update={"turn": False, "at": event.at})
        hold.turn, hold.turn_asked_at, hold.owed_reply, hold.reason = False, None, False, ""
        in_doubt = isinstance(event, Finish) and event.in_doubt
        if isinstance(event, GiveBackTurn) and event.acted:
            self._note_act(hold, now)
        if not in_doubt:
            hold.intent_by = hold.intent_until = None
        if isinstance(event, Finish):
            self.memory.note_end(hold, event.reason, event.settled_at)
            if (hold.took_over if event.keep is None else event.keep) and hold.state is not State.WAITING:
                hold.leave_behind(State.HELD, event.reason, now)
            else:
                self.drop(hold)

    def _note_act(self, hold: Hold, now: datetime) -> None:
        if hold.ask.routine:
            return
        # A run that only follows a repair which an earlier one began must not count it twice.
        if not hold.acted and not (hold.took_over and hold.ask.purpose is Purpose.FOLLOW):
            self.memory.note_act(hold.ask, now)
        hold.acted = True

    def _intend(self, intent: Intend, now: datetime) -> None:
        hold = self.holds.get(intent.lease.hold_id)
        if hold is None or hold.state is not State.ACTIVE or self.pause_of(hold) or intent.lease.turn > hold.turn:
            return
        if hold.intent_by == intent.execution or not hold.intent_is_open(now):
            hold.intent_by, hold.intent_until = intent.execution, intent.until

    def _resume(self, resume: Resume) -> None:
        lifted = [pause for pause in self.pauses if pause.reason in resume.reasons]
        self.pauses = [pause for pause in self.pauses if pause not in lifted]
        if any(pause.by == BREAKER for pause in lifted):
            self.askers.clear()

    def _run_seen(self, seen: RunSeen, now: datetime) -> None:
        hold = self.holds.get(seen.hold_id)
        if hold is None or not hold.has_run or (hold.seen_alive_at is not None and seen.at < hold.seen_alive_at):
            return
        if seen.alive:
            hold.seen_alive_at = seen.at
        elif seen.tidy:
            self.drop(hold)
        else:
            self.orphan(hold, now)

    def _marks_seen(self, seen: MarksSeen, now: datetime) -> None:
        marked = {lock for mark in seen.marks for lock in locks(mark.machine)}
        for hold in list(self.holds.values()):
            here = all(machine.pool == seen.pool and machine.node for machine in hold.ask.machines)
            # Spot and flex-start VMs soon go, and their nodes with them.
            passing = (
                hold.state is State.HELD
                and hold.reason in _UNREPORTABLE
                and not hold.acted
                and not self.owed_to(hold.ask)
            )
            settled = (
                (hold.state is State.ORPHANED or passing) and hold.since <= seen.at and not hold.intent_is_open(now)
            )
            if settled and here and not marked & hold.locks:
                self.drop(hold)
        known = {lock for hold in self.holds.values() if hold.state is not State.WAITING for lock in hold.locks}
        for mark in seen.marks:
            if mark.hold_id in self.holds or mark.hold_id in self.finished or known & locks(mark.machine):
                continue
            since = mark.since or now
            ask = Ask(hold_id=mark.hold_id, run_id=mark.run_id, machines=(mark.machine,), at=since, evidence_at=since)
            # Active until its run is known to have ended.
            self._enter(Hold(ask=ask, since=since, state=State.ACTIVE, counted=True, owed_reply=False))


def _later_than(cutoff: datetime, times: dict[str, datetime]) -> dict[str, datetime]:
    if not times or min(times.values()) > cutoff:
        return times
    return {key: at for key, at in times.items() if at > cutoff}
