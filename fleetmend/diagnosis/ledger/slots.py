"""Which cap each hold counts against. A confirmed fault costs no healthy capacity, so it has a wider one."""

from collections import Counter
from collections.abc import Iterable, Mapping

from fleetmend.contracts.guard import Limits
from fleetmend.contracts.guard_status import Slot
from fleetmend.diagnosis.ledger.holds import Hold, State
from fleetmend.diagnosis.ledger.usage import Usage


def confirmed_cap(share: float, pool_size: int) -> int:
    return int(round(share * pool_size, 6))


class Slots:
    """Those who came first fill the wider cap. The rest count as if they were unconfirmed."""

    def __init__(self, holds: Mapping[str, Hold], order: Mapping[str, int], limits: Limits) -> None:
        self._holds, self._order, self._shares = holds, order, limits.confirmed_shares
        self.caps: dict[str, int] = {}
        self.usage = Usage("out_of_service", limits)
        """Of those that count against `out_of_service`."""
        self._given: dict[str, Slot] = {}
        self._act_of: dict[str, str] = {}
        self._acts: dict[str, set[str]] = {}
        self._confirmed: dict[str, tuple[str, int]] = {}
        self._in_use = Counter[str]()
        self._passed_over: dict[str, str] = {}
        """The pool of each confirmed fault for which the wider cap has no room."""

    def of(self, hold: Hold) -> Slot:
        """The one that it has, or would get now."""
        ask = hold.ask
        if ask.hold_id in self._given:
            return self._given[ask.hold_id]
        if hold.act in self._acts:
            return Slot.SHARED
        return Slot.CONFIRMED if hold.confirmed and self.has_room(hold.pool, len(ask.machines)) else Slot.OUT_OF_SERVICE

    def has_room(self, pool: str, count: int = 1) -> bool:
        return self._in_use[pool] + count <= self.caps.get(pool, 0)

    def give(self, hold: Hold) -> None:
        """Displaces nobody. That is for the next `recount`."""
        self._set(hold.ask.hold_id, self.of(hold))
        self._join(hold)

    def recount(self, changed: Iterable[str], pool_sizes: Mapping[str, int]) -> None:
        shares, old_caps, acts = self._shares, self.caps, dict[str, None]()
        self.caps = {pool: confirmed_cap(shares[pool], size) for pool, size in pool_sizes.items() if shares.get(pool)}
        pools = {pool for pool, _ in self.caps.items() ^ old_caps.items()}
        for hold_id in changed:
            if hold_id in self._confirmed:
                pools.add(self._confirmed[hold_id][0])
            if (act := self._act_of.pop(hold_id, None)) is not None:
                self._acts[act].remove(hold_id)
                acts[act] = None
            if (hold := self._holds.get(hold_id)) and hold.state is not State.WAITING:
                self._join(hold)
                acts[hold.act] = None
            else:
                self._set(hold_id, None)
        for act in acts:
            pools |= self._share(act)
        for pool in pools:
            self._deal(pool)

    def _share(self, act: str) -> set[str]:
        """The first of an act's holds has the place. Returns the pools whose wider cap that bears on."""
        members = [self._holds[hold_id] for hold_id in sorted(self._acts[act], key=self._order.__getitem__)]
        for hold in members:
            own = Slot.CONFIRMED if hold.confirmed else Slot.OUT_OF_SERVICE
            self._set(hold.ask.hold_id, own if hold is members[0] else Slot.SHARED)
        if not members:
            del self._acts[act]
        return {hold.pool for hold in members if hold.confirmed}

    def _deal(self, pool: str) -> None:
        passed_over = [hold_id for hold_id, its_pool in self._passed_over.items() if its_pool == pool]
        if not passed_over and self.has_room(pool, 0):
            return
        room, inside = self.caps.get(pool, 0), [i for i, (its_pool, _) in self._confirmed.items() if its_pool == pool]
        for hold_id in sorted(inside + passed_over, key=self._order.__getitem__):
            count = len(self._holds[hold_id].ask.machines)
            if fits := count <= room:
                room -= count
            if fits != (hold_id in self._confirmed):
                self._set(hold_id, Slot.CONFIRMED if fits else Slot.OUT_OF_SERVICE)
            if not fits:
                self._passed_over[hold_id] = pool

    def _join(self, hold: Hold) -> None:
        self._act_of[hold.ask.hold_id] = hold.act
        self._acts.setdefault(hold.act, set()).add(hold.ask.hold_id)

    def _set(self, hold_id: str, slot: Slot | None) -> None:
        pool, count = self._confirmed.pop(hold_id, ("", 0))
        self._in_use[pool] -= count
        self._passed_over.pop(hold_id, None)
        self._given.pop(hold_id, None)
        if slot is None:
            return self.usage.put(hold_id, ())
        hold, self._given[hold_id] = self._holds[hold_id], slot
        if slot is Slot.CONFIRMED:
            self._confirmed[hold_id] = (hold.pool, len(hold.ask.machines))
            self._in_use[hold.pool] += len(hold.ask.machines)
        return self.usage.put(hold_id, hold.ask.machines if slot is Slot.OUT_OF_SERVICE else ())
