"""One round of decisions: who gets a hold or a turn, who waits, and who is turned away."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from fleetmend.contracts.durations import moment, spoken
from fleetmend.contracts.guard import BREAKER, Admission, Ask, Limits, Pause, Purpose, Reply, Slot
from fleetmend.diagnosis.ledger.holds import Hold, State, locks
from fleetmend.diagnosis.ledger.ledger import Ledger
from fleetmend.diagnosis.ledger.slots import Slots
from fleetmend.diagnosis.ledger.usage import FLEET, Measure, Usage, routine_share

MOST_MACHINES = 550
"""Held and waiting together, which keeps the ledger under 1 MB."""

_SEE_STATUS = "`fleetmend status` shows who holds what, and `fleetmend release NODE` frees a node with no run."


class Round:
    def __init__(self, ledger: Ledger, limits: Limits, now: datetime) -> None:
        self._ledger, self._limits, self._now = ledger, limits, now
        self._ahead: dict[str, list[Hold]] = defaultdict(list)
        self._machines = 0
        self._jammed = False
        self._routine = self._routine_usage("out_of_service", ())
        self.replies: list[Reply] = []
        self.to_check: set[str] = set()
        """Holds whose runs stand in another's way, and must be seen alive before that one is turned away."""

    def decide(self) -> "Round":
        ledger, now = self._ledger, self._now
        ledger.tidy(now)
        ledger.memory.forget_old(self._limits.repeats, now)
        ledger.turns = [at for at in ledger.turns if now - at < self._limits.rate.window]
        ledger.askers = {key: at for key, at in ledger.askers.items() if now - at < self._limits.breaker.window}
        self._admit_holds()
        self._admit_turns()
        ledger.read_meters(now)
        return self

    def _admit_holds(self) -> None:
        holds = sorted(self._ledger.holds.values(), key=lambda hold: hold.ask.routine)
        granted = [hold for hold in holds if hold.state is not State.WAITING]
        slots = self._ledger.slots(self._limits)
        usage = Usage("out_of_service", self._limits, slots.counted)
        self._routine = self._routine_usage("out_of_service", granted)
        for hold in granted:
            self._line_up(hold)
        for hold in holds:
            if hold.state is not State.WAITING or hold.ask.hold_id not in self._ledger.holds:
                continue
            rivals = self._rivals(hold)
            if refusal := self._why_turned_away(hold, rivals):
                self.replies.append(refusal.model_copy(update={"owed": self._ledger.owed_to(hold.ask)}))
                del self._ledger.holds[hold.ask.hold_id]
                continue
            self._line_up(hold)
            if not any(rival.has_run for rival in rivals):
                self._count_for_breaker(hold)
                self._hold_or_wait(hold, rivals, usage, slots)

    def _routine_usage(self, measure: Measure, holds: Iterable[Hold]) -> Usage:
        """A node that routine work has left held waits for a person, as a faulty one does, and holds up no more."""
        machines = (m for hold in holds if hold.ask.routine and hold.has_run for m in hold.ask.machines)
        return Usage(measure, self._limits, machines, routine=True)

    def _line_up(self, hold: Hold) -> None:
        self._machines += len(hold.ask.machines)
        for machine in hold.ask.machines:
            for lock in sorted(locks(machine)):
                self._ahead[lock].append(hold)

    def _rivals(self, hold: Hold) -> list[Hold]:
        found = {r.ask.hold_id: r for m in hold.ask.machines for lock in sorted(locks(m)) for r in self._ahead[lock]}
        for rival in found.values():
            # Temporal keeps one open run per id, so the earlier one with this id has ended.
            if rival.has_run and rival.ask.run_id == hold.ask.run_id and rival.ask.hold_id in self._ledger.holds:
                self._ledger.orphan(rival, self._now)
        return [rival for hold_id, rival in found.items() if hold_id in self._ledger.holds]

    def _why_turned_away(self, hold: Hold, rivals: list[Hold]) -> Reply | None:
        ask = hold.ask
        for rival in rivals:
            if rival.has_run and rival.seen_alive_at is not None and rival.seen_alive_at >= hold.since:
                first = rival.ask.run_id
                summary = f"Run {first} is already handling {rival.ask.machines[0].name}."
                reply = hold.reply(Admission.NEEDLESS, "already_running", summary, f"`fleetmend status {first}`")
                return reply.model_copy(update={"details": {"first_run_id": first}})
            if rival.has_run:
                self.to_check.add(rival.ask.hold_id)
        if not rivals and self._machines + len(ask.machines) > MOST_MACHINES:
            return hold.reply(
                Admission.REFUSED, "queue_full", f"{MOST_MACHINES} machines are held or waiting.", _SEE_STATUS
            )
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

    def _hold_or_wait(self, hold: Hold, rivals: list[Hold], usage: Usage, slots: Slots) -> None:
        purpose = hold.ask.purpose
        taken = {lock for rival in rivals for machine in rival.ask.machines for lock in locks(machine)}
        counts = slots.of(hold) is Slot.OUT_OF_SERVICE
        extra = [machine for machine in hold.ask.machines if counts and not taken & locks(machine)]
        doubt = next((rival for rival in rivals if rival.intent_is_open(self._now)), None)
        if doubt is not None and doubt.intent_until is not None and purpose is not Purpose.FOLLOW:
            summary = f"Run {doubt.ask.run_id} may have sent a call; nobody acts until {moment(doubt.intent_until)}."
            return self._wait(hold, "intent_open", summary, "Wait.")
        if purpose is Purpose.DISRUPT:
            if self._waits_for_pause(hold) or (hold.ask.unhurried and self._waits_for_window(hold)):
                return None
            # Nobody overtakes a request that waits for room in the fleet, or a large one would starve.
            if scope := usage.full_scope(extra) or (FLEET if self._jammed and extra else None):
                self._jammed |= scope == FLEET
                return self._wait(hold, "budget_full", usage.describe(scope), _SEE_STATUS)
            if hold.ask.routine and (scope := self._routine.full_scope(extra)):
                return self._wait(hold, "budget_full", self._routine.describe(scope), _SEE_STATUS)
        for rival in rivals:
            self._take_over(hold, rival)
        slots.give(hold)
        usage.add(extra)
        self._routine.add(extra if hold.ask.routine else ())
        hold.state, hold.since, hold.reason, hold.owed_reply = State.ACTIVE, self._now, "", True
        return None

    def _take_over(self, hold: Hold, rival: Hold) -> None:
        ours = {lock for machine in hold.ask.machines for lock in locks(machine)}
        left = tuple(machine for machine in rival.ask.machines if not ours & locks(machine))
        hold.succeed(rival)
        rival.ask = rival.ask.model_copy(update={"machines": left})
        hold.turn |= rival.turn and hold.ask.follows_call
        if not left:
            del self._ledger.holds[rival.ask.hold_id]
            self._ledger.finished[rival.ask.hold_id] = self._now

    def _admit_turns(self) -> None:
        holds = self._ledger.holds.values()
        disrupted = (m for hold in holds if hold.turn and not hold.ask.led_by for m in hold.ask.machines)
        usage = Usage("disrupting", self._limits, disrupted)
        active = [hold for hold in holds if hold.state is State.ACTIVE]
        self._jammed = False
        self._routine = self._routine_usage("disrupting", (hold for hold in holds if hold.turn))
        for hold in sorted(active, key=lambda hold: (hold.ask.routine, hold.turn_asked_at or self._now)):
            wants_turn, pending = hold.turn_asked_at is not None, hold.owed_reply or bool(hold.reason)
            if (wants_turn or (pending and hold.ask.purpose is Purpose.DISRUPT)) and self._waits_for_pause(hold):
                if hold.turn and wants_turn:
                    # Others may use the turn meanwhile. Having begun, this one is first in line afterwards.
                    hold.turn, hold.turn_asked_at = False, hold.since
                continue
            if wants_turn and hold.ask.led_by:
                hold.turn = True  # its leader's covers it
            elif wants_turn and not hold.turn:
                if self._waits_for_turn(hold, usage):
                    continue
                usage.add(hold.ask.machines)
                self._routine.add(hold.ask.machines if hold.ask.routine else ())
                self._ledger.turns += [self._now] * len(hold.ask.machines)
                hold.turn = True
            if wants_turn or pending:
                hold.turn_asked_at, hold.reason, hold.owed_reply = None, "", False
                offence = self._ledger.memory.repeat_offence(hold.ask, self._limits.repeats, self._now)
                offence = None if hold.ask.routine else offence
                remembered = {"repeat_offence": offence, "repaired_at": self._ledger.memory.repaired_at(hold.ask)}
                owed = {"owed": self._ledger.owed_to(hold.ask)}
                self.replies.append(hold.reply(Admission.GRANTED).model_copy(update=remembered | owed))

    def _waits_for_turn(self, hold: Hold, usage: Usage) -> bool:
        machines, rate = hold.ask.machines, self._limits.rate.count
        if self._waits_for_window(hold):
            return True
        if scope := usage.full_scope(machines) or (FLEET if self._jammed else None):
            self._jammed |= scope == FLEET
            self._wait(hold, "budget_full", usage.describe(scope), _SEE_STATUS)
        elif hold.ask.routine and (scope := self._routine.full_scope(machines)):
            self._wait(hold, "budget_full", self._routine.describe(scope), _SEE_STATUS)
        elif len(self._ledger.turns) + len(machines) > (routine_share(rate) if hold.ask.routine else rate):
            share = " Routine work waits while half of them are used." * hold.ask.routine
            self._wait(hold, "rate_limited", self._describe_rate() + share, "Wait, or raise budget.rate.")
        else:
            return False
        return True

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
    copy = ledger.model_copy(deep=True)
    for other in copy.holds.values():
        other.seen_alive_at = now
    copy.apply(ask, now)
    return next((r for r in Round(copy, limits, now).decide().replies if r.hold_id == ask.hold_id), None)
