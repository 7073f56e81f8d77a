"""What the holds add up to. It is never stored, and is kept up to date one changed hold at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from fleetmend.contracts.guard import Limits, MachineRef
from fleetmend.diagnosis.ledger.holds import Hold, State, locks
from fleetmend.diagnosis.ledger.lines import Lines
from fleetmend.diagnosis.ledger.slots import Slots
from fleetmend.diagnosis.ledger.usage import Usage


class Census:
    def __init__(self, holds: Mapping[str, Hold], limits: Limits) -> None:
        self._holds, self.limits = holds, limits
        self.order: dict[str, int] = {}
        """Of first asking."""
        self.slots = Slots(holds, self.order, limits)
        self.routine_out = Usage("out_of_service", limits, routine=True)
        self.turns, self.routine_turns = Usage("disrupting", limits), Usage("disrupting", limits, routine=True)
        self.for_a_hold, self.for_a_turn = Lines(), Lines()
        self.listed = self.out = 0
        """Machines: held and waiting together, and those that are out of service."""
        self.accelerators_out = Counter[str]()
        self.followers = Counter[str]()
        """How many holds each hold leads."""
        self._counted: dict[str, tuple[Hold, Sequence[MachineRef], bool, str]] = {}
        self._locked_by: dict[str, set[str]] = defaultdict(set)
        self._asked = 0

    def on_the_same_machine(self, machines: Iterable[MachineRef]) -> set[str]:
        return {i for machine in machines for lock in locks(machine) for i in self._locked_by.get(lock, ())}

    def wake(self, hold_ids: Iterable[str]) -> None:
        for hold_id in hold_ids:
            self.for_a_hold.wake(hold_id)
            self.for_a_turn.wake(hold_id)

    def recount(self, changed: Sequence[str], pool_sizes: Mapping[str, int]) -> None:
        """New holds must come in their order of asking."""
        for hold_id in changed:
            hold, before = self._holds.get(hold_id), self._counted.pop(hold_id, None)
            if before is not None:
                self._add(hold_id, *before[1:], sign=-1)
            if hold is None:
                self.order.pop(hold_id, None)
            else:
                if before is None or before[0] is not hold:
                    self.order[hold_id] = self._asked = self._asked + 1
                facts = hold.ask.machines, hold.state is not State.WAITING, hold.ask.led_by or ""
                self._counted[hold_id] = (hold, *facts)
                self._add(hold_id, *facts, sign=1)
            self._use(hold_id, hold)
        self.slots.recount(changed, pool_sizes)

    def _add(self, hold_id: str, machines: Sequence[MachineRef], is_out: bool, leader: str, *, sign: int) -> None:
        self.wake({hold_id, *self.on_the_same_machine(machines), *filter(None, [leader])})
        self.followers[leader] += sign
        if not self.followers[leader]:
            del self.followers[leader]
        for machine in machines:
            self.listed, self.out = self.listed + sign, self.out + sign * is_out
            self.accelerators_out[machine.pool] += sign * is_out * machine.accelerators
            for lock in locks(machine):
                holders = self._locked_by[lock]
                holders.add(hold_id) if sign > 0 else holders.discard(hold_id)
                if not holders:
                    del self._locked_by[lock]

    def _use(self, hold_id: str, hold: Hold | None) -> None:
        """A node that routine work has left held waits for a person, as a faulty one does, and holds up no more."""
        disrupted = hold.ask.machines if hold and hold.turn else ()
        routine = hold.ask.machines if hold and hold.ask.routine and hold.state is State.ACTIVE else ()
        self.turns.put(hold_id, () if hold and hold.ask.led_by else disrupted)
        self.routine_out.put(hold_id, routine)
        self.routine_turns.put(hold_id, routine and disrupted)
