"""What a provider supplies. Exactly-once, the guard and the machine's record are not its concern."""

from collections.abc import Sequence
from typing import Protocol

from fleetmend.contracts.acts import Act, Checkpoint, Inspection, Observation, Send
from fleetmend.contracts.machines import Machine, Operation


class PublishesKeys(Protocol):
    async def host_keys(self, machine: Machine) -> tuple[str, ...]:
        """The SSH host keys that the provider vouches for, if any."""


class Provider(PublishesKeys, Protocol):
    async def find(self, target: str) -> list[Inspection]:
        """Every machine of the pool that the target could mean, with the operations that are under way or recent."""

    async def all_machines(self) -> Sequence[Machine]: ...

    async def refresh(self, machine: Machine) -> Machine | None:
        """Whatever has this machine's name now."""

    async def look_for(self, act: Act, earlier: Sequence[Checkpoint]) -> Observation:
        """Whether the call has been made, by anyone, and whether the machine is still as it was assessed."""

    async def require_no_rival(self, act: Act) -> None:
        """Raises if someone else's automation is about to act on the machine."""

    async def send(self, send: Send) -> Operation | None:
        """One attempt, with the library's own retries off."""

    async def get_operation(self, machine: Machine, name: str) -> Operation | None:
        """None once the provider has forgotten it."""


class Providers(Protocol):
    def __getitem__(self, pool: str) -> Provider: ...
