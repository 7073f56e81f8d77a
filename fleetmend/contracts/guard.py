"""What runs, people and the guard say to each other."""

import hashlib
from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated, Literal, Self

from pydantic import Field

from fleetmend.contracts import memos
from fleetmend.contracts.backups import Backup
from fleetmend.contracts.base import Record
from fleetmend.contracts.machines import Machine
from fleetmend.contracts.nodes import Node

BREAKER = "breaker"
"""Who a pause is by, if it is the breaker's."""
MOST_MACHINES = 4000
"""Held and waiting together, which keeps the ledger inside one payload."""


class MachineRef(Record):
    key: str
    """The one name that every way of naming it comes to: for a VM, its full path."""
    pool: str
    node: str | None = None
    domain: str | None = None
    host: str | None = None
    accelerators: int = 0

    @classmethod
    def of(cls, vm: Machine, node: Node | None, pool: str) -> Self:
        return cls(
            key=vm.path,
            pool=pool,
            node=node.name if node else None,
            domain=(node.domain if node else None) or vm.domain,
            host=vm.host,
            accelerators=vm.accelerators or (node.accelerators if node else None) or 0,
        )

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    @property
    def names(self) -> tuple[str, str]:
        """A VM that its group recreates in another zone keeps its name, and a mark in Slurm gives no more."""
        return self.key, f"{self.pool} {self.node or self.name}"

    def is_same_as(self, other: "MachineRef") -> bool:
        return not set(self.names).isdisjoint(other.names)


def boot_of(vm: Machine) -> str:
    """The same for as long as what is on its Local SSD lasts."""
    started = vm.last_start and vm.last_start.timestamp()
    return hashlib.sha256(f"{vm.id} {started} {(vm.host or '').rpartition('/')[2]}".encode()).hexdigest()[:12]


class Owed(Record):
    """A backup that belongs on a machine, and is not known to be there."""

    machine: MachineRef
    vm: str
    location: str
    manifest_sha256: str
    bytes: int
    run_id: str
    since: datetime
    boot: str
    """Whose files it holds. A later backup of the same takes its place, unless they are known to be `erased`."""
    erased: bool = False

    @classmethod
    def of(cls, backup: Backup, machine: MachineRef, vm: Machine, run_id: str, since: datetime) -> Self:
        return cls(
            machine=MachineRef(key=machine.key, pool=machine.pool, node=machine.node),
            vm=vm.path,
            location=backup.spec.location,
            manifest_sha256=backup.manifest_sha256,
            bytes=backup.bytes,
            run_id=run_id,
            since=since,
            boot=boot_of(vm),
        )


class Debts:
    """Owed restores, by machine."""

    def __init__(self, owed: Iterable[Owed]) -> None:
        self._by_name: dict[str, list[Owed]] = {}
        for each in owed:
            for name in each.machine.names:
                self._by_name.setdefault(name, []).append(each)

    def to(self, machines: Iterable[MachineRef]) -> list[Owed]:
        """The oldest first."""
        found = (each for machine in machines for name in machine.names for each in self._by_name.get(name, ()))
        return sorted(dict.fromkeys(found), key=lambda each: each.since)


class Purpose(StrEnum):
    DISRUPT = "disrupt"
    FOLLOW = "follow"
    """The machine is going down whatever the budget says, so it is counted and never made to wait."""
    RELEASE = "release"


class Ask(Record):
    """For a hold (out of service) and, with `turn`, for a turn (being disrupted). All machines or none."""

    kind: Literal["ask"] = "ask"
    hold_id: str
    run_id: str
    machines: tuple[MachineRef, ...]
    at: datetime
    """Orders one run's messages, and comes back in the answer."""
    evidence_at: datetime
    turn: bool = False
    purpose: Purpose = Purpose.DISRUPT
    by_hand: bool = False
    """Whether it has no evidence time of its own, and did not say `again`."""
    by_alert: bool = False
    routine: bool = False
    """It is for no fault, so it is no repeat of one, and leaves room for them."""
    vouched_for: bool = False
    """A person has started its fault after it was stopped, so the breaker does not count it."""
    unhurried: bool = False
    """Nothing is gained by a cordon before the pool's next window."""
    led_by: str | None = None
    """The hold of a run whose one act, which a person has approved, disrupts this machine too."""
    inherits: str | None = None
    """A hold on the same machines whose place this one takes, with no gap."""
    follows_call: bool = False
    """It follows a call that may still be running, so it keeps the turn of the ended run that sent it."""
    execution: str | None = None


class GiveBackTurn(Record):
    kind: Literal["give_back_turn"] = "give_back_turn"
    hold_id: str
    at: datetime
    acted: bool = False


class Confirm(Record):
    """It is never taken back, or the place that it frees could be taken by one healthy machine after another."""

    kind: Literal["confirm"] = "confirm"
    hold_id: str
    pool_size: int


