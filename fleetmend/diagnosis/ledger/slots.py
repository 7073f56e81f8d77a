"""Which cap each hold counts against. A confirmed fault costs no healthy capacity, so it has a wider one."""

from collections import Counter
from collections.abc import Iterable, Mapping

from fleetmend.contracts.guard import Limits, MachineRef, Slot
from fleetmend.diagnosis.ledger.holds import Hold, State


def confirmed_cap(share: float, pool_size: int) -> int:
    return int(round(share * pool_size, 6))


class Slots:
    """Those who came first fill the wider cap. The rest count as if they were unconfirmed."""

    def __init__(self, holds: Iterable[Hold], limits: Limits, pool_sizes: Mapping[str, int]) -> None:
        shares = limits.confirmed_shares
        self.caps = {pool: confirmed_cap(shares[pool], size) for pool, size in pool_sizes.items() if shares.get(pool)}
        self.counted: list[MachineRef] = []
        """Those that count against `out_of_service`."""
        self._given: dict[str, Slot] = {}
        self._confirmed: Counter[str] = Counter()
        self._acts: set[str] = set()
        for hold in holds:
            if hold.state is not State.WAITING:
                self.give(hold)

    def of(self, hold: Hold) -> Slot:
        """The one that it has, or would get now."""
        ask = hold.ask
        if ask.hold_id in self._given:
            return self._given[ask.hold_id]
        if (ask.led_by or ask.hold_id) in self._acts:
            return Slot.SHARED
        pool = ask.machines[0].pool
        has_room = hold.confirmed and self._confirmed[pool] + len(ask.machines) <= self.caps.get(pool, 0)
        return Slot.CONFIRMED if has_room else Slot.OUT_OF_SERVICE

    def give(self, hold: Hold) -> None:
        ask = hold.ask
        slot = self._given[ask.hold_id] = self.of(hold)
        self._acts.add(ask.led_by or ask.hold_id)
        if slot is Slot.CONFIRMED:
            self._confirmed.update(machine.pool for machine in ask.machines)
        elif slot is Slot.OUT_OF_SERVICE:
            self.counted += ask.machines
