"""One run's claim on some machines, from asking until they are back in service."""

from datetime import datetime
from enum import StrEnum
from itertools import product

from pydantic import BaseModel, Field

from fleetmend.contracts.guard import Admission, Ask, MachineRef, Reply
from fleetmend.contracts.guard_status import Holder, Slot


class State(StrEnum):
    WAITING = "waiting"
    ACTIVE = "active"
    HELD = "held"
    ORPHANED = "orphaned"


class Hold(BaseModel):
    ask: Ask
    since: datetime
    """When it came to its state."""
    out_before: dict[str, datetime] = Field(default_factory=dict)
    """When each machine was taken out, if before `since`. By name, since paths would take the ledger over 1 MB."""
    state: State = State.WAITING
    turn: bool = False
    turn_asked_at: datetime | None = None
    took_over: bool = False
    counted: bool = False
    """Whether the breaker has seen it."""
    confirmed: bool = False
    acted: bool = False
    intent_by: str | None = None
    intent_until: datetime | None = None
    seen_alive_at: datetime | None = None
    reason: str = ""
    """Why it waits, or why it is held."""
    owed_reply: bool = True

    @property
    def has_run(self) -> bool:
        return self.state in (State.WAITING, State.ACTIVE)

    @property
    def pool(self) -> str:
        return self.ask.machines[0].pool

    @property
    def act(self) -> str:
        """The same for all the holds that one act disrupts."""
        return self.ask.led_by or self.ask.hold_id

    @property
    def locks(self) -> set[str]:
        return {lock for machine in self.ask.machines for lock in locks(machine)}

    def out_since(self, machine: MachineRef) -> datetime:
        return self.out_before.get(machine.name, self.since)

    def leave_behind(self, state: State, reason: str, now: datetime) -> None:
        """Its run has ended, and its machines stay out."""
        self.out_before = {machine.name: self.out_since(machine) for machine in self.ask.machines}
        self.state, self.since, self.reason = state, now, reason

    def succeed(self, earlier: "Hold") -> None:
        """It takes over those machines of `earlier` that it has asked for."""
        self.took_over, self.confirmed = True, self.confirmed or earlier.confirmed
        for ours, theirs in product(self.ask.machines, earlier.ask.machines):
            if locks(ours) & locks(theirs):
                self.out_before[ours.name] = earlier.out_since(theirs)

    def intent_is_open(self, now: datetime) -> bool:
        return self.intent_until is not None and now < self.intent_until

    def reply(self, admission: Admission, reason: str = "", summary: str = "", next_step: str = "") -> Reply:
        ask = self.ask
        return Reply(
            run_id=ask.run_id,
            hold_id=ask.hold_id,
            at=ask.at,
            ruling=admission,
            reason=reason,
            summary=summary,
            next_step=next_step,
            took_over=self.took_over,
        )

    def holders(self, slot: Slot = Slot.OUT_OF_SERVICE) -> list[Holder]:
        return [
            Holder(
                machine=machine.key,
                pool=machine.pool,
                node=machine.node,
                run_id=self.ask.run_id,
                state=self.state,
                disrupting=self.turn and not self.ask.led_by,
                since=self.since,
                reason=self.reason,
                out_since=None if self.state is State.WAITING else self.out_since(machine),
                slot=slot,
                domain=machine.domain,
            )
            for machine in self.ask.machines
        ]


def locks(machine: MachineRef) -> set[str]:
    """A mark that is found in Slurm gives only the node's name, so that locks the machine too."""
    return {machine.key} | ({f"{machine.pool} {machine.node}"} if machine.node else set())