class Finish(Record):
    kind: Literal["finish"] = "finish"
    hold_id: str
    at: datetime
    reason: str
    keep: bool | None = False
    """Whether the machines stay out of service, and so stay counted. None leaves them as the run found them."""
    in_doubt: bool = False
    settled_at: datetime | None = None
    """When the machine came back from its repair, or a person put it back. Older evidence is stale."""


class Owe(Record):
    kind: Literal["owe"] = "owe"
    owed: Owed | None = None
    settled: tuple[str, ...] = ()
    """The locations of backups that are restored, waived or no longer needed."""

    def applied_to(self, debts: Iterable[Owed]) -> list[Owed]:
        gone = {*self.settled, self.owed and self.owed.location}
        kept = [*(debt for debt in debts if debt.location not in gone), *filter(None, [self.owed])]
        return sorted(kept, key=lambda debt: debt.since)


class Lease(Record):
    """Confirmed by whatever begins a disruption, because a Reset replays old grants."""

    guard: str
    hold_id: str
    turn: bool = False


class Intend(Record):
    kind: Literal["intend"] = "intend"
    lease: Lease
    execution: str
    until: datetime


class Pause(Record):
    kind: Literal["pause"] = "pause"
    reason: str
    by: str
    at: datetime
    pool: str | None = None


class Resume(Record):
    kind: Literal["resume"] = "resume"
    reasons: tuple[str, ...]
    at: datetime


class RunSeen(Record):
    kind: Literal["run_seen"] = "run_seen"
    hold_id: str
    at: datetime
    alive: bool
    tidy: bool = False
    """Whether it ended by itself and left nothing out of service."""


class Marked(Record):
    machine: MachineRef
    hold_id: str
    run_id: str
    since: datetime | None = None


class MarksSeen(Record):
    kind: Literal["marks_seen"] = "marks_seen"
    pool: str
    at: datetime
    marks: tuple[Marked, ...]


Event = Annotated[
    Ask | Confirm | GiveBackTurn | Finish | Owe | Intend | Pause | Resume | RunSeen | MarksSeen,
    Field(discriminator="kind"),
]


class GuardMessage(Record):
    guard: str
    event: Event | None = None
    """None only wakes the guard."""
    sent_at: datetime | None = None


class Admission(StrEnum):
    GRANTED = "granted"
    WAIT = "wait"
    REFUSED = "refused"
    NEEDLESS = "needless"


class Reply(Record):
    run_id: str
    hold_id: str
    at: datetime
    ruling: Admission
    reason: str = ""
    summary: str = ""
    next_step: str = ""
    details: dict[str, str] = Field(default_factory=dict)
    took_over: bool = False
    """Whether the machine was out of service already, after a run that has ended."""
    repeat_offence: str | None = None
    repaired_at: datetime | None = None
    """When its host was last repaired, if that was within a day."""
    owed: tuple[Owed, ...] = ()


class Leases(Record):
    """The guard keeps this in its memo. Hundreds of runs can read that at once, where queries would be refused."""

    execution: str = ""
    holds: tuple[str, ...] = ()
    turns: tuple[str, ...] = ()
    paused: tuple[str, ...] = ()
    intents: dict[str, tuple[str, datetime]] = Field(default_factory=dict)
    """By hold: which execution is about to send, and until when that is in doubt."""
    unlisted: bool = False
    """There are too many for a memo, so the guard must be asked."""

    def for_a_memo(self) -> Self:
        return self if memos.fits(self, memos.GUARD_LEASES) else type(self)(execution=self.execution, unlisted=True)

    def allow(self, lease: Lease, *, disrupts: bool = True) -> bool:
        held = lease.hold_id in (self.turns if lease.turn else self.holds)
        return held and not (disrupts and lease.hold_id in self.paused)


class Caps(Record):
    out_of_service: int | None = None
    disrupting: int | None = None


class Allowance(Record):
    count: int
    window: timedelta


class Limits(Record):
    fleet: Caps
    pools: dict[str, Caps] = Field(default_factory=dict)
    domain: Caps = Caps()
    rate: Allowance
    breaker: Allowance
    repeats: Allowance
    outside_window: tuple[str, ...] = ()
    """The pools whose maintenance windows are all shut at this moment."""
    confirmed_shares: dict[str, float] = Field(default_factory=dict)
    most_machines: int = 550
    """The default is what the first release's histories were decided by."""


class Surroundings(Record):
    """What the guard reads before each round of decisions."""

    limits: Limits
    execution: str
    tick: timedelta
    remind_after: timedelta | None
    """How long a node is held before people are reminded. None if there is nobody to notify."""
    swept_pools: dict[str, str]
    """The task queue of each pool that has a scheduler."""
    paced: bool = False
    """Whether a round's work is bounded. In the first release's histories, each took in every hold."""


class HeldBy(Record):
    hold_id: str
    run_id: str
    execution: str | None
    in_the_way: bool = False
    """Whether another run waits for the answer."""
