"""What the guard shows of itself: who holds which place, the pauses, and the restores that are owed."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Self

from pydantic import Field

from fleetmend.contracts import memos
from fleetmend.contracts.base import Record
from fleetmend.contracts.guard import BREAKER, Caps, MachineRef, Owed, Pause


class Slot(StrEnum):
    """What a machine that is out of service counts against."""

    OUT_OF_SERVICE = "out_of_service"
    CONFIRMED = "confirmed"
    SHARED = "shared"
    """Another machine's place, since one act disrupts both."""


class Holder(Record):
    machine: str
    pool: str
    node: str | None
    run_id: str
    state: str
    """`waiting`, `active`, `held` after a run that needs a person, or `orphaned` by one that was terminated."""
    disrupting: bool
    since: datetime
    """When it came to this state."""
    reason: str
    out_since: datetime | None = None
    """When the machine was taken out, under whichever run. None while it waits, or from an older guard."""
    slot: Slot = Slot.OUT_OF_SERVICE
    domain: str | None = None

    @property
    def as_machine(self) -> MachineRef:
        return MachineRef(key=self.machine, pool=self.pool, node=self.node)

    @property
    def is_left_behind(self) -> bool:
        """By a run that the guard knows to have ended."""
        return self.state in ("held", "orphaned")


class Meter(Record):
    """One pool's accelerators out of service, added up over time."""

    seconds: float = 0
    out: int = 0
    since: datetime

    def seconds_at(self, now: datetime) -> float:
        return self.seconds + self.out * max((now - self.since).total_seconds(), 0)


class GuardStatus(Record):
    caps: Caps
    holders: tuple[Holder, ...]
    pauses: tuple[Pause, ...]
    unlisted: int = 0
    """How many holders were left out for want of room."""
    meters: dict[str, Meter] = Field(default_factory=dict)
    owed: tuple[Owed, ...] = ()
    confirmed_caps: dict[str, int] = Field(default_factory=dict)
    """Of each pool that has had a confirmed fault."""

    def using(self, slot: Slot) -> list[Holder]:
        return [holder for holder in self.holders if holder.state != "waiting" and holder.slot == slot]

    def for_a_memo(self) -> Self:
        if memos.fits(self, memos.GUARD_STATUS):
            return self
        unlisted = self.unlisted or max(len(self.holders), len(self.owed), 1)
        first = [
            pause.model_copy(update={"reason": pause.reason[:200], "by": pause.by[:100]})
            for pause in sorted(self.pauses, key=lambda pause: pause.by != BREAKER)
        ]
        pauses = tuple(memos.as_many_as_fit(first, tuple, memos.GUARD_STATUS // 2))
        meters = dict(memos.as_many_as_fit([*self.meters.items()], dict, memos.GUARD_STATUS // 3))
        return type(self)(caps=self.caps, holders=(), pauses=pauses, unlisted=unlisted, meters=meters)

    def overdue(self, stranded: Iterable[Holder]) -> list[Owed]:
        """The restores that are owed, and that no open run is going to make."""
        idle = set(stranded)
        at_work = (holder for holder in self.holders if holder.state == "active" and holder not in idle)
        busy = {name for holder in at_work for name in holder.as_machine.names}
        return [owed for owed in self.owed if busy.isdisjoint(owed.machine.names)]


class GuardQuestion(Record):
    """Asks for some holders alone. The answer goes into a run's history, and a whole fleet's can be megabytes."""

    guard: str
    pool: str | None = None
    left_behind: bool = False
    run_id: str | None = None
    machine: str | None = None

    def narrow(self, status: GuardStatus) -> GuardStatus:
        holders = tuple(
            holder
            for holder in status.holders
            if self.pool in (None, holder.pool)
            and self.run_id in (None, holder.run_id)
            and self.machine in (None, holder.machine)
            and holder.is_left_behind >= self.left_behind
        )
        return status.model_copy(update={"holders": holders, "owed": ()})
