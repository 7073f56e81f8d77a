"""One round of decisions: who gets a hold or a turn, who waits, and who is turned away."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial

from fleetmend.contracts.durations import moment, spoken
from fleetmend.contracts.guard import BREAKER, Admission, Ask, Limits, MachineRef, Pause, Purpose, Reply
from fleetmend.contracts.guard_status import Slot
from fleetmend.diagnosis.ledger.holds import Hold, State, locks
from fleetmend.diagnosis.ledger.ledger import Ledger
from fleetmend.diagnosis.ledger.lines import Bottleneck, Lines, Rank
from fleetmend.diagnosis.ledger.usage import FLEET, Usage, routine_share

_SEE_STATUS = "`fleetmend status` shows who holds what, and `fleetmend release NODE` frees a node with no run."
_WHENEVER = datetime.min.replace(tzinfo=UTC)

Stop = list[Bottleneck] | None
"""What a hold still waits behind. None if it waits for nothing, or only for a pause or a window to end."""


class Round:
    """Judges the holds that have changed, and the waiters for whom room has come. With `everyone`, all of them."""

    def __init__(
        self, ledger: Ledger, limits: Limits, now: datetime, *, everyone: bool = False, all_alive: bool = False
    ) -> None:
        """`all_alive` takes it that no run has ended without a word."""
        self._ledger, self._limits, self._now = ledger, limits, now
        self._everyone, self._all_alive = everyone, all_alive
        ledger.tidy(limits, now)
        self._census = ledger.census(limits)
        self._machines = 0
        self._jammed = False
        self.replies: list[Reply] = []
        self.to_check: set[str] = set()
        """Holds whose runs stand in another's way, and must be seen alive before that one is turned away."""

    def decide(self) -> "Round":
        ledger, census = self._ledger, self._census
        if self._everyone or census.listed > self._limits.most_machines:
            census.wake(ledger.holds)
        self._machines = census.out
        self._go_through(
            census.for_a_hold, self._rank_for_a_hold, self._admit_hold, census.slots.usage, census.routine_out
        )
        ledger.census(self._limits)
        self._go_through(census.for_a_turn, self._rank_for_a_turn, self._admit_turn, census.turns, census.routine_turns)
        ledger.read_meters(self._limits, self._now)
        return self

    def _go_through(
        self,
        lines: Lines,
        rank_of: Callable[[Hold], Rank | None],
        admit: Callable[[Hold], Stop],
        usage: Usage,
        of_routine: Usage,
    ) -> None:
        holds, self._jammed = self._ledger.holds, False
        ranked = lines.in_turn(
            lambda i: rank_of(holds[i]) if i in holds else None, partial(self._has_room, usage, of_routine)
        )
        for rank in ranked:
            if (hold := holds.get(rank.hold_id)) is None or (stop := admit(hold)) is None:
                continue
            # What holds up any other depends on more than room, and there are few of them.
            if stop and len(hold.ask.machines) == 1:
                lines.line_up(rank, stop)
            else:
                lines.wake(rank.hold_id)

    def _has_room(self, usage: Usage, of_routine: Usage, bottleneck: Bottleneck) -> bool:
        if bottleneck.kind == "confirmed":
            return self._census.slots.has_room(bottleneck.scope[1])
        if self._jammed or not usage.has_room(FLEET):
            return False
        if bottleneck.kind == "rate":
            return self._rate_allows(1, routine=bottleneck.routine)
        return (of_routine if bottleneck.routine else usage).has_room(bottleneck.scope)

    def _rank_for_a_hold(self, hold: Hold) -> Rank | None:
        return self._rank(hold, _WHENEVER) if hold.state is State.WAITING else None

    def _rank_for_a_turn(self, hold: Hold) -> Rank | None:
        return self._rank(hold, hold.turn_asked_at or self._now) if hold.state is State.ACTIVE else None

    def _rank(self, hold: Hold, since: datetime = _WHENEVER) -> Rank:
        return Rank(hold.ask.routine, since, self._census.order[hold.ask.hold_id], hold.ask.hold_id)

    def _admit_hold(self, hold: Hold) -> Stop:
        rivals = self._rivals(hold)
        if refusal := self._why_turned_away(hold, rivals):
            self.replies.append(refusal.model_copy(update={"owed": self._ledger.owed_to(hold.ask)}))
            self._ledger.drop(hold)
            return None
        self._machines += len(hold.ask.machines)
        if any(rival.has_run for rival in rivals):
            return []
        self._count_for_breaker(hold)
        stop = self._hold_or_wait(hold, rivals)
        return [] if stop and (rivals or hold.ask.led_by or hold.ask.hold_id in self._census.followers) else stop

    def _rivals(self, hold: Hold) -> list[Hold]:
        """Those that have one of its machines, or are ahead of it in the line for one."""
        holds, own = self._ledger.holds, self._rank(hold)
        others = (holds[i] for i in self._census.on_the_same_machine(hold.ask.machines) if i in holds)
        ahead = [r for r in others if (r.state is not State.WAITING or self._rank(r) < own) and r.locks & hold.locks]
        ahead.sort(key=lambda rival: (rival.state is State.WAITING, self._rank(rival)))
        for rival in ahead:
            # Temporal keeps one open run per id, so the earlier one with this id has ended.
            if rival.has_run and rival.ask.run_id == hold.ask.run_id:
                self._ledger.orphan(rival, self._now)
        return [rival for rival in ahead if rival.ask.hold_id in holds]

    def _why_turned_away(self, hold: Hold, rivals: list[Hold]) -> Reply | None:
        ask = hold.ask
        for rival in rivals:
            is_seen = self._all_alive or (rival.seen_alive_at is not None and rival.seen_alive_at >= hold.since)
            if rival.has_run and is_seen:
                first = rival.ask.run_id
                summary = f"Run {first} is already handling {rival.ask.machines[0].name}."
                reply = hold.reply(Admission.NEEDLESS, "already_running", summary, f"`fleetmend status {first}`")
                return reply.model_copy(update={"details": {"first_run_id": first}})
            if rival.has_run:
                self.to_check.add(rival.ask.hold_id)
        if not rivals and self._machines + len(ask.machines) > (most := self._limits.most_machines):
            return hold.reply(Admission.REFUSED, "queue_full", f"{most:,} machines are held or waiting.", _SEE_STATUS)
        if ask.purpose is not Purpose.DISRUPT or any(rival.has_run for rival in rivals):
            return None
        if ask.by_alert and rivals:
            summary = f"{ask.machines[0].name} is out of service already, and waits for a person ({rivals[0].reason})."
            return hold.reply(
                Admission.NEEDLESS, "held_for_a_person", summary, f"`fleetmend status {rivals[0].ask.run_id}`"
            )
        needless = None if ask.routine else self._ledger.memory.why_needless(hold, self._now)
        return needless or self._why_too_large(hold)

    def _why_too_large(self, hold: Hold) -> Reply | None:
        machines = hold.ask.machines
        empty = (Usage("out_of_service", self._limits), Usage("disrupting", self._limits))
        limit = next((usage.describe(scope) for usage in empty if (scope := usage.full_scope(machines))), None)
        if limit is None and len(machines) > self._limits.rate.count:
            limit = self._describe_rate()
        if limit is None:
            return None
        summary = f"{limit} This request is for {len(machines)}, so it could never be granted."
        return hold.reply(Admission.REFUSED, "over_budget", summary, "Ask for fewer machines, or raise `budget`.")

    def _count_for_breaker(self, hold: Hold) -> None:
        ledger, breaker = self._ledger, self._limits.breaker
        if hold.counted or hold.ask.purpose is not Purpose.DISRUPT:
            return
        hold.counted = True
        is_meant = hold.ask.vouched_for or hold.ask.led_by or (hold.ask.routine and not hold.ask.by_alert)
        if ledger.breaker is not None or is_meant:
            return
        ledger.askers |= dict.fromkeys((machine.key for machine in hold.ask.machines), self._now)
        if len(ledger.askers) > breaker.count:
            reason = f"the breaker tripped: {len(ledger.askers)} machines asked within {spoken(breaker.window)}"
            ledger.apply(Pause(reason=reason, by=BREAKER, at=self._now), self._now)

    def _hold_or_wait(self, hold: Hold, rivals: list[Hold]) -> Stop:
        ask, slots = hold.ask, self._census.slots
        taken = {lock for rival in rivals for lock in rival.locks}
        counts = slots.of(hold) is Slot.OUT_OF_SERVICE
        extra = [machine for machine in ask.machines if counts and not taken & locks(machine)]
        doubt = next((rival for rival in rivals if rival.intent_is_open(self._now)), None)
        if doubt is not None and doubt.intent_until is not None and ask.purpose is not Purpose.FOLLOW:
            summary = f"Run {doubt.ask.run_id} may have sent a call; nobody acts until {moment(doubt.intent_until)}."
            self._wait(hold, "intent_open", summary, "Wait.")
            return []
        if ask.purpose is Purpose.DISRUPT:
            if self._waits_for_pause(hold) or (ask.unhurried and self._waits_for_window(hold)):
                return [] if rivals else None
            if full := self._waits_for_room(hold, extra, slots.usage, self._census.routine_out):
                return [full, *[Bottleneck("confirmed", ("pool", hold.pool))] * hold.confirmed]
        for rival in rivals:
            self._take_over(hold, rival)
        slots.give(hold)
        # What it takes over is counted under its rival until the round is over.
        slots.usage.put(ask.hold_id, extra)
        self._census.routine_out.put(ask.hold_id, extra if ask.routine else ())
        hold.state, hold.since, hold.reason, hold.owed_reply = State.ACTIVE, self._now, "", True
        self._ledger.touch(hold)
        return None

    def _take_over(self, hold: Hold, rival: Hold) -> None:
        left = tuple(machine for machine in rival.ask.machines if not hold.locks & locks(machine))
        hold.succeed(rival)
        rival.ask = rival.ask.model_copy(update={"machines": left})
        hold.turn |= rival.turn and hold.ask.follows_call
        self._ledger.touch(rival)
        if not left:
            self._ledger.drop(rival)
            self._ledger.finished[rival.ask.hold_id] = self._now

    def _admit_turn(self, hold: Hold) -> Stop:
        ledger, census, ask = self._ledger, self._census, hold.ask
        wants_turn, pending = hold.turn_asked_at is not None, hold.owed_reply or bool(hold.reason)
        if (wants_turn or (pending and ask.purpose is Purpose.DISRUPT)) and self._waits_for_pause(hold):
            if hold.turn and wants_turn:
                # Others may use the turn meanwhile. Having begun, this one is first in line afterwards.
                hold.turn, hold.turn_asked_at = False, hold.since
                ledger.touch(hold)
            return None
        if wants_turn and not hold.turn and not ask.led_by:  # its leader's turn covers one that is led
            if self._waits_for_window(hold):
                return None
            if full := self._waits_for_room(hold, ask.machines, census.turns, census.routine_turns):
                return [full]
            if not self._rate_allows(len(ask.machines), routine=ask.routine):
                share = " Routine work waits while half of them are used." * ask.routine
                self._wait(hold, "rate_limited", self._describe_rate() + share, "Wait, or raise budget.rate.")
                return [Bottleneck("rate", routine=ask.routine)]
            census.turns.put(ask.hold_id, ask.machines)
            census.routine_turns.put(ask.hold_id, ask.machines if ask.routine else ())
            ledger.turns += [self._now] * len(ask.machines)
        if wants_turn or pending:
            hold.turn, hold.turn_asked_at, hold.reason, hold.owed_reply = hold.turn or wants_turn, None, "", False
            ledger.touch(hold)
            offence = None if ask.routine else ledger.memory.repeat_offence(ask, self._limits.repeats, self._now)
            remembered = {"repeat_offence": offence, "repaired_at": ledger.memory.repaired_at(ask)}
            owed = {"owed": ledger.owed_to(ask)}
            self.replies.append(hold.reply(Admission.GRANTED).model_copy(update=remembered | owed))
        return None

    def _waits_for_room(
        self, hold: Hold, machines: Sequence[MachineRef], usage: Usage, of_routine: Usage
    ) -> Bottleneck | None:
        # Nobody overtakes a request that waits for room in the fleet, or a large one would starve.
        if scope := usage.full_scope(machines) or (FLEET if self._jammed and machines else None):
            self._jammed |= scope == FLEET
            self._wait(hold, "budget_full", usage.describe(scope), _SEE_STATUS)
            return Bottleneck("cap", scope)
        if hold.ask.routine and (scope := of_routine.full_scope(machines)):
            self._wait(hold, "budget_full", of_routine.describe(scope), _SEE_STATUS)
            return Bottleneck("cap", scope, routine=True)
        return None

    def _rate_allows(self, count: int, *, routine: bool) -> bool:
        rate = self._limits.rate.count
        return len(self._ledger.turns) + count <= (routine_share(rate) if routine else rate)

    def _waits_for_window(self, hold: Hold) -> bool:
        if shut := next((m.pool for m in hold.ask.machines if m.pool in self._limits.outside_window), None):
            self._wait(hold, "outside_window", f"Pool {shut} is outside its maintenance windows.", "Wait for the next.")
        return shut is not None

    def _waits_for_pause(self, hold: Hold) -> bool:
        pause = self._ledger.pause_of(hold)
        if pause is not None and pause.by == BREAKER:
            next_step = "Look for a shared cause or a bad alert rule, cancel what is wrong, then `fleetmend resume`."
            self._wait(hold, "breaker_tripped", f"Everything waits, because {pause.reason}.", next_step)
        elif pause is not None:
            self._wait(hold, "paused", f"{pause.by} paused fleetmend: {pause.reason}.", "`fleetmend resume`")
        return pause is not None

    def _describe_rate(self) -> str:
        rate = self._limits.rate
        return f"The budget allows {rate.count} disruptions in {spoken(rate.window)}."

    def _wait(self, hold: Hold, reason: str, summary: str, next_step: str) -> None:
        # Told again only when the cause changes, so that a long queue costs no signals.
        if hold.owed_reply or hold.reason != reason:
            hold.owed_reply, hold.reason = False, reason
            self.replies.append(hold.reply(Admission.WAIT, reason, summary, next_step))


def preview(ledger: Ledger, ask: Ask, limits: Limits, now: datetime) -> Reply | None:
    """What the guard would say to this request, leaving the ledger as it is."""
    copy = ledger.duplicate()
    copy.apply(ask, now)
    replies = Round(copy, limits, now, all_alive=True).decide().replies
    return next((reply for reply in replies if reply.hold_id == ask.hold_id), None)
