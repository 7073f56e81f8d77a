"""The guard's state, and how each event changes it. `admission` decides who goes next."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta

from pydantic import BaseModel, Field

from fleetmend.contracts.guard import (
    BREAKER,
    Ask,
    Confirm,
    Event,
    Finish,
    GiveBackTurn,
    GuardMessage,
    GuardStatus,
    Intend,
    Leases,
    Limits,
    MarksSeen,
    Meter,
    Owe,
    Owed,
    Pause,
    Purpose,
    Resume,
    RunSeen,
)
from fleetmend.diagnosis.ledger.holds import Hold, State, locks
from fleetmend.diagnosis.ledger.memory import Memory
from fleetmend.diagnosis.ledger.slots import Slots

MOST_PAUSES = 50
_MOST_FINISHED = 1000
_UNREPORTABLE = ("spot_not_supported", "machine_type_not_supported", "no_reservation")
_ECHOES_LAST = timedelta(minutes=15)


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
                self.owed = event.applied_to(self.owed)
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

    def slots(self, limits: Limits) -> Slots:
        return Slots(self.holds.values(), limits, self.pool_sizes)

    def status(self, limits: Limits) -> GuardStatus:
        slots = self.slots(limits)
        return GuardStatus(
            caps=limits.fleet,
            holders=tuple(holder for hold in self.holds.values() for holder in hold.holders(slots.of(hold))),
            confirmed_caps=slots.caps,
            pauses=tuple(self.pauses),
            meters=dict(self.meters),
            owed=tuple(self.owed),
        )

    def leases(self, execution: str = "") -> Leases:
        active = {hold_id: hold for hold_id, hold in self.holds.items() if hold.state is State.ACTIVE}
        return Leases(
            execution=execution,
            holds=tuple(active),
            turns=tuple(hold_id for hold_id, hold in active.items() if hold.turn),
            paused=tuple(hold_id for hold_id, hold in active.items() if self.pause_of(hold)),
            intents={i: (h.intent_by, h.intent_until) for i, h in active.items() if h.intent_by and h.intent_until},
        )

    def owed_to(self, ask: Ask) -> tuple[Owed, ...]:
        return tuple(owed for owed in self.owed if any(map(owed.machine.is_same_as, ask.machines)))

    def pause_of(self, hold: Hold) -> Pause | None:
        pools = {None, *(machine.pool for machine in hold.ask.machines)}
        return next((pause for pause in self.pauses if pause.pool in pools), None)

    def orphan(self, hold: Hold, now: datetime) -> None:
        """Its run has ended without a word."""
        if hold.state is State.WAITING:
            del self.holds[hold.ask.hold_id]
            return
        hold.leave_behind(State.ORPHANED, "its run was terminated", now)
        hold.turn_asked_at = None
        if hold.intent_until is not None:
            self._note_act(hold, now)

    def tidy(self, now: datetime) -> None:
        for hold in list(self.holds.values()):
            if hold.state is State.ORPHANED and not hold.intent_is_open(now):
                hold.turn = False
                if not (hold.acted or hold.took_over or any(machine.node for machine in hold.ask.machines)):
                    del self.holds[hold.ask.hold_id]  # it left no mark and sent nothing
        recent = [(hold_id, at) for hold_id, at in self.finished.items() if now - at < _ECHOES_LAST]
        self.finished = dict(recent[-_MOST_FINISHED:])

    def read_meters(self, now: datetime) -> None:
        out: Counter[str] = Counter()
        for hold in self.holds.values():
            for machine in hold.ask.machines if hold.state is not State.WAITING else ():
                out[machine.pool] += machine.accelerators
        for pool in [*self.meters, *out]:
            meter = self.meters.get(pool, Meter(since=now))
            if meter.out != out[pool]:
                self.meters[pool] = Meter(seconds=meter.seconds_at(now), out=out[pool], since=now)

    def _ask(self, ask: Ask, now: datetime) -> None:
        hold = self.holds.get(ask.hold_id)
        if hold is None:
            if ask.hold_id in self.finished and ask.at <= self.finished[ask.hold_id]:
                return
            hold = self.holds[ask.hold_id] = Hold(ask=ask, since=now)
            self._inherit(hold, now)
        if ask.at < hold.ask.at:
            return
        if not hold.has_run:
            hold.state = State.ACTIVE  # a Reset has brought its run back
        hold.ask, hold.owed_reply, hold.seen_alive_at = ask, True, now
        hold.turn_asked_at = (hold.turn_asked_at or now) if ask.turn else None

    def _confirm(self, event: Confirm) -> None:
        if (hold := self.holds.get(event.hold_id)) is not None:
            hold.confirmed, self.pool_sizes[hold.ask.machines[0].pool] = True, event.pool_size

    def _inherit(self, successor: Hold, now: datetime) -> None:
        old = self.holds.get(successor.ask.inherits or "")
        same = old is not None and [m.key for m in old.ask.machines] == [m.key for m in successor.ask.machines]
        if old is not None and same and old.state is not State.WAITING:
            del self.holds[old.ask.hold_id]
            self.finished[old.ask.hold_id] = now
            successor.succeed(old)
            successor.state, successor.counted = State.ACTIVE, True

    def _give_back(self, event: GiveBackTurn | Finish, now: datetime) -> None:
        if isinstance(event, Finish):
            self.finished[event.hold_id] = event.at
        hold = self.holds.get(event.hold_id)
        if hold is None or event.at < hold.ask.at:
            return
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
                del self.holds[event.hold_id]

    def _note_act(self, hold: Hold, now: datetime) -> None:
        if hold.ask.routine:
            return
        # A run that only follows a repair which an earlier one began must not count it twice.
        if not hold.acted and not (hold.took_over and hold.ask.purpose is Purpose.FOLLOW):
            self.memory.note_act(hold.ask, now)
        hold.acted = True

    def _intend(self, intent: Intend, now: datetime) -> None:
        if self.leases().allow(intent.lease):
            hold = self.holds[intent.lease.hold_id]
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
            del self.holds[seen.hold_id]
        else:
            self.orphan(hold, now)

    def _marks_seen(self, seen: MarksSeen, now: datetime) -> None:
        marked = {lock for mark in seen.marks for lock in locks(mark.machine)}
        for hold_id, hold in list(self.holds.items()):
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
            if settled and here and not any(marked & locks(machine) for machine in hold.ask.machines):
                del self.holds[hold_id]
        known = {
            lock
            for h in self.holds.values()
            if h.state is not State.WAITING
            for m in h.ask.machines
            for lock in locks(m)
        }
        for mark in seen.marks:
            if mark.hold_id in self.holds or mark.hold_id in self.finished or known & locks(mark.machine):
                continue
            since = mark.since or now
            ask = Ask(hold_id=mark.hold_id, run_id=mark.run_id, machines=(mark.machine,), at=since, evidence_at=since)
            # Active until its run is known to have ended.
            self.holds[mark.hold_id] = Hold(ask=ask, since=since, state=State.ACTIVE, counted=True, owed_reply=False)
