"""What a provider supplies. Exactly-once, the guard and the machine's record are not its concern."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Protocol

from fleetmend.contracts.acts import Act, Checkpoint, Inspection, Observation, Send
from fleetmend.contracts.machines import Boot, LogEntry, Machine, Operation


class PublishesKeys(Protocol):
    async def host_keys(self, machine: Machine) -> tuple[str, ...] | None:
        """The SSH host keys that the provider vouches for. None if it never does."""


class Provider(PublishesKeys, Protocol):
    async def find(self, target: str) -> list[Inspection]:
        """Every machine of the pool that the target could mean, with the operations that are under way or recent."""

    async def all_machines(self, targets: Sequence[str] = ()) -> Sequence[Machine]:
        """With `targets`, which are names and patterns, it may leave out the machines that match none."""

    async def count(self) -> int:
        """Of the machines that have accelerators."""

    async def refresh(self, machine: Machine) -> Machine | None:
        """Whatever has this machine's name now."""

    async def look_for(self, act: Act, earlier: Sequence[Checkpoint]) -> Observation:
        """Whether the call has been made, by anyone, and whether the machine is still as it was assessed."""

    async def require_safe(self, act: Act) -> str | None:
        """The last check. Raises if the call would reach another machine, or meet someone else's automation.

        Returns a doubt that a person must settle first, if it has one.
        """

    async def send(self, send: Send) -> Operation | None:
        """One attempt, with the library's own retries off."""

    # A provider has the first of these if its actions have request ids, and the next two if they do not.

    async def get_operation(self, machine: Machine, name: str) -> Operation | None:
        """None once the provider has forgotten it."""
        return None

    async def read_boot(self, machine: Machine) -> Boot:
        """Leaves out whatever does not answer."""
        return Boot(at=datetime.now(UTC))

    async def finish(self, machine: Machine, operation: Operation) -> None:
        """Does whatever a send that was cut short has left undone. Raises NotYet until nothing is left."""
        return

    async def event_log(self, machine: Machine) -> Sequence[LogEntry]:
        """The latest that it has logged of the machine's hardware."""
        return ()


class Providers(Protocol):
    def __getitem__(self, pool: str) -> Provider: ...
